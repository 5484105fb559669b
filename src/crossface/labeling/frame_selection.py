"""Selecting a few varied frames of each clip, subject or chain of near-duplicates to stand for all of them."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, PositiveInt

from crossface.data.cache.crops import Crops
from crossface.data.checks.near_duplicates import Descriptors, compute_distances, describe_crops, find_chains
from crossface.data.clips import encode_clips, get_frame_indices
from crossface.data.faces.head_pose import estimate_yaws
from crossface.data.samples import Dataset, Rows
from crossface.validation import ConfigModel

log = logging.getLogger(__name__)

MIN_FRAME_COUNT = 2  # of a reduced group, so that it still varies
MIN_LOWERED_LIMIT = 6  # to which `max_images` can lower `frames_per_group`
CANDIDATE_RATIO = 2  # candidates by each of time, yaw and clip, for each frame that may be selected
COVER_DISTANCE, COVER_YAW = 0.04, 10  # a selected frame covers those within this cosine distance and these degrees
COVERED_WEIGHT = 0.01  # of the distances to frames that are covered already, which only break ties


class SelectionConfig(ConfigModel):
    """The `selection` section, as `conf/recipe/adaptive.yaml` describes it. The defaults here serve stored runs."""

    frames_per_group: int | None = Field(default=None, ge=MIN_FRAME_COUNT)
    min_images: int = Field(default=0, ge=0)
    max_images: PositiveInt | None = None
    lazy_crops: bool = False


@dataclass(frozen=True)
class FrameSelection:
    """The training images that training sees. Every array has a value for each image of the training split.

    Attributes:
        representatives: The index of a selected image of the same group; its own, if the image is selected.
        groups: The index of the image's group, or -1 if the image is in no group that was reduced.
    """

    representatives: Rows
    groups: Rows

    @classmethod
    def from_all_images(cls, image_count: int) -> Self:
        """Return the selection of every one of `image_count` images."""
        return cls(np.arange(image_count), np.full(image_count, -1))

    @property
    def indices(self) -> Rows:
        """The ascending indices of the selected images."""
        return np.flatnonzero(self.representatives == np.arange(len(self.representatives)))

    @property
    def is_subset(self) -> bool:
        """Whether any image is not selected."""
        return bool(np.any(self.groups >= 0))

    def compute_digest(self) -> str | None:
        """Return a hash of the selection, or None if it has every image."""
        return hashlib.sha256(self.representatives.astype("<i8").tobytes()).hexdigest() if self.is_subset else None

    def expand_labels(self, labels: ArrayLike) -> Rows:
        """Return a label for every training image, from the `labels` of the selected ones."""
        return np.asarray(labels)[self.indices.searchsorted(self.representatives)]


def select_frames(
    dataset: Dataset, config: SelectionConfig, clips: Rows, subjects: Rows, get_crops: Callable[[Rows], Crops]
) -> FrameSelection:
    """Reduce each group of more than `config.frames_per_group` training images to its most varied frames.

    A spectrum with such a chain of near-duplicates also has its shorter chains reduced. All other images are selected.
    The result depends on the arguments alone: not on the seed, the rank or the network.

    Args:
        dataset: The dataset, whose `subject` column is not read.
        config: The `selection` section.
        clips: The known group of each training image, of one subject and spectrum. Images with -1 are grouped where
            they are near-duplicates.
        subjects: The subject index of each training image, or -1. No group gets two of them.
        get_crops: Returns crops that include some rows of the sample table. It is called at most once, for the images
            with no known group and a bounded number of each large group's.
    """
    rows = dataset.get_split_rows("train")
    if (limit := config.frames_per_group) is None or len(rows) <= config.min_images:
        return FrameSelection.from_all_images(len(rows))
    table = dataset.table.iloc[rows]
    cues = pd.DataFrame({"yaw": estimate_yaws(table), "frame": get_frame_indices(table), "clip": encode_clips(table)})
    groups = _list_large_groups(clips, limit)
    candidates = [_list_candidates(members, cues, limit) for members in groups]
    ungrouped = _list_large_groups(np.where(clips < 0, table["spectrum"].factorize()[0], -1), limit)
    if not candidates and not ungrouped:
        return FrameSelection.from_all_images(len(rows))

    described = np.sort(np.concatenate([*candidates, *ungrouped]))
    descriptors = describe_crops(get_crops(rows[described]), rows[described])
    for indices in ungrouped:
        chains = find_chains(descriptors[described.searchsorted(indices)])
        chains = _split_by_subject(chains, subjects[indices])
        if _list_large_groups(chains, limit):  # these are video frames, and a short chain is a part of a recording
            groups += [indices[members] for members in _list_large_groups(chains, MIN_FRAME_COUNT)]
    candidates += [_list_candidates(members, cues, limit) for members in groups[len(candidates) :]]
    yaws = cues["yaw"].to_numpy()
    rankings = [
        indices[_rank_frames(descriptors[described.searchsorted(indices)], yaws[indices], limit)]
        for indices in candidates
    ]

    if config.max_images is not None:
        budget, counts = config.max_images - len(rows) + sum(map(len, groups)), np.array(list(map(len, rankings)))
        while limit > MIN_LOWERED_LIMIT and np.minimum(counts, limit).sum() > budget:
            limit -= 1
    selection = FrameSelection.from_all_images(len(rows))
    for index, (members, ranking) in enumerate(zip(groups, rankings, strict=True)):
        selection.groups[members], selection.representatives[members] = index, ranking[0]
        selection.representatives[ranking[:limit]] = ranking[:limit]
    return selection


def log_selection(selection: FrameSelection) -> None:
    """Log how many images `selection` keeps, unless it keeps all."""
    if selection.is_subset:
        counts = np.bincount(selection.groups[selection.indices] + 1)
        log.info(
            "Selected %d of %d training images: %d to %d from each of %d groups of frames, and all %d others "
            "(selection.frames_per_group)",
            *(counts.sum(), len(selection.groups), counts[1:].min(), counts[1:].max(), len(counts) - 1, counts[0]),
        )


def _list_large_groups(groups: Rows, limit: int) -> list[Rows]:
    """Return the ascending indices of each value of `groups`, except -1, that occurs more than `limit` times."""
    indices = np.flatnonzero((groups >= 0) & (np.bincount(groups + 1)[groups + 1] > limit))
    indices = indices[groups[indices].argsort(kind="stable")]
    return np.split(indices, np.flatnonzero(np.diff(groups[indices])) + 1) if len(indices) else []


def _split_by_subject(chains: Rows, subjects: Rows) -> Rows:
    """Divide each of `chains` that has several `subjects`. Its images with no subject get -1."""
    table = pd.DataFrame({"chain": chains, "subject": np.where(subjects < 0, np.nan, subjects)})
    is_mixed = table.groupby("chain")["subject"].transform("nunique") > 1
    parts = table.groupby(["chain", table["subject"].where(is_mixed, 0)]).ngroup()
    return np.asarray(parts.fillna(-1), np.intp)


def _list_candidates(members: Rows, cues: pd.DataFrame, limit: int) -> Rows:
    """Return those `members` of a group that are evenly spaced in time, over its yaws, and over its clips."""

    def sample_indices(indices: Rows) -> Rows:
        return indices[np.linspace(0, len(indices) - 1, min(len(indices), CANDIDATE_RATIO * limit)).astype(np.intp)]

    yaws, frames, clips = (cues[name].to_numpy()[members] for name in ("yaw", "frame", "clip"))
    by_yaw, by_clip = (np.unique(values, return_index=True)[1] for values in (yaws, clips))  # yaws are whole degrees
    return members[np.unique(np.concatenate(list(map(sample_indices, (np.lexsort((frames, clips)), by_yaw, by_clip)))))]


def _rank_frames(descriptors: Descriptors, yaws: NDArray[np.float64], limit: int) -> list[int]:
    """Return the indices of at most `limit` frames, each of which most lowers the distance of all to a selected one.

    The ranking ends once every frame is covered. Unlike farthest points, it puts a frequent view before an outlier.
    """
    turns = np.nan_to_num(yaws[:, None] - yaws) / COVER_YAW
    distances = np.maximum(compute_distances(descriptors), COVER_DISTANCE * turns**2).astype(np.float64)
    distances = distances.clip(min=COVER_DISTANCE) + COVERED_WEIGHT * distances
    ranking: list[int] = []
    nearest, max_covered = np.full(len(distances), np.inf), (1 + COVERED_WEIGHT) * COVER_DISTANCE
    while len(ranking) < MIN_FRAME_COUNT or (len(ranking) < limit and nearest.max() > max_covered):
        costs = np.minimum(distances, nearest[:, None]).sum(0)
        costs[ranking] = np.inf
        ranking.append(int(costs.argmin()))
        nearest = np.minimum(nearest, distances[ranking[-1]])
    return ranking
