import numpy as np
import pytest
from scipy.stats import t

from crossface.evaluation import bootstrap
from crossface.evaluation.bootstrap import aggregate_seeds, compute_interval, draw_subjects, resample_rates
from crossface.evaluation.metrics import Verification


@pytest.mark.parametrize(("seed", "decimals"), [(0, 6), (1, 1), (2, 0)])
def test_a_round_equals_the_metrics_of_the_resampled_subjects(simulate_comparison, seed, decimals):
    comparison = simulate_comparison(seed, decimals=decimals)
    probes, gallery, subject_count = comparison.subject_indices
    draws = np.c_[np.ones(subject_count, np.float32), draw_subjects(subject_count)[:, :5]]
    rounds = resample_rates(comparison, draws)
    assert rounds[0] == pytest.approx(comparison.compute_rates(), abs=1e-5)
    is_genuine, scores = comparison.is_genuine, comparison.scores
    for counts, rates in zip(draws.T.astype(int), rounds, strict=True):
        copies = np.where(is_genuine, counts[probes, None], np.outer(counts[probes], counts[gallery]))
        literal = Verification(*(np.sort(scores[mask].repeat(copies[mask])) for mask in (is_genuine, ~is_genuine)))
        identification = comparison.identification
        expected = [literal.compute_auc(), literal.compute_eer(), *map(literal.compute_tar_at_far, (0.001, 0.01, 0.05))]
        expected += [
            values.repeat(counts[probes]).mean() for values in (identification.ranks == 1, identification.precisions)
        ]
        assert rates == pytest.approx(expected, abs=1e-5)


def test_intervals_cover_the_rate_of_the_population(simulate_comparison):
    truth = np.mean([simulate_comparison(seed, 300, 2).compute_rates() for seed in range(4)], axis=0)[[0, 1, 4]]
    draws = draw_subjects(40)[:, :200]
    intervals = np.array(
        [compute_interval(resample_rates(simulate_comparison(seed, 40, 2), draws))[:, [0, 1, 4]] for seed in range(60)]
    )
    covered = ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).mean(0)
    assert covered.min() >= 0.85


def test_subsampling_pairs_preserves_the_intervals(simulate_comparison, monkeypatch):
    comparison, draws = simulate_comparison(0, 60, 3), draw_subjects(60)[:, :200]
    exact = compute_interval(resample_rates(comparison, draws))
    monkeypatch.setattr(bootstrap, "MAX_PAIR_COUNT", 4000)
    subsampled = compute_interval(resample_rates(comparison, draws))
    assert not np.array_equal(subsampled, exact)
    assert subsampled == pytest.approx(exact, abs=0.01)


def test_an_unresolvable_far_has_a_nan_interval(simulate_comparison):
    intervals = compute_interval(resample_rates(simulate_comparison(0, subject_count=2, image_count=4)))
    assert np.isnan(intervals[:, 2:4]).all() and np.isfinite(np.delete(intervals, [2, 3], axis=1)).all()


def test_seeds_alone_give_students_interval():
    runs = [np.full((20_000, 1), rate) for rate in (0.48, 0.5, 0.52)]
    intervals = compute_interval(aggregate_seeds(runs, np.random.default_rng(0)))[:, 0]
    assert intervals == pytest.approx(t.interval(0.95, 2, 0.5, 0.02 / 3**0.5), abs=0.003)
