"""Reading and writing of template files, which are NumPy's `.npz` or MATLAB's `.mat`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from numpy.typing import NDArray

from crossface.errors import CrossfaceError, check_format_version
from crossface.runtime.files import write_atomically

FORMAT_VERSION = 2  # format 1 has no `format_version`, `frame_count` or `camera_features`
SUFFIXES = (".npz", ".mat")
TEXT_KEYS = ("spectrum", "model", "path", "subject")
MAX_MAT_BYTES = 2**31
FORMAT_1_VIDEO_BITS = np.array([11, 2, 7, 13, 4, 9, 14, 1, 6, 12, 3, 10, 5, 8, 15, 7], np.uint32)

type Columns = dict[str, NDArray[Any]]


def check_file_limits(file: Path, value_count: int) -> None:
    """Raise `CrossfaceError` unless `file` names a template file that can hold `value_count` template values."""
    if (suffix := file.suffix.lower()) not in SUFFIXES:
        raise CrossfaceError(f"Only {' and '.join(SUFFIXES)} files keep what a decision needs (got {file}).")
    if suffix == ".mat" and 4 * value_count >= MAX_MAT_BYTES:
        raise CrossfaceError(
            f"A .mat file holds at most 2 GB of templates (got {value_count / 25e7:.1f} GB). Use .npz."
        )


def write_templates(file: Path, vectors: NDArray[np.float32], columns: Mapping[str, NDArray[Any]]) -> None:
    """Write the (count, size) `vectors` and their `columns` atomically. `model` is one string if all rows share it."""
    check_file_limits(file, vectors.size)
    is_npz = file.suffix.lower() == ".npz"
    arrays: dict[str, Any] = {"templates": vectors, "format_version": FORMAT_VERSION, **columns}
    arrays |= {key: arrays[key].astype(str if is_npz else object) for key in TEXT_KEYS}
    if len(models := set(columns["model"])) == 1:
        arrays["model"] = models.pop()
    with write_atomically(file) as temporary_file, temporary_file.open("wb") as stream:
        if is_npz:
            np.savez(stream, allow_pickle=False, **arrays)
        else:
            from scipy.io import savemat  # slow to import

            savemat(stream, arrays, oned_as="column")


def read_templates(file: Path) -> tuple[NDArray[np.float32], Columns]:
    """Return the (count, size) vectors of `file`, and its columns. See `Templates.load` for the errors."""
    check_file_limits(file, 0)
    if not file.is_file():
        raise CrossfaceError(f"There is no file {file}.")
    try:
        arrays = _read_npz(file) if file.suffix.lower() == ".npz" else _read_mat(file)
        check_format_version(file, version := np.asarray(arrays.get("format_version", 1)).item(), FORMAT_VERSION)
        vectors = np.ascontiguousarray(arrays["templates"], np.float32)
        if vectors.ndim != 2:
            raise ValueError(f"templates has the shape {vectors.shape}")
        columns = {key: arrays[key].astype(str).ravel().astype(object) for key in TEXT_KEYS}
        if version == 1:
            return vectors, columns | {"frame_count": infer_format_1_frame_counts(vectors)}
        columns |= {"frame_count": arrays["frame_count"].ravel(), "camera_features": arrays["camera_features"]}
    except (OSError, EOFError, ValueError, TypeError, LookupError, BadZipFile, ZlibError) as error:
        raise CrossfaceError(
            f"{file} is damaged, or was not written by `crossface embed` or `Templates.save` ({error!r})."
        ) from error
    return vectors, columns


def infer_format_1_frame_counts(vectors: NDArray[np.float32]) -> NDArray[np.int32]:
    """Return 2 for each video among the (count, size) `vectors` of a format 1 file or gallery, and 1 for each image.

    Those formats hold no count. They mark a video in the four lowest bits of its first values.
    """
    bits = vectors[:, : len(FORMAT_1_VIDEO_BITS)].view(np.uint32) & 15
    return 1 + (bits == FORMAT_1_VIDEO_BITS[: bits.shape[1]]).all(axis=1).astype(np.int32)


def _read_npz(file: Path) -> Columns:
    with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as stored:
        return dict(stored)


def _read_mat(file: Path) -> Columns:
    from scipy.io.matlab import MatReadError, loadmat  # slow to import

    try:
        arrays = loadmat(file)
    except (MatReadError, NotImplementedError) as error:  # the latter for MATLAB's -v7.3
        raise ValueError(error) from error
    return arrays | {key: np.array(["".join(np.ravel(cell)) for cell in arrays[key].flat]) for key in TEXT_KEYS}
