"""Without the optional decoders, their formats name the extra and all others are read."""

import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from crossface import CrossfaceError
from crossface.data import load_dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.checks.screening import drop_doubtful_rows
from crossface.data.decoding.images import ImageError, decode_image
from crossface.data.faces.alignment import CropConfig

MODULES, CROP = ("av", "pillow_heif", "flyr"), CropConfig(size=32, margin=0, grey=True)
CHECK_WITHOUT_EXTRAS = f"""
import sys
sys.modules.update(dict.fromkeys({MODULES}))
from crossface.cli.main import main
main(sys.argv[1:])
assert "torch" not in sys.modules
"""


@pytest.mark.parametrize("spectrum", ["visible", "thermal"])
@pytest.mark.parametrize(
    ("name", "extra"), [("a.mkv", "video"), ("a.heic", "heif"), ("heif.jpg", "heif"), ("a.fff", "flir")]
)
def test_a_missing_extra_stops_a_run_and_is_no_image_error(
    draw, write_video, tmp_path, monkeypatch, name, extra, spectrum
):
    face, file = draw(1, thermal=False)[0], tmp_path / name
    if extra == "video":
        write_video(file, [face])
    elif extra == "heif":
        pillow_heif.from_pillow(face).save(file)
    else:  # a directory with one empty thermal record
        file.write_bytes(b"FFF".ljust(20, b"\0") + np.array([100, 32, 1, 1 << 16, *[0] * 7], ">u4").tobytes())
    (tmp_path / "manifest.csv").write_text(f"path,spectrum\n{name},{spectrum}\n")
    for module in MODULES:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(CrossfaceError, match=rf"^Reading .* needs .*pip install '\.\[{extra}\]'") as error:
        dataset = drop_doubtful_rows(load_dataset("manifest", root=tmp_path, detect=False), np.arange(1), CROP)
        cache_crops(dataset, np.arange(1), CROP)
    assert not isinstance(error.value, ImageError)


def test_a_check_of_images_and_stacks_needs_no_extra_and_no_torch(draw, tmp_path):
    first, second, third = (draw(1, shot, thermal=True)[0] for shot in range(3))
    first.save(tmp_path / "a.tif", append_images=[second])
    np.save(tmp_path / "b.npy", np.array([third, third.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]))
    for shot, name in enumerate(["c.png", "d.jpg", "e.avif"]):
        draw(1, shot, thermal=False)[0].save(tmp_path / name)
        assert decode_image(tmp_path / name).size == (64, 64)
    (tmp_path / "manifest.csv").write_text("path,spectrum\na.tif,ir\nb.npy,ir\nc.png,rgb\nd.jpg,rgb\ne.avif,rgb\n")
    arguments = ["check", "data=manifest", f"data.root={tmp_path}", f"hydra.run.dir={tmp_path / 'check'}"]
    result = subprocess.run([sys.executable, "-c", CHECK_WITHOUT_EXTRAS, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len((tmp_path / "check/samples.csv").read_text().splitlines()) == 1 + 7
