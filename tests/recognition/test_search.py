import numpy as np
import pandas as pd
import pytest

from crossface.recognition.gallery.search import Index


@pytest.mark.parametrize("seed", range(20))
def test_ranking_equals_brute_force(seed):
    """Integer values produce exact ties."""
    rng = np.random.default_rng(seed)
    count, size, top, max_value = rng.integers(1, 500), rng.integers(1, 40), rng.integers(1, 12), rng.choice([2, 300])
    templates, probes = (rng.integers(-max_value, max_value, (rows, size)).astype(np.float32) for rows in (count, 7))
    subjects = np.unique(rng.zipf(1.3, count) if seed % 2 else rng.permutation(count), return_inverse=True)[1]
    for probe, (rows, scores) in zip(probes, Index(templates, subjects).iter_rankings(probes, top), strict=True):
        expected = (
            pd.Series(templates @ probe).groupby(subjects).max().sort_values(ascending=False, kind="stable")[:top]
        )
        assert (subjects[rows].tolist(), scores.tolist()) == (expected.index.tolist(), expected.tolist())
        assert (templates[rows] @ probe).tolist() == scores.tolist()
