"""What the dataset says about the training images, as opposed to what a labeler infers from their embeddings."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from crossface.data.samples import Dataset, Rows
from crossface.labeling.frame_selection import FrameSelection


@dataclass(frozen=True)
class Annotations:
    """The facts that a labeler may use. All arrays but `distinct_clips` are (images,).

    Attributes:
        spectra: The spectrum name of each image.
        clips: The index of each image's clip, which has one spectrum and one subject; -1 for none.
        subjects: The index of each image's subject; -1 where it is unknown, or `mode` does not read it.
        distinct_clips: (pairs, 2) clips that were seen at once, and so show different subjects.
        frame_counts: The number of frames that each image stands for, as `clustering.min_samples` counts them.
    """

    spectra: NDArray[np.str_]
    clips: Rows
    subjects: Rows
    distinct_clips: Rows
    frame_counts: Rows

    @classmethod
    def from_spectra(cls, spectra: NDArray[np.str_], **fields: Any) -> Self:
        """Return the annotations of images of which only `spectra` and the given `fields` are known."""
        unknown = np.full(len(spectra), -1)
        return replace(cls(spectra, unknown, unknown, np.empty((0, 2), np.intp), np.ones_like(unknown)), **fields)

    def select_images(self, selection: FrameSelection) -> Self:
        """Return the annotations of the images in `selection`.

        The images of a reduced group that have no clip become one, which has the subject that any of them has.
        """
        groups, (indices, frame_counts) = selection.groups, np.unique(selection.representatives, return_counts=True)
        clips = np.where((self.clips < 0) & (groups >= 0), self.clips.max() + 1 + groups, self.clips)
        group_subjects = np.full(groups.max() + 2, -1)
        np.maximum.at(group_subjects, groups, self.subjects)
        subjects = np.where(groups < 0, self.subjects, group_subjects[groups])
        return type(self)(self.spectra[indices], clips[indices], subjects[indices], self.distinct_clips, frame_counts)


def encode_training_subjects(dataset: Dataset) -> Rows:
    """Return an index for the subject of each training image of `dataset`, and -1 where the subject is blank."""
    subjects = dataset.table["subject"].iloc[dataset.get_split_rows("train")]
    return subjects.mask(subjects == "").factorize(sort=True)[0]
