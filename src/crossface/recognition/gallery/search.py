"""Exact top-k search over subjects: the ranking equals that of scoring every probe against every template."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_PAIRS = 2**26  # scores per matrix product; each block of probes reads all templates again
GROUPS_PER_CANDIDATE = 4  # template groups per requested candidate
MIN_QUANTIZED_SIZE = 2**22  # template values; a smaller matrix is scanned from the CPU cache
MIN_SHORTLIST_SIZE, MAX_SHORTLIST_FRACTION = 64, 0.1
SHORTLIST_DECAY = 0.99  # per search; a failure doubles the size, so about 1 search in 70 needs the full scan
GATHER_SIZE = 20  # templates
OUTLIER_QUANTILE, MAX_COPY_COUNT = 0.99, 32  # of the features' largest magnitudes; copies of one feature
FEATURE_ALIGNMENT = 32  # FAISS vectorizes only some multiples of the feature count
PARTITION_COUNT = 8  # the most threads of one quantized scan
SINGLE_SEARCH_LIMIT = 2  # single-probe searches after which building the quantized index is likely to pay off

Matrix = NDArray[np.float32]
Indices = NDArray[np.intp]
Ranking = tuple[Indices, Matrix]  # each subject's best template index and its score, by descending score


class Index:
    """An in-memory search index. A subject's score is the maximum over its templates; the lower index wins a tie.

    Args:
        templates: (templates, template_size) array.
        subjects: (templates,) subject index of each row.
    """

    def __init__(self, templates: Matrix, subjects: Indices) -> None:
        self.templates, self.subjects = templates, subjects
        self.subject_count, self.single_search_count = len(np.unique(subjects)), 0
        self.shortlist_size = float(MIN_SHORTLIST_SIZE)

    def search(self, probes: Matrix, top: int) -> list[Ranking]:
        """Return the `Ranking` of the `top` subjects for each row of the (probes, template_size) `probes`."""
        top = min(top, self.subject_count)
        if len(probes) == 1 and self.templates.size >= MIN_QUANTIZED_SIZE:
            self.single_search_count += 1
            if self.single_search_count > SINGLE_SEARCH_LIMIT and (ranking := self._search_shortlist(probes[0], top)):
                return [ranking]
        return list(self._scan_templates(probes, top))

    def _scan_templates(self, probes: Matrix, top: int) -> Iterator[Ranking]:
        """Score every pair, and sort only the templates that reach a lower bound on the `top`-th subject's score."""
        template_count, block_size = len(self.templates), max(BLOCK_PAIRS // len(self.templates), 1)
        group_size = max(template_count // (GROUPS_PER_CANDIDATE * top), 1)
        buffer = np.full(
            (min(block_size, len(probes)), -(-template_count // group_size) * group_size), -np.inf, np.float32
        )
        for start in range(0, len(probes), block_size):
            block = buffer[: len(probes) - start]
            np.matmul(probes[start : start + block_size], self.templates.T, out=block[:, :template_count])
            for row in block:
                group_argmax = row.reshape(-1, group_size).argmax(1) + np.arange(0, len(row), group_size)
                scores = self._rank_subjects(group_argmax, row[group_argmax], top)[1]
                columns = np.flatnonzero(row[:template_count] >= (scores[-1] if len(scores) == top else -np.inf))
                yield self._rank_subjects(columns, row[columns], top)

    def _search_shortlist(self, probe: Matrix, top: int) -> Ranking | None:
        """Rank the quantized shortlist exactly. Return None unless the error bound excludes all other templates."""
        size = min(max(int(self.shortlist_size), 2 * top), len(self.templates))
        columns, upper_bounds = self._quantized_index.select_shortlist(probe, size)
        scores = self._score_templates(columns[: 2 * top], probe)
        best_columns, best_scores = self._rank_subjects(columns[: len(scores)], scores, top)
        count = np.count_nonzero(upper_bounds >= best_scores[-1]) if len(best_columns) == top else size
        if count > len(scores):
            scores = np.concatenate([scores, self._score_templates(columns[len(scores) : count], probe)])
            best_columns, best_scores = self._rank_subjects(columns[:count], scores, top)
        if len(best_columns) == top and best_scores[-1] > upper_bounds[-1]:
            self.shortlist_size = max(self.shortlist_size * SHORTLIST_DECAY, MIN_SHORTLIST_SIZE)
            return best_columns, best_scores
        self.shortlist_size = min(2 * self.shortlist_size, MAX_SHORTLIST_FRACTION * len(self.templates))
        return None

    def _score_templates(self, columns: Indices, probe: Matrix) -> Matrix:
        """Return the scores of the templates `columns`, which are gathered in blocks that fit in the CPU cache."""
        blocks = (columns[start : start + GATHER_SIZE] for start in range(0, len(columns), GATHER_SIZE))
        return np.concatenate([np.vecdot(self.templates[block], probe) for block in blocks])

    @cached_property
    def _quantized_index(self) -> _QuantizedIndex:
        return _QuantizedIndex(self.templates)

    def _rank_subjects(self, columns: Indices, scores: Matrix, top: int) -> Ranking:
        subjects = self.subjects[columns]
        order = np.lexsort((subjects, -scores))
        if self.subject_count < len(self.subjects):
            order = order[np.sort(np.unique(subjects[order], return_index=True)[1])]
        return columns[order[:top]], scores[order[:top]]


class _QuantizedIndex:
    """The templates as int8. A single-probe search is memory-bound, and this has a quarter of the bytes to read.

    A few large features, such as the view penalty's, would coarsen the step for all. Each is therefore replaced by n
    copies, divided by sqrt(n), which preserves inner products.
    """

    def __init__(self, templates: Matrix) -> None:
        import faiss  # slow to import
        from faiss.contrib.ivf_tools import add_preassigned

        magnitudes = np.maximum(templates.max(0, initial=1e-30), -templates.min(0))
        ratios = (magnitudes / np.quantile(magnitudes, OUTLIER_QUANTILE)).clip(1, MAX_COPY_COUNT)
        copy_counts = np.ceil(ratios**2).clip(max=MAX_COPY_COUNT).astype(np.intp)
        copy_counts[magnitudes.argmax()] += -copy_counts.sum() % FEATURE_ALIGNMENT
        self.features = np.arange(len(magnitudes)).repeat(copy_counts)
        self.weights = (copy_counts[self.features] ** -0.5).astype(np.float32)
        template_count, size = len(templates), len(self.features)
        self.step = self._split_large_features(magnitudes).max() / 127
        self.max_norm = self.max_error = 0.0  # largest L2 norms of a quantized template and of its residual
        # A flat index scans on one thread for each probe. Inverted lists, all of which are visited, share the scan.
        partitions = faiss.IndexFlatIP(size)
        partitions.add(np.zeros((PARTITION_COUNT, size), np.float32))
        quantizer_type = faiss.ScalarQuantizer.QT_8bit_direct_signed
        self.index: Any = faiss.IndexIVFScalarQuantizer(
            partitions, size, PARTITION_COUNT, quantizer_type, faiss.METRIC_INNER_PRODUCT, False
        )
        self.index.is_trained, self.index.nprobe, self.index.parallel_mode = True, PARTITION_COUNT, 1
        self.assignment = np.arange(PARTITION_COUNT)[None], np.zeros((1, PARTITION_COUNT), np.float32)
        for rows in np.array_split(np.arange(template_count), -(-templates.size // 2**20)):
            block = self._split_large_features(templates[rows])
            rounded = (block / self.step).round()
            add_preassigned(self.index, rounded, rows * PARTITION_COUNT // template_count)
            self.max_norm = max(self.max_norm, float(_compute_max_norm(rounded) * self.step))
            self.max_error = max(self.max_error, _compute_max_norm(block - rounded * self.step))

    def _split_large_features(self, vectors: Matrix) -> Matrix:
        return vectors.take(self.features, axis=-1) * self.weights

    def select_shortlist(self, probe: Matrix, size: int) -> tuple[Indices, Matrix]:
        """Return the `size` best template indices, each with a Cauchy-Schwarz bound on the scores from it on."""
        probe = self._split_large_features(probe)
        step = np.abs(probe).max(initial=1e-30) / 127
        rounded = np.rint(probe / step)
        scores, columns = self.index.search_preassigned(rounded[None], size, *self.assignment)
        residual = probe - rounded * step
        error_bound = math.sqrt(probe @ probe) * self.max_error + math.sqrt(residual @ residual) * self.max_norm
        return columns[0], scores[0] * (step * self.step) + 1.01 * error_bound


def _compute_max_norm(rows: Matrix) -> float:
    return float(np.sqrt(np.einsum("ij,ij->i", rows, rows).max(initial=0)))
