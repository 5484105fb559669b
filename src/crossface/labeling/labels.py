"""The labeler of the training images, which is a list of stages, and `pseudo_labels.csv`."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from crossface.clustering.dbscan import NOISE
from crossface.clustering.groups import fill_missing_clips
from crossface.data.clips import FRAME, encode_clips, find_distinct_clips
from crossface.data.samples import Dataset, Rows
from crossface.defaults import Section, read_defaults, resolve_section
from crossface.errors import CrossfaceError
from crossface.evaluation.score_files import write_table
from crossface.labeling.annotations import Annotations, encode_training_subjects
from crossface.labeling.cluster_stage import ClusterStage, sort_groups
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.labeling.frame_selection import FrameSelection
from crossface.labeling.pseudo_labels import MIN_IDENTITY_COUNT, ClusteringConfig, Labeling
from crossface.labeling.stages import (
    PluginStage,
    Stage,
    apply_subjects,
    join_turned_identities,
    merge_identities,
    separate_distinct_clips,
)
from crossface.plugins import BUILT_IN, create_from_config

Mode = Literal["unsupervised", "semi_supervised", "supervised"]


@dataclass(frozen=True)
class Labeler:
    """Labels the training images by applying `stages` in turn, starting from no labels.

    Attributes:
        annotations: What is known about the images.
        stages: Each takes the embedded images, `annotations` and the `Labeling` so far, and returns the next one.
    """

    annotations: Annotations
    stages: list[Stage]

    def __call__(self, images: EmbeddedImages) -> Labeling:
        labeling = Labeling(np.full(len(images.spectra), NOISE), groups=self.groups)
        for stage in self.stages:
            labeling = stage(images, self.annotations, labeling)
        return labeling

    @property
    def groups(self) -> Rows:
        """The index of each image's clip, or of the group of frames that a `ClusterStage` has inferred."""
        inferred = next((stage.groups for stage in self.stages if isinstance(stage, ClusterStage)), None)
        return sort_groups(fill_missing_clips(self.annotations.clips)) if inferred is None else inferred

    def select_images(self, selection: FrameSelection) -> Labeler:
        """Return a labeler of the images in `selection`, with copies of the stages."""
        return Labeler(self.annotations.select_images(selection), list(map(copy, self.stages)))

    def state_dict(self) -> dict[str, Any]:
        """Return the stages' keys of a checkpoint."""
        states = [stage.state_dict() for stage in self.stages if hasattr(stage, "state_dict")]
        return {key: value for state in states for key, value in state.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`."""
        for stage in self.stages:
            if hasattr(stage, "load_state_dict"):
                stage.load_state_dict(state_dict)


def build_labeler(
    dataset: Dataset,
    mode: Mode = "unsupervised",
    clustering: Section[ClusteringConfig] = None,
    clusterer: Mapping[str, Any] | None = None,
    matcher: Mapping[str, Any] | None = None,
    labeler: Mapping[str, Any] | None = None,
) -> Labeler:
    """Build the labeler of a dataset's training images. Omitted arguments are as in `crossface train`.

    Args:
        dataset: The dataset, whose subjects are not read if `mode` is "unsupervised".
        mode: Whether the labels come from clustering, from clustering and the given subjects, or from the subjects.
        clustering: `clustering.*` keys.
        clusterer: The whole `clusterer` section: `name`, and that clusterer's options.
        matcher: The whole `matcher` section, likewise.
        labeler: The whole `labeler` section, likewise. A plug-in replaces all that the previous three configure.

    Returns:
        A labeler, whose list of `stages` may be changed before training.

    Raises:
        CrossfaceError: A value is invalid, or the dataset has too few training images or subjects.
    """
    annotations = _read_annotations(dataset, mode)
    stages: list[Stage]
    if mode == "supervised":
        stages = []
    elif labeler not in (None, BUILT_IN):
        stages = [PluginStage(create_from_config("labeler", labeler or {}))]
    else:
        config = resolve_section(ClusteringConfig, "clustering", clustering)
        stages = [
            _build_cluster_stage(annotations, config, clusterer, matcher),
            *[merge_identities] * config.merge_identities,
            *[join_turned_identities] * config.join_views,
            separate_distinct_clips,
        ]
    return Labeler(annotations, stages if mode == "unsupervised" else [*stages, apply_subjects])


def write_labels(run_directory: Path, dataset: Dataset, epoch_labels: Sequence[ArrayLike]) -> None:
    """Write `pseudo_labels.csv`, with a row for each training image and a column for each of `epoch_labels`."""
    table = dataset.table.iloc[dataset.get_split_rows("train")]
    columns = {f"epoch_{epoch}": np.asarray(labels) for epoch, labels in enumerate(epoch_labels, 1)}
    write_table(run_directory / "pseudo_labels.csv", table.filter(["path", FRAME, "spectrum"]).assign(**columns))


def _read_annotations(dataset: Dataset, mode: Mode) -> Annotations:
    if mode not in get_args(Mode):
        raise CrossfaceError(f"mode must be one of {', '.join(get_args(Mode))} (got {mode!r}).")
    table = dataset.table.iloc[dataset.get_split_rows("train")]
    if not len(spectra := table["spectrum"].to_numpy(str)):
        raise CrossfaceError("The data has no training images. To test a model on it, use `crossface evaluate`.")
    subjects = np.full(len(table), -1) if mode == "unsupervised" else encode_training_subjects(dataset)
    if mode == "supervised":
        if subjects.max() + 1 < MIN_IDENTITY_COUNT:
            raise CrossfaceError(
                f"mode=supervised needs at least {MIN_IDENTITY_COUNT} training subjects, and the data names "
                f"{subjects.max() + 1}. Fill in the subject column, or use mode=unsupervised, to which the subspace "
                "methods add a trained network as weights=RUN."
            )
        names, spectrum_indices = np.unique(spectra, return_inverse=True)
        clips = np.where(subjects < 0, -1, subjects * len(names) + spectrum_indices)  # a subject in one spectrum
        return Annotations.from_spectra(spectra, clips=clips, subjects=subjects)
    if mode == "semi_supervised" and subjects.max() < 0:
        raise CrossfaceError("mode=semi_supervised needs the subject of some training images, and the data has none.")
    return Annotations.from_spectra(
        spectra, clips=encode_clips(table), subjects=subjects, distinct_clips=find_distinct_clips(table)
    )


def _build_cluster_stage(
    annotations: Annotations,
    config: ClusteringConfig,
    clusterer: Mapping[str, Any] | None,
    matcher: Mapping[str, Any] | None,
) -> ClusterStage:
    estimator = None if clusterer in (None, {"name": "dbscan"}) else create_from_config("clusterer", clusterer or {})
    if estimator is not None and config.eps is not None:
        raise CrossfaceError("clustering.eps is DBSCAN's radius. With another clusterer, give clustering.eps=null.")
    match = partial(create_from_config, "matcher", matcher or read_defaults("matcher/mutual_best"))
    stage = ClusterStage(config, match, estimator)
    stage.build_group_labeler(annotations, sort_groups(fill_missing_clips(annotations.clips)))  # fails before cropping
    return stage
