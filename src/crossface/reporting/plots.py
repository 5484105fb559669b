"""Figure rendering in one shared style, as SVG for the page and as PDF."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from crossface.runtime.files import write_atomically

MAX_LINE_COUNT = 10  # the length of Matplotlib's color cycle
PANEL_SIZE = (4.4, 3.2)  # inches; small enough to stay legible on a phone
MAX_LEGEND_CHARACTERS = 64  # the width of a panel
STYLE: Any = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType; journals reject Type 3 fonts
    "svg.fonttype": "none",
    "text.parse_math": False,  # a $ in a user's label is literal
}

Lines = Mapping[str, tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True)
class Plot:
    """A rendered figure: `url` is an SVG data URL, `name` the stem of its PDF file, and a `wide` one spans the page."""

    name: str
    caption: str
    url: str
    pdf: bytes
    wide: bool

    def save(self, directory: Path) -> None:
        """Write `<name>.pdf` into `directory`."""
        with write_atomically(directory / f"{self.name}.pdf") as temporary_file:
            temporary_file.write_bytes(self.pdf)


def render_plot(
    name: str, caption: str, draw: Callable[..., object], *data: Any, size: tuple[float, float] = PANEL_SIZE
) -> Plot:
    """Render a figure with one axes. Labeled artists get a legend below it.

    Args:
        name: Stem of the PDF file.
        caption: Text below the figure.
        draw: Called as `draw(axes, *data)`.
        *data: Arguments for `draw`.
        size: Width and height in inches, without the legend.

    Returns:
        The figure as SVG and PDF.
    """
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        figure = Figure(figsize=size, layout="constrained")
        draw(axes := figure.subplots(), *data)
        _add_legend(figure, axes)
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
        figure.set_layout_engine("none")
        figure.savefig(pdf := io.BytesIO(), format="pdf")
    url = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return Plot(name, caption, url, pdf.getvalue(), size[0] > PANEL_SIZE[0])


def format_label(text: str) -> str:
    """Escape `text` for a Matplotlib legend, which hides labels that start with an underscore."""
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def draw_lines(axes: Axes, lines: Lines, **style: Any) -> None:
    """Plot the first `MAX_LINE_COUNT` of `lines` (label -> (x, y)) on `axes`, passing `style` to `Axes.plot`."""
    for name, (x, y) in list(lines.items())[:MAX_LINE_COUNT]:
        axes.plot(x, y, label=format_label(name), **style)


def _add_legend(figure: Figure, axes: Axes) -> None:
    handles, names = axes.get_legend_handles_labels()
    if names:
        names = [name if len(name) <= MAX_LEGEND_CHARACTERS else "…" + name[-MAX_LEGEND_CHARACTERS:] for name in names]
        column_count = max(MAX_LEGEND_CHARACTERS // (max(map(len, names)) + 7), 1)
        figure.set_figheight(figure.get_figheight() + 0.17 * -(-len(names) // column_count))
        figure.legend(handles, names, loc="outside lower center", ncols=column_count, fontsize=8, columnspacing=1.2)
