"""`evaluation.unit`: whether a probe or a gallery entry is an image or a clip."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.data.clips import QUALITY, encode_clips, get_frame_indices
from crossface.data.samples import Dataset, Protocol, Rows
from crossface.evaluation.pooling import pool_templates
from crossface.evaluation.views import add_view_column

Unit = Literal["image", "clip"]
MIXED = "(mixed)"


class Side(NamedTuple):
    """A protocol's probes or its gallery.

    Attributes:
        entries: One row for each entry, whose `path` is its key in score files. A clip has its best frame's index.
        failures: The same for the entries that have no usable image.
        rows: The side's sample table rows.
        members: For each entry, its positions in `rows`; or None if each row is an entry.
        qualities: A weight for each of `rows`.
    """

    entries: pd.DataFrame
    failures: pd.DataFrame
    rows: Rows
    members: list[Rows] | None = None
    qualities: NDArray[np.float64] = np.empty(0)

    def pool_entries(self, templates: NDArray[np.float32]) -> NDArray[np.float32]:
        """Map the (len(rows), size) `templates` of `rows` to one for each of `entries`."""
        if self.members is None:
            return templates
        return np.stack([pool_templates(templates[members], self.qualities[members]) for members in self.members])


def build_sides(dataset: Dataset, protocol: Protocol, unit: Unit) -> tuple[Side, Side]:
    """Return the probes and the gallery of `protocol`.

    With `clip`, the rows of one side that share a clip are one entry, which fails only if they all do. A row without a
    clip is an entry of its own.
    """
    build_side = _build_clip_side if unit == "clip" else _build_image_side
    return (
        build_side(add_view_column(dataset.table.iloc[protocol.probes]), add_view_column(protocol.failed_probes)),
        build_side(add_view_column(dataset.table.iloc[protocol.gallery]), add_view_column(protocol.failed_gallery)),
    )


def mark_mixed_values(rows: pd.DataFrame, entry_keys: NDArray[Any]) -> pd.DataFrame:
    """Return `rows` with `MIXED` in each metadata cell whose text differs among the rows of one of `entry_keys`."""
    columns = [
        str(name)
        for name, cells in rows.items()
        if isinstance(cells.dtype, pd.StringDtype) and name not in ("path", "subject")
    ]
    return rows.assign(
        **{name: rows[name].mask(rows[name].groupby(entry_keys).transform("nunique") > 1, MIXED) for name in columns}
    )


def _build_image_side(table: pd.DataFrame, failures: pd.DataFrame) -> Side:
    if ((frames := get_frame_indices(table)) >= 0).any():
        keys = table["path"].mask(frames >= 0, table["path"] + "#frame=" + pd.Series(frames, table.index).astype(str))
        table = table.assign(path=_make_unique(keys))
    return Side(table, failures, table.index.to_numpy())


def _build_clip_side(table: pd.DataFrame, failures: pd.DataFrame) -> Side:
    side = _build_image_side(table, failures)
    rows = (
        pd.concat([side.entries, failures], ignore_index=True) if len(failures) else side.entries.reset_index(drop=True)
    )
    if (clips := encode_clips(rows)).max() < 0:
        return side
    entry_indices = pd.factorize(np.where(clips < 0, -1 - np.arange(len(rows)), clips))[0]  # failed entries come last
    qualities = rows[QUALITY].where(get_frame_indices(rows) >= 0) if QUALITY in rows else pd.Series(np.nan, rows.index)
    qualities = (
        qualities.astype(float).fillna(qualities.astype(float).groupby(entry_indices).transform("max")).fillna(1)
    )
    best_rows = qualities.where(rows.index < len(table), 0).groupby(entry_indices).idxmax().to_numpy()
    keys = rows["path"].mask(clips >= 0, rows["clip"])
    entries = mark_mixed_values(rows, entry_indices).assign(path=keys).iloc[best_rows]
    entries["path"] = _make_unique(entries["path"])
    members = list(pd.Series(range(len(table))).groupby(entry_indices[: len(table)]).indices.values())
    scored = entries.iloc[: len(members)].set_axis(table.index[best_rows[: len(members)]])
    return Side(scored, entries.iloc[len(members) :], side.rows, members, qualities.to_numpy())  # type: ignore[arg-type]


def _make_unique(keys: pd.Series) -> pd.Series:
    """Number the repeats of a key, as of a clip value in two spectra, or of a frame with two faces."""
    counts = keys.groupby(keys).cumcount()
    return keys.mask(counts > 0, keys + " (" + (counts + 1).astype(str) + ")")
