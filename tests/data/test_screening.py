"""A few doubtful images are left out of a run, and count as failures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from crossface import CrossfaceError
from crossface.data import load_dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.checks.audit import audit_dataset
from crossface.data.checks.screening import drop_doubtful_rows
from crossface.data.faces.alignment import LANDMARK_TEMPLATE, CropConfig
from crossface.data.readers.demo import DemoConfig, write_demo
from crossface.data.samples import BOX, BOX_TURN

CROP = CropConfig(size=64, margin=0.12, grey=True, alignment="pose")


def test_a_doubtful_probe_is_a_failure_to_acquire(run, results, tmp_path):
    write_demo(tmp_path, DemoConfig(train_people=0, val_people=0, test_people=5, frames=10, image_size=64, seed=7))
    probes = pd.read_csv(tmp_path / "manifest.csv").query("spectrum == 'thermal'")["path"].tolist()
    Image.new("L", (64, 64), 90).save(tmp_path / probes[3])
    weights = Path(__file__).parents[1] / "stored/format_6"
    directory = run("evaluate", f"weights={weights}", "data=manifest", f"data.root={tmp_path}", "logger=none")
    ((path, reason),) = pd.read_csv(directory / "left_out.csv")[["path", "reason"]].to_numpy()
    assert path == probes[3] and "blank" in reason
    assert results(directory)["protocols"]["all"]["failures"]["failure_to_acquire"] == 1 / len(probes)


@pytest.mark.parametrize(("count", "contents", "message"), [(4, "blank", "blank"), (1, "text", "decode")])
def test_many_doubtful_images_or_an_unreadable_one_are_an_error(own_faces, count, contents, message):
    for file in sorted(own_faces.glob("train*/thermal*.png"))[:count]:
        Image.new("L", (64, 64), 90).save(file) if contents == "blank" else file.write_text(contents)
    dataset = load_dataset("manifest", root=own_faces)
    rows = np.arange(len(dataset.table))
    assert drop_doubtful_rows(dataset, rows, CROP).left_out is None
    with pytest.raises(CrossfaceError, match=message):
        cache_crops(dataset, rows, CROP)


def test_a_detected_box_is_never_in_another_format(draw, tmp_path):
    rows = []
    for subject in range(100, 108):
        image, landmarks = draw(subject, subject, thermal=False, size=96)
        image.save(tmp_path / f"{subject}.png")
        rows.append(
            [f"{subject}.png", "visible", *landmarks.mean(axis=0) - 64 * LANDMARK_TEMPLATE.mean(axis=0), 64, 64]
        )

    def audit_boxes(turn):
        table = pd.DataFrame(rows, columns=["path", "spectrum", *BOX]).assign(**{BOX_TURN: turn})
        table.to_csv(tmp_path / "manifest.csv", index=False)
        dataset = load_dataset("manifest", root=tmp_path)
        audit_dataset(dataset, crops := cache_crops(dataset, np.arange(len(rows)), CROP), CROP)
        return crops

    assert len(audit_boxes(turn=0).rows) == len(rows)
    with pytest.raises(CrossfaceError, match="x, y, width, height"):
        audit_boxes(turn=np.nan)


def test_detection_leaves_out_a_frame_whose_face_is_doubtful(draw, frame, yunet, tmp_path):
    for subject in range(3):
        frame(draw(subject, thermal=False, size=96)[0]).convert("L" if subject else "RGB").save(
            tmp_path / f"{subject}.png"
        )
    (tmp_path / "manifest.csv").write_text("path,spectrum\n0.png,nir\n1.png,nir\n2.png,nir\n")
    dataset = load_dataset("manifest", root=tmp_path, detect=True, detector=yunet)
    assert dataset.left_out[["path", "reason"]].to_numpy().tolist() == [["0.png", "a doubtful face"]]
