"""Error rates by the values of a manifest column, at one shared threshold as in a deployed matcher."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array

from crossface.data.clips import VIDEO_COLUMNS
from crossface.data.samples import BOX_TURN, GEOMETRY
from crossface.errors import CrossfaceError, format_examples
from crossface.evaluation.bootstrap import Floats, draw_subjects
from crossface.evaluation.protocols import Comparison

BLANK = "(blank)"
MAX_DEFAULT_GROUP_COUNT, MAX_GROUP_COUNT = 20, 1000
NON_GROUP_COLUMNS = {"path", "subject", "split", "role", "clip", *GEOMETRY, BOX_TURN, *VIDEO_COLUMNS}
ERRORS = ["FRR", "FAR", "FAR within the group"]

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Group:
    """The error rates of the probes whose `column` has `value`, with their subject and probe counts."""

    column: str
    value: str
    people: int
    probes: int
    errors: Floats  # one for each of ERRORS; NaN where there are no such pairs
    rounds: Floats  # (rounds, ERRORS)


def compute_group_errors(comparison: Comparison, threshold: float, columns: list[str] | None) -> Iterator[Group]:
    """Compare each group's probes with the whole gallery, and with the gallery images of the same group.

    An unscored genuine pair is a false reject, and FAR is over the scored impostor pairs.

    Args:
        comparison: The scores, with `columns` in both its probe and gallery tables.
        threshold: The score that an accepted pair exceeds.
        columns: The columns to group by. None selects each metadata column with 2 to `MAX_DEFAULT_GROUP_COUNT` groups,
            and fewer groups than probe subjects.

    Yields:
        One `Group` for each value of each column.
    """
    probes, gallery, subject_count = comparison.subject_indices
    draws = np.c_[np.ones(subject_count), draw_subjects(subject_count)]  # round 0 is the original sample
    accepted = comparison.scores > threshold
    mated_rows, mated_columns = np.nonzero(comparison.is_genuine)
    genuine_counts, reject_counts = (
        np.bincount(mated_rows, weights, len(probes)) + comparison.unscored_mate_counts
        for weights in (None, ~accepted[mated_rows, mated_columns])
    )
    rows, gallery_columns = np.nonzero(accepted & ~comparison.is_genuine)

    def compute_far(probe_mask: Mask, gallery_mask: Mask) -> Floats:
        is_selected = probe_mask[rows] & gallery_mask[gallery_columns]
        subject_pairs = probes[rows[is_selected]], gallery[gallery_columns[is_selected]]
        counts = coo_array((np.ones(is_selected.sum()), subject_pairs), shape=(subject_count, subject_count)).tocsr()
        probe_counts, gallery_counts = (
            np.bincount(probes, probe_mask & (np.arange(len(probes)) < len(comparison.probes)), subject_count),
            np.bincount(gallery, gallery_mask & (np.arange(len(gallery)) < len(comparison.gallery)), subject_count),
        )
        impostors = (probe_counts @ draws) * (gallery_counts @ draws) - (probe_counts * gallery_counts) @ draws**2
        return (draws * (counts @ draws)).sum(0) / impostors

    for column in [name for name in comparison.probes if name not in NON_GROUP_COLUMNS] if columns is None else columns:
        values = _assign_groups(pd.concat([side[column] for side in comparison.attempted_sides]))
        probe_groups, gallery_groups = values[: len(probes)], values[len(probes) :]
        names = probe_groups.cat.remove_unused_categories().cat.categories
        if columns is None and not 1 < len(names) <= min(MAX_DEFAULT_GROUP_COUNT, len(set(probes)) - 1):
            continue
        for name in names:
            probe_mask, gallery_mask = ((side == name).to_numpy() for side in (probe_groups, gallery_groups))
            rejects, genuine = (
                np.bincount(probes, probe_mask * weights, subject_count) @ draws
                for weights in (reject_counts, genuine_counts)
            )
            with np.errstate(invalid="ignore"):
                fars = [compute_far(probe_mask, mask) for mask in (np.ones(len(gallery), bool), gallery_mask)]
                rates = np.column_stack([rejects / genuine, *fars])
            yield Group(str(column), name, len(set(probes[probe_mask])), int(probe_mask.sum()), rates[0], rates[1:])


def check_columns(probes: pd.DataFrame, columns: list[str]) -> None:
    """Raise CrossfaceError if one of `columns` is not in `probes`, or has more than `MAX_GROUP_COUNT` groups."""
    for column in columns:
        if column not in probes:
            available = [name for name in probes if name not in GEOMETRY]
            raise CrossfaceError(
                f"The data has no column {column!r} to group by. It has {format_examples(available, 20)}."
            )
        if (count := _assign_groups(probes[column]).nunique()) > MAX_GROUP_COUNT:
            raise CrossfaceError(f"The column {column} makes {count:,} groups, and the limit is {MAX_GROUP_COUNT:,}.")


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
