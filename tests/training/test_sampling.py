import numpy as np
import pytest

from crossface.training.sampling import sample_balanced_order


@pytest.mark.parametrize("seed", range(20))
def test_identities_and_spectra_are_drawn_equally(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 40, (rng.integers(2, 9), 2))
    sizes[0, rng.integers(2)] = 0
    labels, infrared = np.divmod(rng.permutation(np.arange(sizes.size).repeat(sizes.ravel())), 2)
    order = sample_balanced_order(labels, infrared == 1, rng)

    assert len(order) == len(labels)
    assert np.ptp(np.bincount(labels[order], minlength=len(sizes))) <= 2
    for label in range(1, len(sizes)):
        draws = [np.bincount(order, minlength=len(labels))[(labels == label) & (infrared == kind)] for kind in (0, 1)]
        assert abs(draws[0].sum() - draws[1].sum()) <= 1
        assert max(map(np.ptp, draws)) <= 1
