import gc
import weakref

import numpy as np
import pytest
import torch

from crossface.labeling.embedded_images import EmbeddedImages
from crossface.recognition.heads.feature_maps import MapLayout


@pytest.mark.parametrize("max_yaw", [0, 40])
def test_embedded_images_are_freed_without_a_garbage_collection(max_yaw):
    spectra, yaws = np.repeat(["thermal", "visible"], 24), np.tile([0.0, max_yaw, -max_yaw], 16)
    images = EmbeddedImages(torch.randn(48, 96), MapLayout([(2, 3, 4)] * 2, level=True), spectra, yaws)
    assert images.points.shape == (48, 96 if max_yaw else 48)
    reference = weakref.ref(images.embeddings)
    gc.disable()
    try:
        del images
        assert reference() is None
    finally:
        gc.enable()
