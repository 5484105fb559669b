"""Subject-level bootstrap of the metrics. It resamples subjects, because one subject's pairs are correlated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.special import stdtrit

from crossface.evaluation.metrics import FARS, RATES, Mask
from crossface.evaluation.protocols import Comparison

ROUNDS, ROUNDS_PER_BATCH = 1000, 50
MAX_PAIR_COUNT, MAX_THRESHOLD_COUNT = 2**19, 2**12  # each of the genuine and of the impostor pairs; more are subsampled
CONFIDENCE_LEVEL = 0.95

Floats = NDArray[np.float64]
Draws = NDArray[np.float32]


def draw_subjects(subject_count: int) -> Draws:
    """Return how often each round draws each subject, as (subject_count, ROUNDS).

    The seed is fixed, so runs on the same subjects get the same rounds.
    """
    counts = np.random.default_rng(0).multinomial(subject_count, np.full(subject_count, 1 / subject_count), ROUNDS)
    return np.ascontiguousarray(counts.T, dtype=np.float32)


def resample_rates(comparison: Comparison, draws: Draws | None = None) -> Floats:
    """Compute the `RATES` of each bootstrap round.

    A genuine pair is weighted by its subject's draw count, and an impostor pair by the product of its two subjects'
    counts. Rank 1 and mAP resample the probes' subjects, and keep the whole gallery. A subject's failures are drawn
    with its scores.

    Args:
        comparison: The scores to resample.
        draws: (subjects, rounds) draw counts; `draw_subjects` by default.

    Returns:
        A (1 + rounds, RATES) array, with NaN where there are too few pairs. Row 0 has the rates of `comparison` itself.
    """
    probes, gallery, subject_count = comparison.subject_indices
    draws = draw_subjects(subject_count) if draws is None else draws
    histogram, subject_pairs = _count_pairs(comparison)
    probe_subjects, gallery_subjects = np.divmod(subject_pairs, subject_count)
    unscored_counts = np.bincount(probes, comparison.unscored_mate_counts, subject_count)

    rates = []
    with np.errstate(invalid="ignore"):
        for counts in np.array_split(draws, -(-draws.shape[1] // ROUNDS_PER_BATCH), axis=1):
            weights = counts[gallery_subjects]
            weights[probe_subjects == gallery_subjects] = 1
            weights *= counts[probe_subjects]
            impostor, genuine = (histogram @ weights).reshape(2, -1, counts.shape[1]).cumsum(1, np.float64)
            rates.append(_compute_verification_rates(genuine, impostor, unscored_counts @ counts))
        identification, mated_subjects = comparison.identification, probes[np.isin(probes, gallery)]
        values: list[Any] = [identification.ranks == 1, identification.precisions, None]
        *sums, total = np.array([np.bincount(mated_subjects, array, subject_count) for array in values]) @ draws
        table = np.vstack([comparison.compute_rates(), np.column_stack([np.concatenate(rates), *(sums / total)])])
    table[:, np.isnan(table[0])] = np.nan
    return table


def _count_pairs(comparison: Comparison) -> tuple[csr_array, NDArray[np.intp]]:
    """Count the pairs by score bin and subject pair, since a round gives all pairs of two subjects one weight.

    Returns:
        The (2 * bins, subject pairs) counts, impostor then genuine, each by descending score after one empty bin; and
        each subject pair's `probe subject * subject count + gallery subject`.
    """
    probes, gallery, subject_count = comparison.subject_indices
    order = comparison.scores.argsort(axis=None)[::-1]
    is_genuine = comparison.is_genuine.ravel()[order]
    thresholds = np.unique(comparison.scores.flat[order[_subsample_ranks(is_genuine, MAX_THRESHOLD_COUNT)[0]]])
    ranks, sizes = _subsample_ranks(is_genuine, MAX_PAIR_COUNT)
    rows, columns = np.divmod(order[ranks], len(comparison.gallery))
    subject_pairs, pair_indices = np.unique(probes[rows] * subject_count + gallery[columns], return_inverse=True)
    bin_count = len(thresholds) + 2
    bins = (1 + is_genuine[ranks]) * bin_count - 1 - thresholds.searchsorted(comparison.scores[rows, columns], "right")
    return csr_array((sizes, (bins, pair_indices)), (2 * bin_count, len(subject_pairs)), np.float32), subject_pairs


def _subsample_ranks(is_genuine: Mask, max_count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return up to `max_count` indices of each kind into `is_genuine`, and the number of pairs that each represents.

    The pairs are in descending order of score. Impostor pairs are sampled more sparsely as their scores fall, so all
    those that determine a low FAR are kept.
    """
    indices, sizes = [], []
    for members, spacing in ((np.flatnonzero(is_genuine), np.linspace), (np.flatnonzero(~is_genuine), np.geomspace)):
        edges = np.arange(min(len(members), max_count) + 1)
        if len(members) > max_count:
            edges = np.unique(spacing(1, len(members) + 1, max_count).round().astype(np.intp)) - 1
        indices.append(members[(edges[:-1] + edges[1:]) // 2])
        sizes.append(np.diff(edges))
    return np.concatenate(indices), np.concatenate(sizes)


def _compute_verification_rates(genuine: Floats, impostor: Floats, unscored: Floats) -> Floats:
    """Return (rounds, rates): AUC, EER and TARs, from (thresholds, rounds) accept counts by descending threshold.

    `unscored` is each round's count of genuine pairs that have no score.
    """
    tar, far, rounds = genuine / (genuine[-1] + unscored), impostor / impostor[-1], np.arange(genuine.shape[1])
    closest = np.abs(far + tar - 1).round(12).argmin(0), rounds  # the higher threshold on a tie
    tars = [tar[(far <= target * (1 + 1e-12)).sum(0) - 1, rounds] for target in FARS]
    rates = np.column_stack([np.trapezoid(tar, far, axis=0), (far[closest] + 1 - tar[closest]) / 2, *tars])
    rates[impostor[-1] == 0] = np.nan
    return rates


def estimate_rates(runs: Sequence[Floats], reference: Sequence[Floats] = (), cover_seeds: bool = True) -> pd.DataFrame:
    """Return the mean rates of `runs`, minus those of the `reference` runs, with 95% intervals.

    Args:
        runs: The `resample_rates` of runs that differ only in their seed.
        reference: The same for the runs to subtract. All runs need the same subjects, so that their rounds are paired.
        cover_seeds: Whether to add the uncertainty of the mean over seeds, for each side that has several runs.

    Returns:
        A table with the rows `value`, `low` and `high`, and a column for each of `RATES`.
    """
    means = np.mean(runs, axis=0) - (np.mean(reference, axis=0) if reference else 0)
    rounds = means[1:]
    if cover_seeds and (sides := [np.array(side)[:, 0] for side in (runs, reference) if len(side) > 1]):
        noise = _compute_seed_noise(sides, len(rounds))
        rounds = np.r_[rounds + noise, rounds - noise]  # with both signs, swapping the sides negates the interval
    bounds = compute_interval(rounds).clip(-1 if reference else 0, 1)
    return pd.DataFrame([means[0], *bounds], ["value", "low", "high"], RATES)


def _compute_seed_noise(sides: list[Floats], round_count: int) -> Floats:
    """Return (round_count, rates) quantiles of the error of the means of `sides`, each (runs, rates), by Welch's t.

    Resampling a few seeds could never leave their range, and would give too narrow an interval.
    """
    variances = np.array([side.var(0, ddof=1) / len(side) for side in sides])
    with np.errstate(invalid="ignore"):
        degrees_of_freedom = variances.sum(0) ** 2 / ([1 / (len(side) - 1) for side in sides] @ variances**2)
    probabilities = (np.arange(round_count)[:, None] + 0.5) / round_count
    return stdtrit(np.nan_to_num(degrees_of_freedom, nan=1), probabilities) * np.sqrt(variances.sum(0))


def compute_interval(rounds: Floats) -> Floats:
    """Return the 95% percentile interval of the finite values in each column of `rounds`, as (2, columns)."""
    columns = [column[np.isfinite(column)] for column in rounds.T]
    quantiles = (1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2
    return np.array([np.quantile(column, quantiles) if len(column) else (np.nan, np.nan) for column in columns]).T


def to_json(rates: ArrayLike | None) -> Any:
    """Return a rate as a float, or an interval as a list; None if any of `rates` is undefined."""
    values = np.asarray(rates, np.float64)
    return None if np.isnan(values).any() else values.tolist()
