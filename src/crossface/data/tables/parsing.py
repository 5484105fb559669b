"""CSV parsing that accepts spreadsheet exports: title lines, a byte order mark and any of `SEPARATORS`."""

import codecs
import csv
import math
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from operator import itemgetter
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
ASCII_SPACES = " \t\v\f\x1c\x1d\x1e\x1f"  # those that `str.strip` removes, other than line breaks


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


def read_table(file: Path, required: Collection[str], optional: Collection[str] | None = None) -> pd.DataFrame:
    """Read a CSV file as strings.

    Args:
        file: A UTF-8 file. Its header is the first line with all the `required` columns, and determines the separator.
        required: Two or more normalized column names.
        optional: The other columns to keep. None keeps all that have a name.

    Returns:
        A table of stripped strings, indexed by 1-based line number, without title lines or empty rows.

    Raises:
        CrossfaceError: If `file` is unreadable or malformed, lacks a required column, repeats a column name, has no
            rows, or has a row longer than the header.
    """
    with _open_text(file) as stream:
        header_index, separator = _find_header(file, stream, [required])
        stream.seek(0)
        reader = csv.reader(islice(stream, header_index, None), delimiter=separator, skipinitialspace=True, strict=True)
        rows, overlong, hint = {}, [], f"Put a cell that holds {separator!r} in double quotes."
        try:
            header = [normalize_column_name(cell) for cell in next(reader)]
            names = [name for name in header if name and (optional is None or name in (*required, *optional))]
            indices, first_line = list(map(header.index, names)), header_index + reader.line_num + 1
            if (table := _parse_plain_rows(file, first_line, separator, len(header), indices)) is not None:
                _check_shape(file, header, len(table))
                return table.set_axis(names, axis=1)
            select_columns, padding = itemgetter(*indices), [""] * len(header)
            for cells in reader:
                if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
                    overlong.append(f"line {header_index + reader.line_num} ({len(cells)} cells)")
                elif any(map(str.strip, cells)):
                    rows[header_index + reader.line_num] = tuple(
                        map(str.strip, select_columns(cells + padding[len(cells) :]))
                    )
        except csv.Error as error:
            raise CrossfaceError(f"{file}, line {header_index + reader.line_num}: {error}. {hint}") from error
    report_error(f"{file}: rows have more cells than the header's {len(header)}", overlong, hint)
    _check_shape(file, header, len(rows))
    return pd.DataFrame(np.array(list(rows.values()), dtype=object), index=list(rows), columns=names, dtype=str)


def _parse_plain_rows(
    file: Path, first_line: int, separator: str, column_count: int, indices: list[int]
) -> pd.DataFrame | None:
    """Return the columns `indices` from line `first_line` on, as `read_table` does, or None if a line needs its checks.

    pandas is four times as fast as the `csv` module, but reports neither line numbers nor malformed quotes. So it only
    gets rows without quotes, all of which have `column_count` cells and are not blank.
    """
    other_bytes = bytes(set(range(128)) - set(f'{separator}{ASCII_SPACES}"\0\r\n'.encode()))
    with file.open("rb") as stream:
        if any(b"\r" in line.removesuffix(b"\r\n") for line in list(islice(stream, first_line - 1))):
            return None
        start = stream.tell()
        marks = b"".join(block.translate(None, other_bytes) for block in iter(partial(stream.read, 2**18), b""))
        marks, line = marks.replace(b"\r\n", b"\n"), f"{separator * (column_count - 1)}\n".encode()
        structure = marks.translate(None, ASCII_SPACES.replace(separator, "").encode() + bytes(range(128, 256)))
        line_count = len(lines := structure.rstrip(b"\n") + b"\n") // len(line)
        stream.seek(start)
        if lines != line * line_count or stream.peek().startswith(codecs.BOM_UTF8):
            return None
        if not marks.isascii():  # pandas decodes only the selected columns
            read_text(file)
        table = pd.read_csv(
            stream, sep=separator, header=None, usecols=indices, dtype=str, na_filter=False, skip_blank_lines=False
        )[indices]
    if len(structure) < len(marks):
        table = table.apply(lambda cells: cells.str.strip())
    if len(table) != line_count or (table[table.iloc[:, 0].isin([""])] == "").all(axis=1).any():
        return None
    return table.set_axis(np.arange(line_count) + first_line)


def read_long_table(
    file: Path, layouts: Sequence[Collection[str]], numeric: Collection[str], subjects: Collection[str] = ()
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
    with _open_text(file) as stream:
        header_index, separator = _find_header(file, stream, layouts)
        stream.seek(0)
        cells = csv.reader(islice(stream, header_index, None), delimiter=separator, skipinitialspace=True)
        header = [normalize_column_name(cell) for cell in next(cells)]
        numeric_indices = [index for index, name in enumerate(header) if name in numeric]
        # The dtype "category" would parse `007` and `7` as one number.
        dtypes: Any = {index: object for index in range(len(header) + 1) if index not in numeric_indices}
        na_values: Any = {index: [""] for index in numeric_indices}
        table: Any  # its column labels are integers
        try:  # an extra column detects rows with more cells than the header
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                table = pd.read_csv(
                    file, sep=separator, skiprows=header_index + 1, names=range(len(header) + 1), index_col=False,
                    dtype=dtypes, keep_default_na=False, na_values=na_values,
                    skipinitialspace=True, skip_blank_lines=False,
                )  # fmt: skip
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise CrossfaceError(f"{file} has rows that do not fit its header: {str(error).strip()}") from error
    table.index += header_index + 2
    for index in table:
        table[index] = (
            _convert_to_floats(file, table[index].rename(header[index]))
            if index in numeric_indices
            else _normalize_categories(table[index], is_subject=index < len(header) and header[index] in subjects)
        )
    extra, hint = table.pop(len(header)), f"Put a cell that holds {separator!r} in double quotes."
    lines = (f"line {line}" for line in extra.index[extra != ""][:1000])
    report_error(f"{file}: rows have more cells than the header's {len(header)}", lines, hint)
    is_blank = table[numeric_indices].isna().all(axis=1) & (table.drop(columns=numeric_indices) == "").all(axis=1)
    _check_shape(file, header, int((~is_blank).sum()))
    return table[~is_blank].set_axis(header, axis=1)


def _convert_to_floats(file: Path, cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "fi":
        return cells.astype(float)
    texts = cells.astype(str).fillna("").str.strip()
    is_infinite = texts.str.fullmatch("[+-]?inf(inity)?", case=False)
    values = parse_numbers(file, texts.mask(is_infinite, "").to_frame()).iloc[:, 0]
    return values.mask(is_infinite, texts[is_infinite].map(float))


def _normalize_categories(cells: pd.Series, is_subject: bool) -> pd.Categorical:
    """Strip and NFC-normalize the categories of `cells`. A missing cell becomes the empty string."""
    cells = cells.astype("category")
    categories = pd.Index([*cells.cat.categories, ""], dtype=str).str.strip().str.normalize("NFC")
    codes, texts = (categories.map(compute_subject_key) if is_subject else categories).factorize()
    return pd.Categorical.from_codes(codes[cells.cat.codes], pd.Index(texts))


def get_unique_values(cells: pd.Series) -> pd.Series:
    """Return the distinct values of `cells` as strings, each indexed by the line of its first occurrence."""
    return cells.drop_duplicates().astype(str)


def _check_shape(file: Path, header: list[str], row_count: int) -> None:
    if duplicates := [name for name, count in Counter(header).items() if name and count > 1]:
        raise CrossfaceError(f"{file} has more than one column named {format_examples(duplicates)}. Keep one of each.")
    if not row_count:
        raise CrossfaceError(f"{file} has a header and no rows.")


def _find_header(file: Path, lines: Iterable[str], layouts: Sequence[Collection[str]]) -> tuple[int, str]:
    missing = set(layouts[0])
    for line_index, line in enumerate(islice(lines, MAX_TITLE_LINES)):
        for separator in SEPARATORS:
            names = {normalize_column_name(cell.strip().strip('"')) for cell in line.split(separator)}
            if any(names.issuperset(layout) for layout in layouts):
                return line_index, separator
            missing = min(missing, set(layouts[0]) - names, key=len)
    expected = "; or ".join(", ".join(layout) for layout in {len(layout): layout for layout in layouts[::-1]}.values())
    raise CrossfaceError(
        f"{file} has no column named {format_examples(sorted(missing), 10)}. Its header must hold {expected}."
    )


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
        CrossfaceError: If a cell is not a finite number, or is ambiguous. Within `collect_problems`, it gives NaN.
    """
    values, is_invalid, is_undecided = convert_numbers(table, max_value)
    ambiguity = "may have a decimal mark or a thousands separator (write it as 1.25 or as 1250)"
    for name, cells in table.items():
        report_invalid_cells(file, cells, is_invalid[name], "must be a number")
        report_invalid_cells(file, cells, is_undecided[name], ambiguity)
    return values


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
