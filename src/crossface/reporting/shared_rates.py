"""The `shared_threshold` entry of a run's results, as table rows and as diagnostics."""

import math
from collections.abc import Callable
from typing import Any

from crossface.evaluation.shared_threshold import Rates, has_reliable_far, has_reliable_tar
from crossface.reporting.tables import Rate

RATE_TITLES = {"tar": "TAR", "far": "FAR", "own_tar": "TAR at its own threshold"}
MAX_FAR_RATIO = 2  # to the target
# A collapsed TAR is below a fraction of a reference, and its whole interval is `MIN_TAR_DROP` below that reference.
# Hard pairs are far below the primary protocol at any threshold, so that reference gets the lower fraction.
MIN_OWN_TAR_FRACTION, MIN_PRIMARY_TAR_FRACTION = 2 / 3, 0.1
MIN_TAR_DROP = 0.2
MAX_LISTED_COUNT = 3


def build_rate_cells(rates: Rates) -> dict[str, Rate]:
    """Return a cell for each of `RATE_TITLES`, with its interval if `rates` has one."""
    return {
        title: Rate(math.nan if rates[key] is None else rates[key], tuple(rates.get(f"{key}_interval") or ()) or None)
        for key, title in RATE_TITLES.items()
    }


def describe_threshold(shared: dict[str, Any]) -> str:
    """Describe the threshold of a `shared_threshold` entry."""
    return f"the threshold that gives {shared['far']:.0%} FAR on {shared['protocol']}"


def format_group(group: Rates) -> str:
    """Return a label such as `pose turned`, or `pose turned x frontal` for a probe's and a gallery entry's value."""
    return f"{group['column']} {group['probe']}" + ("" if group["gallery"] is None else f" x {group['gallery']}")


def list_distinct_groups(shared: dict[str, Any]) -> list[Rates]:
    """Return the groups of `shared`, without those that repeat the protocol of their name, as a condition does."""
    protocols = shared["protocols"]
    return [
        group
        for group in shared["groups"]
        if group["gallery"] is not None
        or group["probe"] not in protocols
        or not protocols[group["probe"]].items() <= group.items()
    ]


def summarize_worst_groups(shared: dict[str, Any]) -> dict[str, float]:
    """Return the lowest TAR and the highest FAR of the groups with enough subjects. They reveal no manifest value."""
    tars = [group["tar"] for group in shared["groups"] if has_reliable_tar(group)]
    fars = [group["far"] for group in shared["groups"] if has_reliable_far(group)]
    return ({"min_group_tar": min(tars)} if tars else {}) | ({"max_group_far": max(fars)} if fars else {})


def list_threshold_diagnostics(shared: dict[str, Any]) -> list[str]:
    """Return one warning for the protocols and groups whose TAR collapses, and one for those whose FAR is too high."""
    entries = [(f"protocol {name}", rates) for name, rates in shared["protocols"].items()]
    entries += [(format_group(group), group) for group in list_distinct_groups(shared)]
    primary_tar, prefix = shared["protocols"][shared["protocol"]]["tar"], f"At {describe_threshold(shared)}"
    messages = []
    if collapsed := [entry for entry in entries if _is_collapsed(entry[1], primary_tar)]:
        examples = _format_worst(sorted(collapsed, key=lambda entry: entry[1]["tar"]), _format_tar)
        messages.append(f"{prefix}, the TAR is {primary_tar:.1%} overall, but collapses for {examples}.")
    max_far = MAX_FAR_RATIO * shared["far"]
    if excessive := [entry for entry in entries if _is_excessive(entry[1], max_far)]:
        examples = _format_worst(sorted(excessive, key=lambda entry: -entry[1]["far"]), _format_far)
        messages.append(f"{prefix}, the FAR exceeds {max_far:.0%} for {examples}.")
    return messages


def _is_collapsed(rates: Rates, primary_tar: float) -> bool:
    references = (rates["own_tar"] or 0, MIN_OWN_TAR_FRACTION), (primary_tar, MIN_PRIMARY_TAR_FRACTION)
    return has_reliable_tar(rates) and any(
        rates["tar"] < fraction * tar and rates["tar_interval"][1] <= tar - MIN_TAR_DROP for tar, fraction in references
    )


def _is_excessive(rates: Rates, max_far: float) -> bool:
    """Among ten subjects, the interval of even five times the target reaches 0, so a large excess needs less."""
    if not has_reliable_far(rates):
        return False
    is_large = rates["far"] > MAX_FAR_RATIO * max_far and rates["trimmed_far"] > max_far
    return bool(is_large or rates["far_interval"][0] > max_far)


def _format_tar(rates: Rates) -> str:
    own_tar = "" if rates["own_tar"] is None else f"; {rates['own_tar']:.1%} at its own threshold"
    return f"{rates['tar']:.1%}{own_tar}"


def _format_far(rates: Rates) -> str:
    return f"{rates['far']:.1%}"


def _format_worst(entries: list[tuple[str, Rates]], format_rates: Callable[[Rates], str]) -> str:
    text = ", ".join(f"{label} ({format_rates(rates)})" for label, rates in entries[:MAX_LISTED_COUNT])
    return text + f" and {len(entries) - MAX_LISTED_COUNT} more" * (len(entries) > MAX_LISTED_COUNT)
