"""Report tables, formatted as HTML cells, CSV and LaTeX."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from crossface.evaluation.score_files import write_table
from crossface.runtime.files import write_atomically

LATEX_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # after \\ they would be parsed as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "\n": " ", "\r": " "}
)


@dataclass(frozen=True)
class Rate:
    """A fraction displayed in percent.

    Attributes:
        value: The fraction; NaN if it is undefined.
        interval: Lower and upper confidence bounds.
        spread: Standard deviation over seeds.
        signed: Whether positive values get a plus sign.
    """

    value: float
    interval: tuple[float, float] | None = None
    spread: float | None = None
    signed: bool = False

    @classmethod
    def from_runs(cls, values: pd.Series) -> Self:
        """Return the mean and standard deviation of `values`, one for each run; undefined if any of them is."""
        return cls(values.mean(skipna=False), spread=values.std(skipna=False))

    def format_text(self) -> tuple[str, str]:
        """Return the formatted value, and its interval or standard deviation (empty if it has neither)."""
        if math.isnan(self.value):
            return "n/a", ""
        value, *interval = (
            f"{100 * fraction:{'+' * self.signed}.2f}" for fraction in (self.value, *(self.interval or ()))
        )
        if interval:
            return value, "[{}, {}]".format(*interval)
        return value, "" if self.spread is None or math.isnan(self.spread) else f"± {100 * self.spread:.2f}"

    def to_columns(self, heading: str) -> dict[str, float]:
        """Return CSV columns in percent: `heading`, and `heading` with "low", "high" or "sd" where they apply."""
        parts = dict(zip((" low", " high"), self.interval or (), strict=False))
        parts |= {} if self.spread is None else {" sd": self.spread}
        return {heading + suffix: round(100 * fraction, 4) for suffix, fraction in ({"": self.value} | parts).items()}


Cell = str | int | float | Rate
Row = dict[str, Cell]


@dataclass(frozen=True)
class Table:
    """A captioned table. `name` is the stem of its files. Rows may have different headings."""

    name: str
    caption: str
    rows: list[Row]

    @property
    def headings(self) -> dict[str, bool]:
        """Maps each heading to whether its column holds text."""
        return {heading: isinstance(cell, str) for row in self.rows for heading, cell in row.items()}

    def format_cells(self) -> list[list[tuple[str, str]]]:
        """Return the (text, annotation) of each cell, row by row."""
        headings = self.headings
        return [[_format_cell(row.get(heading, "")) for heading in headings] for row in self.rows]

    def format_rows(self) -> list[list[str]]:
        """Return each cell as one string, row by row."""
        return [[" ".join(cell).strip() for cell in row] for row in self.format_cells()]

    def save(self, directory: Path) -> None:
        """Write `<name>.csv` and `<name>.tex` into `directory`."""
        write_table(directory / f"{self.name}.csv", pd.DataFrame(map(_flatten_row, self.rows)))
        with write_atomically(directory / f"{self.name}.tex") as temporary_file:
            temporary_file.write_text(self._format_latex(), encoding="utf-8")

    def _format_latex(self) -> str:
        head, *body = (
            " & ".join(cell.translate(LATEX_ESCAPES) for cell in line) + r" \\"
            for line in [self.headings, *self.format_rows()]
        )
        alignment = "".join("l" if is_text else "r" for is_text in self.headings.values())
        lines = [
            r"% Needs \usepackage{booktabs,adjustbox}",
            r"\begin{table}\centering",
            rf"\caption{{{self.caption.translate(LATEX_ESCAPES)}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            *(rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}\end{adjustbox}\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _format_cell(cell: Cell) -> tuple[str, str]:
    if isinstance(cell, Rate):
        return cell.format_text()
    return format(cell, "" if isinstance(cell, str) else "," if isinstance(cell, int) else ",.3f"), ""


def _flatten_row(row: Row) -> dict[str, str | float]:
    columns: dict[str, str | float] = {}
    for heading, cell in row.items():
        columns |= cell.to_columns(heading) if isinstance(cell, Rate) else {heading: cell}
    return columns
