"""The `clip` column: rows with the same value and spectrum show one subject. Also a video's columns."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.data.problems import report_error

# The columns of a video's rows: the frame's index, its weight in a pooled template, and its track's span in seconds.
VIDEO_COLUMNS = FRAME, QUALITY, TRACK_START, TRACK_END = "video_frame", "frame_quality", "track_start", "track_end"


def get_frame_indices(table: pd.DataFrame) -> NDArray[np.intp]:
    """Return the index of each row's frame within its video, and -1 for an image. `table` is from `load_dataset`."""
    return table[FRAME].to_numpy(np.intp, na_value=-1) if FRAME in table else np.full(len(table), -1)


def encode_clips(table: pd.DataFrame) -> NDArray[np.intp]:
    """Return an index for the clip of each row of `table`, and -1 where the `clip` column is blank or absent."""
    if "clip" not in table:
        return np.full(len(table), -1)
    clips = table["clip"].mask(table["clip"] == "")
    return np.asarray(table.groupby([clips, table["spectrum"]], sort=False).ngroup().fillna(-1), np.intp)


def find_distinct_clips(table: pd.DataFrame) -> NDArray[np.intp]:
    """Return the pairs of clips that are known to show different subjects: tracks of one video that overlap in time.

    Args:
        table: The sample table, or some of its rows.

    Returns:
        (pairs, 2) unique pairs of the indices that `encode_clips(table)` gives, sorted, with the smaller index first.
    """
    pairs = set()
    if FRAME in table and TRACK_START in table:
        tracks = table[["path", TRACK_START, TRACK_END]].assign(clip=encode_clips(table)).dropna().drop_duplicates()
        for _, video in tracks[tracks["clip"] >= 0].sort_values(TRACK_START).groupby("path"):
            clips, ends = video["clip"].tolist(), video[TRACK_START].searchsorted(video[TRACK_END], "right")
            for index, end in enumerate(np.asarray(ends)):
                pairs |= {
                    (*sorted((clips[index], other)),) for other in clips[index + 1 : end] if other != clips[index]
                }
    return np.array(sorted(pairs), np.intp).reshape(-1, 2)


def build_clip_ids(recordings: pd.DataFrame) -> pd.Series:
    """Hash the columns that identify each row's recording, so that a `clip` value and its order reveal no subject."""
    return pd.util.hash_pandas_object(recordings, index=False).map("{:016x}".format)


def check_clips(table: pd.DataFrame) -> None:
    """Call `report_error` for the clips of `table` that have several subjects or splits."""
    if (clips := encode_clips(table)).max(initial=-1) < 0:
        return
    rows = table.assign(subject=table["subject"].mask(table["subject"] == ""))[clips >= 0].groupby(clips[clips >= 0])
    report_error(
        "A clip shows one person, and these have several subjects or splits",
        rows["clip"].first()[(rows[["subject", "split"]].nunique() > 1).any(axis=1)],
        "Give each recording its own clip value, or rename the column if it means something else.",
    )
