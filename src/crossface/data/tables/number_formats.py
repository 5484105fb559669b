"""Parsing of numeric cells with a decimal point or comma, and with or without digit grouping."""

import numpy as np
import pandas as pd

from crossface.data.tables.text import normalize_cells

# A separator before exactly three digits may mark either decimals or thousands.
AMBIGUOUS_PATTERN = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
OTHER_MARK = {".": ",", ",": "."}


def convert_numbers(table: pd.DataFrame, max_value: float) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Convert string columns to floats. "", `NA`, `n/a` and `NaN` give NaN.

    A cell such as `1,250` or `1.250` takes the decimal mark of the unambiguous cells in its column or, if it has none,
    in `table`.

    Args:
        table: The columns to convert.
        max_value: The largest plausible magnitude. A separator is a decimal mark if grouping would exceed it.

    Returns:
        Three tables with the shape of `table`: the values, the mask of cells that are not finite numbers, and the mask
        of cells whose decimal mark cannot be determined. Cells in either mask are NaN.
    """
    is_invalid, is_undecided = (pd.DataFrame(False, table.index, table.columns) for _ in range(2))
    values = pd.DataFrame({name: _convert_cells(cells) for name, cells in table.items()}, table.index)
    magnitudes = np.abs(values.to_numpy(float))
    fractional = magnitudes[magnitudes % 1 > 0]
    # `980` beside `1.250` suggests grouping. Without such integers, a point is a decimal point.
    may_be_grouped = bool(
        len(fractional) and ((fractional >= 1) & (fractional * 1000 <= max_value)).all() and (magnitudes >= 100).any()
    )
    if not may_be_grouped and all((cells[values[name].isna()] == "").all() for name, cells in table.items()):
        return values, is_invalid, is_undecided

    columns = {name: _normalize_digits(cells) for name, cells in table.items()}
    is_ambiguous = {name: _find_ambiguous_cells(texts, max_value) for name, texts in columns.items()}
    column_marks = {name: _find_decimal_marks(texts[~is_ambiguous[name]]) for name, texts in columns.items()}
    table_marks = set().union(*column_marks.values())
    for name, texts in columns.items():
        marks = column_marks[name] or table_marks
        if len(marks) == 1:
            is_grouped = is_ambiguous[name] & texts.str.contains(OTHER_MARK[min(marks)], regex=False)
            texts = texts.mask(is_grouped, texts.str.replace(r"[.,]", "", regex=True))
        else:
            is_undecided[name] = is_ambiguous[name] & (texts.str.contains(",") | may_be_grouped | bool(marks))
            texts = texts.mask(is_undecided[name], "")
        values[name] = _convert_cells(_remove_grouping(texts).str.replace(",", "."))
        is_invalid[name] = values[name].isna() & (texts != "")
    return values, is_invalid, is_undecided


def _convert_cells(cells: pd.Series) -> pd.Series:
    values = pd.to_numeric(np.asarray(cells), errors="coerce").astype(float)
    return pd.Series(np.where(np.isfinite(values), values, np.nan), cells.index)


def _normalize_digits(cells: pd.Series) -> pd.Series:
    """Return `cells` without missing-value words, and without spaces or apostrophes between digit groups."""
    texts = normalize_cells(cells).str.replace("\u2212", "-")
    is_grouped = texts.str.fullmatch("[+-]?\\d{1,3}(?:[ '\u2019]\\d{3})+(?:[.,]\\d*)?")
    texts = texts.mask(is_grouped, texts[is_grouped].str.replace("[ '\u2019]", "", regex=True))
    return texts.mask(texts.str.lower().isin(["na", "n/a", "nan"]), "")


def _find_ambiguous_cells(texts: pd.Series, max_value: float) -> pd.Series:
    candidates = texts[texts.str.fullmatch(AMBIGUOUS_PATTERN)]
    is_plausible = candidates.str.replace(r"\D", "", regex=True).astype(float) <= max_value
    return is_plausible.reindex(texts.index, fill_value=False)


def _remove_grouping(texts: pd.Series) -> pd.Series:
    """Remove the separators that only grouping explains, as in `1,250.5` and `1.250.000`."""
    for mark, separator in OTHER_MARK.items():
        group = rf"[{separator}]\d{{3}}"
        is_grouped = texts.str.fullmatch(rf"[+-]?\d{{1,3}}{group}(?:(?:{group})+|(?:{group})*[{mark}]\d*)")
        texts = texts.mask(is_grouped, texts[is_grouped].str.replace(separator, ""))
    return texts


def _find_decimal_marks(texts: pd.Series) -> set[str]:
    ungrouped = _remove_grouping(texts)
    return {mark for mark in OTHER_MARK if ungrouped.str.contains(rf"[{mark}]\d").any()}
