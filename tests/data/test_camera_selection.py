import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from PIL import Image

from crossface import CrossfaceError
from crossface.data import load_dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.data.thermal import palettes
from crossface.data.thermal.intensity import Camera

CROP = CropConfig(size=32, margin=0.12, grey=True)


def get_colors(name):
    return palettes.get_candidate_palettes(name)[0].rgb


@pytest.fixture
def load_colorized(faces, tmp_path):
    """A function that saves 16 thermal images as JPEGs, in the given palettes in turn, and loads the dataset."""

    def load_with_palettes(*color_tables):
        rng = np.random.default_rng(0)
        for index, file in enumerate(sorted(faces.glob("*/thermal*.png"))[:64:4]):
            counts = np.asarray(Image.open(file), float)
            levels = np.interp(counts, (counts.min(), counts.max()), (rng.uniform(0, 100), rng.uniform(150, 255)))
            colors = color_tables[index % len(color_tables)].round().astype(np.uint8)
            Image.fromarray(colors[levels.astype(int)]).save(tmp_path / f"{index}.jpg", quality=85)
        (tmp_path / "manifest.csv").write_text("path,spectrum\n" + "".join(f"{index}.jpg,ir\n" for index in range(16)))
        return load_dataset("manifest", root=tmp_path, detect=False)

    return load_with_palettes


def test_a_palette_between_two_known_ones_is_selected_once(load_colorized):
    assert load_colorized((get_colors("iron") + get_colors("inferno")) / 2).camera.palette in ("iron", "inferno")


@pytest.mark.parametrize("names", [["iron"], ["iron", "jet"], ["iron", "inferno"], ["hot", "jet"]])
def test_known_palettes_are_identified_in_each_image(load_colorized, names):
    assert load_colorized(*map(get_colors, names)).camera.palette == "auto"


def test_an_unknown_palette_that_some_images_fit_is_rejected(load_colorized):
    with pytest.raises(CrossfaceError, match=r"one camera fit different palettes.*color bar"):
        load_colorized(255 * colormaps["CMRmap"](np.arange(256))[:, :3])


@pytest.mark.parametrize("layout", ["crops", "frames", "videos"])
def test_a_black_hot_camera_gives_the_white_hot_crops_and_a_model_file_keeps_it(
    draw, frame, write_video, yunet, tmp_path, layout
):
    crops = []
    for black_hot in (False, True):
        (root := tmp_path / str(black_hot)).mkdir()
        paths = [f"{subject}.{'mkv' if layout == 'videos' else 'png'}" for subject in range(3)]
        for subject, path in enumerate(paths):
            image = draw(subject, thermal=True, size=96)[0]
            pixels = np.asarray(image if layout == "crops" else frame(image)) ^ np.uint8(255 * black_hot)
            write_video(root / path, [pixels]) if layout == "videos" else Image.fromarray(pixels).save(root / path)
        pd.DataFrame({"path": paths, "spectrum": "thermal"}).to_csv(root / "manifest.csv", index=False)
        dataset = load_dataset("manifest", root=root, detect=layout != "crops", detector=yunet)
        assert (dataset.camera.black_hot, dataset.camera.usual_black_hot) == (None, black_hot)
        assert Camera.deserialize(dataset.camera.make_portable().model_dump()) == dataset.camera
        crops.append(cache_crops(dataset, np.arange(3), CROP)[np.arange(3)].astype(int))
    assert np.abs(crops[0] - crops[1]).mean() < 1


def test_a_black_hot_image_among_white_hot_ones_is_named(draw, tmp_path):
    for subject in range(3):
        pixels = np.asarray(draw(subject, thermal=True)[0])
        Image.fromarray(~pixels if subject == 1 else pixels).save(tmp_path / f"{subject}.png")
    (tmp_path / "manifest.csv").write_text("path,spectrum\n0.png,ir\n1.png,ir\n2.png,ir\n")
    with pytest.raises(CrossfaceError, match=r"does not look white-hot.*: \S+1\.png\. Check"):
        cache_crops(load_dataset("manifest", root=tmp_path), np.arange(3), CROP)
