"""The report of a score file."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from crossface.errors import CrossfaceError
from crossface.evaluation.pair_lists import PairList
from crossface.reporting.curves import Curves, build_score_plots, draw_roc
from crossface.reporting.page import PAGE_FILE, Page, Section
from crossface.reporting.plots import render_plot
from crossface.reporting.rates import FAILURE_NOTE
from crossface.reporting.summary import build_score_file_rows
from crossface.reporting.tables import Table


def write_score_page(directory: Path, name: str, pairs: PairList, metrics: dict[str, Any]) -> Path:
    """Write `report.html` for a score file.

    Args:
        directory: The output directory.
        name: The score file's name, used as the curves' label.
        pairs: The file's scores.
        metrics: The metrics of `pairs`.

    Returns:
        The path of the page.

    Raises:
        CrossfaceError: If `directory` holds the report of a run or a sweep.
    """
    if any(directory.rglob("results.json")) and (directory / PAGE_FILE).exists():
        raise CrossfaceError(f"{directory} holds the report of a run or a sweep. Give --out another directory.")
    plots = build_score_plots({name: Curves.from_verification(pairs.verification, metrics["cmc"] or [])})
    if open_set := metrics["open_set"]:
        caption = "Open-set identification: probes found at rank 1 and accepted, against strangers who match anyone."
        plots.append(render_plot("open_set", caption, _draw_open_set, name, open_set["curve"]))
    caption = "Rates are in percent, and n/a marks one that these pairs cannot give."
    table = Table("results", caption + f" {FAILURE_NOTE}" * ("failures" in metrics), build_score_file_rows(metrics))
    return Page("crossface score", {"File": name}, [Section("Results", [table], plots)]).write(directory)


def _draw_open_set(axes: Axes, name: str, curve: dict[str, list[float]]) -> None:
    draw_roc(axes, {name: (100 * np.array(curve["fpir"]), 100 * np.array(curve["tpir"]))})
    axes.set(xlabel="False positive identification rate, %", ylabel="True positive identification rate, %")
