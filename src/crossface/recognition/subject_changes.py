"""Changes of subject within one track. Its pixels cannot show them if every frame is a separate shot."""

from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray

from crossface.recognition.decisions.cohort_profile import compute_lengths

MIN_SEGMENT_LENGTH = 2  # frames
MAX_STRANGER_COSINE = 0.14  # the mean between two subjects' frames; the mean within them must be higher
# The mean and the maximum between them, as fractions of the mean within. A head that turns has a low mean too,
# but each frame resembles the one before.
MAX_MEAN_RATIO, MAX_PEAK_RATIO = 0.35, 0.8


def split_by_subject(vectors: NDArray[np.float32]) -> list[slice]:
    """Return the runs of a track's (frames, template_size) `vectors`, in order of time, that each show one subject."""
    units, frame_count = vectors / compute_lengths(vectors)[:, None], len(vectors)
    cosines, best_ratio, boundaries = units @ units.T, MAX_MEAN_RATIO, None
    for start, stop in combinations(range(frame_count + 1), 2):
        edges = sorted({0, start, stop, frame_count})
        if len(edges) < 3 or min(np.diff(edges)) < MIN_SEGMENT_LENGTH:
            continue
        is_inside = np.isin(np.arange(frame_count), range(start, stop))
        is_across = np.not_equal.outer(is_inside, is_inside)
        inner, across = cosines[~is_across & ~np.eye(frame_count, dtype=bool)].mean(), cosines[is_across]
        is_change = across.mean() < MAX_STRANGER_COSINE < inner and across.max() < MAX_PEAK_RATIO * inner
        if is_change and across.mean() < best_ratio * inner:
            best_ratio, boundaries = across.mean() / inner, edges
    if boundaries is None:
        return [slice(0, frame_count)]
    return [
        slice(start + part.start, start + part.stop)
        for start, stop in pairwise(boundaries)
        for part in split_by_subject(vectors[start:stop])
    ]
