"""Subject-level bootstrap of the metrics. It resamples subjects, because one subject's pairs are correlated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossface.evaluation.metrics import FARS
from crossface.evaluation.protocols import Comparison

ROUNDS, ROUNDS_PER_BATCH = 1000, 50
MAX_PAIR_COUNT = 2**15  # genuine or impostor; more are subsampled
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
        A (rounds, RATES) array, with NaN where a round has too few pairs for a rate.
    """
    probes, gallery, subject_count = comparison.subject_indices
    draws = draw_subjects(subject_count) if draws is None else draws
    pairs, pair_weights = _subsample_pairs(comparison)
    rows, columns = np.divmod(pairs, len(comparison.gallery))
    probe_subjects, gallery_subjects = probes[rows], gallery[columns]
    unscored_counts = np.bincount(probes, comparison.unscored_mate_counts, subject_count).astype(np.float32)
    genuine, scores = (probe_subjects == gallery_subjects)[:, None], comparison.scores.flat[pairs]
    thresholds = np.flatnonzero(np.r_[scores[1:] != scores[:-1], True])

    rates = []
    with np.errstate(invalid="ignore"):
        for counts in np.array_split(draws, -(-draws.shape[1] // ROUNDS_PER_BATCH), axis=1):
            weights = counts[probe_subjects] * pair_weights
            accepted = [
                (weights * mask).cumsum(0)[thresholds] for mask in (genuine, counts[gallery_subjects] * ~genuine)
            ]
            genuine_accepts, impostor_accepts = (np.pad(array, ((1, 0), (0, 0))) for array in accepted)
            rates.append(_compute_verification_rates(genuine_accepts, impostor_accepts, unscored_counts @ counts))
        identification, mated_subjects = comparison.identification, probes[np.isin(probes, gallery)]
        values: list[NDArray[Any]] = [
            identification.ranks == 1,
            identification.precisions,
            np.ones(len(mated_subjects)),
        ]
        *sums, total = np.array([np.bincount(mated_subjects, array, subject_count) for array in values]) @ draws
        table = np.column_stack([np.concatenate(rates), *(sums / total)])
    table[:, np.isnan(comparison.compute_rates())] = np.nan
    return table


def _subsample_pairs(comparison: Comparison) -> tuple[NDArray[np.intp], Draws]:
    """Return the flat indices of the sampled pairs by descending score, and their weights as (pairs, 1).

    Impostor pairs are sampled more sparsely as their scores fall, so all those that determine a low FAR are kept.
    """
    order = comparison.scores.argsort(axis=None)[::-1]
    genuine = comparison.is_genuine.ravel()[order]
    indices, sizes = [], []
    for mask, spacing in ((genuine, np.linspace), (~genuine, np.geomspace)):
        members = np.flatnonzero(mask)
        edges = np.arange(min(len(members), MAX_PAIR_COUNT) + 1)
        if len(members) > MAX_PAIR_COUNT:
            edges = np.unique(spacing(1, len(members) + 1, MAX_PAIR_COUNT).round().astype(np.intp)) - 1
        indices.append(members[(edges[:-1] + edges[1:]) // 2])
        sizes.append(np.diff(edges))
    selected, ranking = np.unique(np.concatenate(indices), return_index=True)
    return order[selected], np.concatenate(sizes)[ranking, None].astype(np.float32)


def _compute_verification_rates(genuine: Draws, impostor: Draws, unscored: Draws) -> Floats:
    """Return (rounds, rates): AUC, EER and TARs, from (thresholds, rounds) accept counts by descending threshold.

    `unscored` is each round's count of genuine pairs that have no score.
    """
    tar, far, rounds = genuine / (genuine[-1] + unscored), impostor / impostor[-1], np.arange(genuine.shape[1])
    closest = np.abs(far + tar - 1).argmin(0), rounds
    tars = [tar[(far <= target * (1 + 1e-6)).sum(0) - 1, rounds] for target in FARS]
    rates = np.column_stack([np.trapezoid(tar, far, axis=0), (far[closest] + 1 - tar[closest]) / 2, *tars])
    rates[impostor[-1] == 0] = np.nan
    return rates.astype(np.float64)


def aggregate_seeds(runs: Sequence[Floats], rng: np.random.Generator) -> Floats:
    """Average runs that differ only in their seed, and add noise for the uncertainty of that mean.

    The noise is the standard error times a draw from Student's t. Resampling a few seeds could never leave their range,
    and would give too narrow an interval.

    Args:
        runs: One (rounds, rates) array per seed.
        rng: The source of the noise.

    Returns:
        A (rounds, rates) array, clipped to [0, 1]. A single run is returned unchanged.
    """
    if len(runs) == 1:
        return runs[0]
    standard_error = np.std(runs, axis=0, ddof=1) / len(runs) ** 0.5
    return np.clip(
        np.mean(runs, axis=0) + rng.standard_t(len(runs) - 1, (len(standard_error), 1)) * standard_error, 0, 1
    )


def compute_interval(rounds: Floats) -> Floats:
    """Return the 95% percentile interval of the finite values in each column of `rounds`, as (2, columns)."""
    finite_columns = [column[np.isfinite(column)] for column in rounds.T]
    quantiles = (1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2
    return np.array(
        [np.quantile(column, quantiles) if len(column) else (np.nan, np.nan) for column in finite_columns]
    ).T
