"""Features of one crop that depend on its camera (noise, resolution, compression, framing) and little on its face."""

from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

BLOCK_SIZE = 8
BAND_EDGES = (1, 2, 4, 6)  # DCT indices at which a frequency band starts
RANK_EDGES = (0.05, 0.4, 0.75, 1.0)  # blocks by ascending power: flat areas, shading, edges
POWER_FLOOR = 0.02  # below the quantization noise of 8 bits, which is 1/12
NOISE_LAGS = ((0, 1), (1, 1), (0, 2), (1, 2), (2, 2), (0, 3), (1, 3), (0, 4))
LAYOUT_ROWS, LAYOUT_COLUMNS = 4, 6

Features = NDArray[np.float32]


def _build_dct_matrix() -> Features:
    indices = np.arange(BLOCK_SIZE)
    matrix = np.cos(np.pi * np.outer(indices, indices + 0.5) / BLOCK_SIZE)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    return np.kron(matrix, matrix).T.astype(np.float32)


def _build_band_matrix() -> Features:
    """Return the (coefficients, bands) averaging weights. A band and its transpose are one, and DC is in none."""
    bands = np.digitize(np.arange(BLOCK_SIZE), BAND_EDGES)
    labels = (np.maximum.outer(bands, bands) * BLOCK_SIZE + np.minimum.outer(bands, bands)).ravel()
    members = labels[:, None] == np.unique(labels)[1:]
    return np.asarray(members / members.sum(axis=0), np.float32)


DCT_MATRIX, BAND_MATRIX = _build_dct_matrix(), _build_band_matrix()
TEXTURE_SIZE = BAND_MATRIX.shape[1] * (len(RANK_EDGES) - 1) + len(NOISE_LAGS) + 2
LAYOUT_SIZE = LAYOUT_ROWS * LAYOUT_COLUMNS // 2
FEATURE_SIZE = TEXTURE_SIZE + LAYOUT_SIZE


def compute_camera_features(crops: NDArray[np.uint8]) -> Features:
    """Compute the texture and layout features of each crop. Stored profiles depend on their definition.

    Args:
        crops: (crops, height, width, 3) array. Only its green channel is read.

    Returns:
        A (crops, FEATURE_SIZE) array.
    """
    features = np.empty((len(crops), FEATURE_SIZE), np.float32)
    for index, crop in enumerate(crops):
        image = crop[..., 1].astype(np.float32)
        features[index] = np.concatenate([_compute_spectrum(image), _compute_noise(image), _compute_layout(image)])
    return features


def _compute_spectrum(image: Features) -> Features:
    """Return the mean log power of the blocks, by rank among them and by frequency band."""
    row_count, column_count = image.shape[0] // BLOCK_SIZE, image.shape[1] // BLOCK_SIZE
    pixels = image[: row_count * BLOCK_SIZE, : column_count * BLOCK_SIZE]
    blocks = pixels.reshape(row_count, BLOCK_SIZE, column_count, -1).swapaxes(1, 2).reshape(-1, BLOCK_SIZE**2)
    if (has_signal := (blocks != blocks[:, :1]).any(axis=1)).any():  # constant blocks are padding or saturation
        blocks = blocks[has_signal]
    powers = np.sort(np.log(np.square(blocks @ DCT_MATRIX) @ BAND_MATRIX + POWER_FLOOR), axis=0)
    edges = [int(fraction * len(powers)) for fraction in RANK_EDGES]
    return np.concatenate([powers[start : max(stop, start + 1)].mean(axis=0) for start, stop in pairwise(edges)])


def _compute_noise(image: Features) -> Features:
    """Return the autocorrelation, log power and log fourth moment of the high-pass residual in bright, flat areas."""
    residual = image - cv2.GaussianBlur(image, (5, 5), 0)
    power = cv2.blur(residual * residual, (7, 7))
    is_bright = image >= image.max() / 2
    is_flat = is_bright & (power <= np.median(power[is_bright]))
    noise = (residual * is_flat / np.sqrt(np.abs(power) + 0.05)).ravel()
    width, squares = image.shape[1], noise * noise
    products = [
        sum(noise[lag:] @ noise[:-lag] for lag in (rows * width + columns, columns * width + rows))
        for rows, columns in NOISE_LAGS
    ]
    moments = np.log(np.abs(power[is_flat]) + 0.01).mean(), np.log(squares @ squares / is_flat.sum() + 1e-3)
    return np.array([*(3 * np.array(products) / (squares.sum() + 1e-6)), *moments], np.float32)


def _compute_layout(image: Features) -> Features:
    """Return the mean intensity of a coarse grid's cells, averaged with their mirror images, in units of 32 levels."""
    cells = cv2.resize(image, (LAYOUT_COLUMNS, LAYOUT_ROWS), interpolation=cv2.INTER_AREA)
    return np.asarray((cells + cells[:, ::-1])[:, : LAYOUT_COLUMNS // 2].ravel() / 64, np.float32)
