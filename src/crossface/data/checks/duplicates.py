"""Finding the rows of a dataset that are one image: identical files, identical crops, and lossy copies."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain
from pathlib import Path

import cv2
import joblib
import numpy as np
import pandas as pd
import xxhash
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from crossface.data.cache.crops import Crops
from crossface.data.clips import get_frame_indices
from crossface.data.decoding.flir_jpeg import has_embedded_photo
from crossface.data.samples import Rows
from crossface.runtime.progress import create_progress_bar

BATCH_SIZE = 256
THUMBNAIL_SIDE = 56
# Bands of a thumbnail's DCT frequencies. The coarse one finds candidates. Different faces share much of it, and little
# of the fine one, which still lies below the frequencies that JPEG and moderate downscaling remove.
COARSE_BAND, FINE_BAND = (2, 8), (8, 24)
MIN_COARSE_CORRELATION, MIN_FINE_CORRELATION = 0.98, 0.97

Descriptors = NDArray[np.floating]


def label_duplicates(table: pd.DataFrame, crops: Crops) -> Rows:
    """Label the rows of `table`, such that rows which are one image have the same label.

    Rows are one image if their files (whatever their boxes) or their crops (whatever their formats) are identical. Rows
    of different splits also are if one crop is a re-encoded or resized copy of the other. Within a split that would
    join consecutive video frames.

    Args:
        table: At least one row of the sample table, with its index, its `split` and the absolute path in `file`.
        crops: The crops of one or more of the rows. The others are compared by their files alone.

    Returns:
        (len(table),) labels.
    """
    rows, splits = table.index.to_numpy(), table["split"].to_numpy()
    cropped = np.flatnonzero(np.isin(rows, crops.rows))
    digests, coarse = zip(*map_crop_batches(_describe_batch, crops, rows[cropped], "Comparing"), strict=True)
    edges, descriptors = [cropped[_link_equal_values(chain(*digests))]], np.concatenate(coarse)
    if len(images := np.flatnonzero(get_frame_indices(table) < 0)):  # the rows of a video share its file
        pairs = images[_link_equal_values(_hash_files(table["file"].iloc[images]))]
        edges.append(pairs[:, ~_find_dual_spectrum_pairs(table, pairs)])
    edges += [cropped[pairs] for pairs in _find_lossy_copies(crops, rows[cropped], splits[cropped], descriptors)]
    return label_components(edges, len(rows))


def label_components(edges: list[Rows], count: int) -> Rows:
    """Return the (count,) connected components of the graph with the (2, pairs) arrays of `edges`."""
    sources, targets = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(len(sources)), (sources, targets)), (count, count))
    return np.asarray(connected_components(graph)[1], np.intp)


def _find_dual_spectrum_pairs(table: pd.DataFrame, pairs: Rows) -> NDArray[np.bool_]:
    """Return which (2, n) `pairs` of identical files are the photograph and the temperatures of one FLIR JPEG."""
    first, second = table[["split", "subject", "spectrum"]].to_numpy()[pairs]
    is_dual = ((first == second) == [True, True, False]).all(axis=1)
    is_dual[is_dual] = [has_embedded_photo(file) for file in table["file"].iloc[pairs[0, is_dual]]]
    return is_dual


def map_crop_batches[Result](
    function: Callable[[NDArray[np.uint8]], Result], crops: Crops, rows: Rows, task: str
) -> Iterator[Result]:
    """Yield `function` of each batch of the crops of `rows`, computed in parallel under a progress bar for `task`."""
    batches = _split_batches(rows)
    with ThreadPoolExecutor(joblib.cpu_count()) as pool, create_progress_bar(task, len(rows)) as bar:
        for batch, result in zip(batches, pool.map(lambda batch: function(crops[batch]), batches), strict=True):
            bar.update(len(batch))
            yield result


def _describe_batch(pixels: NDArray[np.uint8]) -> tuple[list[bytes], Descriptors]:
    return [xxhash.xxh3_128_digest(crop) for crop in pixels], compute_descriptors(pixels, COARSE_BAND)


def compute_descriptors(pixels: NDArray[np.uint8], band: tuple[int, int], dtype: DTypeLike = np.float32) -> Descriptors:
    """Return a unit vector for each (height, width, 3) crop: its DCT in `band`, weighted to flatten the spectrum."""
    size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
    thumbnails = [
        cv2.resize(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA) for crop in pixels
    ]
    basis, frequencies = _build_dct_basis(band[1]), np.hypot(*np.indices((band[1], band[1]), np.float32))
    is_in_band = (band[0] <= frequencies) & (frequencies < band[1])
    descriptors = (basis @ np.array(thumbnails, dtype) @ basis.T)[:, is_in_band] * frequencies[is_in_band]
    return np.asarray(descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True).clip(1))


@cache
def _build_dct_basis(frequency_count: int) -> Descriptors:
    angles = np.outer(np.arange(frequency_count), np.arange(THUMBNAIL_SIDE) + 0.5) * np.pi / THUMBNAIL_SIDE
    return np.asarray(np.cos(angles) / np.linalg.norm(np.cos(angles), axis=1, keepdims=True), np.float32)


def _find_lossy_copies(crops: Crops, rows: Rows, splits: NDArray[np.str_], coarse: Descriptors) -> Iterator[Rows]:
    """Yield (2, pairs) positions in `rows`: a held-out crop, and its nearest in an earlier split if that is a copy."""
    for split, earlier_splits in (("val", ["train"]), ("test", ["train", "val"])):
        candidates = np.flatnonzero(np.isin(splits, earlier_splits))
        candidate_descriptors, positions = coarse[candidates], np.flatnonzero(splits == split)
        for batch in _split_batches(positions) if len(candidates) else ():
            nearest = candidates[(coarse[batch] @ candidate_descriptors.T).argmax(axis=1)]
            pairs = np.stack([batch, nearest])[:, np.vecdot(coarse[batch], coarse[nearest]) >= MIN_COARSE_CORRELATION]
            if pairs.size:
                first, second = (compute_descriptors(crops[rows[side]], FINE_BAND) for side in pairs)
                yield pairs[:, np.vecdot(first, second) >= MIN_FINE_CORRELATION]


def _split_batches(indices: Rows) -> list[Rows]:
    """Return `indices` in consecutive parts of `BATCH_SIZE`."""
    return [indices[start : start + BATCH_SIZE] for start in range(0, len(indices), BATCH_SIZE)]


def _link_equal_values(values: Iterable[bytes | str]) -> Rows:
    """Return (2, len(values)) positions: each value's own, and that of the first value that equals it."""
    first_positions: dict[bytes | str, int] = {}
    return np.array([(index, first_positions.setdefault(value, index)) for index, value in enumerate(values)]).T


def _hash_files(files: Iterable[str]) -> list[bytes | str]:
    """Return the SHA-256 of each file whose size and middle 4096 bytes match another's, and the path of the rest."""

    def read_sample(file: str) -> tuple[int, int]:
        with open(file, "rb") as stream:  # noqa: PTH123
            size = stream.seek(0, os.SEEK_END)
            stream.seek(size // 2)
            return size, hash(stream.read(4096))

    table = pd.DataFrame({"file": list(files)}).assign(sample=lambda rows: rows["file"].map(read_sample))
    is_candidate = table["sample"].duplicated(keep=False)
    return [
        hashlib.sha256(Path(file).read_bytes()).digest() if needs_hash else file
        for file, needs_hash in zip(table["file"], is_candidate, strict=True)
    ]
