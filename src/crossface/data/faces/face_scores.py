"""A small convolutional network that scores how much an image resembles an upright face, in any spectrum.

It runs in NumPy, as `crossface check` and the cropping workers do not import torch.
`experiments/fit_face_scores.py` fits its weights.
"""

from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from crossface.data.layer_files import load_layers

LAYERS = ((5, 2, 16), (3, 2, 32), (3, 1, 32), (3, 2, 48), (3, 1, 64), (1, 1, 2))  # kernel side, stride, channel count
WINDOW_SIDE = 41  # the receptive field of `LAYERS`, in pixels
WINDOW_MARGIN = 0.12  # the `crop.margin` of a well-framed window
PRESENCE, FRAMING = 0, 1  # the outputs: an upright face at any usual framing; one that is framed as a face box is

Logits = NDArray[np.float32]


def normalize_contrast(gray: NDArray[Any], size: tuple[int, int] = (WINDOW_SIDE, WINDOW_SIDE)) -> NDArray[np.float32]:
    """Resize (height, width) `gray` to `size` (width, height), and normalize its local mean and variance."""
    pixels = cv2.resize(gray.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    detail = pixels - cv2.GaussianBlur(pixels, (13, 13), 3)
    return np.asarray(detail / np.sqrt(cv2.GaussianBlur(detail * detail, (13, 13), 3) + 1), np.float32)


def score_windows(pixels: NDArray[np.float32]) -> Logits:
    """Score each window of `WINDOW_SIDE` pixels, 8 pixels apart.

    Args:
        pixels: (images, height, width) results of `normalize_contrast`.

    Returns:
        (images, rows, columns, 2) logits, whose last axis `PRESENCE` and `FRAMING` index.
    """
    features, layers = np.ascontiguousarray(pixels)[..., None], load_layers("crossface.data.faces", "face_scores.npz")
    for index, ((side, stride, _), (weight, bias)) in enumerate(zip(LAYERS, layers, strict=True)):
        features = np.maximum(features, 0) if index else features
        (count, height, width, channels), (image_step, row_step, column_step, _) = features.shape, features.strides
        shape = count, (height - side) // stride + 1, (width - side) // stride + 1
        steps = image_step, stride * row_step, stride * column_step, row_step, features.itemsize
        patches = as_strided(features, (*shape, side, side * channels), steps, writeable=False)
        features = (patches.reshape(-1, len(weight)) @ weight + bias).reshape(*shape, -1)
    return features


def score_face(gray: NDArray[Any]) -> Logits:
    """Return the (2,) logits of (height, width) `gray` as one window."""
    return np.asarray(score_windows(normalize_contrast(gray)[None])[0, 0, 0])
