"""Parsing of numeric cells with a decimal point or comma, and with or without digit grouping."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.data.tables.text import normalize_text

MISSING_CELLS = ("", "na", "n/a", "#n/a", "nan")
# A point or comma before exactly three digits may mark either decimals or thousands.
AMBIGUOUS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
GROUPED_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\u2019 ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")


def convert_numbers(
    cells: NDArray[Any], max_value: float
) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_]]:
    """Convert a table of strings to floats. `MISSING_CELLS` give NaN.

    A cell such as `1,250` takes the decimal mark that the other cells show, and is undecided if they show none or both.
    If every cell has that form, they all have three decimals.

    Args:
        cells: Strings, in any shape.
        max_value: The largest plausible magnitude. A separator is a decimal mark if grouping would exceed it.

    Returns:
        In the shape of `cells`: the values, the mask of cells that are not numbers, and the mask of undecided cells.
        Cells in either mask are NaN.
    """
    codes, distinct_cells = pd.factorize(cells.ravel())
    texts = np.array(list(map(_normalize_number, distinct_cells)), object)
    values = np.array(pd.to_numeric(np.array([text.replace(",", ".") for text in texts], object), "coerce"), float)
    is_invalid = np.isnan(values) & (texts != "")
    is_ambiguous = np.array(list(map(AMBIGUOUS_PATTERN.fullmatch, texts)), bool) & (np.abs(values) <= max_value / 1000)
    other_numbers = "".join(texts[np.isfinite(values) & ~is_ambiguous])
    marks = [mark for mark in ".," if mark in other_numbers]
    if len(marks) == 1:
        is_grouped = is_ambiguous & np.array([marks[0] not in text for text in texts])
        values[is_grouped] = (values[is_grouped] * 1000).round()
    is_undecided = is_ambiguous & (len(marks) != 1 and other_numbers != "")
    values[is_undecided] = np.nan
    codes = codes.reshape(cells.shape)
    return values[codes], is_invalid[codes], is_undecided[codes]


def _normalize_number(cell: str) -> str:
    """Return "" for a missing value, and remove separators that only grouping explains, as in `1,250.5` or `1 250`."""
    text = normalize_text(cell).replace("\u2212", "-")
    if (match := GROUPED_PATTERN.fullmatch(text)) and not AMBIGUOUS_PATTERN.fullmatch(text):
        return text.replace(match[1], "")
    return "" if text.lower() in MISSING_CELLS else text
