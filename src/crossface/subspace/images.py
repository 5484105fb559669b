"""Base classes and input validation for the estimators that take grayscale images."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_array

BATCH_SIZE = 16

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class LazyImages:
    """Images that are read on demand, so that they need not fit in memory.

    Attributes:
        shape: (images, height, width).
        read_images: Returns the gray levels of the images at the given (n,) indices, (n, height, width).
    """

    shape: tuple[int, int, int]
    read_images: Callable[[NDArray[np.intp]], ArrayLike]


class ImageEstimator(TransformerMixin, BaseEstimator):
    """An estimator whose `X` is (images, height, width)."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


class ImageTransformer(ImageEstimator):
    """A stateless image estimator, whose `transform` needs no `fit`."""

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Return this estimator; `X` and `y` are ignored."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True


def validate_images(X: ArrayLike) -> Floats:
    """Return `X` as a writable, C-contiguous float32 array of (images, height, width).

    Raises:
        ValueError: If `X` is not 3-dimensional, or not finite.
    """
    images: Floats = check_array(X, dtype=np.float32, order="C", allow_nd=True, force_writeable=True)
    if images.ndim != 3:
        raise ValueError(f"X must be grayscale images, as (images, height, width) (got {images.shape}).")
    return images


def map_batches(process_batch: Callable[[slice], None], image_count: int) -> None:
    """Call `process_batch` with the slice of each batch of `image_count` images, on as many threads as torch uses.

    One batch for each thread is faster than intra-op parallelism on these small operations.
    """
    if image_count <= BATCH_SIZE:
        process_batch(slice(None))
        return
    batches = [slice(start, start + BATCH_SIZE) for start in range(0, image_count, BATCH_SIZE)]
    thread_count = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            list(pool.map(process_batch, batches))
    finally:
        torch.set_num_threads(thread_count)  # the workers' setting also changed the default for new threads
