"""An on-disk store of one fixed-size record per image, computed once, in parallel, and kept in the cache."""

import hashlib
import logging
import mmap
import os
import threading
import time
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import batched, groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import joblib
import numpy as np
import psutil
import xxhash
from numpy.typing import NDArray
from PIL import Image

from crossface.data.cache.directory import get_cache_entry, require_space
from crossface.data.clips import get_frame_indices
from crossface.data.decoding.images import ImageError, decode_image
from crossface.data.decoding.video import open_video
from crossface.data.faces.alignment import Floats
from crossface.data.faces.framing import find_detected_rows
from crossface.data.problems import report_error
from crossface.data.samples import GEOMETRY, Dataset, Rows
from crossface.errors import CrossfaceError, format_examples
from crossface.runtime.files import get_file_signature
from crossface.runtime.progress import create_progress_bar

log = logging.getLogger(__name__)

KEY_BYTES, CHECKSUM_BYTES = 16, 8
MAX_BATCH_BYTES, MAX_BATCH_SIZE = 2**22, 32
HEAP_BLOCK_BYTES = 30 * 2**20  # just below glibc's largest dynamic mmap threshold
MAX_PENDING_BYTES = 2**27  # of the records that may wait for a slow disk
MIN_MULTIPROCESS_IMAGES = 2000  # from this count, avoiding the GIL outweighs the start-up time of processes


class Source(NamedTuple):
    """An image's `file`, `spectrum` and `geometry`, its `frame_index` in a video or else -1, and its box's origin."""

    file: str
    spectrum: str
    geometry: Floats
    frame_index: int
    is_detected: bool

    @property
    def name(self) -> str:
        """The image's name in messages."""
        return self.file if self.frame_index < 0 else f"{self.file} (frame {self.frame_index})"


Batch = list[tuple[bytes, Source]]
RecordFunction = Callable[[Image.Image, Source], NDArray[np.generic]]


class Records:
    """A read-only array of records, indexed by rows of the sample table.

    The file stays open, so clearing or rebuilding the cache does not affect an existing instance. A record is verified
    when the instance first reads it, which needs no extra pass over the file. A damaged one is computed again.

    Attributes:
        file: The records file.
        record: The dtype of one record, including its shape.
        slots: For each table row, the index of its record in `file`, or -1.
        errors: By table row, why an existing image has no record. It is filled only within `collect_problems`.
    """

    def __init__(self, file: Path, record: np.dtype, slots: Rows, recompute_record: Callable[[int], bytes]) -> None:
        self.file, self.record, self.slots, self._recompute_record = file, record, slots, cache(recompute_record)
        self._stream, self._checksums = file.open("rb"), np.fromfile(file.with_name("checksums"), ">u8")
        self._is_verified = np.zeros(len(slots), bool)
        self.errors: dict[int, ImageError] = {}
        weakref.finalize(self, self._stream.close)

    @property
    def rows(self) -> Rows:
        """The (n,) indices of the table rows that have a record."""
        return np.flatnonzero(self.slots >= 0)

    def __getitem__(self, rows: Rows) -> NDArray:  # type: ignore[type-arg]
        """Return the (n, *record.shape) records of (n,) `rows`, or raise `IndexError` if one has no record."""
        slots = self.slots[rows]
        if not len(slots):
            return np.empty(0, self.record)
        if slots.min() < 0:
            raise IndexError(f"rows has no cached record for {format_examples(rows[slots < 0])}.")
        # A map for each batch, so that the pages that were read do not stay resident.
        mapped = mmap.mmap(
            self._stream.fileno(), (int(slots.max()) + 1) * self.record.itemsize, access=mmap.ACCESS_READ
        )
        batch = np.frombuffer(mapped, self.record)[slots]
        for index in np.flatnonzero(~self._is_verified[rows]):
            data, row = batch[index : index + 1].data.cast("B"), int(rows[index])
            if xxhash.xxh3_64_intdigest(data) == self._checksums[slots[index]]:
                self._is_verified[row] = True
            else:
                data[:] = self._recompute_record(row)
        return batch


def cache_records(
    dataset: Dataset,
    rows: Rows,
    *,
    name: str,
    task: str,
    dtype: np.dtype,
    compute_record: RecordFunction,
    config: object,
) -> Records:
    """Return the records of `rows`, computing those that are not in the cache.

    An entry is three files with one slot per image: `records`, `checksums` and `keys`. A key hashes the image's file
    signature, frame, spectrum and geometry, the camera and `config`. It is appended last, so an interrupted build
    leaves no invalid key. A video is decoded once, in one pass, for all its rows.

    Args:
        dataset: The sample table, its root directory and its camera.
        rows: (n,) row indices of `dataset.table`.
        name: The cache entry's name.
        task: The progress bar's label.
        dtype: The dtype of one record, including its shape.
        compute_record: A picklable function from an image and its `Source` to a record. It may raise `ImageError`.
        config: Any other input of `compute_record`. Its `repr` is part of each key.

    Raises:
        CrossfaceError: If the disk is too full, an image is missing, or `compute_record` raises `ImageError`. Within
            `collect_problems`, such an image gets no record instead.
    """
    sources = _list_sources(dataset, rows)
    key_suffix = repr((config, dataset.camera, dataset.camera.get_palette_signature())).encode()
    keys = [_compute_key(source, key_suffix) for source in sources]
    missing = [source.file for source, key in zip(sources, keys, strict=True) if not key]
    report_error("Images are missing", missing, "Check data.root and their paths.")

    errors: dict[bytes, ImageError] = {}
    with get_cache_entry(name) as directory:
        slots, record_count = _open_entry(directory, dtype.itemsize)
        pending = {key: source for key, source in zip(keys, sources, strict=True) if key and key not in slots}
        require_space(directory, len(pending) * (dtype.itemsize + CHECKSUM_BYTES + KEY_BYTES))
        for results in _iter_computed_records(pending, compute_record, dtype.itemsize, task):
            computed = {key: result for key, result in results.items() if isinstance(result, bytes)}
            _append_bytes(directory / "records", b"".join(computed.values()))
            _append_bytes(directory / "checksums", b"".join(map(xxhash.xxh3_64_digest, computed.values())))
            _append_bytes(directory / "keys", b"".join(computed))
            slots |= {key: slot for slot, key in enumerate(computed, record_count)}
            record_count += len(computed)
            errors |= {key: result for key, result in results.items() if isinstance(result, ImageError)}
        row_slots = np.full(len(dataset.table), -1)
        row_slots[rows] = [slots.get(key, -1) for key in keys]
        records = Records(directory / "records", dtype, row_slots, partial(_recompute_record, dataset, compute_record))
    records.errors = {row: errors[key] for row, key in zip(rows.tolist(), keys, strict=True) if key in errors}
    failures = defaultdict(list)
    for key, error in errors.items():
        failures[error.args].append(pending[key].name)
    for (description, hint), files in failures.items():
        report_error(description, files, hint)
    return records


def _list_sources(dataset: Dataset, rows: Rows) -> list[Source]:
    table = dataset.table.iloc[rows]
    files, frame_indices = dataset.resolve_paths(table["path"]), get_frame_indices(table).tolist()
    geometry, are_detected = table[GEOMETRY].to_numpy(float), find_detected_rows(table).tolist()
    return list(map(Source, files, table["spectrum"], geometry, frame_indices, are_detected, strict=True))


def _recompute_record(dataset: Dataset, compute_record: RecordFunction, row: int) -> bytes:
    (source,) = _list_sources(dataset, np.array([row]))
    log.info("The cached record of %s is damaged, so it is computed again.", source.name)
    if isinstance(result := _compute_batch(compute_record, [(b"", source)])[b""], ImageError):
        raise CrossfaceError(
            f"The cached record of {source.name} is damaged, and the file no longer gives one. {result.args[0]}. "
            "Restore the file."
        )
    return result


def _compute_key(source: Source, key_suffix: bytes) -> bytes:
    """Return the cache key of `source`, or b"" if its file is missing."""
    file, spectrum, geometry, frame_index, is_detected = source
    if not (signature := get_file_signature(file)):
        return b""
    image = signature, spectrum, frame_index, is_detected
    return hashlib.blake2b(repr(image).encode() + geometry.tobytes() + key_suffix, digest_size=KEY_BYTES).digest()


def _open_entry(directory: Path, record_bytes: int) -> tuple[dict[bytes, int], int]:
    """Truncate partial writes from the entry in `directory`, and return the slot of each key and the record count."""
    key_file = directory / "keys"
    slot_sizes = {key_file: KEY_BYTES, directory / "checksums": CHECKSUM_BYTES, directory / "records": record_bytes}
    for file in slot_sizes:
        file.touch(mode=0o600)
    record_count = min(file.stat().st_size // slot_size for file, slot_size in slot_sizes.items())
    for file, slot_size in slot_sizes.items():
        os.truncate(file, record_count * slot_size)
    keys = key_file.read_bytes()
    return {keys[slot * KEY_BYTES : (slot + 1) * KEY_BYTES]: slot for slot in range(record_count)}, record_count


def _iter_computed_records(
    sources: dict[bytes, Source], compute_record: RecordFunction, record_bytes: int, task: str
) -> Iterator[dict[bytes, bytes | ImageError]]:
    """Yield records or errors by key, eight batches per core at a time, while the next ones are computed."""
    if not sources:
        return
    cpu_count, items = joblib.cpu_count(), list(sources.items())
    batch_size = max(min(MAX_BATCH_SIZE, MAX_BATCH_BYTES // record_bytes, len(items) // (4 * cpu_count)), 1)
    batches = _split_batches(items, batch_size)
    process_options = {
        "backend": "loky",
        "idle_worker_timeout": 10,
        "initializer": _initialize_worker,
        "initargs": (os.getpid(),),
    }
    backend_options = process_options if len(items) >= MIN_MULTIPROCESS_IMAGES else {"backend": "threading"}
    group_size = max(MAX_PENDING_BYTES // (batch_size * record_bytes), 8 * cpu_count)
    with (
        joblib.Parallel(cpu_count, return_as="generator", batch_size=1, **backend_options) as pool,
        create_progress_bar(task, len(items)) as bar,
    ):
        for group in batched(batches, group_size, strict=False):
            batch_results = pool(joblib.delayed(_compute_batch)(compute_record, batch) for batch in group)
            for finished in batched(batch_results, 8 * cpu_count, strict=False):
                yield (results := {key: result for part in finished for key, result in part.items()})
                bar.update(len(results))


def _split_batches(items: Batch, batch_size: int) -> list[Batch]:
    """Return batches of `batch_size` images, and one batch for all the frames of each video."""
    images = [item for item in items if item[1].frame_index < 0]
    frames = sorted((item for item in items if item[1].frame_index >= 0), key=lambda item: item[1].file)
    videos = [list(group) for _, group in groupby(frames, lambda item: item[1].file)]
    return videos + [images[start : start + batch_size] for start in range(0, len(images), batch_size)]


def _initialize_worker(parent_pid: int) -> None:
    """Start a thread that exits this worker when process `parent_pid` ends, even by SIGKILL."""
    cv2.setNumThreads(1)  # there is a worker for each core

    def wait_for_parent_exit() -> None:
        while psutil.pid_exists(parent_pid):
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


def _compute_batch(compute_record: RecordFunction, batch: Batch) -> dict[bytes, bytes | ImageError]:
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # `decode_image` has its own limit and error
    # Freeing a block raises glibc's mmap threshold to its size, so that each frame's buffers reuse mapped pages.
    np.empty(HEAP_BLOCK_BYTES, np.uint8)
    results: dict[bytes, bytes | ImageError] = {}

    def add_result(key: bytes, source: Source, image: Image.Image | None) -> None:
        try:
            image = image or decode_image(Path(source.file), source.spectrum)
            results[key] = compute_record(image, source).tobytes()
        except ImageError as error:
            results[key] = type(error)(*error.args)  # without its traceback, which references the pixels

    items_by_frame = defaultdict(list)
    for key, source in batch:
        items_by_frame[source.frame_index].append((key, source))
    for key, source in items_by_frame.pop(-1, []):
        add_result(key, source, None)
    if items_by_frame:
        try:
            with open_video(Path(batch[0][1].file)) as video:
                for frame in video.read_frames(items_by_frame):
                    for key, source in items_by_frame[frame.index]:
                        add_result(key, source, frame.image)
        except ImageError as error:
            results |= {key: ImageError(*error.args) for key, _ in batch if key not in results}
    return results


def _append_bytes(file: Path, data: bytes) -> None:
    with file.open("ab") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
