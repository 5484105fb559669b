"""Recognition of a manifest's `split`, `role` and `subject` columns under other names."""

import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path

import pandas as pd

from crossface.data.samples import COLUMN_DEFAULTS, GEOMETRY
from crossface.data.tables.text import normalize_cells
from crossface.errors import CrossfaceError, format_examples

STANDARD_COLUMNS = ("path", "spectrum", *COLUMN_DEFAULTS, *GEOMETRY)
# The values by which a column is recognized under any name. `dev` and the like are ambiguous, so parsing rejects them.
VALUES = {
    "split": {
        **dict.fromkeys(["train", "training"], "train"),
        **dict.fromkeys(["val", "valid", "validation"], "val"),
        **dict.fromkeys(["test", "testing"], "test"),
        **{word: word for word in ("dev", "eval", "evaluation", "holdout")},
    },
    "role": {
        **dict.fromkeys(["gallery", "reference", "enroll", "enrol"], "gallery"),
        **dict.fromkeys(["probe", "query"], "probe"),
    },
}
VALUE_HINTS = {
    "split": " and give it the values train, val and test",
    "role": " and give it the values gallery and probe",
}
# The patterns match names without separators.
SUBJECT_PATTERN = re.compile(
    r"(subject|subj|person|identity|participant|individual|patient|employee)(id|name|no|nr|num|number|code|label)?"
    r"|(sub|people|user)id|pid"
)
# Names that are rejected if their values do not identify the column.
SUSPECT_PATTERNS = {
    "split": re.compile(
        r"(data|dataset|eval|evaluation|traintest|trainvaltest)?(split|partition)(name|id|type|label)?|set(name|type)?"
        r"|(is|in|for)?(train|training|test|testing|val|validation|holdout|heldout|traintest)(set)?"
    ),
    "role": re.compile(r"(is|in)?(gallery|probe|query)|galleryprobe"),
    "subject": re.compile(
        r"id|sid|uid|user|who|name|(full|first|last|sur)name|(label|class|face)(id|name)|label|class"
    ),
}


def compact_name(name: str) -> str:
    """Return the normalized column `name` without separators, so that `person_id` and `personid` are equal."""
    return re.sub(r"[\W_]+", "", name)


def rename_label_columns(file: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Give the columns that hold the split, role and subject their standard names.

    A standard column that has values takes precedence, and the others then remain metadata.

    Args:
        file: The manifest, for messages.
        table: Its text cells, with normalized column names.

    Raises:
        CrossfaceError: If two columns disagree, or a column may stand for a standard one that `table` lacks.
    """
    for name, words in VALUES.items():
        columns = {column: _translate_words(table[column], words) for column in _list_extra_columns(table)}
        candidates = {column: cells for column, cells in columns.items() if _holds_words(column, cells, name)}
        if name in table:
            table = table.assign(**{name: _translate_words(table[name], words)})
            _reject_gaps(file, table[name], candidates)
        table = _adopt_column(file, table, name, candidates, pd.Series.tolist)
    subjects = {
        name: table[name] for name in _list_extra_columns(table) if SUBJECT_PATTERN.fullmatch(compact_name(name))
    }
    # An id and a name agree if they group the rows alike.
    table = _adopt_column(file, table, "subject", subjects, lambda cells: cells.factorize()[0].tolist())
    for name in COLUMN_DEFAULTS:
        if name not in table:
            reject_columns(file, _find_suspect_columns(table, name), name)
    return table


def reject_columns(file: Path, columns: Sequence[str], standard_name: str) -> None:
    """Raise `CrossfaceError` if there are `columns`, which may stand for the absent `standard_name` of `file`."""
    if columns:
        raise CrossfaceError(
            f"{file} has a column {columns[0]!r} and none named {standard_name!r}. "
            f"Rename it{VALUE_HINTS.get(standard_name, '')}, "
            f"or add an empty {standard_name!r} column if it means something else."
        )


def _list_extra_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in sorted(table.columns) if name not in STANDARD_COLUMNS and (table[name] != "").any()]


def _translate_words(cells: pd.Series, words: dict[str, str]) -> pd.Series:
    if len(distinct := cells.unique()) > 100:  # not a categorical column
        return cells
    translations = normalize_cells(pd.Series(distinct, distinct)).str.lower().map(words)
    return cells.map(translations).fillna(cells).astype(str)


def _holds_words(column: str, cells: pd.Series, name: str) -> bool:
    """Return whether `cells` are values of the standard column `name`. A lone `test` among notes is not enough."""
    values = set(cells.unique()) - {""}
    words = values & set(VALUES[name].values())
    is_named = column in ("subset", "phase", "usage") or bool(SUSPECT_PATTERNS[name].fullmatch(compact_name(column)))
    return (len(words) > 1 and len(words) >= len(values) - 1) or (is_named and words == values)


def _reject_gaps(file: Path, cells: pd.Series, candidates: dict[str, pd.Series]) -> None:
    """Reject a column that holds what a partly filled standard column lacks, as after concatenating two manifests."""
    for column, other in candidates.items():
        is_gap = (cells == "") & ~other.isin(["", "train"])
        if is_gap.any() and (cells != "").any():
            raise CrossfaceError(
                f"{file}, line {is_gap.idxmax()}: {cells.name} is empty, but the column {column!r} has "
                f"{other[is_gap].iloc[0]!r}. Fill in {cells.name!r}, or remove {column!r}."
            )


def _adopt_column(
    file: Path, table: pd.DataFrame, name: str, candidates: dict[str, pd.Series], get_key: Callable[[pd.Series], object]
) -> pd.DataFrame:
    """Rename the first of `candidates`, which must have equal keys, to `name` unless that column has values."""
    if not candidates or (name in table and (table[name] != "").any()):
        return table
    (column, cells), *others = candidates.items()
    if any(get_key(other) != get_key(cells) for _, other in others):
        raise CrossfaceError(
            f"{file} has the columns {format_examples(candidates)}, which differ and may each be the {name}. "
            f"Rename the right one to {name!r}."
        )
    return table.drop(columns=name, errors="ignore").assign(**{column: cells}).rename(columns={column: name})


def _find_suspect_columns(table: pd.DataFrame, name: str) -> list[str]:
    """Return the near misses of `name`, and the columns whose names commonly have its meaning."""
    columns, pattern = _list_extra_columns(table), SUSPECT_PATTERNS.get(name)
    suspects = [column for column in columns if pattern and pattern.fullmatch(compact_name(column))]
    if name == "subject":  # an `id` or `name` that never repeats identifies the image
        suspects = [column for column in suspects if table[column][table[column] != ""].duplicated().any()]
    return get_close_matches(name, columns, n=1, cutoff=0.8) + suspects
