"""Metric tables for the terminal."""

import math
from typing import Any

from crossface.evaluation.metrics import RATES, get_rates
from crossface.reporting.failure_rates import FAILURE_NOTE, build_failure_cells, build_failure_rows
from crossface.reporting.shared_rates import build_rate_cells, describe_threshold, list_distinct_groups
from crossface.reporting.tables import Rate
from crossface.reporting.terminal import print_table


def print_results(results: dict[str, Any]) -> None:
    """Print each protocol's rates from a run's `results`, before training too, and those at the shared threshold."""
    titles = {"protocols": "Results"}
    if results.get("before_training"):
        titles = {"before_training": "Before training", "protocols": "After training"}
    headings = ["Protocol", *(rate.replace(" at ", " at\n") for rate in RATES)]
    for key, title in titles.items():
        rows = [
            [name, *(Rate(rate).format_text()[0] for rate in get_rates(metrics))]
            for name, metrics in results[key].items()
        ]
        print_table(headings, rows, 1, f"{title} ({results['split']} people, in percent)")
    if failure_rows := build_failure_rows(results["protocols"]):
        print(FAILURE_NOTE, end="\n\n")
        headings = ["Protocol", *next(iter(failure_rows.values()))]
        rows = [[name, *(rate.format_text()[0] for rate in cells.values())] for name, cells in failure_rows.items()]
        print_table(headings, rows, 1, "Failures (in percent)")
    if shared := results.get("shared_threshold"):
        _print_shared_rates(shared)


def _print_shared_rates(shared: dict[str, Any]) -> None:
    entries = [(["protocol", name, ""], rates) for name, rates in shared["protocols"].items()]
    entries += [
        ([group["column"], group["probe"], group["gallery"] or ""], group) for group in list_distinct_groups(shared)
    ]
    rows = [
        [*labels, rates["probe_subjects"], *(rate.format_text()[0] for rate in build_rate_cells(rates).values())]
        for labels, rates in entries
    ]
    if len(rows) > 1:  # the primary protocol alone repeats the results
        headings = ["By", "Probes", "Gallery", "People", "TAR", "FAR", "TAR at own\nthreshold"]
        print_table(headings, rows, 3, f"At {describe_threshold(shared)} (in percent)")


def build_score_file_rows(metrics: dict[str, Any]) -> dict[str, Rate | int]:
    """Return the rates and pair counts in a score file's `metrics`, by display name."""
    rows: dict[str, Rate | int] = dict(zip(RATES, map(Rate, get_rates(metrics)), strict=True))
    counts = {"Genuine pairs": metrics["genuine_pairs"], "Impostor pairs": metrics["impostor_pairs"]}
    if open_set := metrics["open_set"]:
        for fpir, tpir in open_set["tpir_at_fpir"].items():
            rows[f"TPIR at {100 * float(fpir):g}% FPIR"] = Rate(math.nan if tpir is None else tpir)
        counts |= {"Probes with a mate": open_set["mated_probes"], "Strangers": open_set["strangers"]}
    if failures := metrics.get("failures"):
        rows |= build_failure_cells(metrics)
        counts |= {f"Unscored {kind} pairs": failures[f"unscored_{kind}_pairs"] for kind in ("genuine", "impostor")}
    return rows | counts


def print_score_file(metrics: dict[str, Any]) -> None:
    """Print a score file's `metrics`, and what the file lacks for any identification metric that is missing."""
    rows = [
        [name, f"{value.format_text()[0]} %".replace("n/a %", "n/a") if isinstance(value, Rate) else value]
        for name, value in build_score_file_rows(metrics).items()
    ]
    print_table(["Metric", "Value"], rows, 1)
    if "failures" in metrics:
        print(FAILURE_NOTE)
    if metrics["rank1"] is None:
        print("Identification needs a probe_key column, and each probe compared with the gallery.")
    elif not metrics["open_set"]:
        print("Open-set identification needs probes of people who are not in the gallery.")
