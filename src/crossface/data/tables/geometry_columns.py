"""Recognition of a manifest's box and landmark columns under other names, and conversion of boxes to corners."""

import re
from collections import defaultdict
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from crossface.data.samples import BOX, GEOMETRY, LANDMARKS
from crossface.data.tables.columns import compact_name, reject_columns
from crossface.data.tables.parsing import parse_numbers
from crossface.errors import CrossfaceError, format_examples

MAX_COORDINATE = 20_000  # pixels; the comma of `25,300` is therefore a decimal mark

# The patterns match names without separators.
UNIT = "(?:px|pixels?)?"
BOX_WORD = "(?:b?box|bb|bndbox|boundingbox|rect|rectangle|roi)"
BOX_PREFIX = f"(?:face|head|det|detection|crop|facialarea|region|gt)?{BOX_WORD}?"
BOX_TERMS = {
    **{name: name for name in ("x", "y", "x0", "y0", "x1", "y1", "x2", "y2", "w", "h", "width", "height")},
    "left": "left|xmin|minx|xleft|leftx|(?:topleft|upperleft|tl)x|x(?:topleft|tl)|xstart|startx",
    "top": "top|ymin|miny|ytop|topy|(?:topleft|upperleft|tl)y|y(?:topleft|tl)|ystart|starty",
    "right": "right|xmax|maxx|xright|rightx|(?:bottomright|lowerright|br)x|x(?:bottomright|br)|xend|endx",
    "bottom": "bottom|ymax|maxy|ybottom|bottomy|(?:bottomright|lowerright|br)y|y(?:bottomright|br)|yend|endy",
    "center_x": "(?:c|center|centre)x|x(?:c|center|centre)",
    "center_y": "(?:c|center|centre)y|y(?:c|center|centre)",
}
BOX_PATTERNS = {
    term: re.compile(f"({BOX_PREFIX})(?:{pattern})({BOX_WORD}|face|){UNIT}") for term, pattern in BOX_TERMS.items()
}
SIZE_TERMS = ("w", "h", "width", "height")
# In order of precedence: beside two corners or `w` and `h`, `width` and `height` are the image's.
BOX_LAYOUTS = [
    ("left", "top", "right", "bottom"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("x", "y", "x2", "y2"),
    *(
        (*origin, *size)
        for size in (SIZE_TERMS[:2], SIZE_TERMS[2:])
        for origin in (("left", "top"), ("x", "y"), ("x0", "y0"), ("x1", "y1"), ("center_x", "center_y"))
    ),
]
LANDMARK_WORD = "(?:landmarks?|keypoints?|lmk?s?|kps?|pts?|points?)"
POINTS = {
    "left_eye": "(?:l|left)eye|eye(?:l|left)|le",
    "right_eye": "(?:r|right)eye|eye(?:r|right)|re",
    "nose": "nose(?:tip)?",
    "left_mouth": "(?:l|left)mouth|mouth(?:corner)?(?:l|left)",
    "right_mouth": "(?:r|right)mouth|mouth(?:corner)?(?:r|right)",
}
LANDMARK_PATTERNS = {
    f"{point}_{axis}": re.compile(
        f"(?:face)?{LANDMARK_WORD}?(?:{axis}(?:{pattern})|(?:{pattern})(?:center|centre|corner)?{axis}){UNIT}"
    )
    for point, pattern in POINTS.items()
    for axis in "xy"
}
# Geometry in a layout that is not read: numbered or unknown coordinates, or several in one cell.
_PART = "(?:eye|nose|mouth|lip|chin|pupil)"
_SCALE = "(?:norm|normalized|normalised|rel|relative|frac|pct|percent)"
UNKNOWN_LANDMARK_PATTERN = re.compile(
    rf".*{_PART}.*[xy]\d*{_SCALE}?{UNIT}|[xy](?:l|r|left|right)?{_PART}.*|[xy]0?(?:[3-9]|\d\d+)"
    rf"|(?:face|facial)?(?:{LANDMARK_WORD}|p(?=\d+[xy]|[xy]\d))(?:\d+[xy]?|[xy]\d*)"
)
UNKNOWN_BOX_PATTERN = re.compile(
    rf"(?:face)?{BOX_WORD}[0-4]|.*(?:box|rect|roi)(?:[xy][012]?|[xy]m(?:in|ax)|left|top){_SCALE}?"
    rf"|.*[xy]m(?:in|ax){_SCALE}?|{BOX_PREFIX}(?:[xy][12]|[xy]cent(?:er|re)){_SCALE}"
)
PACKED_LANDMARK_PATTERN = re.compile(rf"(?:face|facial)?{LANDMARK_WORD}\d*|(?:l|r|left|right)?{_PART}(?:s|left|right)?")
PACKED_BOX_PATTERN = re.compile(rf"{BOX_PREFIX}(?:e?s|location|coords|coordinates|xywh|xyxy)?")
PACKED_CELL_PATTERN = r"\d[^\d.]*[\s,;][^\d]*\d"


def parse_geometry_columns(file: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Replace the box and landmark columns of `table` with float columns that have the names in `GEOMETRY`.

    A row's values in the standard columns take precedence over those in other columns.

    Args:
        file: The manifest, for messages.
        table: Its text cells, with normalized column names.

    Raises:
        CrossfaceError: If a cell is not a number, several sets of columns compete, or columns hold geometry in an
            incomplete or unknown layout.
    """
    names = {
        name: compact_name(name) for name in table.columns if name not in GEOMETRY and any(np.asarray(table[name]))
    }
    landmarks = (
        {} if _is_filled(table, LANDMARKS[:4]) and _is_filled(table, LANDMARKS[4:]) else _find_landmarks(file, names)
    )
    names = {name: compact for name, compact in names.items() if name not in landmarks.values()}
    if not landmarks and LANDMARKS[0] not in table:
        _reject_unknown_layout(file, table, names, UNKNOWN_LANDMARK_PATTERN, PACKED_LANDMARK_PATTERN, LANDMARKS)
    has_box = any(name in table for name in BOX)
    # Beside numbered landmarks, `x1` to `y2` are two of those.
    is_numbered = "x3" in names.values()
    box_names = {name: compact for name, compact in names.items() if not (is_numbered and re.match(r"[xy]\d", compact))}
    box = {} if _is_filled(table, BOX) else _find_box(file, table, box_names)
    if not box and not has_box and not _is_filled(table, [landmarks.get(LANDMARKS[0], LANDMARKS[0])]):
        _reject_unknown_layout(file, table, names, UNKNOWN_BOX_PATTERN, PACKED_BOX_PATTERN, BOX)

    sources = list(dict.fromkeys([*(name for name in GEOMETRY if name in table), *landmarks.values(), *box.values()]))
    numbers = parse_numbers(file, table[sources], MAX_COORDINATE)
    geometry = numbers.reindex(columns=GEOMETRY)
    for name, source in landmarks.items():
        geometry[name] = geometry[name].fillna(numbers[source])
    if box:
        lacks_box = geometry[BOX].isna().all(axis=1) | (not all(name in table for name in BOX))
        geometry.loc[lacks_box, BOX] = _convert_to_corners(numbers[list(box.values())], tuple(box))[lacks_box]
    table = table.drop(columns=[name for name in sources if name not in GEOMETRY])
    for name in GEOMETRY:
        if name not in table and name not in landmarks and not (box and name in BOX):
            reject_columns(file, get_close_matches(name, [n for n in names if n in table], n=1, cutoff=0.9), name)
    return table.assign(**{name: geometry[name] for name in GEOMETRY})


def _is_filled(table: pd.DataFrame, columns: list[str]) -> bool:
    return all(name in table and all(np.asarray(table[name])) for name in columns)


def _find_landmarks(file: Path, names: dict[str, str]) -> dict[str, str]:
    """Return the column of each landmark coordinate among `names`, which maps columns to their compact names."""
    landmarks = {}
    for landmark, pattern in LANDMARK_PATTERNS.items():
        columns = [name for name, compact in names.items() if pattern.fullmatch(compact)]
        if len(columns) > 1:
            raise CrossfaceError(f"{file} has the columns {format_examples(columns)} for {landmark}. Keep one of them.")
        if columns:
            landmarks[landmark] = columns[0]
    return landmarks


def _find_box(file: Path, table: pd.DataFrame, names: dict[str, str]) -> dict[str, str]:
    """Return the column of each term of one of `BOX_LAYOUTS`, in its order, or {} if `names` have no box."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)  # by the prefix that the columns of one box share
    # `box_x1` and `box_y1` may be completed by `box_w` and `box_h`.
    partial = {} if all(name in table for name in BOX) else {name: compact_name(name) for name in BOX if name in table}
    for name, compact in (names | partial).items():
        for term, pattern in BOX_PATTERNS.items():
            if match := pattern.fullmatch(compact):
                groups[match[1] + match[2]][term] = name
    boxes: list[dict[str, str]] = []
    incomplete: list[str] = []
    for prefix, columns in groups.items():
        positions = [term for term in columns if term not in SIZE_TERMS]
        if layout := next((layout for layout in BOX_LAYOUTS if set(layout) <= set(columns)), None):
            boxes.append({term: columns[term] for term in layout})
        elif len(positions) >= (1 if prefix else 2) and (prefix or set(columns) != {"x", "y"}):
            incomplete += columns.values()
    if len(boxes) > 1:
        raise CrossfaceError(
            f"{file} has several boxes: {' and '.join(', '.join(box.values()) for box in boxes)}. "
            "Keep only the columns of the face's box."
        )
    if incomplete and not boxes and not any(name in table for name in BOX):
        raise _build_layout_error(file, incomplete, BOX)
    return boxes[0] if boxes else {}


def _convert_to_corners(box: pd.DataFrame, layout: tuple[str, ...]) -> pd.DataFrame:
    first, second = box.to_numpy()[:, :2], box.to_numpy()[:, 2:]
    if layout[2] in SIZE_TERMS:  # rounding removes the floating-point error of the sums
        first = (first - second / 2).round(9) if layout[0] == "center_x" else first
        second = (first + second).round(9)
    return pd.DataFrame(dict(zip(BOX, [*first.T, *second.T], strict=True)), box.index)


def _reject_unknown_layout(
    file: Path,
    table: pd.DataFrame,
    names: dict[str, str],
    pattern: re.Pattern[str],
    packed_pattern: re.Pattern[str],
    standard_names: list[str],
) -> None:
    columns = [
        name
        for name, compact in names.items()
        if (pattern.fullmatch(compact) and table[name].str.contains(r"\d").any())
        or (packed_pattern.fullmatch(compact) and table[name].str.contains(PACKED_CELL_PATTERN).any())
    ]
    if columns:
        raise _build_layout_error(file, columns, standard_names)


def _build_layout_error(file: Path, columns: list[str], standard_names: list[str]) -> CrossfaceError:
    return CrossfaceError(
        f"{file} has {'a box' if standard_names == BOX else 'landmarks'} in an incomplete or unknown layout: "
        f"{format_examples(columns)}. Give one pixel coordinate in each of the columns {', '.join(standard_names)}, "
        f"or add an empty {standard_names[0]!r} column if those mean something else."
    )
