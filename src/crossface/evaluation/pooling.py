"""Pooling of a clip's frame templates into one."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def pool_templates(templates: NDArray[np.float32], qualities: ArrayLike | None = None) -> NDArray[np.float32]:
    """Return the quality-weighted mean of one clip's templates, at the weighted mean of their lengths.

    A mean is shorter than its terms, the more so the more they vary, which would lower every score of a varied clip.
    Scaling it to unit length would discard the cohort normalization, which a template's length carries. So it gets the
    length of a typical frame, and a clip of one frame keeps that frame's template.

    Args:
        templates: (frames, template_size) templates, at least one. Those of a fusion are pooled as one vector.
        qualities: (frames,) positive weights on any scale, such as `TrackFrame.quality`; equal by default.

    Returns:
        The (template_size,) float32 template.

    Raises:
        ValueError: If `templates` is empty, or `qualities` has another length or a value that is not positive.
    """
    weights = np.ones(len(templates)) if qualities is None else np.asarray(qualities, float)
    if not len(templates) or weights.shape != (len(templates),) or not ((weights > 0) & np.isfinite(weights)).all():
        raise ValueError(
            f"qualities must be one positive number for each of {len(templates)} templates (got {weights})."
        )
    if len(templates) == 1:
        return np.asarray(templates[0], np.float32)
    mean = np.average(templates, axis=0, weights=weights)
    length = np.average(np.linalg.norm(templates, axis=1), weights=weights)
    return np.asarray(mean * (length / (np.linalg.norm(mean) or 1)), np.float32)
