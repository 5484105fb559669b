import numpy as np
import pytest
from scipy.stats import t, ttest_ind

from crossface.evaluation.bootstrap import compute_interval, draw_subjects, estimate_rates, resample_rates
from crossface.evaluation.metrics import FARS, RATES, Verification


def compute_literal_rates(comparison, counts):
    """Return the rates of the pairs and probes of `comparison`, each repeated as `counts` draws its subjects."""
    probes, gallery, _ = comparison.subject_indices
    is_genuine, scores, identification = comparison.is_genuine, comparison.scores, comparison.identification
    copies = np.where(is_genuine, counts[probes, None], np.outer(counts[probes], counts[gallery]))
    literal = Verification(*(np.sort(scores[mask].repeat(copies[mask])) for mask in (is_genuine, ~is_genuine)))
    by_probe = identification.ranks == 1, identification.precisions
    rates = [literal.compute_auc(), literal.compute_eer(), *map(literal.compute_tar_at_far, FARS)]
    return rates + [values.repeat(counts[probes]).mean() for values in by_probe]


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"decimals": 6}, 1e-5),
        ({"decimals": 1}, 1e-5),
        ({"decimals": 0}, 1e-5),
        ({"subject_count": 32, "image_count": 18}, 5e-4),  # 331,776 pairs, whose thresholds are subsampled
        ({"subject_count": 40, "image_count": 25}, 2e-3),  # a million pairs, which are subsampled too
    ],
    ids=str,
)
def test_a_round_equals_the_metrics_of_the_resampled_subjects(simulate_comparison, options, tolerance):
    comparison = simulate_comparison(0, **options)
    draws = draw_subjects(comparison.subject_indices[2])[:, :5]
    rates, *rounds = resample_rates(comparison, draws)
    assert rates.tolist() == comparison.compute_rates().tolist()
    for counts, actual in zip(draws.T.astype(int), rounds, strict=True):
        assert actual == pytest.approx(compute_literal_rates(comparison, counts), abs=tolerance)


def test_intervals_cover_the_rate_of_the_population(simulate_comparison):
    truth = np.mean([simulate_comparison(seed, 300, 2).compute_rates() for seed in range(4)], axis=0)[[0, 1, 4]]
    draws = draw_subjects(40)[:, :200]
    rounds = [resample_rates(simulate_comparison(seed, 40, 2), draws)[1:, [0, 1, 4]] for seed in range(60)]
    low, high = np.stack(list(map(compute_interval, rounds)), axis=1)
    assert ((low <= truth) & (truth <= high)).mean(0).min() >= 0.85


def test_an_unresolvable_far_has_a_nan_interval(simulate_comparison):
    estimates = estimate_rates([resample_rates(simulate_comparison(0, subject_count=2, image_count=4))] * 2)
    assert estimates.columns[estimates.isna().any()].tolist() == ["TAR at 0.1% FAR", "TAR at 1% FAR"]


def build_constant_runs(rates):
    return [np.full((1001, len(RATES)), rate) for rate in rates]


def test_seeds_alone_give_students_interval():
    estimate = estimate_rates(build_constant_runs([0.48, 0.5, 0.52]))["EER"]
    assert estimate.tolist() == pytest.approx([0.5, *t.interval(0.95, 2, 0.5, 0.02 / 3**0.5)], abs=1e-3)


def test_seeds_of_two_sides_give_welchs_interval():
    sides = [0.48, 0.5, 0.53], [0.4, 0.41, 0.42, 0.47]
    expected = ttest_ind(*sides, equal_var=False).confidence_interval()
    assert estimate_rates(*map(build_constant_runs, sides))["EER"].tolist()[1:] == pytest.approx(expected, abs=1e-3)
    assert estimate_rates(*map(build_constant_runs, sides), cover_seeds=False)["EER"].std() == pytest.approx(0)
