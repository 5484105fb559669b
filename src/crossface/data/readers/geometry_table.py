"""Validation of a table's landmark and box columns."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from crossface.data.decoding.images import ImageError
from crossface.data.faces.geometry import evaluate_box_conditions, normalize_geometry
from crossface.data.problems import report_error
from crossface.data.samples import GEOMETRY, LANDMARKS


def validate_geometry(file: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Apply `normalize_geometry` to each row of `table`. Under `crossface check`, invalid geometry becomes NaN.

    Args:
        file: The file that error messages name.
        table: Has `path` and the `GEOMETRY` columns, and is indexed by line number or by path.

    Raises:
        CrossfaceError: If a row's landmarks or box cannot be those of a face, except under `crossface check`.
    """
    geometry, failures = table[GEOMETRY].to_numpy(float, copy=True), defaultdict(list)
    is_absent, boxes = np.isnan(geometry), np.nan_to_num(geometry[:, len(LANDMARKS) :], posinf=0, neginf=0)
    is_valid_box = np.all([is_met for is_met, *_ in evaluate_box_conditions(*boxes.T)], axis=0)
    is_valid_box &= is_absent[:, : len(LANDMARKS)].all(axis=1) & np.isfinite(geometry[:, len(LANDMARKS) :]).all(axis=1)
    for position in np.flatnonzero(~(is_absent.all(axis=1) | is_valid_box)):
        try:
            geometry[position] = normalize_geometry(geometry[position].tolist())
        except ImageError as error:
            geometry[position] = np.nan
            failures[error.args].append(position)
    for (description, hint), positions in failures.items():
        paths = table["path"].iloc[np.array(positions, np.intp)].items()
        locations = (f"{'line ' * isinstance(row, int)}{row} ({path!r})" for row, path in paths)
        report_error(f"{file}: {description}", locations, hint)
    return table.assign(**dict(zip(GEOMETRY, geometry.T, strict=True)))
