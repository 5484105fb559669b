"""TAR and FAR of every protocol and group at one threshold, as in a deployed matcher.

A protocol's own threshold absorbs any shift of its scores, so its `tar_at_far` can hide a failure.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from crossface.evaluation.bootstrap import Draws, Floats, compute_interval, draw_subjects, to_json
from crossface.evaluation.groups import iter_groups, select_group_columns
from crossface.evaluation.metrics import Mask, Verification
from crossface.evaluation.protocols import Comparison

CANDIDATE_FARS = (0.01, 0.05)  # the first that the impostor pair count resolves is used

Rates = dict[str, Any]


@dataclass(frozen=True)
class SharedThreshold:
    """The `score` that a pair must exceed, which gives at most `far` on `protocol`."""

    protocol: str
    far: float
    score: float

    @classmethod
    def from_comparison(cls, comparison: Comparison) -> Self | None:
        """Return the threshold of `comparison`, or None if it has too few impostor pairs for `CANDIDATE_FARS`."""
        for far in CANDIDATE_FARS:
            if (score := comparison.verification.compute_threshold_at_far(far)) is not None:
                return cls(comparison.name, far, float(score))
        return None

    def summarize_protocol(self, comparison: Comparison) -> Rates:
        """Return the rates of all pairs of `comparison`.

        An unscored genuine pair is a false reject, and FAR is over the scored impostor pairs.

        Returns:
            `tar` and `far`, with their 95% `tar_interval` and `far_interval`; `own_tar`, the TAR at the threshold that
            gives `self.far` on these pairs alone; `trimmed_far`, the lowest FAR that omitting one subject gives; and
            the counts `probes`, `probe_subjects`, `gallery_subjects` and `mated_subjects`, who are on both sides.
            A rate that the pairs cannot give is None.
        """
        probes, gallery, subject_count = comparison.subject_indices
        masks = np.ones(len(probes), bool), np.ones(len(gallery), bool)
        return self._summarize_pairs(comparison, *masks, draw_subjects(subject_count))

    def summarize_groups(self, comparison: Comparison, columns: list[str]) -> list[Rates]:
        """Return the rates of each group of `iter_groups(comparison, columns)`.

        Each entry has the `column`, `probe` and `gallery` of its group, and the keys of `summarize_protocol`.
        """
        draws = draw_subjects(comparison.subject_indices[2])
        entries = (
            {"column": group.column, "probe": group.probe_value, "gallery": group.gallery_value}
            | self._summarize_pairs(comparison, group.probe_mask, group.gallery_mask, draws)
            for group in iter_groups(comparison, columns)
        )
        return [entry for entry in entries if entry["gallery"] is None or entry["far"] is not None]

    def _summarize_pairs(self, comparison: Comparison, probe_mask: Mask, gallery_mask: Mask, draws: Draws) -> Rates:
        """The masks select from `comparison.attempted_sides`."""
        probes, gallery, subject_count = comparison.subject_indices
        rows = np.flatnonzero(probe_mask[: len(comparison.probes)])
        columns = np.flatnonzero(gallery_mask[: len(comparison.gallery)])
        probe_counts, gallery_counts, scored_probe_counts, scored_gallery_counts = (
            np.bincount(side, minlength=subject_count).astype(np.float64)
            for side in (probes[probe_mask], gallery[gallery_mask], probes[rows], gallery[columns])
        )
        genuine_counts = probe_counts * gallery_counts
        scored_genuine_counts = scored_probe_counts * scored_gallery_counts
        is_whole = probe_mask.all() and gallery_mask.all()
        pairs = ... if is_whole else np.ix_(rows, columns)  # indexing by `...` makes no copy
        accepted_rows, accepted_columns = np.nonzero(comparison.scores[pairs] > self.score)
        subject_pairs = probes[rows[accepted_rows]], gallery[columns[accepted_columns]]
        accept_counts = csr_array((np.ones(len(accepted_rows)), subject_pairs), (subject_count, subject_count))
        true_accept_counts = accept_counts.diagonal()

        weights = np.c_[np.ones(subject_count), draws]  # round 0 is the original sample
        false_accepts = (weights * (accept_counts @ weights)).sum(0) - true_accept_counts @ weights**2
        impostors = (scored_probe_counts @ weights) * (scored_gallery_counts @ weights)
        impostors -= scored_genuine_counts @ weights**2
        with np.errstate(invalid="ignore"):
            rates = np.c_[true_accept_counts @ weights / (genuine_counts @ weights), false_accepts / impostors]
        (tar, far), (tar_interval, far_interval) = rates[0], compute_interval(rates[1:]).T

        verification = comparison.verification
        if not is_whole:
            verification = Verification.partition_scores(comparison.scores[pairs], comparison.is_genuine[pairs])
            verification = verification.add_failures(int((genuine_counts - scored_genuine_counts).sum()))
        return {
            "tar": to_json(tar),
            "far": to_json(far),
            "tar_interval": to_json(tar_interval),
            "far_interval": to_json(far_interval),
            "own_tar": verification.compute_tar_at_far(self.far) if genuine_counts.any() else None,
            "trimmed_far": _compute_trimmed_far(accept_counts, scored_probe_counts, scored_gallery_counts),
            "probes": int(probe_mask.sum()),
            "probe_subjects": int(np.count_nonzero(probe_counts)),
            "gallery_subjects": int(np.count_nonzero(gallery_counts)),
            "mated_subjects": int(np.count_nonzero(genuine_counts)),
        }


class SharedRateCollector:
    """Builds the `shared_threshold` entry of `results.json`, one protocol at a time.

    Args:
        names: The protocols' names, in the entry's order.
        primary_name: The protocol that sets the threshold.

    Attributes:
        names: The names in the order in which to `add` their comparisons.
        entry: The threshold's `protocol`, `far` and `score`, and the rates of the `protocols` and of the primary one's
            `groups`. It is None until the first `add`, and if the threshold cannot be set.
    """

    def __init__(self, names: Iterable[str], primary_name: str | None) -> None:
        self._rates: dict[str, Rates] = {name: {} for name in names}
        self._primary_name = primary_name
        self._threshold: SharedThreshold | None = None
        self.names = sorted(self._rates, key=lambda name: name != primary_name)
        self.entry: dict[str, Any] | None = None

    def add(self, comparison: Comparison) -> None:
        """Add the rates of `comparison`. Those of the primary protocol include its groups."""
        if comparison.name == self._primary_name and (threshold := SharedThreshold.from_comparison(comparison)):
            groups = threshold.summarize_groups(comparison, select_group_columns(comparison))
            self._threshold, self.entry = threshold, asdict(threshold) | {"protocols": self._rates, "groups": groups}
        if self._threshold:
            self._rates[comparison.name] = self._threshold.summarize_protocol(comparison)


def _compute_trimmed_far(accept_counts: csr_array, probe_counts: Floats, gallery_counts: Floats) -> float | None:
    """Return the lowest FAR without one subject, from the accepts by subject pair and the images by subject."""
    true_accepts, genuine = accept_counts.diagonal(), probe_counts * gallery_counts
    false_accepts = accept_counts.sum(0) + accept_counts.sum(1) - 2 * true_accepts  # each counts for both subjects
    impostors = probe_counts * gallery_counts.sum() + gallery_counts * probe_counts.sum() - 2 * genuine
    false_accepts, impostors = (counts.sum() / 2 - counts for counts in (false_accepts, impostors))
    return float(np.min(false_accepts[impostors > 0] / impostors[impostors > 0])) if impostors.any() else None
