"""CSV parsing that accepts spreadsheet exports: title lines, a byte order mark and any of `SEPARATORS`."""

import csv
import math
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from crossface.data.problems import report_error
from crossface.data.tables.number_formats import convert_numbers
from crossface.data.tables.text import compute_subject_key, map_to_categories, normalize_text
from crossface.errors import CrossfaceError, format_examples

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
QUOTING_HINT = "Put a cell that holds {!r} in double quotes."


@contextmanager
def _open_text(file: Path) -> Iterator[TextIO]:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            yield stream
    except UnicodeDecodeError as error:
        raise CrossfaceError(f"{file} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from error
    except OSError as error:
        raise CrossfaceError(f"Cannot read {file}: {error.strerror}.") from error


def read_text(file: Path) -> str:
    """Return the contents of `file` without a byte order mark. Raise `CrossfaceError` if unreadable or not UTF-8."""
    with _open_text(file) as stream:
        return stream.read()


def normalize_column_name(header: str) -> str:
    """Convert `header` to snake case: `Left Eye X` and `left-eye-x` both become `left_eye_x`."""
    return re.sub(r"[\s-]+", "_", normalize_text(header).lower())


def read_table(file: Path, required: Collection[str]) -> pd.DataFrame:
    """Read a CSV file as strings.

    Args:
        file: A UTF-8 file. Its header is the first line with all the `required` columns, and determines the separator.
        required: Two or more normalized column names.

    Returns:
        The named columns as stripped strings, indexed by 1-based line number, without title lines or empty rows.

    Raises:
        CrossfaceError: If `file` is unreadable or malformed, lacks a required column, repeats a column name, has no
            rows, or has a row longer than the header.
    """
    with _open_text(file) as stream:
        header, separator, line_count = _read_header(file, stream, [required])
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
        try:  # unlike pandas, the `csv` module reports a stray quote, which would swallow the following rows
            rows = {line_count + reader.line_num: tuple(map(str.strip, cells)) for cells in reader}  # noqa: B035
        except csv.Error as error:
            hint = QUOTING_HINT.format(separator)
            raise CrossfaceError(f"{file}, line {line_count + reader.line_num}: {error}. {hint}") from error
    columns = dict(enumerate(zip_longest(header, *rows.values(), fillvalue="")))
    return _apply_header(file, pd.DataFrame(columns, [line_count, *rows], dtype=str)[1:], header, separator)


def read_long_table(
    file: Path, layouts: Sequence[Collection[str]], numeric: Collection[str] = (), subjects: Collection[str] = ()
) -> pd.DataFrame:
    """Read a CSV file with millions of rows of repeated strings. The header and index are as in `read_table`.

    Args:
        file: A UTF-8 file.
        layouts: Alternative sets of required columns, of which the header must contain one.
        numeric: The columns to parse as floats, which may be infinite. All others are categorical strings.
        subjects: The columns of subject ids, which are replaced by their `compute_subject_key`.

    Raises:
        CrossfaceError: As in `read_table`, or if a `numeric` cell is not a number.
    """
    with _open_text(file) as stream, warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        header, separator, line_count = _read_header(file, stream, layouts)
        names = [*header, ""]  # an extra column detects rows with more cells than the header
        # The dtype "category" would parse `007` and `7` as one number.
        dtypes: Any = {index: object for index, name in enumerate(names) if name not in numeric}
        na_values: Any = {index: [""] for index, name in enumerate(names) if name in numeric}
        try:
            table: Any = pd.read_csv(
                stream, sep=separator, names=range(len(names)), index_col=False, dtype=dtypes,
                keep_default_na=False, na_values=na_values, skipinitialspace=True, skip_blank_lines=False,
            )  # fmt: skip
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise CrossfaceError(f"{file} has rows that do not fit its header: {str(error).strip()}") from error
    table.index += line_count + 1
    for index, name in enumerate(names):
        if name not in numeric:
            table[index] = map_to_categories(table[index], compute_subject_key if name in subjects else normalize_text)
        elif table[index].dtype.kind not in "fi":
            table[index] = parse_numbers(file, table[index].astype(str).fillna("").to_frame(name))[name]
    return _apply_header(file, table, header, separator)


def get_unique_values(cells: pd.Series) -> pd.Series:
    """Return the distinct values of `cells` as strings, each indexed by the line of its first occurrence."""
    return cells.drop_duplicates().astype(str)


def _read_header(file: Path, stream: TextIO, layouts: Sequence[Collection[str]]) -> tuple[list[str], str, int]:
    """Read `stream` through its header. Return the column names, the separator and the number of lines read."""
    missing = set(layouts[0])
    for line_index, line in enumerate(islice(stream, MAX_TITLE_LINES)):
        for separator in SEPARATORS:
            names = {normalize_column_name(cell.strip().strip('"')) for cell in line.split(separator)}
            if any(names.issuperset(layout) for layout in layouts):
                reader = csv.reader(chain([line], stream), delimiter=separator, skipinitialspace=True)
                return list(map(normalize_column_name, next(reader))), separator, line_index + reader.line_num
            missing = min(missing, set(layouts[0]) - names, key=len)
    expected = "; or ".join(", ".join(layout) for layout in {len(layout): layout for layout in layouts[::-1]}.values())
    raise CrossfaceError(
        f"{file} has no column named {format_examples(sorted(missing), 10)}. Its header must hold {expected}."
    )


def _apply_header(file: Path, table: pd.DataFrame, header: list[str], separator: str) -> pd.DataFrame:
    """Name the columns of `table`. Drop unnamed columns, empty rows and, once reported, rows longer than `header`."""
    if duplicates := [name for name, count in Counter(header).items() if name and count > 1]:
        raise CrossfaceError(f"{file} has more than one column named {format_examples(duplicates)}. Keep one of each.")
    is_filled = np.column_stack([~cells.isin(["", np.nan]) for _, cells in table.items()])
    is_overlong = is_filled[:, len(header) :].any(axis=1)
    cell_counts = table.shape[1] - is_filled[is_overlong, ::-1].argmax(axis=1)
    report_error(
        f"{file}: rows have more cells than the header's {len(header)}",
        map("line {} ({} cells)".format, table.index[is_overlong], cell_counts, strict=True),
        QUOTING_HINT.format(separator),
    )
    if not (is_kept := is_filled.any(axis=1) & ~is_overlong).any():
        raise CrossfaceError(f"{file} has a header and no rows.")
    return table.iloc[:, : len(header)].set_axis(header, axis=1).drop(columns="", errors="ignore")[is_kept]


def report_invalid_cells(file: Path, cells: pd.Series, is_invalid: Any, problem: str) -> pd.Series:
    """Report an error for the invalid cells of one column, if there are any.

    Args:
        file: The file to name in the message.
        cells: A named column, indexed by line number or by path.
        is_invalid: A boolean mask over `cells`.
        problem: The text that follows the column name, such as `must be a number`.

    Returns:
        `is_invalid`, so that a caller within `collect_problems` can drop those cells.

    Raises:
        CrossfaceError: If any cell is invalid, outside `collect_problems`.
    """
    locations = (f"{'line ' * isinstance(row, int)}{row} ({value!r})" for row, value in cells[is_invalid].items())
    report_error(f"{file}: {cells.name} {problem}", locations)
    return is_invalid


def reject_case_variants(file: Path, names: pd.Series) -> None:
    """Report an error if `names`, a column of `file`, has values such as `Ann` and `ann`, which may be one subject."""
    distinct = names.drop_duplicates()
    is_variant = names.isin(distinct[distinct.str.lower().duplicated()])
    report_invalid_cells(file, names, is_variant, "differs from another in letter case alone")


def parse_numbers(file: Path, table: pd.DataFrame, max_value: float = math.inf) -> pd.DataFrame:
    """Parse `table`, string columns of `file`, as floats. `convert_numbers` describes the formats and `max_value`.

    Raises:
        CrossfaceError: If a cell is not a number, or is ambiguous. Within `collect_problems`, it gives NaN.
    """
    values, is_invalid, is_undecided = convert_numbers(table.to_numpy(object), max_value)
    ambiguity = "may have a decimal mark or a thousands separator (write it as 1.25 or as 1250)"
    for index, (_, cells) in enumerate(table.items()):
        report_invalid_cells(file, cells, is_invalid[:, index], "must be a number")
        report_invalid_cells(file, cells, is_undecided[:, index], ambiguity)
    return pd.DataFrame(values, table.index, table.columns)


def parse_choices(file: Path, cells: pd.Series, choices: dict[str, str]) -> pd.Series:
    """Map `cells`, a string column of `file`, through `choices`, whose keys are lowercase. Letter case is ignored.

    Raises:
        CrossfaceError: If a cell is not a key of `choices`. Within `collect_problems`, it gives NaN.
    """
    values = map_to_categories(cells, lambda text: normalize_text(text).lower()).astype(str).map(choices)
    report_invalid_cells(file, cells, values.isna(), f"must be one of {', '.join(filter(None, choices))}")
    return values


def parse_paths(cells: pd.Series) -> pd.Series:
    """Return the paths in `cells` with forward slashes and no leading `./`."""
    paths = [path.replace("\\", "/").removeprefix("./") for path in cells.tolist()]
    return pd.Series(paths, cells.index, str, cells.name)
