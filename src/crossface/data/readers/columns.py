"""Recognition of a manifest's columns under other names. The patterns match the names that `_compact_name` gives."""

import re
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from crossface.data.samples import BOX, COLUMN_DEFAULTS, GEOMETRY, LANDMARKS
from crossface.data.tables.parsing import parse_numbers
from crossface.data.tables.text import normalize_text
from crossface.errors import CrossfaceError, format_examples

MAX_COORDINATE = 20_000  # pixels; the comma of `25,300` is therefore a decimal mark
STANDARD_COLUMNS = ("path", "spectrum", *COLUMN_DEFAULTS, *GEOMETRY)
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
ROLES = {
    **dict.fromkeys(["gallery", "reference", "enroll", "enrol"], "gallery"),
    **dict.fromkeys(["probe", "query"], "probe"),
}
POINTS = {
    "left_eye": "(l|left)eye|eye(l|left)|le",
    "right_eye": "(r|right)eye|eye(r|right)|re",
    "nose": "nose(tip)?",
    "left_mouth": "(l|left)mouth|mouth(corner)?(l|left)",
    "right_mouth": "(r|right)mouth|mouth(corner)?(r|right)",
}
LANDMARK_WORD = "(face|facial)?(landmark|keypoint|lmk?|kp|pt|point)s?"
BOX_WORD = "(b?box|bb|bndbox|boundingbox|rectangle|rect|roi)"
BOX_PREFIX = f"(face|head|detection|det|crop|facialarea|region|gt)?{BOX_WORD}?"

# For each standard column, what makes another column its alias: a pattern of names, or the values that it holds.
ALIASES: dict[str, str | dict[str, str]] = {
    "subject": "(subject|subj|person|identity|participant|individual|patient|employee)"
    "(id|name|no|nr|num|number|code|label)?|(sub|people|user)id|pid",
    "split": SPLITS,
    "role": ROLES,
    **{
        f"{point}_{axis}": f"(face|{LANDMARK_WORD})?({axis}({names})|({names})(center|centre|corner)?{axis})"
        for point, names in POINTS.items()
        for axis in "xy"
    },
}
# A box's four columns share a `BOX_PREFIX`. In order of precedence: beside two corners, `width` is the image's.
CORNERS = ("x1 y1 x2 y2", "x0 y0 x1 y1", "x y x2 y2", "xmin ymin xmax ymax", "left top right bottom")
ORIGINS, CENTERS = ("left top", "xmin ymin", "x y", "x0 y0", "x1 y1"), ("cx cy", "centerx centery", "xcenter ycenter")
BOX_LAYOUTS = {
    **dict.fromkeys([*CORNERS, "topleftx toplefty bottomrightx bottomrighty"], "corners"),
    **{
        f"{position} {size}": "center" if position in CENTERS else "origin"
        for size in ("w h", "width height")
        for position in ORIGINS + CENTERS
    },
}
# The names that are refused if the standard column is absent, because they may mean it.
SUSPECTS = {
    "subject": "[su]?id|user|who|(full|first|last|sur)?name|(label|class)(id|name)?|face(id|name)",
    "split": "(data|dataset|eval|evaluation|traintest|trainvaltest)?(split|partition)(name|id|type|label)?"
    "|(sub)?set(name|type)?|(is|in|for)?(train|training|test|testing|val|validation|holdout|heldout|traintest)(set)?",
    "role": "(is|in)?(gallery|probe|query)|galleryprobe",
    "left_eye_x": r".*(eye|nose|mouth|(?<!c)lip|pupil).*x\d*(norm.*|rel.*)?|x.*(eye|nose|mouth).*|x0?3|p(\d+x|x\d+)"
    rf"|{LANDMARK_WORD}(\d+x?|x\d*)|(face|facial)?(landmarks?|keypoints|kps|points)\d*|(left|right)eye",
    "box_x1": f"(face)?{BOX_WORD}(e?s|[0-4]|coords|xywh|xyxy)?|facelocation|facialarea|{BOX_PREFIX}top",
}


def standardize_columns(file: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Move the values of `ALIASES` and `BOX_LAYOUTS` to the standard columns, whose own values take precedence.

    Args:
        file: The manifest, for messages.
        table: Its text cells, with normalized column names.

    Returns:
        The table with the `GEOMETRY` columns as floats. The others remain text.

    Raises:
        CrossfaceError: If a coordinate is not a number, two aliases disagree, or an unused column may stand for a
            standard one that `table` lacks.
    """
    other_names = [name for name in sorted(table.columns) if name not in STANDARD_COLUMNS and any(table[name])]
    for name, alias in ALIASES.items():
        columns = [column for column in other_names if column in table and _is_alias(table[column], alias)]
        table = _merge_aliases(file, table, name, columns) if columns else table
    box, layout = _find_box(file, table)
    _reject_suspects(file, table, [name for name in other_names if name in table and name not in box], bool(box))
    numbers = parse_numbers(file, table[[name for name in table if name in GEOMETRY + box]], MAX_COORDINATE)
    geometry = numbers.reindex(columns=GEOMETRY)
    if box:
        is_used = geometry[BOX].isna().any(axis=1) & numbers[box].notna().any(axis=1)
        first, second = np.hsplit(numbers.loc[is_used, box].to_numpy(), 2)
        first = (first - second / 2).round(9) if layout == "center" else first  # rounding removes floating-point error
        geometry.loc[is_used, BOX] = np.hstack([first, second if layout == "corners" else (first + second).round(9)])
    return table.drop(columns=numbers.columns).join(geometry)


def _compact_name(name: object) -> str:
    """Remove separators and a pixel unit from the normalized column `name`: `left_eye_x_(px)` becomes `lefteyex`."""
    return re.sub(r"[\W_]+(px|pixels?)\W*$|[\W_]", "", str(name))


def _is_alias(cells: pd.Series, alias: str | dict[str, str]) -> bool:
    if isinstance(alias, str):
        return bool(re.fullmatch(alias, _compact_name(cells.name)))
    counts = cells.value_counts().drop("", errors="ignore")
    counts_by_value = counts.groupby([alias.get(normalize_text(str(text)).lower()) for text in counts.index]).sum()
    # Most cells must be such values, and a lone `test` among empty notes is not enough.
    return bool(counts_by_value.sum() > (counts.sum() if len(counts_by_value) > 1 else len(cells)) / 2)


def _merge_aliases(file: Path, table: pd.DataFrame, name: str, columns: list[str]) -> pd.DataFrame:
    """Fill the empty cells of `name` from the first of `columns`. Subjects may be empty on purpose, so all must be."""
    cells = table.get(name, pd.Series("", table.index))
    if any(cells) if name == "subject" else all(cells):
        return table
    # An id and a name agree if they group the rows alike.
    keys = {tuple(table[column].factorize()[0] if name == "subject" else table[column]) for column in columns}
    if len(keys) > 1:
        raise CrossfaceError(
            f"{file} has the columns {format_examples(columns)}, which differ and may each be the {name}. "
            f"Rename the right one to {name!r}."
        )
    return table.assign(**{name: cells.mask(cells == "", table[columns[0]])}).drop(columns=columns[0])


def _find_box(file: Path, table: pd.DataFrame) -> tuple[list[str], str]:
    """Return the four columns of a box other than `BOX`, or none, and their value in `BOX_LAYOUTS`."""
    has_box = set(BOX) <= set(table.columns)
    if has_box and all(table[BOX[0]]):
        return [], ""
    names = {_compact_name(name): name for name in table.columns if not (has_box and name in BOX) and any(table[name])}
    boxes: dict[str, tuple[list[str], str]] = {}
    for prefix in {match[0] for name in names if (match := re.match(BOX_PREFIX, name))}:
        for terms, layout in BOX_LAYOUTS.items():
            columns = [names.get(prefix + term, "") for term in terms.split()]
            if all(columns) and not ("x1" in terms and f"{prefix}x3" in names):  # `x3` implies numbered landmarks
                boxes.setdefault(prefix, (columns, layout))
    if len(boxes) > 1:
        descriptions = " and ".join(sorted(", ".join(columns) for columns, _ in boxes.values()))
        raise CrossfaceError(f"{file} has several boxes: {descriptions}. Keep only the columns of the face's box.")
    return next(iter(boxes.values()), ([], ""))


def _reject_suspects(file: Path, table: pd.DataFrame, unused: list[str], has_box: bool) -> None:
    """Raise `CrossfaceError` for a column of `unused` that is a near miss or one of `SUSPECTS` of an absent column."""
    has_geometry = has_box or any(table.get("left_eye_x", ()))
    for name in STANDARD_COLUMNS:
        if name in table or (name in BOX and has_geometry):
            continue
        columns = [column for column in unused if name in SUSPECTS and _is_alias(table[column], SUSPECTS[name])]
        if name == "subject":  # an `id` or `name` that never repeats identifies the image
            columns = [column for column in columns if table[column][table[column] != ""].duplicated().any()]
        elif name in GEOMETRY:
            if name == "box_x1":  # any pair of x and y
                columns += [column for column in unused if "x" in column and "y".join(column.rsplit("x", 1)) in unused]
            columns = [column for column in columns if table[column].str.contains(r"\d").any()]
        if columns := get_close_matches(name, unused, n=1, cutoff=0.9 if name in GEOMETRY else 0.8) + columns:
            expected = {"split": "train, val or test", "role": "gallery or probe"}.get(name, f"the {name}")
            fix = f"Rename it, so that {name!r} holds {expected}"
            if name in GEOMETRY:
                fix = f"Give one pixel coordinate in each of {', '.join(BOX if name in BOX else LANDMARKS)}"
            raise CrossfaceError(
                f"{file} has a column {columns[0]!r} and none named {name!r}. "
                f"{fix}, or add an empty {name!r} column if it means something else."
            )
