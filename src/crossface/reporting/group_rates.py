"""Error rates by group, as a table and plots."""

import numpy as np
from matplotlib.axes import Axes

from crossface.evaluation.bootstrap import compute_interval
from crossface.evaluation.groups import ERRORS, Group, compute_group_errors
from crossface.evaluation.protocols import Comparison
from crossface.reporting.failure_rates import FAILURE_NOTE
from crossface.reporting.page import Section
from crossface.reporting.plots import render_plot
from crossface.reporting.tables import Row, Table, build_interval_cells

CANDIDATE_FARS = (0.01, 0.05)  # the first that the impostor pair count resolves is used
MAX_PLOTTED_GROUPS = 40
GROUP_PLOT_NAMES = {"FRR": "groups_frr", "FAR": "groups_far"}


def build_group_section(comparison: Comparison, columns: list[str] | None) -> Section:
    """Report FRR and FAR for each group of probes, at one threshold shared by all groups.

    Args:
        comparison: Scores whose probe and gallery tables have the manifest's columns.
        columns: Columns to group by; None selects them automatically.

    Returns:
        The section. It has only a note if there are no groups or too few impostor pairs.
    """
    section = Section("Errors by group")
    far = next(
        (far for far in CANDIDATE_FARS if comparison.verification.compute_threshold_at_far(far) is not None), None
    )
    if far is None:
        section.note = "There are too few impostor pairs to set a threshold."
        return section
    groups = list(
        compute_group_errors(comparison, float(comparison.verification.compute_threshold_at_far(far) or 0), columns)
    )
    if not groups:
        section.note = "No column of the manifest sorts the probes into groups. Add one, such as sex or age."
        return section
    rows: list[Row] = [
        {
            "Column": group.column,
            "Value": group.value,
            "People": group.people,
            "Probes": group.probes,
            **build_interval_cells(ERRORS, group.errors, compute_interval(group.rounds)),
        }
        for group in groups
    ]
    caption = (
        f"The probes of protocol {comparison.name} by group, in percent with 95% intervals, all at the one "
        f"threshold that gives {far:.0%} FAR overall. FAR is against the whole gallery, and then against its images of "
        "the same group. An interval from a few people, or from no errors, is too narrow."
    )
    caption += f" {FAILURE_NOTE}" * comparison.has_failures
    section.tables.append(Table("groups", caption, rows))
    drawn = groups[:MAX_PLOTTED_GROUPS]
    for error, name in GROUP_PLOT_NAMES.items():
        caption = f"{error} by group, with 95% intervals." + f" The first {len(drawn)}." * (len(drawn) < len(groups))
        section.plots.append(
            render_plot(name, caption, _draw_group_errors, drawn, error, size=(4.4, 0.9 + 0.24 * len(drawn)))
        )
    return section


def _draw_group_errors(axes: Axes, groups: list[Group], error: str) -> None:
    error_index, rows = ERRORS.index(error), -np.arange(len(groups))
    columns = list(dict.fromkeys(group.column for group in groups))
    colors = [f"C{columns.index(group.column)}" for group in groups]
    low, high = 100 * np.array([compute_interval(group.rounds)[:, error_index] for group in groups]).T
    axes.hlines(rows, low, high, colors=colors)
    axes.scatter([100 * group.errors[error_index] for group in groups], rows, c=colors, s=18)
    axes.set_yticks(rows, [f"{group.column[:14]}: {group.value[:16]}" for group in groups])
    axes.set(xlabel=f"{error}, %", ylim=(0.4 - len(groups), 0.6))
