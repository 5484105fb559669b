"""A job's results as W&B charts. Their keys do not depend on the data, so that one dashboard fits every run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import wandb

from crossface.evaluation.metrics import RATES, get_rates

TABLE_KEY, PAGE_KEY = "results", "report"
CHARTS = {  # key -> (title, x label); W&B's line chart has no log scale
    "roc": ("ROC: true accept rate", "log10 of the false accept rate"),
    "det": ("DET: log10 of the false reject rate", "log10 of the false accept rate"),
    "cmc": ("CMC: identification rate", "Rank"),
}

Roc = tuple[list[float], list[float]]


def log_charts(run: wandb.Run, protocols: dict[str, Any], rocs: Mapping[str, Roc]) -> None:
    """Log the ROC, DET and CMC charts and the results table.

    Args:
        run: The active W&B run.
        protocols: Metrics by protocol name.
        rocs: (FAR, TAR) fractions by protocol name.
    """
    lines: dict[str, list[Any]] = {key: [] for key in CHARTS}
    for name, metrics in protocols.items():
        fars, tars = np.array(rocs[name])
        lines["roc"].append((np.log10(fars), tars))
        lines["det"].append((np.log10(fars[tars < 1]), np.log10(1 - tars[tars < 1])))
        lines["cmc"].append((np.arange(len(metrics["cmc"])) + 1, np.array(metrics["cmc"])))
    charts: dict[str, Any] = {}
    for key, (title, x_label) in CHARTS.items():
        xs, ys = ([values.tolist() for values in axis] for axis in zip(*lines[key], strict=True))
        charts[key] = wandb.plot.line_series(xs, ys, list(protocols), title, x_label)
    rows: list[Any] = [[name, *get_rates(metrics).values()] for name, metrics in protocols.items()]
    run.log(charts | {TABLE_KEY: wandb.Table(columns=["Protocol", *RATES], data=rows)})


def log_page(run: wandb.Run, page: Path) -> None:
    """Upload the HTML file `page`, with any faces that it holds, to `run`."""
    run.log({PAGE_KEY: wandb.Html(page.read_text(encoding="utf-8"), inject=False, data_is_not_path=True)})
