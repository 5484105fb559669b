"""Hashes by which a model recognizes the images and subjects that it was fitted to. They reveal no name and no face.

A subject id means something only within its dataset, so ids are hashed with a key of that dataset. The key is stored
only masked with a hash of each image: whoever holds one of the dataset's images can recover it, and nobody else.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import ConfigDict

from crossface.data.cache.crops import Crops
from crossface.data.samples import Dataset, Rows
from crossface.validation import ConfigModel

HASH_DTYPE = np.dtype("<u8")
FILE_BLOCK_BYTES = 2**14
BATCH_SIZE = 256

Hashes = NDArray[np.uint64]  # (images, 2): a tag that identifies the image, and a mask for the dataset's key
Purpose = Literal["training", "means"]


class TrainingRecord(ConfigModel):
    """One dataset that a model was trained on, or to which calibration fitted its means.

    Attributes:
        training_images: (tag, masked key) pairs of the training images' files and crops.
        other_images: The same for the files of the held-out images, which only identify the dataset.
        subjects: The keyed hash of each training subject's id.
        purpose: What was fitted to the training images: the whole model, or only its means.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    training_images: bytes
    other_images: bytes
    subjects: bytes
    purpose: Purpose = "training"


def record_training_data(dataset: Dataset, crops: Crops, training_rows: Rows | None = None) -> TrainingRecord:
    """Return the record of a model that was trained on the training rows of `dataset` that `crops` holds.

    `training_rows` count too. Those with no crop are recorded by their files and subjects.
    """
    rows = crops.rows if training_rows is None else np.union1d(crops.rows, training_rows)
    table, key = dataset.table.iloc[rows], _derive_key(dataset.compute_fingerprint())
    is_training = (table["split"] == "train").to_numpy()
    file_hashes = _hash_files(dataset.resolve_paths(table["path"]))
    training_hashes = np.r_[file_hashes[is_training], _hash_crops(crops, np.intersect1d(crops.rows, rows[is_training]))]
    return _build_record(training_hashes, file_hashes[~is_training], table["subject"][is_training], key, "training")


def record_mean_data(faces: pd.DataFrame, crop_hashes: Hashes, other_files: Iterable[str]) -> TrainingRecord:
    """Return the record of the images to which a model's means were fitted.

    Args:
        faces: The images, with `file` and `subject` ("" for none).
        crop_hashes: `hash_crop_batch` of their crops.
        other_files: The unused files of the same dataset, by which it may be recognized.
    """
    hashes = np.r_[_hash_files(faces["file"]), crop_hashes]
    key = _derive_key(hashlib.sha256(hashes.tobytes()).hexdigest())
    return _build_record(hashes, _hash_files(other_files), faces["subject"], key, "means")


def find_training_rows(
    records: Sequence[TrainingRecord],
    table: pd.DataFrame,
    *,
    other_files: Sequence[str] = (),
    crops: Crops | NDArray[np.uint8] | None = None,
    table_hash: str | None = None,
) -> NDArray[np.bool_]:
    """Find the rows of `table` that are training images, or that show a training subject.

    A subject counts if one of its rows is a training image, or if its id is a training subject's and `table` is from
    the same dataset. An id that merely recurs in another dataset does not count.

    Args:
        records: `model.training_data`.
        table: The images, with `file` and `subject` ("" for none).
        other_files: Further files of the dataset of `table`, by which that dataset may be recognized.
        crops: Crops at the model's crop config for the index of `table`. They reveal lossless format conversions.
        table_hash: The fingerprint of the training run's sample table, if `table` is known to be from that dataset.

    Returns:
        A (len(table),) mask.
    """
    is_training = np.zeros(len(table), bool)
    if not records:
        return is_training
    row_hashes = [_hash_files(table["file"]), *([] if crops is None else [_hash_crops(crops, table.index.to_numpy())])]
    all_hashes = np.concatenate([*row_hashes, _hash_files(other_files)])
    subjects = table["subject"][table["subject"] != ""].unique()
    for record in records:
        training, other = (_load_hashes(data).reshape(-1, 2) for data in (record.training_images, record.other_images))
        for hashes in row_hashes:
            is_training |= np.isin(hashes[:, 0], training[:, 0])
        stored = np.r_[training, other]
        _, stored_indices, indices = np.intersect1d(stored[:, 0], all_hashes[:, 0], return_indices=True)
        keys = set((stored[stored_indices, 1] ^ all_hashes[indices, 1]).tolist())
        for key in keys | ({_derive_key(table_hash)} if table_hash else set()):
            is_known = np.isin(_hash_subjects(subjects, key), _load_hashes(record.subjects))
            is_training |= table["subject"].isin(subjects[is_known]).to_numpy()
    return is_training | table["subject"].isin(set(table["subject"][is_training]) - {""}).to_numpy()


def hash_crop_batch(crops: NDArray[np.uint8]) -> Hashes:
    """Return the (images, 2) hashes of (images, height, width, 3) `crops`."""
    return _load_hashes(b"".join(map(_compute_hash, np.ascontiguousarray(crops)))).reshape(-1, 2)


def _build_record(used: Hashes, unused: Hashes, subjects: pd.Series, key: int, purpose: Purpose) -> TrainingRecord:
    key_mask = np.array([0, key], HASH_DTYPE)
    return TrainingRecord(
        training_images=np.unique(used ^ key_mask, axis=0).tobytes(),
        other_images=np.unique(unused ^ key_mask, axis=0).tobytes(),
        subjects=np.sort(_hash_subjects(subjects[subjects != ""].unique(), key)).tobytes(),
        purpose=purpose,
    )


def _compute_hash(data: Any) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def _load_hashes(data: bytes) -> NDArray[np.uint64]:
    return np.frombuffer(data, HASH_DTYPE)


def _derive_key(table_hash: str) -> int:
    return int(_load_hashes(_compute_hash(f"subject key {table_hash}".encode()))[0])


def _hash_subjects(subjects: Iterable[str], key: int) -> NDArray[np.uint64]:
    return _load_hashes(b"".join(_compute_hash(f"{key} {subject}".encode()) for subject in subjects))[::2]


def _hash_crops(crops: Crops | NDArray[np.uint8], rows: Rows) -> Hashes:
    batches = np.split(rows, range(BATCH_SIZE, len(rows), BATCH_SIZE))
    with ThreadPoolExecutor() as pool:
        return np.concatenate(list(pool.map(lambda batch: hash_crop_batch(crops[batch]), batches)))


def _hash_files(files: Iterable[str]) -> Hashes:
    return _load_hashes(b"".join(map(cache(_hash_file), files))).reshape(-1, 2)  # the rows of a video share its file


def _hash_file(file: str) -> bytes:
    """Hash three blocks of a large file, so that the cost does not grow with the frame size."""
    try:
        with open(file, "rb") as stream:  # noqa: PTH123  (a Path for each of 500,000 files takes seconds)
            if (size := os.fstat(stream.fileno()).st_size) <= 4 * FILE_BLOCK_BYTES:
                return _compute_hash(stream.read())
            blocks = []
            for quarter in (1, 2, 3):
                stream.seek(size * quarter // 4)
                blocks.append(stream.read(FILE_BLOCK_BYTES))
            return _compute_hash(b"".join([str(size).encode(), *blocks]))
    except OSError:  # decoding reports an unreadable file
        return _compute_hash(os.fsencode(file))
