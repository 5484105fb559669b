"""The subjects of a video: its tracks grouped by similarity, and the one subject that the video stands for."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from crossface.data.decoding.frame_sampling import MAX_FRAME_COUNT
from crossface.data.decoding.images import ImageError
from crossface.data.faces.dominance import Prominence, find_dominant_face
from crossface.data.spectra import VISIBLE
from crossface.evaluation.pooling import pool_templates
from crossface.recognition.clips import Clip, TimeSpan
from crossface.recognition.decisions.thresholds import ImpostorDistribution
from crossface.recognition.templates import Templates

log = logging.getLogger(__name__)

MAX_CLIP_COUNT = 32  # subjects whose frames stay in memory
# Two tracks are one subject above both a cosine and the score at LINK_FAR, if the model has one.
MIN_VISIBLE_COSINE, MIN_INFRARED_COSINE, LINK_FAR = 0.6, 0.45, 0.001
HINT = "Trim or crop the video to one person, or give that person's box."


@dataclass
class VideoSubjects:
    """The result of `group_clips`.

    Attributes:
        clips: One for each of the `MAX_CLIP_COUNT` most prominent subjects.
        others: The prominence of each further subject.
        has_concurrent_tracks: Whether two faces were ever seen at once.
    """

    clips: list[Clip] = field(default_factory=list)
    others: list[Prominence] = field(default_factory=list)
    has_concurrent_tracks: bool = False

    def select_dominant_clip(self, path: object, allow_concurrent: bool = True) -> Clip:
        """Return the only subject's clip, or that of a subject who clearly dominates, which is logged under `path`.

        Raises:
            ImageError: If no subject dominates, or two are seen at once and `allow_concurrent` is False.
        """
        faces = [*(clip.prominence for clip in self.clips), *self.others]
        if self.has_concurrent_tracks and not allow_concurrent:
            raise ImageError("The video shows several people at once", f"{HINT} `crossface identify` follows each.")
        if (index := find_dominant_face(faces)) is None or index >= len(self.clips):
            raise ImageError(
                f"The video shows {len(faces)} faces that may be different people, and none dominates", HINT
            )
        span = self.clips[index].span
        if len(faces) > 1:
            message = "%s: Using the dominant one of %d faces, which is seen from %.1f to %.1f s."
            log.info(message, path, len(faces), span.start_time, span.end_time)
        return self.clips[index]


def group_clips(clips: Iterable[Clip], spectrum: str, distributions: Sequence[ImpostorDistribution]) -> VideoSubjects:
    """Merge the `clips` of one video that were never seen at once and clearly show one subject, in bounded memory.

    Args:
        clips: From `Model.iter_clips`.
        spectrum: The video's spectrum.
        distributions: The model's impostor distributions, which may be empty.
    """
    reference = next((item for item in distributions if item.probe == item.gallery == spectrum), None)
    min_score = reference.interpolate_score(LINK_FAR) if reference else 0
    min_cosine = MIN_VISIBLE_COSINE if spectrum == VISIBLE else MIN_INFRARED_COSINE
    subjects, seen_indices = VideoSubjects(), set[int]()

    def compute_link_strength(first: Clip, second: Clip) -> float:
        """Return the cosine of two clips' templates, or 0 if they are not to be merged."""
        left, right = (pool_templates(clip.templates, clip.qualities) for clip in (first, second))
        cosine = float(left @ right / (np.linalg.norm(left) * np.linalg.norm(right) or 1))
        is_linked = cosine > min_cosine and left @ right > min_score
        return cosine if is_linked and first.track_indices.isdisjoint(second.concurrent_indices) else 0

    for clip in clips:
        subjects.has_concurrent_tracks |= not seen_indices.isdisjoint(clip.concurrent_indices)
        seen_indices |= clip.track_indices
        merged = clip  # a merged clip may match subjects that neither of its parts did
        while any(strengths := [compute_link_strength(other, merged) for other in subjects.clips]):
            merged = _merge_clips(subjects.clips.pop(int(np.argmax(strengths))), merged)
        subjects.clips.append(merged)
        subjects.clips.sort(key=lambda item: -item.prominence.weight)
        if len(subjects.clips) > MAX_CLIP_COUNT:
            subjects.others.append(subjects.clips.pop().prominence)
    return subjects


def _merge_clips(*clips: Clip) -> Clip:
    """Keep the `MAX_FRAME_COUNT` best frames of `clips`."""
    qualities = np.concatenate([clip.qualities for clip in clips])
    kept = np.argsort(-qualities, kind="stable")[:MAX_FRAME_COUNT]
    durations = [clip.prominence.duration for clip in clips]
    side, offset, _ = np.average([clip.prominence for clip in clips], axis=0, weights=durations).tolist()
    return Clip(
        np.concatenate([clip.crops for clip in clips])[kept],
        cast(Templates, np.concatenate([clip.templates for clip in clips]))[kept],
        qualities[kept],
        max(clips, key=lambda clip: clip.qualities.max()).box,
        TimeSpan(min(clip.span.start_time for clip in clips), max(clip.span.end_time for clip in clips), len(kept)),
        Prominence(side, offset, sum(durations)),
        frozenset().union(*(clip.track_indices for clip in clips)),
        frozenset().union(*(clip.concurrent_indices for clip in clips)),
    )
