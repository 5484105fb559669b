import numpy as np
import pytest

from crossface.subspace import CSDN, GIST, SQI

rng = np.random.default_rng(0)
IMAGES = {
    "noise": rng.integers(0, 256, (21, 18)),
    "ties": rng.integers(0, 3, (21, 18)) * 127,
    "edge": np.tile(np.repeat([0, 255], 9), (21, 1)),
    "ramp": np.add.outer(np.arange(21), 2 * np.arange(18)),
    "black": np.zeros((21, 18)),
    "white": np.full((21, 18), 255),
}


def iter_windows(image, size):
    padded = np.pad(image + 1.0, size // 2, "symmetric")
    for row, column in np.ndindex(image.shape):
        yield padded[row : row + size, column : column + size]


def compute_reference_csdn(image):
    return (image + 1) / np.reshape([window.mean() for window in iter_windows(image, 16)], image.shape)


def compute_reference_sqi(image):
    quotients = []
    for size in (3, 5, 11, 15):
        row_offset, column_offset = np.indices((size, size)) - size // 2
        gaussian, smooth = np.exp(-(row_offset**2 + column_offset**2) / (2 * (size / 4) ** 2)), []
        for window in iter_windows(image, size):
            bright = window >= window.mean()
            side = bright if bright.sum() > size**2 / 2 else ~bright
            smooth.append(np.average(window[side], weights=gaussian[side]))
        quotients.append((image + 1) / np.reshape(smooth, image.shape))
    mean = np.mean(quotients, axis=0)
    return mean.clip(*np.percentile(mean, [2, 98]))


def compute_reference_gist(image):
    height, width = image.shape

    def apply_low_pass(values):
        mirrored = np.pad(values, ((0, height), (0, width)), "symmetric")
        cycles = np.hypot(np.fft.fftfreq(2 * height, 1 / height)[:, None], np.fft.fftfreq(2 * width, 1 / width))
        return np.fft.ifft2(np.fft.fft2(mirrored) * 0.5 ** ((cycles / 4) ** 2)).real[:height, :width]

    high = np.log(1 + image) - apply_low_pass(np.log(1 + image))
    return high / (0.2 + np.sqrt(np.abs(apply_low_pass(high**2))))


@pytest.mark.parametrize(
    ("estimator_class", "compute_reference"),
    [(CSDN, compute_reference_csdn), (SQI, compute_reference_sqi), (GIST, compute_reference_gist)],
)
def test_a_filter_equals_its_formula(estimator_class, compute_reference):
    images = np.stack([*IMAGES.values()] * 3)  # more than one batch
    expected = [compute_reference(image) for image in IMAGES.values()] * 3
    np.testing.assert_allclose(estimator_class().transform(images.astype(np.uint8)), expected, rtol=5e-4, atol=2e-4)


@pytest.mark.parametrize(
    ("estimator", "images", "message"),
    [
        (CSDN(), np.zeros((9, 9)), "images, height, width"),
        (GIST(), np.full((1, 9, 9), 4000), "from 0 to 255"),
        (GIST(), np.full((1, 9, 9), np.nan), "NaN"),
        (SQI(windows=(4,)), np.zeros((1, 9, 9)), "must be odd"),
    ],
)
def test_bad_input_is_named(estimator, images, message):
    with pytest.raises(ValueError, match=message):
        estimator.transform(images)
