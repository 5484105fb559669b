"""Search a gallery for the faces in image files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter

from crossface.data.image_selection import ImageSelection, build_image_table
from crossface.data.samples import BOX
from crossface.errors import CrossfaceError
from crossface.pipelines.inference.face_reader import DEFAULT_READER_OPTIONS, Chunk, FaceReader, ReaderOptions
from crossface.recognition.clips import TimeSpan
from crossface.recognition.gallery import Candidate, Gallery
from crossface.recognition.thresholds import FAR, Threshold, build_fixed_threshold


@dataclass(frozen=True)
class ProbeResult:
    """The candidates for one face or one track of a video, or the error of one unusable file.

    Attributes:
        path: The image's path, as given or as in its manifest.
        candidates: The best-scoring subjects, in descending order of score. Empty if `error` is set.
        box: The face's left, top, right and bottom in pixels, if it was detected; in a track's best frame.
        error: Why the image is unusable.
        threshold: The threshold that was applied to `candidates`. None if `error` is set.
        span: When the face is seen, if it is in a video.
    """

    path: str
    candidates: list[Candidate] = field(default_factory=list)
    box: list[float] | None = None
    error: str | None = None
    threshold: Threshold | None = None
    span: TimeSpan | None = None

    @property
    def match(self) -> str | None:
        """The first candidate's subject if it is accepted, and otherwise None."""
        return self.candidates[0].subject if self.candidates and self.candidates[0].accepted else None


def identify_images(
    gallery: Gallery,
    selection: ImageSelection,
    reader_options: ReaderOptions = DEFAULT_READER_OPTIONS,
    top: int = 10,
    far: float = FAR,
    threshold: float | None = None,
) -> tuple[Threshold, Iterator[ProbeResult]]:
    """Search `gallery` for every face in the selected images, and for every track in the selected videos.

    Args:
        gallery: The gallery to search.
        selection: The probe images. `selection.spectrum` is required.
        reader_options: How the images are decoded, and where unusable ones are reported.
        top: The maximum number of candidates per face.
        far: The probability that a subject who is not enrolled matches any enrolled subject.
        threshold: The score above which a candidate is accepted. If it is set, `far` is unused.

    Returns:
        The base threshold for `far`, and a lazy iterator over the results in image
        order, which reads one chunk at a time.

    Raises:
        CrossfaceError: The selection is invalid or has no spectrum, or the gallery is missing or empty.
    """
    if not (spectrum := selection.spectrum):
        raise CrossfaceError(f"Identification needs the probes' spectrum (got {spectrum!r}).")
    table, default = build_image_table(selection), gallery.threshold(spectrum, far)
    default, rate = (default, far) if threshold is None else (build_fixed_threshold(threshold), None)
    reader = FaceReader(gallery.model, reader_options, allow_multiple_faces=True)

    def iter_results() -> Iterator[ProbeResult]:
        for chunk in reader.iter_chunks(table, "Identifying"):
            templates = reader.embed_chunk(chunk)
            yield from _build_results(chunk, gallery.search_with_thresholds(templates, spectrum, top, rate, threshold))

    return default, iter_results()


def _build_results(chunk: Chunk, searches: list[tuple[list[Candidate], Threshold]]) -> list[ProbeResult]:
    """Merge the faces and the failures of `chunk` in image order."""
    faces, failures = chunk.faces, chunk.failures
    boxes = [
        box.tolist() if detect else None for box, detect in zip(faces[BOX].to_numpy(), faces["detect"], strict=True)
    ]
    results = [
        ProbeResult(path, candidates, box, threshold=threshold, span=span)
        for path, (candidates, threshold), box, span in zip(faces["path"], searches, boxes, faces["span"], strict=True)
    ]
    results += [ProbeResult(path, error=error) for path, error in zip(failures["path"], failures["error"], strict=True)]
    indexed_results = zip([*faces.index, *failures.index], results, strict=True)
    return [result for _, result in sorted(indexed_results, key=itemgetter(0))]
