from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from crossface.subspace import HPOG, PSIFT

IMAGES = np.random.default_rng(0).random((20, 27, 22), dtype=np.float32)


def compute_gradient(padded, y, x):
    return np.array([padded[y, x + 1] - padded[y, x - 1], padded[y + 1, x] - padded[y - 1, x]], dtype=float)


def compute_principal_gradient(padded, y, x):
    neighborhood = np.array(
        [
            compute_gradient(padded, y + row_offset, x + column_offset)
            for row_offset in (-1, 0, 1)
            for column_offset in (-1, 0, 1)
        ]
    )
    values, vectors = np.linalg.eigh(neighborhood.T @ neighborhood)
    return np.sqrt(values[1]) * vectors[:, 1] * np.sign(vectors[:, 1] @ neighborhood.sum(0))


def iter_reference_descriptors(image, compute_gradient, rows, columns, bins, patch, stride, signed):
    """Yield each patch's descriptor and center, computed one pixel and one cell at a time."""
    for scale in range(5):
        height, width = (round(size / 2 ** (scale / 2)) for size in image.shape)
        if min(height, width) < patch:
            return
        padded = np.pad(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR), 2, "edge")
        votes = np.zeros((height, width, bins))
        for y, x in np.ndindex(height, width):
            dx, dy = compute_gradient(padded, y + 2, x + 2)
            bin_position = np.arctan2(dy, dx) / (2 * np.pi if signed else np.pi) % 1 * bins
            votes[y, x, int(bin_position) % bins] += np.hypot(dx, dy) * (1 - bin_position % 1)
            votes[y, x, (int(bin_position) + 1) % bins] += np.hypot(dx, dy) * (bin_position % 1)
        ys, xs = np.indices((height, width)) + 0.5
        for top in np.arange((height - patch) % stride / 2, height - patch + 0.1, stride):
            for left in np.arange((width - patch) % stride / 2, width - patch + 0.1, stride):
                values = []
                for row, column in np.ndindex(rows, columns):
                    row_offset = 1 - abs((ys - top) / (patch / rows) - row - 0.5)
                    column_offset = 1 - abs((xs - left) / (patch / columns) - column - 0.5)
                    values += list(np.tensordot(row_offset.clip(0) * column_offset.clip(0), votes))
                capped = np.minimum(values / np.linalg.norm(values), 0.2)
                yield (
                    np.sqrt(capped / capped.sum()),
                    [(left + patch / 2) / width - 0.5, (top + patch / 2) / height - 0.5],
                )


@pytest.mark.parametrize(("patch", "stride", "signed"), [(12, 3, False), (10, 4, True)])
class TestFormulas:
    def test_psift(self, patch, stride, signed):
        expected = [
            np.r_[histogram, center]
            for histogram, center in iter_reference_descriptors(
                IMAGES[-1], compute_gradient, 4, 4, 8, patch, stride, signed
            )
        ]
        descriptors = PSIFT(patch, stride, signed=signed).transform(IMAGES)
        assert descriptors.shape[2] == 130
        np.testing.assert_allclose(descriptors[-1], expected, atol=3e-4)

    def test_hpog(self, patch, stride, signed):
        expected = [
            histogram
            for histogram, _ in iter_reference_descriptors(
                IMAGES[-1], compute_principal_gradient, 3, 4, 9, patch, stride, signed
            )
        ]
        descriptors = HPOG(patch, stride, signed=signed).transform(IMAGES)
        assert descriptors.shape[2] == 108
        np.testing.assert_allclose(descriptors[-1], expected, atol=3e-4)


@pytest.mark.parametrize("estimator_class", [PSIFT, HPOG])
def test_unsigned_histograms_ignore_gain_and_flipped_contrast(estimator_class):
    np.testing.assert_allclose(
        estimator_class(12).transform(7 - 3 * IMAGES), estimator_class(12).transform(IMAGES), atol=2e-3
    )
    assert not np.allclose(
        estimator_class(12, signed=True).transform(-IMAGES),
        estimator_class(12, signed=True).transform(IMAGES),
        atol=0.05,
    )


@pytest.mark.parametrize("estimator_class", [PSIFT, HPOG])
def test_chosen_patches_are_those_of_the_grid(estimator_class):
    patch_indices = np.array([7, 0, 3])
    np.testing.assert_allclose(
        estimator_class(12).transform(IMAGES, patch_indices),
        estimator_class(12).transform(IMAGES)[:, patch_indices],
        atol=1e-6,
    )


def test_a_flat_image_has_empty_histograms():
    assert HPOG(12).transform(np.ones((1, 27, 22))).max() < 0.05


def test_a_patch_larger_than_the_image_is_named():
    with pytest.raises(ValueError, match="No patch of 24 px"):
        PSIFT().transform(IMAGES)


def test_torch_thread_count_is_restored():
    before = torch.get_num_threads()
    PSIFT(12).transform(IMAGES)
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == before
