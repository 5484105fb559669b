"""Failures to acquire and to enroll (ISO/IEC 19795-1): the `failures` entry of a protocol's metrics."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from crossface.evaluation.metrics import FARS, Verification, count_above

FAILURE_RATES = {"Failure to acquire": "failure_to_acquire", "Failure to enroll": "failure_to_enroll"}
SCORED_ONLY_KEYS = ("auc", "eer", "tar_at_far", "rank1", "map")


class FailureCount(NamedTuple):
    """How many of the `attempted` probes or gallery subjects `failed` to give any template."""

    failed: int
    attempted: int


def summarize_failures(
    verification: Verification,
    scored_metrics: dict[str, Any],
    unscored_pair_count: int,
    probes: FailureCount | None,
    gallery: FailureCount | None,
) -> dict[str, Any]:
    """Build the `failures` entry of a protocol's metrics.

    Args:
        verification: The scores, after `Verification.add_failures`.
        scored_metrics: The `summarize_metrics` result of the scored pairs alone.
        unscored_pair_count: The number of genuine and impostor pairs without a score.
        probes: The failures to acquire, or None if the pairs do not identify their probes.
        gallery: The failures to enroll, or None if the pairs do not identify their gallery subjects.

    Returns:
        The two failure rates and their counts, `scored_only`, and `generalized_far` and `generalized_frr`: the errors
        over all attempted pairs at the threshold of each of `FARS`, or None where that FAR is not resolved.
    """
    unscored_genuine_count = len(verification.genuine) - scored_metrics["genuine_pairs"]
    unscored_impostor_count = unscored_pair_count - unscored_genuine_count
    impostor_count = len(verification.impostor) + unscored_impostor_count
    fars: dict[str, float | None] = dict.fromkeys(map(str, FARS))
    frrs = dict(fars)
    for far in FARS:
        if (threshold := verification.compute_threshold_at_far(far)) is not None:
            fars[str(far)] = int(count_above(verification.impostor, threshold)) / impostor_count
            frrs[str(far)] = 1 - int(count_above(verification.genuine, threshold)) / len(verification.genuine)
    return {
        "failure_to_acquire": probes.failed / probes.attempted if probes else None,
        "failure_to_enroll": gallery.failed / gallery.attempted if gallery else None,
        "probes": probes._asdict() if probes else None,
        "gallery": gallery._asdict() if gallery else None,
        "unscored_genuine_pairs": unscored_genuine_count,
        "unscored_impostor_pairs": unscored_impostor_count,
        "generalized_far": fars,
        "generalized_frr": frrs,
        "scored_only": {key: scored_metrics[key] for key in SCORED_ONLY_KEYS},
    }


def get_failure_rates(metrics: dict[str, Any]) -> dict[str, float | None]:
    """Return the `FAILURE_RATES` of a protocol's `metrics` by title: 0 if nothing failed, and None if unknown."""
    return {title: metrics.get("failures", {}).get(key, 0) for title, key in FAILURE_RATES.items()}


def has_failures(protocols: Mapping[str, dict[str, Any]]) -> bool:
    """Return whether a probe or a gallery entry failed in any of `protocols`, the metrics by protocol name."""
    return any("failures" in metrics for metrics in protocols.values())
