"""Metric tables for the terminal."""

from collections.abc import Sequence
from typing import Any

from crossface.evaluation.failures import has_failures
from crossface.reporting import rates
from crossface.reporting.tables import Rate, Row
from crossface.reporting.terminal import print_table


def print_results(results: dict[str, Any]) -> None:
    """Print each protocol's rates from a run's `results`, before training too, and those at the shared threshold."""
    titles = {"protocols": "Results"}
    if results.get("before_training"):
        titles = {"before_training": "Before training", "protocols": "After training"}
    for key, title in titles.items():
        rows = rates.build_protocol_rows(results[key], rates.build_rate_cells)
        _print_rows(rows, f"{title} ({results['split']} people, in percent)")
    if has_failures(results["protocols"]):
        print(rates.FAILURE_NOTE, end="\n\n")
        _print_rows(rates.build_protocol_rows(results["protocols"], rates.build_failure_cells), "Failures (in percent)")
    if shared := results.get("shared_threshold"):
        protocols = [{"column": "protocol", "probe": name, **entry} for name, entry in shared["protocols"].items()]
        rows = []
        for entry in protocols + rates.list_distinct_groups(shared):
            labels = {"By": entry["column"], "Probes": entry["probe"], "Gallery": entry.get("gallery") or ""}
            rows.append({**labels, "People": entry["probe_subjects"], **rates.build_shared_cells(entry)})
        if len(rows) > 1:  # the primary protocol alone repeats the results
            _print_rows(rows, f"At {rates.describe_threshold(shared)} (in percent)")


def build_score_file_rows(metrics: dict[str, Any]) -> list[Row]:
    """Return a row for each rate and each count in a score file's `metrics`."""
    cells = rates.build_rate_cells(metrics)
    counts = {"Genuine pairs": metrics["genuine_pairs"], "Impostor pairs": metrics["impostor_pairs"]}
    if open_set := metrics["open_set"]:
        for fpir, tpir in open_set["tpir_at_fpir"].items():
            cells[f"TPIR at {100 * float(fpir):g}% FPIR"] = rates.create_rate(tpir)
        counts |= {"Probes with a mate": open_set["mated_probes"], "Strangers": open_set["strangers"]}
    if failures := metrics.get("failures"):
        cells |= rates.build_failure_cells(metrics)
        counts |= {f"Unscored {kind} pairs": failures[f"unscored_{kind}_pairs"] for kind in ("genuine", "impostor")}
    return [{"Metric": title, "Value": value} for title, value in (cells | counts).items()]


def print_score_file(metrics: dict[str, Any]) -> None:
    """Print a score file's `metrics`, and what the file lacks for any identification metric that is missing."""
    _print_rows(build_score_file_rows(metrics), "Rates in percent")
    if "failures" in metrics:
        print(rates.FAILURE_NOTE)
    if metrics["rank1"] is None:
        print("Identification needs a probe_key column, and each probe compared with the gallery.")
    elif not metrics["open_set"]:
        print("Open-set identification needs probes of people who are not in the gallery.")


def _print_rows(rows: Sequence[Row], title: str) -> None:
    """Print `rows`, which have the same headings and their text first, without the intervals."""
    if rows:
        headings = [heading.replace(" at ", " at\n").replace(" own ", " own\n") for heading in rows[0]]
        lines = [[cell.format_text()[0] if isinstance(cell, Rate) else cell for cell in row.values()] for row in rows]
        print_table(headings, lines, sum(isinstance(cell, str) for cell in rows[0].values()), title)
