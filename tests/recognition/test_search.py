import numpy as np
import pandas as pd
import pytest

from crossface.recognition.gallery import search


def rank_brute_force(templates, subjects, probe, top):
    best = pd.Series(templates @ probe).groupby(subjects).max()
    return best.sort_values(ascending=False, kind="stable")[:top]


@pytest.mark.parametrize("seed", range(60))
def test_ranking_equals_brute_force(seed, monkeypatch):
    """Integer values produce exact ties."""
    for name, value in {"BLOCK_PAIRS": 1000, "MIN_QUANTIZED_SIZE": 0, "MIN_SHORTLIST_SIZE": 30}.items():
        monkeypatch.setattr(search, name, value)
    rng = np.random.default_rng(seed)
    count, size, top, max_value = rng.integers(1, 500), rng.integers(1, 40), rng.integers(1, 12), rng.choice([2, 300])
    templates, probes = (rng.integers(-max_value, max_value, (rows, size)).astype(np.float32) for rows in (count, 7))
    subjects = np.unique(rng.zipf(1.3, count) if seed % 2 else rng.permutation(count), return_inverse=True)[1]
    index = search.Index(templates, subjects)
    batched, single = index.search(probes, top), [index.search(probe[None], top)[0] for probe in probes]
    for probe, (found, scores) in zip([*probes, *probes], batched + single, strict=True):
        expected = rank_brute_force(templates, subjects, probe, top)
        assert (subjects[found].tolist(), scores.tolist()) == (expected.index.tolist(), expected.tolist())
        assert (templates[found] @ probe).tolist() == scores.tolist()


def test_repeated_single_probes_use_the_shortlist(monkeypatch):
    monkeypatch.setattr(search, "MIN_QUANTIZED_SIZE", 0)
    templates = np.random.default_rng(0).standard_normal((5000, 64), dtype=np.float32)
    index = search.Index(templates, np.arange(5000))
    for _ in range(search.SINGLE_SEARCH_LIMIT):
        index.search(templates[:1], 10)
    monkeypatch.setattr(index, "_scan_templates", lambda *_: pytest.fail("fell back to the full scan"))
    ((found, _),) = index.search(templates[7:8], 10)
    assert found.tolist() == rank_brute_force(templates, np.arange(5000), templates[7], 10).index.tolist()


def test_a_few_large_features_do_not_force_the_full_scan(monkeypatch):
    monkeypatch.setattr(search, "MIN_QUANTIZED_SIZE", 0)
    monkeypatch.setattr(search, "SINGLE_SEARCH_LIMIT", 0)
    monkeypatch.setattr(search, "MIN_SHORTLIST_SIZE", 400)
    vectors = np.random.default_rng(0).standard_normal((2020, 1024), dtype=np.float32)
    vectors[:, 0] = 30
    templates, index = vectors[20:], search.Index(vectors[20:], np.arange(2000))
    monkeypatch.setattr(index, "_scan_templates", lambda *_: pytest.fail("fell back to the full scan"))
    for probe in vectors[:20]:
        ((found, _),) = index.search(probe[None], 10)
        assert found.tolist() == rank_brute_force(templates, np.arange(2000), probe, 10).index.tolist()
