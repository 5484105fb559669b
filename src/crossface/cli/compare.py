"""`crossface compare`."""

import json
from argparse import Namespace
from typing import Any

from crossface.evaluation.bootstrap import ROUNDS, to_json
from crossface.evaluation.failures import FAILURE_RATES
from crossface.evaluation.metrics import TAR_TITLES
from crossface.pipelines.compare import Difference, compare_runs
from crossface.reporting.rates import FAILURE_NOTE, build_interval_cells
from crossface.reporting.tables import Rate
from crossface.reporting.terminal import format_count, print_table

METRIC_KEYS = {title: f"tar_at_far_{far}" for far, title in TAR_TITLES.items()} | {"EER": "eer", "Rank 1": "rank1"}


def run_compare(options: Namespace) -> None:
    """Print the difference between `options.runs` and `options.against`: a table or a JSON line for each protocol."""
    differences = compare_runs(options.runs, options.against)
    if options.json:
        print(*(json.dumps(_build_record(difference)) for difference in differences), sep="\n")
        return
    for difference in differences:
        _print_difference(difference)
    print(_describe_intervals(len(differences[0].runs), len(differences[0].against)))
    if any(map(_has_failures, differences)):
        print(FAILURE_NOTE)


def _has_failures(difference: Difference) -> bool:
    return any(side[list(FAILURE_RATES)].any(axis=None) for side in (difference.runs, difference.against))


def _build_cells(difference: Difference) -> dict[str, tuple[Rate, Rate, Rate]]:
    """Return, by metric title, each side's mean and spread, and their difference. A failure rate has no interval."""
    changes, cells = build_interval_cells(difference.estimates, signed=True), {}
    for title in METRIC_KEYS | FAILURE_RATES:
        runs, against = (Rate.from_runs(side[title]) for side in (difference.runs, difference.against))
        cells[title] = runs, against, changes.get(title, Rate(runs.value - against.value, signed=True))
    return cells


def _print_difference(difference: Difference) -> None:
    rows = [
        [title, *(" ".join(side.format_text()).strip() for side in sides), *change.format_text()]
        for title, (*sides, change) in _build_cells(difference).items()
        if title in METRIC_KEYS or _has_failures(difference)
    ]
    counts = format_count(len(difference.runs), "run"), f"against {len(difference.against):,}"
    subjects = format_count(difference.subject_count, f"{difference.split} subject")
    title = f"Protocol {difference.protocol} ({subjects}, in percent)"
    print_table(["Metric", *counts, "Difference", "95% interval"], rows, 1, title)


def _describe_intervals(run_count: int, against_count: int) -> str:
    text = f"The intervals cover the choice of subjects, by {ROUNDS:,} paired bootstrap rounds.\n"
    if max(run_count, against_count) == 1:
        return text + "They do not cover seeds, which needs several runs on each side."
    text += "± is the standard deviation over a side's runs, which are taken to differ only in their seed.\n"
    if min(run_count, against_count) == 1:
        return text + "The intervals cover that variation, but not the seed of the side that has one run."
    return text + "The intervals cover that variation too."


def _build_record(difference: Difference) -> dict[str, Any]:
    subject_changes = build_interval_cells(difference.subject_estimates)
    metrics = {
        (METRIC_KEYS | FAILURE_RATES)[title]: {
            "runs": {"mean": to_json(runs.value), "sd": to_json(runs.spread)},
            "against": {"mean": to_json(against.value), "sd": to_json(against.spread)},
            "difference": to_json(change.value),
            "interval": to_json(change.interval),
            "subject_interval": to_json(subject_changes.get(title, change).interval),
        }
        for title, (runs, against, change) in _build_cells(difference).items()
    }
    counts = {"run_count": len(difference.runs), "against_count": len(difference.against)}
    header = {"protocol": difference.protocol, "split": difference.split, "subject_count": difference.subject_count}
    return header | counts | {"metrics": metrics}
