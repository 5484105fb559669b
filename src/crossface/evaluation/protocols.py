"""Scoring a dataset's protocols with a model of any method."""

import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.data.cache.crops import Crops
from crossface.data.samples import Dataset, Protocol, Rows, append_rows, create_empty_side
from crossface.errors import CrossfaceError, format_examples
from crossface.evaluation.failures import FailureCount, summarize_failures
from crossface.evaluation.metrics import Identification, Verification, get_rates, summarize_metrics
from crossface.evaluation.units import Unit, build_sides, mark_mixed_values
from crossface.runtime.prefetch import PrefetchLoader
from crossface.runtime.progress import create_progress_bar

Pooling = Literal["none", "mean", "best"]
Matrix = NDArray[np.float32]


class Model(typing.Protocol):
    """The interface that `embed_rows` needs from a model."""

    @property
    def batch_size(self) -> int: ...

    @property
    def template_size(self) -> int: ...

    def embed_crops(self, crops: NDArray[np.uint8], spectrum: str) -> Matrix: ...


@dataclass(frozen=True)
class Comparison:
    """One protocol's scores. Each table has the `path` and `subject` of its images.

    Attributes:
        name: The protocol's name.
        scores: (probes, gallery) similarity scores.
        probes: One row for each row of `scores`.
        gallery: One row for each column of `scores`.
        failed_probes: Further probes, which have no template. Their genuine pairs count as errors in every rate.
        failed_gallery: Further gallery entries, likewise.
    """

    name: str
    scores: Matrix
    probes: pd.DataFrame
    gallery: pd.DataFrame
    failed_probes: pd.DataFrame = field(default_factory=create_empty_side)
    failed_gallery: pd.DataFrame = field(default_factory=create_empty_side)

    @property
    def has_failures(self) -> bool:
        """Whether a probe or a gallery entry has no template."""
        return bool(len(self.failed_probes) or len(self.failed_gallery))

    @cached_property
    def attempted_sides(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The probes and the gallery, each followed by its failures."""
        return append_rows(self.probes, self.failed_probes), append_rows(self.gallery, self.failed_gallery)

    @property
    def subjects(self) -> frozenset[str]:
        """The subjects of both `attempted_sides`."""
        return frozenset(subject for side in self.attempted_sides for subject in side["subject"])

    @cached_property
    def subject_indices(self) -> tuple[Rows, Rows, int]:
        """The subject index of each row of the two `attempted_sides`, and the subject count."""
        probes, gallery = self.attempted_sides
        indices, names = pd.concat([probes["subject"], gallery["subject"]]).factorize(sort=True)
        return indices[: len(probes)], indices[len(probes) :], len(names)

    @cached_property
    def is_genuine(self) -> NDArray[np.bool_]:
        """The mask of the genuine pairs in `scores`."""
        probes, gallery, _ = self.subject_indices
        return probes[: len(self.probes), None] == gallery[: len(self.gallery)]

    @cached_property
    def unscored_mate_counts(self) -> Rows:
        """For each attempted probe, the number of its genuine pairs that have no score."""
        probes, gallery, subject_count = self.subject_indices
        counts = np.bincount(gallery, minlength=subject_count)[probes]
        scored_counts = np.bincount(gallery[: len(self.gallery)], minlength=subject_count)[probes[: len(self.probes)]]
        return counts - np.pad(scored_counts, (0, len(self.failed_probes)))

    @cached_property
    def verification(self) -> Verification:
        """The sorted genuine and impostor scores, with -inf for each unscored genuine pair."""
        return Verification.from_scores(self.scores, self.is_genuine).add_failures(int(self.unscored_mate_counts.sum()))

    @cached_property
    def identification(self) -> Identification:
        """The rank and average precision of each attempted probe whose subject is in the attempted gallery."""
        scores = chain(self.scores, repeat(np.empty(0, np.float32), len(self.failed_probes)))
        is_genuine = chain(self.is_genuine, repeat(np.empty(0, np.bool_), len(self.failed_probes)))
        return Identification.from_scores(scores, is_genuine, self.unscored_mate_counts)

    def drop_failures(self) -> Comparison:
        """Return the comparison of the scored pairs alone, which is self if nothing failed."""
        return Comparison(self.name, self.scores, self.probes, self.gallery) if self.has_failures else self

    def compute_metrics(self) -> dict[str, Any]:
        """Return the protocol's entry in `results.json`. It has the key `failures` only if something failed."""
        probes, gallery = self.attempted_sides
        metrics = summarize_metrics(self.verification, self.identification, len(gallery))
        if self.has_failures:
            subject_count = gallery["subject"].nunique()
            metrics["failures"] = summarize_failures(
                self.verification,
                self.drop_failures().compute_metrics(),
                len(probes) * len(gallery) - self.scores.size,
                FailureCount(len(self.failed_probes), len(probes)),
                FailureCount(subject_count - self.gallery["subject"].nunique(), subject_count),
            )
        return metrics

    def compute_rates(self) -> NDArray[np.float64]:
        """Return the protocol's `RATES`, with NaN where there are too few pairs."""
        return np.array(list(get_rates(self.compute_metrics()).values()), np.float64)

    def pool_scores(self, pooling: Pooling) -> Comparison:
        """Reduce each gallery subject's scores to one column by `pooling`: `mean` or `best`. `none` returns self."""
        if pooling == "none":
            return self
        by_subject = pd.DataFrame(self.scores.T).groupby(self.gallery["subject"].to_numpy())
        scores = by_subject.mean() if pooling == "mean" else by_subject.max()
        gallery, failed_gallery = pool_gallery(self.gallery, self.failed_gallery)
        return replace(self, scores=scores.to_numpy(np.float32).T, gallery=gallery, failed_gallery=failed_gallery)


def pool_gallery(gallery: pd.DataFrame, failed_gallery: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each subject's first row of both tables, sorted by subject, with the subject as its `path`.

    A subject has failed to enroll only if it has no row in `gallery`. Text that varies within a subject is `MIXED`.
    """
    enrolled, failed = (
        mark_mixed_values(side, side["subject"].to_numpy())
        .drop_duplicates("subject")
        .sort_values("subject")
        .assign(path=lambda rows: rows["subject"])
        for side in (gallery, failed_gallery[~failed_gallery["subject"].isin(gallery["subject"])])
    )
    return enrolled, failed


def select_primary_protocol(protocols: Iterable[str], requested: str | None = None) -> str:
    """Return `requested` if given, else `all` if it is in `protocols`, else the first name.

    Raises:
        CrossfaceError: If `requested` is not in `protocols`.
    """
    names = list(protocols)
    if requested is not None and requested not in names:
        raise CrossfaceError(f"There is no protocol named {requested!r}. There are {format_examples(names, 20)}.")
    return requested or ("all" if "all" in names else names[0])


def get_protocol_rows(protocols: Sequence[Protocol]) -> Rows:
    """Return the sorted, unique sample table rows that `protocols` use."""
    sides = [rows for protocol in protocols for rows in (protocol.gallery, protocol.probes)]
    return np.unique(np.concatenate([np.empty(0, dtype=np.intp), *sides]))


def split_batches(spectra: pd.Series, batch_size: int) -> list[tuple[Rows, str]]:
    """Split the positions of `spectra` into (indices, spectrum) batches of at most `batch_size` images."""
    indices_by_spectrum = {str(spectrum): np.flatnonzero(spectra == spectrum) for spectrum in spectra.unique()}
    return [
        (indices[start : start + batch_size], name)
        for name, indices in indices_by_spectrum.items()
        for start in range(0, len(indices), batch_size)
    ]


def embed_rows(model: Model, dataset: Dataset, crops: Crops, rows: Rows, task: str) -> Matrix:
    """Embed samples in single-spectrum batches, prefetching their crops.

    Args:
        model: Computes the templates.
        dataset: Gives each row's spectrum.
        crops: The crops, indexed by sample table row.
        rows: The sample table rows to embed.
        task: The label of the progress bar.

    Returns:
        The (len(rows), model.template_size) float32 templates, in the order of `rows`.
    """
    templates = np.empty((len(rows), model.template_size), dtype=np.float32)
    spectra = dataset.table["spectrum"].iloc[rows]
    batches = split_batches(spectra, model.batch_size)
    loader = PrefetchLoader(lambda batch_spec: crops[rows[batch_spec[0]]], batches)
    with create_progress_bar(task, len(rows)) as progress_bar:
        for (indices, spectrum), batch in zip(batches, loader, strict=True):
            templates[indices] = model.embed_crops(batch, spectrum)
            progress_bar.update(len(batch))
    return templates


def compare_protocols(
    compare: Callable[[Matrix, Matrix], Matrix],
    templates: Matrix,
    dataset: Dataset,
    protocols: Sequence[Protocol],
    pooling: Pooling,
    unit: Unit = "image",
) -> Iterator[Comparison]:
    """Score the protocols lazily, one at a time.

    Args:
        compare: Maps probe and gallery templates to (probes, gallery) scores.
        templates: One template for each of `get_protocol_rows(protocols)`.
        dataset: Gives each row's metadata.
        protocols: The protocols to score.
        pooling: Passed to `Comparison.pool_scores`.
        unit: What one probe and one gallery entry are.

    Yields:
        One `Comparison` per protocol.
    """
    rows = get_protocol_rows(protocols)
    for protocol in protocols:
        probes, gallery = sides = build_sides(dataset, protocol, unit)
        scores = compare(*(side.pool_entries(templates[rows.searchsorted(side.rows)]) for side in sides))
        tables = probes.entries, gallery.entries, probes.failures, gallery.failures
        yield Comparison(protocol.name, scores, *tables).pool_scores(pooling)
