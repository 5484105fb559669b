"""Images passed to the Python API as paths, arrays or Pillow images. They are cropped in memory, never cached."""

import hashlib
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

import joblib
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageFile, ImageOps

from crossface.data.decoding.image_errors import ImageError, add_error_context
from crossface.data.decoding.images import convert_array, decode_image, normalize_pillow_image
from crossface.data.decoding.video_formats import is_video
from crossface.data.faces.alignment import CropConfig, Floats
from crossface.data.faces.detection import get_detector_weights
from crossface.data.faces.face_extraction import extract_faces
from crossface.data.faces.geometry import BOX_HINT, normalize_geometry
from crossface.data.samples import BOX, GEOMETRY, LANDMARKS
from crossface.data.spectra import parse_spectrum
from crossface.data.thermal.intensity import Camera
from crossface.data.whole_frames import is_whole_frame
from crossface.errors import CrossfaceError

SIZE_COLUMN_PATTERN = re.compile(r"(^|[\W_])[wh]$|width|height", re.IGNORECASE)

ImageSource = str | PathLike[str] | NDArray[Any] | Image.Image
ImageSources = ImageSource | Iterable[ImageSource]


class DecodeOptions(TypedDict, total=False):
    """Optional face geometry, face detection and thermal camera overrides.

    Attributes:
        boxes: (images, 4) corners in pixels: x1, y1, x2, y2.
        landmarks: (images, 5, 2) points in pixels, or (images, 2, 2) for the eyes.
        palette: As `data.palette`; that of the model's camera by default.
        black_hot: As `data.black_hot`; that of the model's camera by default.
        detect: Whether to detect the face in each image or video that has no box or landmarks. With False it is a face
            crop. With None, faces are detected in each one that looks like a whole frame.
        detector: YuNet's ONNX file for that; downloaded by default.
    """

    boxes: ArrayLike | None
    landmarks: ArrayLike | None
    palette: str | None
    black_hot: bool | None
    detect: bool | None
    detector: str | PathLike[str] | None


def list_images(images: ImageSources) -> list[ImageSource]:
    """Materialize `images` as a list in iteration order, whatever its index. Calling it on its result changes nothing.

    Args:
        images: Any iterable of images, including a pandas Series, a generator and an (images, height, width[, 3])
            array. A path, a Pillow image or a (height, width[, 1 | 3 | 4]) array is one image.

    Returns:
        The images. A Pillow image that is not yet loaded from its file becomes that file's path.

    Raises:
        CrossfaceError: If `images` is not iterable, is a DataFrame, has the ambiguous shape (3, height, width), or
            holds a Pillow image that cannot be loaded.
    """
    items: Any = images
    shape = tuple(getattr(images, "shape", ()))
    if isinstance(images, pd.DataFrame):
        raise CrossfaceError("images must not be a DataFrame. Pass its column of paths.")
    is_single_array = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    if is_single_array or isinstance(images, str | bytes | PathLike | Image.Image):
        items = [images]
    elif len(shape) == 3 and shape[0] == 3:
        raise CrossfaceError(
            f"images has the shape {shape}, which may be three images or one with its channels first. "
            "Pass list(images) for three, or np.moveaxis(images, 0, -1) for one."
        )
    try:
        iterator = iter(items)
    except TypeError as error:
        raise CrossfaceError(f"images must be an iterable of images (got {type(images).__name__}).") from error
    sources = []
    for index, source in enumerate(iterator):
        with add_error_context(f"images[{index}]"):
            resolved = _resolve_pillow_image(source) if isinstance(source, Image.Image) else source
        # An iterator may yield one object repeatedly with new pixels, as `ImageSequence.Iterator` does.
        if iterator is items and isinstance(resolved, np.ndarray | Image.Image):
            resolved = resolved.copy()
        sources.append(resolved)
    return sources


def _resolve_pillow_image(image: Image.Image) -> Path | Image.Image:
    """Return the path of an unloaded `image`, as Pillow truncates some bit depths; otherwise the loaded image."""
    if isinstance(image, ImageFile.ImageFile) and image.tile and image.filename:
        file = Path(os.fsdecode(image.filename))
        is_unchanged = not image.tell() and not image.decoderconfig  # neither `seek` nor `draft` was called
        if is_unchanged and file.is_file() and not is_video(file):
            return file
    try:
        image.load()
    except (OSError, ValueError, AssertionError, AttributeError) as error:
        raise ImageError("Cannot load the Pillow image, which is closed or corrupt", "Pass its path.") from error
    return image


def is_video_source(source: ImageSource) -> bool:
    """Return whether an item of `list_images` is the path of a video or a multi-page TIFF."""
    return isinstance(source, str | PathLike) and is_video(source)


def read_image(source: ImageSource, spectrum: str | None = None) -> Image.Image:
    """Return the upright image of one item of `list_images`, which is not modified. See `decode_image`.

    Raises:
        ImageError: If `source` cannot be decoded, or is an array that is no image.
    """
    if isinstance(source, Image.Image):
        return normalize_pillow_image(ImageOps.exif_transpose(source))
    return decode_image(Path(source), spectrum) if isinstance(source, str | PathLike) else convert_array(source)


def iter_crop_batches(
    images: ImageSources,
    spectrum: str,
    config: CropConfig,
    camera: Camera,
    batch_size: int,
    indices: Sequence[int] | None = None,
    *,
    boxes: ArrayLike | None = None,
    landmarks: ArrayLike | None = None,
    palette: str | None = None,
    black_hot: bool | None = None,
    detect: bool | None = None,
    detector: str | PathLike[str] | None = None,
) -> Iterator[NDArray[np.uint8]]:
    """Return an iterator over batches of crops. Arguments are validated eagerly, and images as they are decoded.

    Args:
        images: See `list_images`.
        spectrum: The spectrum of all the images; any key of `SPECTRA`.
        config: Size, margin and color mode of the crops.
        camera: Default palette and polarity of thermal images.
        batch_size: Maximum number of crops in a batch.
        indices: The images to crop; all by default.
        boxes: See `build_geometry`.
        landmarks: See `build_geometry`.
        palette: Overrides `camera.palette`.
        black_hot: Overrides `camera.black_hot`.
        detect: Whether to detect the face in an image without geometry. With None, if `is_whole_frame`.
        detector: YuNet's ONNX file. With None, it is downloaded when an image first needs it.

    Returns:
        An iterator of (batch, height, width, 3) uint8 arrays, in the order of `images`.

    Raises:
        CrossfaceError: If an argument is invalid or, during iteration, an image is unreadable, has no usable face,
            or has several of which none dominates.
    """
    sources = list_images(images)
    spectrum, camera = parse_spectrum(spectrum), camera.apply_overrides(palette, black_hot)
    geometry = build_geometry(len(sources), boxes, landmarks)
    selected = list(range(len(sources)) if indices is None else indices)
    weights_lock = threading.Lock()

    @cache
    def get_weights() -> Path:
        return get_detector_weights(Path(detector) if detector else None)

    def load_crop(index: int) -> NDArray[np.uint8]:
        label = sources[index] if isinstance(sources[index], str | PathLike) else f"images[{index}]"
        with add_error_context(label):
            image, weights = read_image(sources[index], spectrum), None
            if np.isnan(geometry[index]).all() and (is_whole_frame(image) if detect is None else detect):
                try:
                    with weights_lock:
                        weights = get_weights()
                except CrossfaceError as error:
                    cause = str(error).replace("data.detector", "detector")
                    raise CrossfaceError(f"{label}: {cause} If the image is a face crop, add detect=False.") from error
            (face,) = extract_faces(
                image, spectrum, config, camera, geometry[index], weights, label=label, crop_option="detect=False"
            )
        return face.crop

    def iter_batches() -> Iterator[NDArray[np.uint8]]:
        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            for start in range(0, len(selected), batch_size):
                yield np.stack(list(pool.map(load_crop, selected[start : start + batch_size])))

    return iter_batches()


def build_geometry(image_count: int, boxes: ArrayLike | None, landmarks: ArrayLike | None) -> Floats:
    """Convert boxes and landmarks to the manifest's `GEOMETRY` columns.

    Args:
        image_count: Number of images.
        boxes: (image_count, 4) pixel coordinates x1, y1, x2, y2, or None.
        landmarks: (image_count, 5, 2) pixel coordinates, (image_count, 2, 2) for the eyes alone, or None.

    Returns:
        An (image_count, 14) array, NaN where a value is absent.

    Raises:
        CrossfaceError: If a shape is wrong, a value is not finite, or `normalize_geometry` rejects an image's values.
    """
    geometry = np.full((image_count, len(GEOMETRY)), np.nan)
    if boxes is not None:
        corners = _convert_coordinates("boxes", boxes, BOX)
        if corners.shape != (image_count, len(BOX)) or not np.isfinite(corners).all():
            raise CrossfaceError(
                f"boxes must be ({image_count}, 4) finite numbers x1, y1, x2, y2 (got shape {corners.shape})."
            )
        geometry[:, len(LANDMARKS) :] = corners
    if landmarks is not None:
        points = _convert_coordinates("landmarks", landmarks, LANDMARKS)
        if points.shape in ((image_count, 4), (image_count, 10)):  # the manifest's columns
            points = points.reshape(image_count, points.shape[1] // 2, 2)
        if points.shape not in ((image_count, 2, 2), (image_count, 5, 2)) or not np.isfinite(points).all():
            raise CrossfaceError(
                f"landmarks must be ({image_count}, 5, 2) finite numbers: the eyes, the nose and the mouth corners, "
                f"each pair from the image's left; or ({image_count}, 2, 2) for the eyes alone "
                f"(got shape {points.shape})."
            )
        geometry[:, : 2 * points.shape[1]] = points.reshape(image_count, 2 * points.shape[1])
    names = [name for name, values in (("boxes", boxes), ("landmarks", landmarks)) if values is not None]
    for index, row in enumerate(geometry if names else ()):
        with add_error_context(" and ".join(f"{name}[{index}]" for name in names)):
            row[:] = normalize_geometry(row.tolist())
    return geometry


def _convert_coordinates(name: str, values: Any, columns: list[str]) -> Floats:
    """Convert the argument `name` to a float array in iteration order.

    A DataFrame gives its rows. Its columns go by name if they are the manifest's `columns`, and otherwise by position.
    """
    if isinstance(values, pd.DataFrame):
        if set(values.columns) == set(expected := columns[: values.shape[1]]):
            values = values[expected]
        elif sizes := [column for column in values.columns if SIZE_COLUMN_PATTERN.search(str(column))]:
            raise CrossfaceError(f"{name} has the column {sizes[0]!r}, but needs {', '.join(columns)}. {BOX_HINT}")
    try:
        if isinstance(values, pd.DataFrame):
            return values.to_numpy(float, na_value=np.nan)
        return np.asarray(values if isinstance(values, np.ndarray) else list(values), dtype=float)
    except (TypeError, ValueError) as error:
        raise CrossfaceError(f"{name} must be numbers, with the same count for each image ({error}).") from error


def hash_image(source: ImageSource) -> bytes:
    """Return the SHA-256 digest of `source`: of a file's contents, whatever its name, or of its pixels."""
    if isinstance(source, Image.Image):
        source = read_image(source).convert("RGB") if source.mode == "P" else read_image(source)
    if not isinstance(source, str | PathLike):
        return hashlib.sha256(np.ascontiguousarray(source).tobytes()).digest()
    with Path(source).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
