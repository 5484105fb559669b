"""Framing of a detected face: its box, corrected to match what each `crop.alignment` computes from landmarks.

Detection is independent of the model, so tables and caches hold the uncorrected box and the face's turn. A box without
a turn, such as a user's, is never corrected.
"""

from copy import copy
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from crossface.data.faces.alignment import MIN_INSIDE_FRACTION, Alignment, Floats, compute_box_inside_fraction
from crossface.data.problems import report_error
from crossface.data.samples import BOX, BOX_TURN, Dataset
from crossface.data.spectra import THERMAL

MAX_TURN = 0.5  # the landmarks' mean is then on the edge of the box


class Correction(NamedTuple):
    """A box's translation and the growth of its sides about its center, as fractions of those sides."""

    x_shift_per_turn: float = 0
    y_shift: float = 0
    growth: float = 0
    growth_per_turn: float = 0


# By alignment, for visible or near-infrared faces and for thermal ones; `experiments/detection_framing.py` measures
# them. YuNet's box spans a turned head's cheek, as `pose` does, whereas `arcface` centers the features. A thermal box
# is too small, increasingly with the turn. Changing a value changes the scores of stored models on detected faces.
CORRECTIONS: dict[Alignment, tuple[Correction, Correction]] = {
    "default": (Correction(), Correction()),
    "pose": (Correction(), Correction(0, -0.03, 0.04, 0.65)),
    "arcface": (Correction(0.94, 0, 0.04, -0.32), Correction(1, -0.03, 0.05, 0.4)),
}


def correct_boxes(boxes: Floats, turns: ArrayLike, spectrum: str, alignment: Alignment) -> Floats:
    """Return the boxes that a model with `alignment` crops.

    Args:
        boxes: (..., 4) detected boxes as x1, y1, x2, y2.
        turns: Their (...,) turns, from `find_faces`. A box whose turn is NaN is returned unchanged.
        spectrum: `visible`, `thermal` or `nir`.
        alignment: The model's `crop.alignment`. With `default`, every box is returned unchanged.
    """
    correction, turn = CORRECTIONS[alignment][spectrum == THERMAL], np.asarray(turns, float)[..., None]
    if not any(correction):
        return boxes
    sides = boxes[..., 2:] - boxes[..., :2]
    shifts = sides * (turn * [correction.x_shift_per_turn, 0] + [0, correction.y_shift])
    margins = sides * (correction.growth + correction.growth_per_turn * np.abs(turn)) / 2
    return np.where(np.isnan(turn), boxes, (boxes + np.concatenate([shifts - margins, shifts + margins], -1)).round(1))


def select_turn(box: Floats, turn: float, spectrum: str, image_size: tuple[int, int]) -> float:
    """Return the `turn` to record with a detected (4,) `box`: NaN if a correction would move it out of the image.

    Whether a frame is usable is decided once, from the uncorrected box, and must hold for every alignment.
    """
    turn = float(np.clip(turn, -MAX_TURN, MAX_TURN).round(3))
    boxes = (correct_boxes(box, turn, spectrum, alignment) for alignment in get_args(Alignment))
    return turn if all(compute_box_inside_fraction(box, image_size) >= MIN_INSIDE_FRACTION for box in boxes) else np.nan


def correct_dataset_boxes(dataset: Dataset, alignment: Alignment) -> Dataset:
    """Return a shallow copy of `dataset` with `correct_boxes` applied, for cropping; or itself if none applies."""
    if BOX_TURN not in dataset.table or not any(map(any, CORRECTIONS[alignment])):
        return dataset
    boxes, turns = dataset.table[BOX].to_numpy(float, copy=True), dataset.table[BOX_TURN].to_numpy(float)
    for spectrum, rows in dataset.table.groupby("spectrum").indices.items():
        boxes[rows] = correct_boxes(boxes[rows], turns[rows], str(spectrum), alignment)
    corrected = copy(dataset)  # `replace` would validate the table and build its protocols again
    corrected.table = dataset.table.assign(**dict(zip(BOX, boxes.T, strict=True)))
    return corrected


def find_detected_rows(table: pd.DataFrame) -> NDArray[np.bool_]:
    """Return the (rows,) mask of the rows of a sample `table` whose box is the detector's, and so has a turn."""
    return table[BOX_TURN].notna().to_numpy() if BOX_TURN in table else np.zeros(len(table), bool)


def parse_box_turns(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with numbers in its `BOX_TURN` column, if any, as in the manifest that `crossface check` writes.

    Raises:
        CrossfaceError: If a cell is neither empty nor a number within `MAX_TURN` of 0, outside `collect_problems`.
    """
    if BOX_TURN not in table:
        return table
    cells = table[BOX_TURN].astype(str).fillna("").str.strip()
    turns = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
    is_valid = turns.abs() <= MAX_TURN
    report_error(
        f"The column {BOX_TURN} has a value that is not a number from {-MAX_TURN} to {MAX_TURN}",
        table["path"][(cells != "") & ~is_valid],
        "It belongs to a detected box. Leave it empty for any other box, or rename the column.",
    )
    return table.assign(**{BOX_TURN: turns.where(is_valid)})
