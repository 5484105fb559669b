import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import pyplot
from matplotlib.figure import Figure

from crossface import CrossfaceError
from crossface.reporting import plot_roc

SCORES = [[9, 1, 5], [2, 4, 3]]  # genuine: 9 and 4; impostor: 5, 3, 2 and 1
PROBES, GALLERY = ["a", "b"], ["a", "b", "c"]


@pytest.mark.parametrize("convert", [list, np.array, pd.DataFrame, torch.tensor])
def test_plot_roc_overlays_curves_on_the_given_axes(convert):
    axes = Figure().subplots()
    assert plot_roc(convert(SCORES), pd.Series(PROBES), GALLERY, ax=axes, label="first") is axes
    plot_roc(-np.array(SCORES), PROBES, GALLERY, ax=axes, label="_negated")
    first, second = axes.lines
    assert first.get_xydata().tolist() == [[25, 100], [50, 100], [75, 100], [100, 100]]
    assert second.get_ydata().tolist() == [0, 0, 50, 100] and first.get_color() != second.get_color()
    assert len(axes.get_legend().texts) == 2 and axes.get_xscale() == "log"


def test_plot_roc_creates_a_pyplot_figure_by_default():
    pyplot.switch_backend("agg")
    axes = plot_roc(SCORES, PROBES, GALLERY)
    assert axes is pyplot.gca() and len(axes.lines) == 1 and axes.get_legend() is None
    pyplot.close(axes.figure)


@pytest.mark.parametrize(
    ("scores", "probes", "message"),
    [
        (SCORES, GALLERY, r"\(2, 3\), .* \(3, 3\)"),
        (np.full((2, 3), np.nan), PROBES, "finite"),
        (SCORES, [1, 2], "genuine"),
        (SCORES, ["a", None], "needs a subject id"),
        (np.ma.masked_equal(SCORES, 9), PROBES, "finite"),
    ],
)
def test_plot_roc_rejects_invalid_arguments(scores, probes, message):
    with pytest.raises(CrossfaceError, match=message):
        plot_roc(scores, probes, GALLERY)


def test_terminal_module_does_not_import_matplotlib():
    code = "import sys, crossface.reporting.terminal; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
