from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from crossface.data.samples import Dataset
from crossface.evaluation.pooling import pool_templates
from crossface.evaluation.protocols import compare_protocols
from crossface.evaluation.score_files import read_scores, write_scores

ROWS = [
    ("a.png", "visible", "a", "", None, None, "x"),
    ("b.png", "visible", "b", "", None, None, "x"),
    ("a.mkv", "thermal", "a", "a.mkv", 0, 0.2, "x"),
    ("a.mkv", "thermal", "a", "a.mkv", 7, 0.6, "x"),
    ("b1.png", "thermal", "b", "visit", None, None, "x"),
    ("b2.png", "thermal", "b", "visit", None, None, "y"),
    ("b3.png", "thermal", "b", "visit", None, None, "x"),
    ("b4.png", "thermal", "b", "lost", None, None, "x"),
    ("b5.png", "thermal", "b", "lost", None, None, "x"),
]
TEMPLATES = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


@pytest.fixture
def compare():
    """A function from a unit to the comparison of `ROWS`, whose last three fail."""
    columns = ["path", "spectrum", "subject", "clip", "video_frame", "frame_quality", "site"]
    dataset = Dataset(Path(), pd.DataFrame(ROWS, columns=columns).astype({"video_frame": "Int64"}).assign(split="test"))
    dataset = dataset.drop_rows(dataset.table[6:].assign(reason="no face"))
    return lambda unit: next(compare_protocols(np.inner, TEMPLATES, dataset, dataset.protocols, "none", unit))


def test_a_frame_has_its_own_key(compare):
    assert compare("image").probes["path"].tolist() == ["a.mkv#frame=0", "a.mkv#frame=7", "b1.png", "b2.png"]


def test_a_clip_is_one_probe_and_fails_only_if_all_its_frames_do(compare, tmp_path):
    comparison = compare("clip")
    pooled = [pool_templates(TEMPLATES[2:4], [0.2, 0.6]), pool_templates(TEMPLATES[4:6])]
    np.testing.assert_allclose(comparison.scores, np.inner(pooled, TEMPLATES[:2]), rtol=1e-6)
    assert comparison.probes[["path", "site"]].to_numpy().tolist() == [["a.mkv", "x"], ["visit", "(mixed)"]]
    assert comparison.probes.index.tolist() == [3, 4]
    assert comparison.failed_probes["path"].tolist() == ["lost"]
    assert comparison.compute_metrics()["failures"]["probes"] == {"failed": 1, "attempted": 3}
    write_scores(comparison, tmp_path)
    assert read_scores(tmp_path, "all").compute_metrics() == comparison.compute_metrics()
