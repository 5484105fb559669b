"""The labelers of the training images, and `pseudo_labels.csv`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crossface.clustering.points import Points
from crossface.data.clips import FRAME, encode_clips, find_distinct_clips
from crossface.data.samples import Dataset, Rows
from crossface.data.spectra import VISIBLE
from crossface.defaults import Section, read_defaults, resolve_section
from crossface.errors import CrossfaceError
from crossface.evaluation.score_files import write_table
from crossface.labeling.clips import ClipLabeler
from crossface.labeling.frame_selection import FrameSelection
from crossface.labeling.pseudo_labels import MIN_IDENTITY_COUNT, ClusteringConfig, Labeling
from crossface.plugins import create_from_config

Mode = Literal["unsupervised", "semi_supervised", "supervised"]


class SubjectLabeler:
    """Labels each image with its entry of `subjects`; -1 excludes it. Raises CrossfaceError for too few subjects.

    Attributes:
        clips: An index for each image's subject and its entry of `spectra`, or -1: the groups of `select_frames`.
    """

    def __init__(self, subjects: Rows, spectra: NDArray[np.str_]) -> None:
        names, spectrum_indices = np.unique(spectra, return_inverse=True)
        self.subjects, self.spectra = subjects, spectra
        self.clips = np.where(subjects < 0, -1, subjects * len(names) + spectrum_indices)
        self.labeling, self.groups = Labeling(subjects), np.arange(len(subjects))
        if (subject_count := self.labeling.identity_count) < MIN_IDENTITY_COUNT:
            raise CrossfaceError(
                f"mode=supervised needs at least {MIN_IDENTITY_COUNT} training subjects, and the data names "
                f"{subject_count}. Fill in the subject column, or use mode=unsupervised, to which the subspace "
                "methods add a trained network as weights=RUN."
            )

    def __call__(self, embeddings: Points, join_views: object = None, cosine_scale: float = 1) -> Labeling:
        return self.labeling

    def state_dict(self) -> dict[str, Any]:
        """Return the labeler's keys of a checkpoint, which are empty."""
        return {"shares": {}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Do nothing: the labels depend on the dataset alone."""


Labeler = SubjectLabeler | ClipLabeler


def build_labeler(
    dataset: Dataset,
    mode: Mode = "unsupervised",
    clustering: Section[ClusteringConfig] = None,
    clusterer: Mapping[str, Any] | None = None,
    matcher: Mapping[str, Any] | None = None,
) -> Labeler:
    """Build the labeler of a dataset's training images. Omitted arguments are as in `crossface train`.

    Args:
        dataset: The dataset, whose subjects are not read if `mode` is "unsupervised".
        mode: Whether the labels come from clustering, from clustering and the given subjects, or from the subjects.
        clustering: `clustering.*` keys.
        clusterer: The whole `clusterer` section: `name`, and that clusterer's options.
        matcher: The whole `matcher` section, likewise.

    Raises:
        CrossfaceError: A value is invalid, or the dataset has too few training images or subjects.
    """
    table = dataset.table.iloc[dataset.get_split_rows("train")]
    spectra = table["spectrum"].to_numpy(str)
    if not len(spectra):
        raise CrossfaceError("The data has no training images. To test a model on it, use `crossface evaluate`.")
    if mode == "supervised":
        return SubjectLabeler(encode_training_subjects(dataset), spectra)
    if mode not in get_args(Mode):
        raise CrossfaceError(f"mode must be one of {', '.join(get_args(Mode))} (got {mode!r}).")
    clustering = resolve_section(ClusteringConfig, "clustering", clustering)
    estimator = None if clusterer in (None, {"name": "dbscan"}) else create_from_config("clusterer", clusterer or {})
    if estimator is not None and clustering.eps is not None:
        raise CrossfaceError("clustering.eps is DBSCAN's radius. With another clusterer, give clustering.eps=null.")
    match = partial(create_from_config, "matcher", matcher or read_defaults("matcher/mutual_best"))
    subjects = encode_training_subjects(dataset) if mode == "semi_supervised" else None
    if subjects is not None and subjects.max() < 0:
        raise CrossfaceError("mode=semi_supervised needs the subject of some training images, and the data has none.")
    return ClipLabeler(
        clustering, spectra, VISIBLE, match, estimator, encode_clips(table), subjects, find_distinct_clips(table)
    )


def restrict_labeler(labeler: Labeler, selection: FrameSelection) -> Labeler:
    """Return the labeler of the images in `selection`, from the `labeler` of all training images."""
    if not selection.is_subset:
        return labeler
    if isinstance(labeler, SubjectLabeler):
        return SubjectLabeler(labeler.subjects[selection.indices], labeler.spectra[selection.indices])
    return labeler.select_images(selection.representatives, selection.groups)


def encode_training_subjects(dataset: Dataset) -> Rows:
    """Return an index for the subject of each training image of `dataset`, and -1 where the subject is blank."""
    subjects = dataset.table["subject"].iloc[dataset.get_split_rows("train")]
    return subjects.mask(subjects == "").factorize(sort=True)[0]


def write_labels(run_directory: Path, dataset: Dataset, epoch_labels: Sequence[ArrayLike]) -> None:
    """Write `pseudo_labels.csv`, with a row for each training image and a column for each of `epoch_labels`."""
    table = dataset.table.iloc[dataset.get_split_rows("train")]
    columns = {f"epoch_{epoch}": np.asarray(labels) for epoch, labels in enumerate(epoch_labels, 1)}
    write_table(run_directory / "pseudo_labels.csv", table.filter(["path", FRAME, "spectrum"]).assign(**columns))
