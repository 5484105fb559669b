import numpy as np
import pytest

from crossface.evaluation.pooling import pool_templates


def test_a_pooled_template_has_the_weighted_direction_and_length():
    pooled = pool_templates(np.array([[0.4, 0], [0, 0.8]], np.float32), [3, 1])
    np.testing.assert_allclose(pooled, 0.5 * np.array([3, 2]) / np.sqrt(13), rtol=1e-6)


@pytest.mark.parametrize("frame_count", [1, 5])
def test_repeated_frames_keep_their_template(frame_count):
    template = np.array([0.3, -0.4], np.float32)
    np.testing.assert_allclose(pool_templates(np.tile(template, (frame_count, 1))), template, rtol=1e-6)


@pytest.mark.parametrize("qualities", [[1], [1, 0], [1, np.nan]])
def test_invalid_qualities_raise(qualities):
    with pytest.raises(ValueError, match="qualities"):
        pool_templates(np.eye(2, dtype=np.float32), qualities)
