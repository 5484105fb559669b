import gc
import weakref

import numpy as np
import pytest
import torch

from crossface.clustering import points
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.recognition.heads.feature_maps import MapLayout


@pytest.mark.parametrize("max_yaw", [0, 40])
def test_lazy_points_equal_stored_ones_and_keep_no_embeddings_alive(monkeypatch, max_yaw):
    def build_images():
        embeddings = torch.randn(48, 96, generator=torch.Generator().manual_seed(0))
        spectra, yaws = np.repeat(["thermal", "visible"], 24), np.tile([0.0, max_yaw, -max_yaw], 16)
        return EmbeddedImages(embeddings, MapLayout([(2, 3, 4)] * 2, level=True), spectra, yaws)

    expected = build_images().points
    monkeypatch.setattr(points, "MAX_MATERIALIZED_BYTES", 0)
    images = build_images()
    assert not isinstance(images.points, torch.Tensor)
    torch.testing.assert_close(images.points[np.arange(48)], expected)
    reference = weakref.ref(images.embeddings)
    gc.disable()
    try:
        del images
        assert reference() is None
    finally:
        gc.enable()
