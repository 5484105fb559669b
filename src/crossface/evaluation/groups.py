"""The groups of a protocol's pairs, by the values of a manifest column."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from crossface.data.clips import VIDEO_COLUMNS
from crossface.data.samples import BOX_TURN, GEOMETRY
from crossface.errors import CrossfaceError, format_examples
from crossface.evaluation.metrics import Mask
from crossface.evaluation.protocols import Comparison
from crossface.evaluation.views import add_view_column

BLANK = "(blank)"
MAX_DEFAULT_GROUP_COUNT, MAX_GROUP_COUNT = 20, 1000
MAX_VALUE_PAIR_COUNT = 100  # of one column; with more, only equal values are paired
NON_GROUP_COLUMNS = {"path", "subject", "split", "role", "clip", *GEOMETRY, BOX_TURN, *VIDEO_COLUMNS}


class Group(NamedTuple):
    """The pairs whose probe has `probe_value` in `column`, and whose gallery entry has `gallery_value` (None for any).

    The masks select them from `Comparison.attempted_sides`.
    """

    column: str
    probe_value: str
    gallery_value: str | None
    probe_mask: Mask
    gallery_mask: Mask


def select_group_columns(comparison: Comparison) -> list[str]:
    """Return the metadata columns that divide a side of `comparison` into 2 to `MAX_DEFAULT_GROUP_COUNT` groups.

    A column needs fewer groups than there are probe subjects, which excludes one that names them.
    """
    subject_count, columns = len(np.unique(comparison.subject_indices[0])), []
    for column in map(str, comparison.probes):
        if column not in NON_GROUP_COLUMNS:
            group_count = max(len(side.cat.categories) for side in _assign_sides(comparison, column))
            if 1 < group_count <= min(MAX_DEFAULT_GROUP_COUNT, subject_count - 1):
                columns.append(column)
    return columns


def iter_groups(comparison: Comparison, columns: list[str]) -> Iterator[Group]:
    """Yield, for each of `columns`, each probe value with the whole gallery, and then with each gallery value.

    The latter are omitted if the gallery has only one value.
    """
    for column in columns:
        probes, gallery = _assign_sides(comparison, column)
        probe_masks, gallery_masks = (
            {value: side.cat.codes.to_numpy() == code for code, value in enumerate(side.cat.categories)}
            for side in (probes, gallery)
        )
        for value, mask in probe_masks.items():
            yield Group(column, value, None, mask, np.ones(len(gallery), bool))
        if len(gallery_masks) < 2:
            continue
        if len(probe_masks) * len(gallery_masks) <= MAX_VALUE_PAIR_COUNT:
            value_pairs = list(product(probe_masks, gallery_masks))
        else:
            value_pairs = [(value, value) for value in probe_masks if value in gallery_masks]
        for probe_value, gallery_value in value_pairs:
            yield Group(column, probe_value, gallery_value, probe_masks[probe_value], gallery_masks[gallery_value])


def check_columns(probes: pd.DataFrame, columns: list[str]) -> None:
    """Raise CrossfaceError if one of `columns` is not in `probes`, or has more than `MAX_GROUP_COUNT` groups."""
    probes = add_view_column(probes) if columns else probes
    for column in columns:
        if column not in probes:
            available = [name for name in probes if name not in GEOMETRY]
            raise CrossfaceError(
                f"The data has no column {column!r} to group by. It has {format_examples(available, 20)}."
            )
        if (count := _assign_groups(probes[column]).nunique()) > MAX_GROUP_COUNT:
            raise CrossfaceError(f"The column {column} makes {count:,} groups, and the limit is {MAX_GROUP_COUNT:,}.")


def _assign_sides(comparison: Comparison, column: str) -> tuple[pd.Series, pd.Series]:
    """Return the groups of the two `attempted_sides`. Each has only the categories that occur in it."""
    probes, gallery = comparison.attempted_sides
    groups = _assign_groups(pd.concat([probes[column], gallery[column]]))
    return groups[: len(probes)].cat.remove_unused_categories(), groups[len(probes) :].cat.remove_unused_categories()


def _assign_groups(cells: pd.Series) -> pd.Series:
    """Return each cell's group as a categorical. Case is ignored, and many distinct numbers are binned by quartile."""
    text = cells.astype(str).fillna("").reset_index(drop=True)
    if cells.name in ("subject", "path"):
        return text.astype("category")
    text = text.str.normalize("NFKC").str.lower()
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    numbers = numbers.where(np.isfinite(numbers))
    bins = numbers.groupby(
        np.ceil(4 * numbers.rank(pct=True)) if numbers.nunique() > MAX_DEFAULT_GROUP_COUNT else numbers
    )
    low, high = (bins.transform(statistic).map("{:.10g}".format).astype(str) for statistic in ("min", "max"))
    labels = text.mask(text.isin(["", "na", "n/a", "nan"]), BLANK)
    names = low.where(low == high, low + " to " + high).mask(numbers.isna(), labels)
    order = pd.DataFrame({"number": numbers, "name": names}).sort_values(["number", "name"])["name"]
    return names.astype(pd.CategoricalDtype(order.unique().tolist()))
