import numpy as np
import pytest
import torch

import crossface
from crossface.reporting.faces import compute_gate_strengths


def test_gate_strengths_follow_the_band_weights(trained):
    model = crossface.load(trained)
    with torch.no_grad():
        for parameter in model.network.attention.gates.parameters():
            parameter.zero_()
        model.network.attention.alpha.copy_(torch.tensor([2, 1, 0.5, 0]))
    crops = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    assert compute_gate_strengths(model, crops) == pytest.approx(
        np.ones((2, 4, 4)) * [[1], [0.5], [0.25], [0]], abs=1e-5
    )
