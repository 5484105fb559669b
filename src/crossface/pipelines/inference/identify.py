"""Search a gallery for the faces in image files."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import itemgetter

from crossface.data.image_selection import ImageSelection, build_image_table
from crossface.data.samples import BOX
from crossface.errors import CrossfaceError
from crossface.pipelines.inference.face_reader import Chunk, FaceReader
from crossface.recognition.clips import TimeSpan
from crossface.recognition.decisions.thresholds import Threshold, build_fixed_threshold, select_far
from crossface.recognition.gallery import Candidate, Gallery


@dataclass(frozen=True)
class ProbeResult:
    """The candidates for one face or one track of a video, or the error of one unusable file.

    Attributes:
        path: The image's path, as given or as in its manifest.
        threshold: The threshold that was applied to `candidates`. The base threshold if `error` is set.
        candidates: The best-scoring subjects, in descending order of score. Empty if `error` is set.
        box: The face's left, top, right and bottom in pixels, if it was detected; in a track's best frame.
        error: Why the image is unusable.
        span: When the face is seen, if it is in a video.
    """

    path: str
    threshold: Threshold
    candidates: list[Candidate] = field(default_factory=list)
    box: list[float] | None = None
    error: str | None = None
    span: TimeSpan | None = None

    @property
    def match(self) -> str | None:
        """The first candidate's subject if it is accepted, and otherwise None."""
        return self.candidates[0].subject if self.candidates and self.candidates[0].accepted else None


def identify_images(
    gallery: Gallery,
    selection: ImageSelection,
    reader: FaceReader,
    top: int = 10,
    far: float | None = None,
    threshold: float | None = None,
) -> Iterator[ProbeResult]:
    """Search `gallery` for every face in the selected images, and for every track in the selected videos.

    Args:
        gallery: The gallery to search.
        selection: The probe images. `selection.spectrum` is required.
        reader: Reads the images with the gallery's model.
        top: The maximum number of candidates per face.
        far: See `Gallery.identify`.
        threshold: Likewise.

    Returns:
        A lazy iterator over the results in image order, which reads one chunk at a time.

    Raises:
        CrossfaceError: The selection is invalid or has no spectrum, or the gallery is missing or empty.
    """
    if not (spectrum := selection.spectrum):
        raise CrossfaceError(f"Identification needs the probes' spectrum (got {spectrum!r}).")
    table, base = build_image_table(selection), gallery.threshold(spectrum, select_far(far, threshold))
    base = base if threshold is None else build_fixed_threshold(threshold)
    reader = replace(reader, allow_multiple_faces=True)

    def search_chunk(chunk: Chunk) -> list[ProbeResult]:
        searches = gallery.search_with_thresholds(reader.embed_chunk(chunk), spectrum, top, far, threshold)
        faces = chunk.faces[["path", "detect", "span", *BOX]].itertuples()
        results = [
            (index, ProbeResult(path, applied, candidates, box if detect else None, span=span))
            for (index, path, detect, span, *box), (candidates, applied) in zip(faces, searches, strict=True)
        ]
        for index, path, error in chunk.failures[["path", "error"]].itertuples():
            results.append((index, ProbeResult(path, base, error=error)))
        return [result for _, result in sorted(results, key=itemgetter(0))]

    return chain.from_iterable(map(search_chunk, reader.iter_chunks(table, "Identifying")))
