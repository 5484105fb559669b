"""Exact top-k search over subjects, by a matrix product."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

BLOCK_PAIRS = 2**26  # scores per matrix product; each block of probes reads all templates again

Matrix = NDArray[np.float32]
Indices = NDArray[np.intp]


class Index:
    """An in-memory search index. A subject's score is the maximum over its templates; the lower index wins a tie.

    Args:
        templates: (templates, template_size) array.
        subjects: (templates,) subject index of each row, from 0 and without gaps.
    """

    def __init__(self, templates: Matrix, subjects: Indices) -> None:
        self.templates, self.subjects = templates, subjects
        # Item k - 1 is the largest template count of k subjects, so that many of the best include the top k subjects.
        self._shortlist_sizes = np.sort(np.bincount(subjects))[::-1].cumsum()

    def iter_rankings(self, probes: Matrix, top: int) -> Iterator[tuple[Indices, Matrix]]:
        """Yield, for each row of `probes`, the `top` subjects' best template indices and their descending scores."""
        shortlist_size = self._shortlist_sizes[:top][-1]
        block_size = max(BLOCK_PAIRS // len(self.templates), 1)
        for start in range(0, len(probes), block_size):
            for scores in probes[start : start + block_size] @ self.templates.T:
                rows = np.flatnonzero(scores >= np.partition(scores, -shortlist_size)[-shortlist_size])
                rows = rows[np.lexsort((self.subjects[rows], -scores[rows]))]
                rows = rows[np.sort(np.unique(self.subjects[rows], return_index=True)[1])[:top]]
                yield rows, scores[rows]
