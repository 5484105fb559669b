"""The cache of videos' tracks. It holds frame indices, times, boxes, turns and qualities, and no pixels."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np

from crossface.data.cache import crops
from crossface.data.cache.directory import get_cache_entry
from crossface.data.clips import FRAME, QUALITY, TRACK_END, TRACK_START
from crossface.data.decoding.frame_sampling import ProgressCallback
from crossface.data.decoding.images import ImageError
from crossface.data.decoding.video import open_video
from crossface.data.faces.alignment import Floats
from crossface.data.samples import BOX, BOX_TURN
from crossface.data.thermal.intensity import Camera
from crossface.data.tracking.video_tracks import iter_tracks
from crossface.runtime.files import get_file_signature, write_atomically
from crossface.runtime.progress import create_progress_bar

VERSION = 4  # increment whenever sampling or tracking changes a video's frames
TRACK_COLUMNS = ["track", FRAME, QUALITY, TRACK_START, TRACK_END, *BOX, BOX_TURN]
CORES_PER_TRACKER = 4  # `iter_tracks` has threads of its own


@dataclass(frozen=True, eq=False)
class VideoSource:
    """A video `file` of one `spectrum`. With detector `weights` its faces are tracked; `geometry` is (14,) values."""

    file: str
    spectrum: str
    weights: Path | None
    geometry: Floats


def cache_tracks(sources: Sequence[VideoSource], camera: Camera) -> list[Floats | ImageError]:
    """Return the selected frames of each of `sources`, or its error. Videos that are not cached are read in parallel.

    Returns:
        For each video, a (frames, 10) array with `TRACK_COLUMNS`, sorted by track and frame. It may be empty.
    """
    weights = {source.weights for source in sources if source.weights}
    digests = {file: hashlib.sha256(file.read_bytes()).digest() for file in weights}
    common_key = crops.VERSION, camera, camera.get_palette_signature()
    worker_count = max(joblib.cpu_count() // (CORES_PER_TRACKER if weights else 1), 1)

    def show_time(time: float, _: float | None) -> None:
        bar.set_postfix_str(f"at {time:,.0f} s", refresh=False)
        bar.update(0)

    def load_tracks(source: VideoSource) -> Floats | ImageError:
        digest = source.weights and digests[source.weights]
        key = get_file_signature(source.file), source.spectrum, digest, source.geometry.tolist(), common_key
        file = directory / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.npz"
        with suppress(Exception), np.load(file) as archive:  # absent, or damaged, which the archive's CRC detects
            return archive["frames"]
        try:
            frames = _compute_tracks(source, camera, show_time)
        except ImageError as error:
            return ImageError(*error.args)  # without its traceback, which references the pixels
        with write_atomically(file) as temporary_file, temporary_file.open("wb") as stream:
            np.savez(stream, frames=frames)
        return frames

    results = []
    with (
        get_cache_entry(f"tracks-v{VERSION}") as directory,
        create_progress_bar("Sampling", len(sources), "videos") as bar,
        ThreadPoolExecutor(worker_count) as pool,
    ):
        bar.miniters, bar.dynamic_miniters = 0, False  # so that `update(0)` redraws
        for result in pool.map(load_tracks, sources, buffersize=4 * worker_count):
            results.append(result)
            bar.update()
    return results


def _compute_tracks(source: VideoSource, camera: Camera, on_progress: ProgressCallback) -> Floats:
    rows = []
    with open_video(Path(source.file)) as video:
        for track in iter_tracks(
            video, source.spectrum, source.weights, camera, geometry=source.geometry, on_progress=on_progress
        ):
            for item in track.frames:
                times = round(track.start_time, 4), round(track.end_time, 4)
                box = item.geometry[-len(BOX) :]
                rows.append((track.index, item.frame.index, round(item.quality, 4), *times, *box, item.turn))
    return np.array(sorted(rows), float).reshape(-1, len(TRACK_COLUMNS))
