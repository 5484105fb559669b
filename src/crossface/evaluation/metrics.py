"""Verification and identification metrics, as pure functions of scores. A higher score means more similar."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

FARS = (0.001, 0.01, 0.05)
CMC_RANKS = 20
UNRANKED = 0  # the rank of a mated probe that has no score with any mate
TAR_TITLES = {far: f"TAR at {100 * far:g}% FAR" for far in FARS}
RATES = ["AUC", "EER", *TAR_TITLES.values(), "Rank 1", "mAP"]

Scores = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Verification:
    """The scores of the genuine (same subject) and impostor pairs, each sorted in ascending order.

    A threshold accepts or rejects tied pairs together, and every threshold rejects a genuine score of -inf.
    """

    genuine: Scores
    impostor: Scores

    @classmethod
    def from_scores(cls, scores: Scores, is_genuine: Mask) -> Self:
        """Partition and sort scores.

        Args:
            scores: Similarity scores of any shape.
            is_genuine: Boolean mask of the same shape, true where the pair has one subject.

        Raises:
            ValueError: If a score is not finite, or `is_genuine` is all true or all false.
        """
        if not np.isfinite(scores).all():
            raise ValueError(f"scores must be finite, but {np.sum(~np.isfinite(scores)):,} are NaN or infinite.")
        if is_genuine.all() or not is_genuine.any():
            raise ValueError(
                f"Verification needs both genuine and impostor pairs, "
                f"but {is_genuine.sum():,} of {is_genuine.size:,} are genuine."
            )
        return cls.partition_scores(scores, is_genuine)

    @classmethod
    def partition_scores(cls, scores: Scores, is_genuine: Mask) -> Self:
        """Like `from_scores`, without its checks: either kind of pair may be absent."""
        genuine, impostor = scores[is_genuine], scores[~is_genuine]
        genuine.sort()
        impostor.sort()
        return cls(genuine, impostor)

    def add_failures(self, unscored_genuine_count: int) -> Verification:
        """Return a copy with `unscored_genuine_count` more genuine pairs, which are false rejects at every threshold.

        Unscored impostor pairs are not added: they would lower the threshold for a FAR, and so reward failures.
        """
        if not unscored_genuine_count:
            return self
        return Verification(np.pad(self.genuine, (unscored_genuine_count, 0), constant_values=-np.inf), self.impostor)

    def compute_auc(self) -> float:
        """Return the probability that a genuine pair outscores an impostor pair; a tie counts as one half."""
        below, at_or_below = self.impostor.searchsorted(self.genuine), self.impostor.searchsorted(self.genuine, "right")
        return float((below + at_or_below).mean() / (2 * len(self.impostor)))

    def compute_tar_at_far(self, far: float) -> float | None:
        """Return the TAR at the lowest threshold whose FAR is at most `far`; None if one false accept exceeds `far`."""
        threshold = self.compute_threshold_at_far(far)
        return None if threshold is None else int(count_above(self.genuine, threshold)) / len(self.genuine)

    def compute_threshold_at_far(self, far: float) -> np.floating[Any] | None:
        """Return the score that a pair must exceed for a FAR of at most `far`; None if one false accept exceeds `far`.

        With impostor scores 1 to 10 and `far=0.25`, two false accepts are allowed, so the threshold is 8.
        """
        max_false_accepts = int(far * len(self.impostor) * (1 + 1e-12))
        if max_false_accepts < 1:
            return None
        return self.impostor[-max_false_accepts - 1] if max_false_accepts < len(self.impostor) else np.float32(-np.inf)

    def compute_eer(self) -> float:
        """Return the mean of FAR and FRR at the threshold where they are closest; the higher threshold on a tie."""
        genuine_count, impostor_count = len(self.genuine), len(self.impostor)

        def count_errors(threshold: np.floating[Any]) -> tuple[int, int]:
            """Return FAR and FRR at `threshold`, times both pair counts so that they are exact integers."""
            false_accepts = int(count_above(self.impostor, threshold))
            false_rejects = genuine_count - int(count_above(self.genuine, threshold))
            return false_accepts * genuine_count, false_rejects * impostor_count

        def compute_gap(threshold: np.floating[Any]) -> int:
            far, frr = count_errors(threshold)
            return frr - far

        thresholds = [np.float32(-np.inf)]
        for scores in (self.genuine, self.impostor):  # FRR - FAR increases with the threshold
            crossing = bisect_left(scores, 0, key=compute_gap)
            thresholds += list(scores[max(crossing - 1, 0) : crossing + 1])
        closest = min(thresholds, key=lambda threshold: (abs(compute_gap(threshold)), -threshold))
        return sum(count_errors(closest)) / (2 * genuine_count * impostor_count)

    def compute_roc(self, point_count: int = 200) -> tuple[list[float], list[float]]:
        """Return (FARs, TARs) at up to `point_count` logarithmically spaced false-accept counts."""
        fars = np.unique(np.geomspace(1, len(self.impostor), point_count).round()) / len(self.impostor)
        return fars.tolist(), [self.compute_tar_at_far(far) or 0.0 for far in fars]


def count_above(sorted_scores: Scores, thresholds: Any) -> Any:
    """Count the ascending `sorted_scores` that exceed each of `thresholds`, a scalar or an array."""
    return len(sorted_scores) - sorted_scores.searchsorted(thresholds, "right")


@dataclass(frozen=True)
class Identification:
    """The ranking of the gallery for each probe. A mated probe is one whose subject is in the gallery.

    Attributes:
        ranks: (mated probes,) one-based rank of the best mate, or `UNRANKED`.
        precisions: (mated probes,) average precision.
        top_scores: (mated probes,) highest score, whether or not it is a mate's.
        nonmated_scores: (other probes,) highest score.
    """

    ranks: NDArray[np.intp]
    precisions: NDArray[np.float64]
    top_scores: Scores
    nonmated_scores: Scores

    @classmethod
    def from_scores(
        cls, scores: Iterable[Scores], is_genuine: Iterable[Mask], unscored_mate_counts: Iterable[int] = ()
    ) -> Self:
        """Rank each probe's mates. A tie counts against the probe.

        Scores 9, 7, 7, 2 with mates second and fourth have rank 3, and average precision (1/3 + 2/4) / 2.

        Args:
            scores: One 1-D array per probe; the lengths may differ.
            is_genuine: One boolean mask per probe, true at its mates.
            unscored_mate_counts: Each probe's number of further mates, which have no score and are never retrieved;
                0 by default. A probe with no score and no mate is omitted.
        """
        ranks, precisions, top_scores, nonmated_scores = [], [], [], []
        unscored_counts = chain(unscored_mate_counts, repeat(0))
        for row, is_mate in zip(scores, is_genuine, strict=True):
            unscored_count = next(unscored_counts)
            if not len(mates := np.sort(row[is_mate])):
                if unscored_count:
                    ranks.append(UNRANKED)
                    precisions.append(0.0)
                    top_scores.append(row.max(initial=-np.inf))
                elif len(row):
                    nonmated_scores.append(row.max())
                continue
            candidates = np.sort(row[row >= mates[0]])
            mate_ranks = len(candidates) - candidates.searchsorted(mates)
            ranks_among_mates = len(mates) - mates.searchsorted(mates)
            ranks.append(mate_ranks[-1] - ranks_among_mates[-1] + 1)
            precisions.append((ranks_among_mates / mate_ranks).sum() / (len(mates) + unscored_count))
            top_scores.append(candidates[-1])
        return cls(np.array(ranks, np.intp), np.array(precisions), np.array(top_scores), np.array(nonmated_scores))

    def compute_cmc(self, max_rank: int) -> list[float]:
        """Return the fraction of mated probes with a mate within rank 1, 2, ... `max_rank`."""
        return (np.bincount(self.ranks, minlength=max_rank + 1)[1 : max_rank + 1].cumsum() / len(self.ranks)).tolist()

    def compute_mean_average_precision(self) -> float:
        """Return the mean of the mated probes' average precisions."""
        return float(self.precisions.mean())

    def to_open_set(self) -> Verification | None:
        """Return one score per search as a `Verification`, or None if every probe is mated.

        Its FAR is the false positive identification rate of the non-mated probes. Its TAR is the fraction of mated
        probes whose rank-1 candidate is a mate and is accepted.
        """
        if not len(self.nonmated_scores):
            return None
        return Verification(np.sort(np.where(self.ranks == 1, self.top_scores, -np.inf)), np.sort(self.nonmated_scores))


def summarize_metrics(
    verification: Verification, identification: Identification | None, gallery_size: int
) -> dict[str, Any]:
    """Build a protocol's entry in `results.json`.

    Args:
        verification: The source of `auc`, `eer`, `tar_at_far`, `genuine_pairs` and `impostor_pairs`. The
            counts are of scored pairs.
        identification: The source of `rank1`, `map` and `cmc`, which are None without it.
        gallery_size: The maximum score count of a probe. `cmc` has at most this length, and at most `CMC_RANKS`.
    """
    cmc = identification.compute_cmc(min(CMC_RANKS, gallery_size)) if identification else None
    return {
        "auc": verification.compute_auc(),
        "eer": verification.compute_eer(),
        "tar_at_far": {str(far): verification.compute_tar_at_far(far) for far in FARS},
        "rank1": cmc[0] if cmc else None,
        "map": identification.compute_mean_average_precision() if identification else None,
        "cmc": cmc,
        "genuine_pairs": int(count_above(verification.genuine, -np.inf)),
        "impostor_pairs": len(verification.impostor),
    }


def get_rates(metrics: dict[str, Any]) -> dict[str, float | None]:
    """Return the `RATES` of a `summarize_metrics` result, by title."""
    rates = [metrics["auc"], metrics["eer"], *metrics["tar_at_far"].values(), metrics["rank1"], metrics["map"]]
    return dict(zip(RATES, rates, strict=True))
