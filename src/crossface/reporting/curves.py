"""Score summaries of a protocol, and the ROC, DET and CMC curves and histograms drawn from them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from crossface.evaluation.bootstrap import Floats
from crossface.evaluation.metrics import Verification
from crossface.evaluation.protocols import Comparison
from crossface.evaluation.score_matrix import parse_score_matrix
from crossface.reporting.plots import MAX_LINE_COUNT, Lines, Plot, draw_lines, render_plot

BIN_COUNT = 50
DET_TICKS = [0.0001, 0.001, 0.01, 0.1, 1, 5, 20, 50, 80, 95]  # percent
GENUINE_COLOR, IMPOSTOR_COLOR = "#2c7a45", "#c23b32"

Histogram = tuple[Floats, Floats]  # counts (BIN_COUNT,) and bin edges (BIN_COUNT + 1,)


@dataclass(frozen=True)
class Curves:
    """The plotted summaries of one set of scores."""

    roc: Floats  # (2, points): FAR and TAR, as fractions
    cmc: Floats  # (ranks,)
    histograms: tuple[Histogram, ...]  # impostor, genuine

    @classmethod
    def from_verification(cls, verification: Verification, cmc: list[float]) -> Self:
        """Summarize the scores in `verification`. `cmc` is empty if identification is undefined."""
        scored_genuine = verification.genuine[np.isfinite(verification.genuine)]
        histograms = tuple(_compute_histogram(scores) for scores in (verification.impostor, scored_genuine))
        return cls(np.array(verification.compute_roc()), np.array(cmc), histograms)

    @classmethod
    def from_comparison(cls, comparison: Comparison) -> Self:
        """Summarize the scores of `comparison`, so that its matrix can be freed."""
        return cls.from_verification(comparison.verification, comparison.compute_metrics()["cmc"])


def _compute_histogram(sorted_scores: np.ndarray) -> Histogram:
    edges = np.linspace(float(sorted_scores[0]) - 1e-6, float(sorted_scores[-1]) + 1e-6, BIN_COUNT + 1)
    return np.diff(sorted_scores.searchsorted(edges.astype(sorted_scores.dtype))).astype(float), edges


def plot_roc(
    scores: ArrayLike,
    probe_subjects: Iterable[Hashable],
    gallery_subjects: Iterable[Hashable],
    *,
    ax: Axes | None = None,
    label: str | None = None,
) -> Axes:
    """Draw a ROC curve as the report does: TAR against FAR, in percent, with FAR on a log scale.

    Args:
        scores: (probes, gallery) similarities; higher is more similar.
        probe_subjects: (probes,) subject ID of each row.
        gallery_subjects: (gallery,) subject ID of each column. A pair with equal IDs is genuine.
        ax: Axes to add the curve to. By default, a new pyplot figure is created.
        label: Legend entry of the curve.

    Returns:
        The axes. Pass them as `ax` to overlay another curve.

    Raises:
        CrossfaceError: For the arguments that `crossface.evaluation.compute_metrics` rejects.

    Example:
        >>> plot_roc([[0.9, 0.2], [0.1, 0.7]], ["a", "b"], ["a", "b"], label="baseline").get_xscale()
        'log'
    """
    verification = Verification.from_scores(*parse_score_matrix(scores, probe_subjects, gallery_subjects))
    fars, tars = 100 * np.array(verification.compute_roc())
    if ax is None:
        from matplotlib import pyplot  # reports never import it, because it selects a GUI backend

        ax = pyplot.subplots()[1]
    draw_roc(ax, {label or "": (fars, tars)})
    if label:
        ax.legend()
    return ax


def build_curve_plots(curves: Mapping[str, Sequence[Curves]]) -> list[Plot]:
    """Return the ROC, DET and, if defined, CMC plots. `curves` maps a line's label to the runs that it averages."""
    rocs, cmcs = {}, {}
    for name, runs in curves.items():
        fars, rank_count = runs[0].roc[0], min(len(run.cmc) for run in runs)
        rocs[name] = 100 * fars, 100 * np.mean([np.interp(fars, *run.roc) for run in runs], axis=0)
        cmcs[name] = np.arange(1, rank_count + 1), 100 * np.mean([run.cmc[:rank_count] for run in runs], axis=0)
    suffix = f" The first {MAX_LINE_COUNT} of {len(curves)}." * (len(curves) > MAX_LINE_COUNT)
    plots = [
        render_plot("roc", "ROC. Higher is better." + suffix, draw_roc, rocs),
        render_plot("det", "DET, on normal-deviate axes. Lower is better." + suffix, _draw_det, rocs),
    ]
    if any(len(ranks) for ranks, _ in cmcs.values()):
        plots.append(render_plot("cmc", "CMC: how many probes have a mate within each rank." + suffix, _draw_cmc, cmcs))
    return plots


def build_score_plots(protocols: Mapping[str, Curves]) -> list[Plot]:
    """Return the curves of `protocols`, and the score histograms of the first `MAX_LINE_COUNT`, one row for each."""
    shown = dict(list(protocols.items())[:MAX_LINE_COUNT])
    caption = "Scores of the impostor and the genuine pairs, each scaled to its own peak."
    histograms = render_plot("scores", caption, _draw_histograms, shown, size=(4.4, max(3.2, 0.45 * len(shown))))
    return [*build_curve_plots({name: [curves] for name, curves in protocols.items()}), histograms]


def draw_roc(axes: Axes, rocs: Lines) -> None:
    """Draw `rocs`, which maps a label to (FAR, TAR) arrays in percent, on `axes`."""
    draw_lines(axes, rocs, drawstyle="steps-post")
    axes.set(xscale="log", xlabel="False accept rate, %", ylabel="True accept rate, %", xmargin=0)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def _draw_det(axes: Axes, rocs: Mapping[str, tuple[Floats, Floats]]) -> None:
    scale = (lambda percent: ndtri(np.clip(percent / 100, 1e-9, 1 - 1e-9)), lambda deviate: 100 * ndtr(deviate))
    draw_lines(axes, {name: (fars, 100 - tars) for name, (fars, tars) in rocs.items()}, drawstyle="steps-post")
    axes.set_xscale("function", functions=scale)
    axes.set_yscale("function", functions=scale)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(DET_TICKS, [f"{tick:g}" for tick in DET_TICKS])
    min_far, max_frr = min(fars[0] for fars, _ in rocs.values()), max(100 - tars[0] for _, tars in rocs.values())
    axes.set(xlim=(min(min_far, 1), 80), ylim=(0.05, np.clip(max_frr + 5, 25, 97)))
    axes.set(xlabel="False accept rate, %", ylabel="False reject rate, %")


def _draw_cmc(axes: Axes, cmcs: Lines) -> None:
    draw_lines(axes, cmcs, marker=".")
    axes.set(xlabel="Rank", ylabel="Identification rate, %")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_histograms(axes: Axes, protocols: Mapping[str, Curves]) -> None:
    for row, curves in enumerate(protocols.values()):
        series = zip(curves.histograms, ("Impostor", "Genuine"), (IMPOSTOR_COLOR, GENUINE_COLOR), strict=True)
        for (counts, edges), label, color in series:
            heights = 0.9 * counts / counts.max() - row
            axes.stairs(heights, edges, baseline=-row, fill=True, color=color, alpha=0.6, label="" if row else label)
    axes.set_yticks(-np.arange(len(protocols)), [name[:24] for name in protocols])
    axes.set_xlabel("Score")
