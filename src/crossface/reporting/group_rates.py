"""The rates of each group at the shared threshold, as tables and plots."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from crossface.reporting.page import Section
from crossface.reporting.plots import render_plot
from crossface.reporting.rates import Entry, build_shared_cells, describe_threshold
from crossface.reporting.tables import Rate, Row, Table

TITLE = "Errors by group"
MAX_PLOTTED_GROUPS = 40


def build_group_section(shared: dict[str, Any] | None, failure_note: str = "") -> Section:
    """Report the rates of each group of probes, and of each pair of a probe's and a gallery entry's value.

    Args:
        shared: The `shared_threshold` entry of a run's results, or None if it has none.
        failure_note: Appended to the tables' captions.

    Returns:
        The section. It has only a note if there are no groups or too few impostor pairs.
    """
    if shared is None:
        return Section(TITLE, note="There are too few impostor pairs to set a threshold.")
    if not shared["groups"]:
        return Section(TITLE, note="No manifest column sorts the probes into groups. Add one, such as sex or age.")
    section = Section(TITLE)
    suffix = (
        f", in percent with 95% intervals, all at {describe_threshold(shared)}. An interval from a few people, or from "
        f"no errors, is too narrow. {failure_note}"
    ).strip()
    if rows := [_build_group_row(group) for group in shared["groups"] if group["gallery"] is None]:
        section.tables.append(Table("groups", "Each group of probes against the whole gallery" + suffix, rows))
        drawn = rows[:MAX_PLOTTED_GROUPS]
        for error in ("FRR", "FAR"):
            caption = f"{error} by group, with 95% intervals." + f" The first {len(drawn)}." * (len(drawn) < len(rows))
            name, size = f"groups_{error.lower()}", (4.4, 0.9 + 0.24 * len(drawn))
            section.plots.append(render_plot(name, caption, _draw_group_errors, drawn, error, size=size))
    if rows := [_build_pair_row(group) for group in shared["groups"] if group["gallery"] is not None]:
        section.tables.append(Table("group_pairs", "Each group of probes against each of the gallery" + suffix, rows))
    return section


def _build_group_row(group: Entry) -> Row:
    cells = build_shared_cells(group)
    tar = cells["TAR"]
    frr = Rate(1 - tar.value, tar.interval and (1 - tar.interval[1], 1 - tar.interval[0]))
    counts = {"People": group["probe_subjects"], "Probes": group["probes"]}
    return {"Column": group["column"], "Value": group["probe"], **counts, "FRR": frr, **cells}


def _build_pair_row(group: Entry) -> Row:
    values = {"Column": group["column"], "Probe": group["probe"], "Gallery": group["gallery"]}
    counts = {"Probe people": group["probe_subjects"], "Gallery people": group["gallery_subjects"]}
    return {**values, **counts, **build_shared_cells(group)}


def _draw_group_errors(axes: Axes, rows: list[dict[str, Any]], error: str) -> None:
    positions, columns = -np.arange(len(rows)), list(dict.fromkeys(row["Column"] for row in rows))
    colors = [f"C{columns.index(row['Column'])}" for row in rows]
    low, high = 100 * np.array([row[error].interval or (np.nan, np.nan) for row in rows]).T
    axes.hlines(positions, low, high, colors=colors)
    axes.scatter([100 * row[error].value for row in rows], positions, c=colors, s=18)
    axes.set_yticks(positions, [f"{row['Column'][:14]}: {row['Value'][:16]}" for row in rows])
    axes.set(xlabel=f"{error}, %", ylim=(0.4 - len(rows), 0.6))
