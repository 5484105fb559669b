"""Landmarks and boxes that are judged from their coordinates alone."""

import numpy as np
import pandas as pd
import pytest

from crossface import CrossfaceError
from crossface.data.faces.alignment import LANDMARK_TEMPLATE
from crossface.data.image_sources import build_geometry
from crossface.data.readers.manifest import read_manifest
from crossface.data.samples import BOX, GEOMETRY, LANDMARKS

POINTS = LANDMARK_TEMPLATE * 100 + [40, 10]
MIRRORED_ORDER = [1, 0, 2, 4, 3]


def read_from_python(directory, boxes=None, landmarks=None):
    return build_geometry(1, *(None if values is None else [values] for values in (boxes, landmarks)))[0]


def read_from_manifest(directory, boxes=None, landmarks=None):
    values = dict(zip(LANDMARKS, np.ravel(landmarks), strict=False)) if boxes is None else dict(zip(BOX, boxes))  # noqa: B905
    pd.DataFrame([{"path": "a.png", "spectrum": "visible", **values}]).to_csv(directory / "manifest.csv", index=False)
    return read_manifest(directory).table[GEOMETRY].to_numpy(float)[0]


@pytest.fixture(params=[read_from_python, read_from_manifest])
def read_geometry(request, tmp_path):
    return lambda **values: request.param(tmp_path, **values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"landmarks": POINTS[[0, 1, 2, 4, 3]]}, "mouth corners are swapped"),
        ({"landmarks": POINTS[[1, 0, 2, 3, 4]]}, "eyes are swapped, and"),
        ({"landmarks": POINTS[[1, 0]]}, "eyes are swapped"),
        ({"landmarks": POINTS[:, ::-1]}, "x and y were exchanged"),
        ({"landmarks": POINTS[:2, ::-1]}, "x and y are exchanged"),
        ({"landmarks": POINTS * [1, -1] + [0, 200]}, "y increased upwards"),
        ({"landmarks": POINTS / 200}, "fractions"),
        ({"landmarks": POINTS.T.reshape(5, 2)}, "proportions"),
        ({"landmarks": POINTS[[0, 1, 3, 4, 2]]}, "proportions|swapped"),
        ({"landmarks": np.full((5, 2), 30.0)}, "less than 8 pixels"),
        ({"boxes": [0.2, 0.1, 0.8, 1.05]}, "fractions"),
        ({"boxes": [200, 150, 80, 90]}, r"x2 = x1 \+ width"),
        ({"boxes": [70, 20, 80, 90]}, r"x2 = x1 \+ width"),
        ({"boxes": [20, 20, 25, 26]}, "less than 8 pixels"),
    ],
)
def test_implausible_geometry_is_rejected(read_geometry, values, message):
    with pytest.raises(CrossfaceError, match=message):
        read_geometry(**values)


def test_pairs_named_for_the_subject_are_reordered(read_geometry):
    np.testing.assert_allclose(read_geometry(landmarks=POINTS[MIRRORED_ORDER])[:10], POINTS.ravel())


@pytest.mark.parametrize("seed", range(5))
def test_any_head_pose_is_accepted_unchanged(seed):
    rng = np.random.default_rng(seed)
    head = np.c_[LANDMARK_TEMPLATE - 0.5, [0, 0, 0.2, 0.03, 0.03]]
    yaw, pitch, roll = rng.uniform(-1, 1, (3, 200, 1)) * np.radians([90, 40, 180])[:, None, None]
    depth = head[:, 2] * np.cos(yaw) - head[:, 0] * np.sin(yaw)
    x, y = head[:, 0] * np.cos(yaw) + head[:, 2] * np.sin(yaw), head[:, 1] * np.cos(pitch) - depth * np.sin(pitch) / 2
    points = 100 * (x + 1j * y) * np.exp(1j * roll) + (200 + 200j)
    landmarks = np.stack([points.real, points.imag], axis=-1) + rng.normal(0, 1, (200, 5, 2))
    np.testing.assert_array_equal(build_geometry(200, None, landmarks)[:, :10], landmarks.reshape(200, 10))


def test_dataframe_columns_go_by_name():
    boxes = pd.DataFrame([[10, 20, 70, 90]], columns=BOX)
    assert build_geometry(1, boxes[sorted(BOX)], None)[0, 10:].tolist() == [10, 20, 70, 90]
    with pytest.raises(CrossfaceError, match="boxes has the column 'w'"):
        build_geometry(1, boxes.set_axis(list("xywh"), axis=1), None)
