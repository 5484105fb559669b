"""The crop cache: each image is decoded once, and a batch is one read from a memory map."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data.cache.store import Records, Source, cache_records
from crossface.data.faces.alignment import CropConfig
from crossface.data.faces.face_checks import extract_face
from crossface.data.faces.framing import correct_dataset_boxes
from crossface.data.faces.geometry import normalize_geometry
from crossface.data.samples import Dataset, Rows
from crossface.data.thermal.intensity import Camera

VERSION = 5  # increment whenever decoding or alignment changes a crop's pixels

Crops = Records  # each record is a (height, width, 3) uint8 array


def cache_crops(dataset: Dataset, rows: Rows, config: CropConfig) -> Crops:
    """Return the crops of `rows`, computing those that are not in the cache.

    Args:
        dataset: The sample table, its root directory and its camera.
        rows: (n,) row indices of `dataset.table`.
        config: Size, margin and color mode of the crops.

    Returns:
        Records that, indexed by (n,) row indices, give an (n, height, width, 3) uint8 array.

    Raises:
        CrossfaceError: If the disk is too full, or an image is missing or holds no usable face. Within
            `collect_problems`, such an image gets no record instead.
    """
    return cache_records(
        correct_dataset_boxes(dataset, config.alignment),
        rows,
        name="crops-v{}-{}x{}".format(VERSION, *config.shape),
        task="Cropping",
        dtype=np.dtype((np.uint8, (*config.shape, 3))),
        compute_record=partial(_compute_crop, config, dataset.camera),
        config=config,
    )


def _compute_crop(config: CropConfig, camera: Camera, image: Image.Image, source: Source) -> NDArray[np.uint8]:
    if source.is_detected:  # detection has checked the face, once for every `config`
        camera = camera.model_copy(update={"check_faces": False})
    geometry = np.array(normalize_geometry(source.geometry.tolist()))
    return extract_face(image, source.spectrum, config, geometry, camera).crop
