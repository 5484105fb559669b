import doctest
import json

import numpy as np
import pandas as pd
import pytest
import torch

from crossface import CrossfaceError
from crossface.evaluation import compute_metrics, score_matrix

# Genuine scores: 9, 5 and 4. Impostor scores: 2, 1, 6, 3, 0, and 7, 2, 1, 0 of the probe without a mate.
SCORES = [[9, 2, 5, 1], [6, 4, 3, 0], [7, 2, 1, 0]]
PROBES, GALLERY = [0, 1, 3], [0, 1, 0, 2]


def test_metrics_match_a_worked_example():
    assert compute_metrics(SCORES, PROBES, GALLERY) == {
        "auc": pytest.approx((9 + 7 + 7) / 27),
        "eer": pytest.approx((2 / 9 + 1 / 3) / 2),
        "tar_at_far": {"0.001": None, "0.01": None, "0.05": None},
        "rank1": 0.5,
        "map": (1 + 1 / 2) / 2,
        "cmc": [0.5, 1, 1, 1],
        "genuine_pairs": 3,
        "impostor_pairs": 9,
    }


def test_tar_at_far_matches_a_worked_example():
    scores = [[*range(100), 99.5, 98.5, 94.5, 93.5]]  # the thresholds are 98 at 1% FAR and 94 at 5%
    metrics = compute_metrics(scores, ["a"], ["b"] * 100 + ["a"] * 4)
    assert metrics["tar_at_far"] == {"0.001": None, "0.01": 2 / 4, "0.05": 3 / 4}


def test_metrics_equal_the_entry_of_a_protocol(simulate_comparison):
    comparison = simulate_comparison(0, decimals=1)
    original = comparison.scores.copy()
    metrics = compute_metrics(comparison.scores, comparison.probes["subject"], comparison.gallery["subject"])
    assert json.dumps(metrics) == json.dumps(comparison.compute_metrics())
    np.testing.assert_array_equal(comparison.scores, original)


@pytest.mark.parametrize(
    "scores",
    [
        np.array(SCORES, np.uint8),
        np.array(SCORES, np.float16),
        1 + 1e-12 * np.array(SCORES),  # all tied in float32
        torch.tensor(SCORES, dtype=torch.bfloat16, requires_grad=True),
        list(torch.tensor(SCORES)),
        pd.DataFrame(SCORES, index=[2, 1, 0], dtype="Float64"),
    ],
)
def test_scores_may_be_any_array_like(scores):
    assert compute_metrics(scores, PROBES, GALLERY) == compute_metrics(SCORES, PROBES, GALLERY)


@pytest.mark.parametrize(
    "convert_ids",
    [
        np.array,
        torch.tensor,
        lambda ids: list(torch.tensor(ids)),
        lambda ids: pd.Series(ids, index=range(len(ids))[::-1]),
        lambda ids: pd.Categorical(map(str, ids)),
        lambda ids: [("site", subject) for subject in ids],
        lambda ids: [[7, "7", "07", " 7"][subject] for subject in ids],
    ],
)
def test_subjects_may_be_any_sequence_of_ids(convert_ids):
    expected = compute_metrics(SCORES, PROBES, GALLERY)
    assert compute_metrics(SCORES, convert_ids(PROBES), convert_ids(GALLERY)) == expected


@pytest.mark.parametrize(
    ("scores", "probes", "gallery", "message"),
    [
        (SCORES, GALLERY, PROBES, r"shape \(3, 4\), but .* is \(4, 3\)"),
        ([1, 2], [0], [0, 1], r"shape \(2,\)"),
        ([[1, 2], [3]], [0, 1], [0, 1], "matrix of real numbers"),
        ([[1j, 2]], [0], [0, 1], "dtype is complex"),
        ([[1, np.nan]], [0], [0, 1], r"scores\[0, 1\] is nan"),
        ([[-np.inf, 1]], [0], [0, 1], r"scores\[0, 0\] is -inf"),
        (np.ma.masked_equal([[1, 2]], 2), [0], [0, 1], r"scores\[0, 1\] is nan"),
        ([[1, 2]], [7], ["7", "8"], "no genuine pair"),
        (np.empty((0, 2)), [], [0, 1], "no genuine pair"),
        ([[1, 2]], [7], [7, 7], "no impostor pair"),
        ([[1, 2]], [0], [0, np.nan], r"gallery_subjects\[1\] is nan"),
        ([[1, 2]], [None], [None, 1], r"probe_subjects\[0\] is None"),
        ([[1, 2]], [0], {0, 1}, "gallery_subjects must be .* not a set"),
        ([[1, 2]], np.zeros((1, 1)), [0, 1], r"probe_subjects must be .* shape \(1, 1\)"),
        ([[1, 2]], [[0]], [0, 1], "probe_subjects must be a one-dimensional"),
    ],
)
def test_invalid_input_is_rejected(scores, probes, gallery, message):
    with pytest.raises(CrossfaceError, match=message):
        compute_metrics(scores, probes, gallery)


def test_the_docstring_example_holds():
    failure_count, example_count = doctest.testmod(score_matrix)
    assert failure_count == 0 < example_count
