"""Grids of temperatures or counts in CSV and NumPy files, and their distinction from tables in the same formats."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from itertools import product, zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossface.data.decoding.image_errors import ImageError
from crossface.data.tables.number_formats import MISSING_CELLS, convert_numbers

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
GRID_SUFFIXES = (*TEXT_SUFFIXES, ".npy")
MIN_SIDE = 24
HEAD_SIZE = 1 << 17  # bytes that hold the title lines and the first rows
MAX_TEXT_SIZE = 1 << 28
SAMPLE_ROW_COUNT = 12
MAX_STEP_RATIO = 0.75  # of the mean difference between adjacent pixels to that between distant ones
MAX_COUNT = 65535
SEPARATORS = ";\t|, "  # the comma is late because it may be a decimal mark
NUMBER_PATTERN = re.compile(r"[+\-\u2212]?[.,]?\d[\d.,'\u2019 \u00a0\u202f]*(?:[eE][+-]?\d+)?")
UNIT_PATTERN = re.compile("[ \u00a0]?[\u00b0\ufffd][CF]")
NON_FINITE_CELLS = (*MISSING_CELLS, "inf", "-inf")
GRID_HINT = "Export one frame, with one row of pixels a line."


def is_grid(file: str | PathLike[str]) -> bool:
    """Return whether `file` has one of `GRID_SUFFIXES` and holds an image or a stack, judging by a sample of its rows.

    A manifest, and a table of landmarks, scores or templates, is no grid: it has text, or its values are not smooth.
    """
    path = Path(file)
    try:
        if path.suffix.lower() == ".npy":
            array = map_array(path)
            frames = array[:: max(len(array) // 4, 1)] if is_stack(array.shape) else [array]
            return any(_is_smooth(frame[_sample_row_indices(len(frame))].astype(float)) for frame in frames)
        if path.suffix.lower() not in TEXT_SUFFIXES or is_table(path):
            return False
        rows, separator = _find_rows(path, MAX_TEXT_SIZE)
        lines = list(rows.values())[1:-1]  # without a row of indices, and a truncated row
        cells = _split_lines((lines[index] for index in _sample_row_indices(len(lines))), separator, "")
        return len(rows) >= MIN_SIDE and _is_smooth(convert_numbers(cells[:, 1:], MAX_COUNT)[0])
    except OSError, ValueError, IndexError, ImageError:
        return False


def is_table(file: Path) -> bool:
    """Return whether `file` has one of `TEXT_SUFFIXES` and no grid of numbers, so that it may be a manifest."""
    if file.suffix.lower() not in TEXT_SUFFIXES:
        return False
    try:
        return not _find_rows(file, HEAD_SIZE)[0]
    except OSError:
        return True


def map_array(file: Path) -> NDArray[Any]:
    """Return a read-only memory map of the `.npy` file `file`. Nothing is unpickled.

    Raises:
        ImageError: If it is truncated or in another format, or holds no numbers.
    """
    try:
        if (array := np.lib.format.open_memmap(file, mode="r")).dtype.kind not in "uif":
            raise ValueError(f"The dtype is {array.dtype}")
    except (ValueError, EOFError) as error:
        raise ImageError(
            "The NumPy file is truncated, or is no array of numbers", "Save a numeric array with numpy.save."
        ) from error
    return array


def is_array_stack(file: Path) -> bool:
    """Return whether the `.npy` file `file` holds several frames. Otherwise `read_grid` reads or rejects it."""
    try:
        shape = map_array(file).shape
    except OSError, ImageError:
        return False
    return is_stack(shape) and shape[0] > 1 and (len(shape), shape[0]) != (3, 3)


def is_stack(shape: Sequence[int]) -> bool:
    """Return whether `shape` is (frames, height, width[, channels]), as opposed to (height, width[, channels])."""
    return len(shape) == 4 or (len(shape) == 3 and shape[2] > 4)


def read_grid(file: Path) -> NDArray[Any]:
    """Return the (height, width[, channels]) values of `file`, which has one of `GRID_SUFFIXES`.

    Raises:
        ImageError: If it holds anything but one complete image.
    """
    if file.suffix.lower() != ".npy":
        return _read_text_grid(file)
    array = map_array(file)
    if is_stack(array.shape) and len(array) > 1:
        raise ImageError(
            "The array has the shape (3, height, width), which may be three frames or one image with channels first",
            "Save an image as (height, width, 3), or frames as (3, height, width, 1).",
        )
    return array[0] if is_stack(array.shape) else array


def _read_text_grid(file: Path) -> NDArray[np.float64]:
    if file.stat().st_size > MAX_TEXT_SIZE:
        raise ImageError("The text file is too large for one grid of temperatures", GRID_HINT)
    rows, separator = _find_rows(file, MAX_TEXT_SIZE)
    if len(rows) < MIN_SIDE:
        raise ImageError(f"The text file has no grid of at least {MIN_SIDE} x {MIN_SIDE} numbers", GRID_HINT)
    line_numbers, cells = list(rows), _split_lines(rows.values(), separator, None)
    if _is_index(filter(None, cells[0, 1:])):
        line_numbers, cells = line_numbers[1:], cells[1:]
    # The margins are empty, except for FLIR Tools' `Frame 1` before the first row.
    columns = [index for index, column in enumerate(cells[1:].T) if "".join(filter(None, column)).strip()]
    cells = cells[:, min(columns, default=0) : max(columns, default=0) + 1]
    for line_number, last_cell in zip(line_numbers, cells[:, -1], strict=True):
        if last_cell is None:
            raise ImageError(
                f"Line {line_number} has too few cells: it is truncated, or separates several frames", GRID_HINT
            )
    cells = cells[:, 1:] if _is_index(cells[:, 0]) else cells
    values, is_invalid, is_undecided = convert_numbers(cells, MAX_COUNT)
    for row_index, column_index in np.argwhere(is_invalid | is_undecided)[:1]:
        raise ImageError(
            f"Line {line_numbers[row_index]} has {cells[row_index, column_index]!r}, which is not a number or has an "
            "ambiguous decimal mark",
            "Correct or clear that cell. A file cannot hold several frames.",
        )
    if not _is_smooth(values[_sample_row_indices(len(values))]):
        raise ImageError(
            "The numbers do not form an image: they are a table, a blank frame, or split at their decimal commas",
            "Export temperatures, with a separator that differs from the decimal mark.",
        )
    return values


def _find_rows(file: Path, max_size: int) -> tuple[dict[int, str], str]:
    """Return the non-empty lines from a grid's first row to its last, by line number, and their separator.

    Only the first `max_size` bytes of `file` are read. A table has no such lines.
    """
    with file.open("rb") as stream:
        data = stream.read(min(max_size, file.stat().st_size))
    # Only title lines and units are not ASCII, so a wrongly decoded character is harmless.
    text = data.decode(json.detect_encoding(data), errors="replace")
    lines = (text if text.isascii() else UNIT_PATTERN.sub("", text)).splitlines()
    for (start, line), separator in product(enumerate(lines[:200]), SEPARATORS):
        if line.count(separator) >= MIN_SIDE - 1 and _is_numeric_row(cells := _split_cells(line, separator)):
            if any(_is_named_header(title, separator, len(cells)) for title in lines[:start]):
                break
            while len(lines) > start and not _is_grid_line(lines[-1], separator, len(cells)):
                lines.pop()
            rows = enumerate(lines[start:], start + 1)
            return {number: row for number, row in rows if row.strip(f'{SEPARATORS}"')}, separator
    return {}, ""


def _is_named_header(line: str, separator: str, width: int) -> bool:
    """Return whether `line` has distinct names, other than indices, for most of `width` columns."""
    names = _split_cells(line, separator)[1:]
    return separator != " " and len(set(names)) >= width / 2 and not _is_index(names)


def _is_grid_line(line: str, separator: str, width: int) -> bool:
    """Return whether `line`, which follows a row of `width` cells, is a row too. It may be truncated or invalid."""
    if line.count(separator) < width / 2:
        return separator in line and NUMBER_PATTERN.fullmatch(line.lstrip(separator).split(separator)[0]) is not None
    # A summary fills the first cells only.
    return bool(line.split(separator, MIN_SIDE // 3)[-1].strip(f'{SEPARATORS}"'))


def _is_numeric_row(cells: list[str]) -> bool:
    values = [cell.strip() for cell in cells[1:] if cell.strip()]
    number_count = sum(bool(NUMBER_PATTERN.fullmatch(cell)) or cell.lower() in NON_FINITE_CELLS for cell in values)
    return number_count >= max(0.9 * len(values), MIN_SIDE / 2)


def _split_cells(line: str, separator: str) -> list[str]:
    if '"' in line:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return line.split(None if separator == " " else separator)


def _split_lines(lines: Iterable[str], separator: str, padding: str | None) -> NDArray[Any]:
    """Return the (lines, columns) cells, with `padding` at the end of short lines."""
    return np.array(list(zip_longest(*(_split_cells(line, separator) for line in lines), fillvalue=padding)), object).T


def _is_index(cells: Iterable[str]) -> bool:
    """Return whether `cells` count up in steps of 1, as `0, 1, 2` and `Column 1, Column 2` do."""
    matches = [re.fullmatch(r"\D*(\d+)(?:[.,]0+(?:[eE]\+0+)?)?\D*", cell) for cell in cells if cell.strip()]
    indices = [int(match[1]) for match in matches if match]
    return len(indices) == len(matches) >= MIN_SIDE / 2 and bool((np.diff(indices) == 1).all())


def _sample_row_indices(row_count: int) -> NDArray[np.intp]:
    """Return the indices of evenly spaced pairs of adjacent rows."""
    return np.add.outer(np.linspace(0, row_count - 2, SAMPLE_ROW_COUNT).astype(np.intp), [0, 1]).ravel()


def _is_smooth(rows: NDArray[np.float64]) -> bool:
    """Return whether `rows`, from `_sample_row_indices`, differ less from adjacent pixels than from distant ones."""
    if rows.ndim < 2 or rows.shape[1] < MIN_SIDE - 1 or not (is_valid := np.isfinite(rows)).any():
        return False
    rows = np.clip(np.where(is_valid, rows, np.median(rows[is_valid])), *np.percentile(rows[is_valid], [1, 99]))

    def compute_step(shift: int, axis: int) -> float:
        return float(np.abs(rows - np.roll(rows, shift, axis)).mean())

    vertical_step, horizontal_step = np.abs(rows[::2] - rows[1::2]).mean(), compute_step(1, 1)
    return bool(
        vertical_step < MAX_STEP_RATIO * compute_step(2 * (SAMPLE_ROW_COUNT // 3), 0)
        and horizontal_step < MAX_STEP_RATIO * compute_step(rows.shape[1] // 3, 1)
        and horizontal_step < 1.5 * compute_step(2, 1)  # not interleaved columns, such as x and y
    )
