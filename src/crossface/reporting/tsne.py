"""Two-dimensional t-SNE plots of templates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.manifold import TSNE
from sklearn.metrics.pairwise import cosine_distances

from crossface.evaluation.bootstrap import Floats
from crossface.evaluation.protocols import Comparison, Matrix
from crossface.recognition.scorer import Scorer
from crossface.reporting.page import Section
from crossface.reporting.plots import MAX_LINE_COUNT, render_plot

MAX_IMAGE_COUNT = 8  # per subject and spectrum
MARKERS = "o^s"


def sample_subjects(table: pd.DataFrame) -> pd.DataFrame:
    """Return a seeded sample of `table`: `MAX_LINE_COUNT` subjects, with up to `MAX_IMAGE_COUNT` rows per spectrum."""
    table = table.sample(frac=1, random_state=0)
    selected = table[table["subject"].isin(table["subject"].unique()[:MAX_LINE_COUNT])]
    return selected.groupby(["subject", "spectrum"]).head(MAX_IMAGE_COUNT).sort_index()


def compute_tsne(templates: Matrix) -> Floats:
    """Return seeded (images, 2) t-SNE coordinates of (images, size) `templates`, by cosine distance."""
    perplexity = min(15, (len(templates) - 1) / 3)
    layout = TSNE(perplexity=perplexity, metric="precomputed", init="random", max_iter=500, random_state=0)
    return layout.fit_transform(cosine_distances(templates))


def draw_points(axes: Axes, points: Floats, colors: ArrayLike, masks: Mapping[str, ArrayLike]) -> None:
    """Scatter (count, 2) `points` in `colors`. `masks` maps up to three labels to boolean masks, one per marker."""
    for (label, mask), marker in zip(masks.items(), MARKERS, strict=False):
        point_colors, (x, y) = np.asarray(colors)[np.asarray(mask)], points[np.asarray(mask)].T
        axes.scatter(x, y, c=point_colors, marker=marker, s=22, alpha=0.8, linewidths=0)
        axes.scatter(
            [], [], c=point_colors[:1] if len(set(point_colors)) == 1 else "0.35", marker=marker, s=22, label=label
        )
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def assign_colors(values: ArrayLike) -> list[str]:
    """Return a Matplotlib cycle color for each of `values`; equal values get equal colors."""
    return [f"C{index}" for index in np.unique(values, return_inverse=True)[1]]


def build_tsne_section(comparison: Comparison, scorer: Scorer) -> Section:
    """Plot the templates from `scorer` for a sample of the images of `comparison`, by subject and by spectrum."""
    shown = sample_subjects(scorer.dataset.table.loc[comparison.probes.index.union(comparison.gallery.index)])
    points = compute_tsne(scorer.compute_templates(shown.index.to_numpy()))
    spectra = {name: shown["spectrum"] == name for name in sorted(shown["spectrum"].unique())}
    prefix = f"t-SNE of the templates of {shown['subject'].nunique()} people of protocol {comparison.name}"
    views = {
        "person": (f"{prefix}, a colour for each. One colour should gather in one place.", shown["subject"]),
        "spectrum": ("The same points by spectrum. The colours should not part into halves.", shown["spectrum"]),
    }
    plots = [
        render_plot(f"tsne_by_{name}", caption, draw_points, points, assign_colors(values), spectra)
        for name, (caption, values) in views.items()
    ]
    return Section("Templates", plots=plots)
