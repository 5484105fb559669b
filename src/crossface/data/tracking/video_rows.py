"""Replacing each video of a dataset by the rows of its selected frames."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.data.clips import FRAME, QUALITY, TRACK_END, TRACK_START, VIDEO_COLUMNS
from crossface.data.decoding.images import ImageError
from crossface.data.decoding.video_formats import find_videos
from crossface.data.faces.alignment import Floats
from crossface.data.faces.detection import get_detector_weights
from crossface.data.problems import report_error, report_warning
from crossface.data.samples import GEOMETRY, Dataset, Rows
from crossface.data.tracking.track_cache import TRACK_COLUMNS, VideoSource, cache_tracks

NO_FACE, SEVERAL_FACES, UNREADABLE = "no face", "several faces", "unreadable"
WARNINGS = {
    NO_FACE: ("Videos with no usable face are left out", ""),
    SEVERAL_FACES: (
        "Videos that have a subject or a clip, but show several faces at once, are left out",
        "Give the subject's box, or for training leave the subject and the clip empty.",
    ),
}


def expand_videos(dataset: Dataset, detects_faces: bool, detector: Path | None) -> Dataset:
    """Replace the row of each video by one row for each selected frame, in the table and in the protocols.

    The new rows keep the video's cells, and gain `VIDEO_COLUMNS` and, unless the video has one, a `clip`. A row that
    already has a `FRAME` stays as it is, so that a table which was written as a manifest can be read again.

    Args:
        dataset: The dataset, which is not modified.
        detects_faces: Whether to track faces in the videos that have neither landmarks nor a box. Each track is a clip.
        detector: A YuNet ONNX file, or None to download it.

    Returns:
        The dataset. A video with no usable frame, or an ambiguous one, is one row of its `left_out`, with a warning.

    Raises:
        CrossfaceError: If a video is unreadable or truncated, a cell of `VIDEO_COLUMNS` is invalid, or more than half
            of a spectrum's videos are left out. Within `collect_problems`, the other videos are still expanded.
    """
    files = np.array(dataset.resolve_paths(dataset.table["path"]), object)
    is_video_row = find_videos(files.tolist())
    if not is_video_row.any():  # a column of that name is then the user's own metadata
        return (
            replace(dataset, table=dataset.table.rename(columns={FRAME: f"source_{FRAME}"}))
            if FRAME in dataset.table
            else dataset
        )
    table = _parse_video_columns(dataset.table, is_video_row)
    if not len(rows := np.flatnonzero(is_video_row & table[FRAME].isna())):
        return replace(dataset, table=table)

    geometry = table[GEOMETRY].to_numpy(float)[rows]
    is_tracked = np.isnan(geometry).all(axis=1) & detects_faces
    weights = get_detector_weights(detector) if is_tracked.any() else None
    sources = [
        VideoSource(files[row], table["spectrum"].iat[row], weights if is_tracked[index] else None, geometry[index])
        for index, row in enumerate(rows.tolist())
    ]
    frames_by_row, reasons = {}, pd.Series("", table.index)
    errors: dict[tuple[str, ...], list[str]] = {}
    for row, result in zip(rows.tolist(), cache_tracks(sources, dataset.camera), strict=True):
        if isinstance(result, ImageError):
            errors.setdefault(result.args, []).append(files[row])
            reasons[row] = UNREADABLE
        elif not len(result):
            reasons[row] = NO_FACE
        elif (table["subject"].iat[row] or table["clip"].iat[row]) and _has_concurrent_tracks(result):
            reasons[row] = SEVERAL_FACES
        else:
            frames_by_row[row] = result
    for (description, hint), error_files in errors.items():
        report_error(description, error_files, hint)
    for reason, (description, hint) in WARNINGS.items():
        report_warning(description, files[reasons == reason], hint)
    failure_fractions = reasons.iloc[rows].isin(WARNINGS).groupby(table["spectrum"].iloc[rows]).mean()
    report_error(
        "Most videos of a spectrum have no usable face, or several",
        failure_fractions.index[failure_fractions > 0.5],
        "Use data.detect=true for whole frames and data.detect=false for face crops, or give boxes.",
    )
    return _replace_rows(replace(dataset, table=table), frames_by_row, reasons.to_numpy(str))


def _parse_video_columns(table: pd.DataFrame, is_video_row: NDArray[np.bool_]) -> pd.DataFrame:
    """Return `table` with a `clip` column of text, and with `VIDEO_COLUMNS` as numbers that only video rows have."""
    cells = table.reindex(columns=VIDEO_COLUMNS).astype(str).fillna("").apply(lambda column: column.str.strip())
    values = cells.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce")).astype(float)
    is_valid = np.isfinite(values) & (values >= 0)
    is_valid[FRAME] &= values[FRAME] % 1 == 0
    is_valid[QUALITY] &= values[QUALITY] > 0
    for name in VIDEO_COLUMNS:
        is_filled = cells[name] != ""
        report_error(
            f"The column {name} is for videos, and images have a value in it",
            table["path"][is_filled & ~is_video_row],
            "Rename it.",
        )
        hint = f"{FRAME} is an index from 0, {QUALITY} is positive, and times are in seconds."
        report_error(
            f"The column {name} has an invalid number", table["path"][is_filled & is_video_row & ~is_valid[name]], hint
        )
    values = values.where(is_valid & is_video_row[:, None])
    clips = table["clip"].fillna("") if "clip" in table else ""
    return table.assign(clip=clips, **dict(values.astype({FRAME: "Int64"}).items()))


def _has_concurrent_tracks(frames: Floats) -> bool:
    tracks = pd.DataFrame(frames, columns=TRACK_COLUMNS).drop_duplicates("track").sort_values(TRACK_START)
    return bool((tracks[TRACK_START] <= tracks[TRACK_END].cummax().shift()).any())


def _replace_rows(dataset: Dataset, frames_by_row: dict[int, Floats], reasons: NDArray[np.str_]) -> Dataset:
    """Repeat each row of `frames_by_row` with its frames' values, and drop the rows that have one of `reasons`."""
    repeats = np.ones(len(dataset.table), np.intp)
    repeats[list(frames_by_row)] = list(map(len, frames_by_row.values()))
    origins = np.arange(len(repeats)).repeat(repeats)  # for each new row, the old one
    table = dataset.table.iloc[origins].reset_index(drop=True)
    if frames_by_row:
        index = table.index[np.isin(origins, list(frames_by_row))]
        frames = pd.DataFrame(np.concatenate(list(frames_by_row.values())), index, TRACK_COLUMNS)
        table.loc[index, TRACK_COLUMNS[1:]] = frames[TRACK_COLUMNS[1:]].astype({FRAME: "Int64"})
        tracks = frames["track"].groupby(origins[index])
        suffixes = ("#track=" + tracks.rank("dense").astype(int).astype(str)).where(tracks.transform("nunique") > 1, "")
        table.loc[index, "clip"] = table["clip"][index].mask(lambda clips: clips == "", table["path"][index] + suffixes)

    def expand_side(side: Rows) -> Rows:
        starts = (repeats.cumsum() - repeats)[side]
        return np.concatenate([side[:0], *(np.arange(*span) for span in np.c_[starts, starts + repeats[side]])])

    protocols = [
        replace(item, gallery=expand_side(item.gallery), probes=expand_side(item.probes)) for item in dataset.protocols
    ]
    expanded = replace(dataset, table=table, protocols=protocols)
    return expanded.drop_rows(expanded.table.assign(reason=reasons[origins])[reasons[origins] != ""])
