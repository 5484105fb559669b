"""The entries of `results.json` as table cells, for the terminal and the pages."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from crossface.evaluation.failures import get_failure_rates
from crossface.evaluation.metrics import get_rates
from crossface.reporting.tables import Rate, Row

FAILURE_NOTE = "The rates count each genuine pair that has no score as an error."
SCORED_ONLY_RATES = ("EER", "TAR at 1% FAR", "Rank 1")
SHARED_RATE_TITLES = {"tar": "TAR", "far": "FAR", "own_tar": "TAR at its own threshold"}

type Entry = dict[str, Any]
type Cells = dict[str, Rate]


def create_rate(value: float | None, interval: list[float] | None = None) -> Rate:
    """Return the cell of a `value` and an `interval` as JSON holds them."""
    return Rate(math.nan if value is None else value, (interval[0], interval[1]) if interval else None)


def build_rate_cells(metrics: Entry) -> Cells:
    """Return the `RATES` in a protocol's `metrics`."""
    return {title: create_rate(value) for title, value in get_rates(metrics).items()}


def build_failure_cells(metrics: Entry) -> Cells:
    """Return the failure rates in a protocol's `metrics`, and its `SCORED_ONLY_RATES` without the failures."""
    scored_cells = build_rate_cells(metrics["failures"]["scored_only"] if "failures" in metrics else metrics)
    cells = {title: create_rate(value) for title, value in get_failure_rates(metrics).items()}
    return cells | {f"{title}, scored pairs only": scored_cells[title] for title in SCORED_ONLY_RATES}


def build_shared_cells(rates: Entry) -> Cells:
    """Return the `rates` of a protocol or a group at the shared threshold, with their intervals."""
    return {title: create_rate(rates[key], rates.get(f"{key}_interval")) for key, title in SHARED_RATE_TITLES.items()}


def build_interval_cells(estimates: pd.DataFrame, signed: bool = False) -> Cells:
    """Return a cell for each column of `estimates`, a result of `estimate_rates`."""
    return {str(title): Rate(value, (low, high), signed=signed) for title, (value, low, high) in estimates.items()}


def build_protocol_rows(entries: Mapping[str, Entry], build_cells: Callable[[Entry], Cells]) -> list[Row]:
    """Return a row for each of `entries`, by protocol name, with its `build_cells`."""
    return [{"Protocol": name, **build_cells(entry)} for name, entry in entries.items()]


def describe_threshold(shared: Entry) -> str:
    """Describe the threshold of a `shared_threshold` entry."""
    return f"the threshold that gives {shared['far']:.0%} FAR on {shared['protocol']}"


def list_distinct_groups(shared: Entry) -> list[Entry]:
    """Return the groups of `shared`, without those that repeat the protocol of their name, as a condition does."""
    repeats = [{"probe": name, "gallery": None, **rates} for name, rates in shared["protocols"].items()]
    return [group for group in shared["groups"] if not any(repeat.items() <= group.items() for repeat in repeats)]
