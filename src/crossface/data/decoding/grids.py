"""Grids of temperatures or counts in CSV and NumPy files, and their distinction from tables in the same formats."""

import csv
import json
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.data.decoding.image_errors import ImageError
from crossface.data.tables.number_formats import convert_numbers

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
MISSING_CELLS = ("", "nan", "na", "n/a", "#n/a", "inf", "-inf")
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
        rows, separator = _find_rows(_read_lines(path, MAX_TEXT_SIZE))
        lines = [line for _, line in rows[1:-1]]  # without a row of indices, and a truncated row
        sample = [_split_cells(lines[index], separator)[1:] for index in _sample_row_indices(len(lines))]
        return len(rows) >= MIN_SIDE and _is_smooth(pd.DataFrame(map(_convert_leniently, sample)).to_numpy())
    except OSError, ValueError, IndexError, ImageError:
        return False


def is_table(file: Path) -> bool:
    """Return whether `file` has one of `TEXT_SUFFIXES` and no grid of numbers, so that it may be a manifest."""
    if file.suffix.lower() not in TEXT_SUFFIXES:
        return False
    try:
        return not _find_rows(_read_lines(file, HEAD_SIZE))[0]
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
    lines = _read_lines(file, MAX_TEXT_SIZE)
    numbered_rows, separator = _find_rows(lines)
    if len(numbered_rows) < MIN_SIDE:
        raise ImageError(f"The text file has no grid of at least {MIN_SIDE} x {MIN_SIDE} numbers", GRID_HINT)
    line_indices = [index for index, _ in numbered_rows]
    rows = [_split_cells(line, separator) for _, line in numbered_rows]
    if _is_index(rows[0][1:]):
        line_indices, rows = line_indices[1:], rows[1:]
    row_indices = set(line_indices)
    for index in range(line_indices[0], line_indices[-1]):
        if index not in row_indices and lines[index].strip(f'{SEPARATORS}"'):
            raise ImageError(f"Line {index + 1} interrupts the grid, so it may hold several frames", GRID_HINT)
    width = max(map(_count_cells, rows))
    for index, row in zip(line_indices, rows, strict=True):
        if len(row) < width or (row is rows[-1] and len(row) < len(rows[-2]) == len(rows[0])):
            raise ImageError(f"Line {index + 1} has {len(row)} cells, and other rows have more", "Export it again.")
    cells = np.array([row[:width] for row in rows], dtype=object)
    if sum(label.lower().startswith("frame") for label in cells[:, 0]) > 1:
        raise ImageError("The text file holds several frames", GRID_HINT)
    while not "".join(cells[1:, 0]).strip():  # an empty margin, or FLIR Tools' `Frame 1` before the first row
        cells = cells[:, 1:]
    values = _convert_cells(cells[:, 1:] if _is_index(list(cells[:, 0])) else cells, line_indices)
    if not _is_smooth(values[_sample_row_indices(len(values))]):
        raise ImageError(
            "The numbers do not form an image: they are a table, a blank frame, or split at their decimal commas",
            "Export temperatures, with a separator that differs from the decimal mark.",
        )
    return values


def _read_lines(file: Path, max_size: int) -> list[str]:
    with file.open("rb") as stream:
        data = stream.read(min(max_size, file.stat().st_size))
    # Only title lines and units are not ASCII, so a wrongly decoded character is harmless.
    text = data.decode(json.detect_encoding(data), errors="replace")
    return (UNIT_PATTERN.sub("", text) if "\u00b0" in text or "\ufffd" in text else text).splitlines()


def _find_rows(lines: list[str]) -> tuple[list[tuple[int, str]], str]:
    """Return the index and text of the grid's lines, and their separator. There is no line if `lines` are a table."""
    for first_index, line in enumerate(lines[:200]):
        for separator in SEPARATORS:
            if line.count(separator) >= MIN_SIDE - 1 and _is_numeric_row(cells := _split_cells(line, separator)):
                if any(_is_named_header(title, separator, len(cells)) for title in lines[:first_index]):
                    return [], ""
                rows = list(enumerate(lines))[first_index:]
                return [row for row in rows if _is_grid_line(row[1], separator, len(cells))], separator
    return [], ""


def _is_named_header(line: str, separator: str, width: int) -> bool:
    """Return whether `line` has distinct names, other than indices, for most of `width` columns."""
    names = _split_cells(line, separator)[1:]
    return separator != " " and len(set(names)) >= width / 2 and not _is_index(names)


def _is_grid_line(line: str, separator: str, width: int) -> bool:
    """Return whether `line`, which follows a row of `width` cells, is a row too. It may be truncated or invalid."""
    if line.count(separator) < width / 2:
        return separator in line and NUMBER_PATTERN.fullmatch(line.lstrip(separator).split(separator)[0]) is not None
    return bool(
        line.split(separator, MIN_SIDE // 3)[-1].strip(f'{SEPARATORS}"')
    )  # a summary fills the first cells only


def _is_numeric_row(cells: list[str]) -> bool:
    values = [cell.strip() for cell in cells[1:] if cell.strip()]
    number_count = sum(bool(NUMBER_PATTERN.fullmatch(cell)) or cell.lower() in MISSING_CELLS for cell in values)
    return number_count >= max(0.9 * len(values), MIN_SIDE / 2)


def _split_cells(line: str, separator: str) -> list[str]:
    if '"' in line:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return line.split(None if separator == " " else separator)


def _count_cells(cells: list[str]) -> int:
    """Return the number of `cells` without the empty ones at the end."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def _is_index(cells: list[str]) -> bool:
    """Return whether `cells` count up in steps of 1, as `0, 1, 2` and `Column 1, Column 2` do."""
    matches = [re.fullmatch(r"\D*(\d+)(?:[.,]0+(?:[eE]\+0+)?)?\D*", cell) for cell in cells if cell.strip()]
    indices = [int(match[1]) for match in matches if match]
    return len(indices) == len(matches) >= MIN_SIDE / 2 and bool((np.diff(indices) == 1).all())


def _convert_leniently(cells: Sequence[str]) -> NDArray[np.float64]:
    return np.asarray(pd.to_numeric(np.array([cell.replace(",", ".") for cell in cells], object), "coerce"), float)


def _convert_cells(cells: NDArray[Any], line_indices: list[int]) -> NDArray[np.float64]:
    """Convert (height, width) strings to floats. `line_indices` has the line of each row, for errors."""
    try:
        values = np.array("\n".join(cells.flat).replace(",", ".").split("\n"), float).reshape(cells.shape)
        is_large = values >= 100
        if not is_large.any() or (values[is_large] % 1).any() or not (values % 1).any():  # else `980` beside `1,250`
            return values
    except ValueError:
        pass  # an empty cell, digit grouping or text
    codes, texts = pd.factorize(cells.ravel())
    table = pd.DataFrame({"value": ["" if text.strip().lower() in MISSING_CELLS else text for text in texts]})
    numbers, is_invalid, is_undecided = (part["value"].to_numpy()[codes] for part in convert_numbers(table, MAX_COUNT))
    for index in np.flatnonzero(is_invalid | is_undecided)[:1]:
        line_number = line_indices[index // cells.shape[1]] + 1
        raise ImageError(
            f"Line {line_number} has {cells.flat[index]!r}, which is not a number or has an ambiguous decimal mark",
            "Correct or clear that cell, or export the temperatures again without thousands separators.",
        )
    return numbers.reshape(cells.shape)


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
