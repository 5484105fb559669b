"""Decode, crop and embed the faces of an image table in chunks, without using the cache."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, groupby
from pathlib import Path
from typing import Any, cast

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.data.decoding.images import ImageError, decode_image
from crossface.data.decoding.video_formats import is_video
from crossface.data.faces.alignment import Floats
from crossface.data.faces.detection import get_detector_weights
from crossface.data.faces.face_checks import Face
from crossface.data.faces.face_extraction import extract_faces
from crossface.data.samples import BOX, GEOMETRY, LANDMARKS
from crossface.errors import CrossfaceError
from crossface.recognition.clips import Clip
from crossface.recognition.model import Model
from crossface.recognition.templates import Templates, collect_templates
from crossface.recognition.video_subjects import group_clips
from crossface.reporting.terminal import format_count
from crossface.runtime.hardware import configure_allocator
from crossface.runtime.progress import create_progress_bar
from crossface.validation import wrap_validation_errors

log = logging.getLogger(__name__)

CHUNK_SIZE = 256  # images; enrollment commits after each chunk


@dataclass(frozen=True)
class Chunk:
    """The faces of up to `CHUNK_SIZE` images, or of one video. Both tables keep the index of the image table.

    Attributes:
        faces: One image-table row per face, with the detected box where detection ran. `clip_index` numbers a video's
            clips from 0, and `span` is their `TimeSpan`, or None for an image.
        crops: The faces' crops, as (faces, height, width, 3). Empty for pooled clips.
        failures: The rows of unusable images, with the message in an `error` column.
        templates: For a video, the faces' (faces, template_size) templates, which are computed as it is read.
    """

    faces: pd.DataFrame
    crops: NDArray[np.uint8]
    failures: pd.DataFrame
    templates: Templates | None = None


@dataclass
class FaceReader:
    """Reads the faces of a `build_image_table` table. An unusable image is reported and skipped.

    Attributes:
        model: Provides the crop config, the default camera and the embedding.
        detector: YuNet's ONNX file. With None, it is downloaded when first needed.
        palette: The false-color palette. With None, that of the model's camera.
        black_hot: Whether darker pixels are hotter. With None, as for the model's camera.
        on_error: Called once per unusable image, with its path and the error message.
        allow_multiple_faces: Return every detected face or track. Otherwise only the dominant one, and an image or a
            video without one is unusable.
        pool_frames: Return a clip as one face. Otherwise each of its frames is one, and a video without a subject gives
            the clips of all its subjects.
        failed_files: The unusable files so far. A copy from `dataclasses.replace` shares the set.

    Raises:
        CrossfaceError: `palette` is invalid.
    """

    model: Model
    detector: Path | None = None
    palette: str | None = None
    black_hot: bool | None = None
    on_error: Callable[[str, str], None] = field(default=partial(log.error, "%s: %s"))
    allow_multiple_faces: bool = False
    pool_frames: bool = True
    failed_files: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        configure_allocator()
        with wrap_validation_errors():
            self.camera = self.model.camera.apply_overrides(self.palette, self.black_hot)

    def check_failures(self) -> None:
        """Raise `CrossfaceError` if an image was unusable."""
        if self.failed_files:
            raise CrossfaceError(f"{format_count(len(self.failed_files), 'image')} could not be used, as listed above.")

    def iter_chunks(self, table: pd.DataFrame, description: str) -> Iterator[Chunk]:
        """Yield the chunks of `table` in row order, under a progress bar labeled `description`.

        Raises:
            CrossfaceError: A row requests detection, and the detector's weights are unavailable.
        """
        if table["detect"].any():
            try:
                self.detector = get_detector_weights(self.detector)
            except CrossfaceError as error:
                raise CrossfaceError(f"{error} If the images are face crops, add --cropped.") from error
        are_videos = list(map(is_video, table["file"]))
        with (
            ThreadPoolExecutor(joblib.cpu_count()) as pool,
            create_progress_bar(
                description, len(table), show=len(table) > CHUNK_SIZE or sum(are_videos) > 1
            ) as progress_bar,
        ):
            for has_videos, positions in groupby(range(len(table)), are_videos.__getitem__):
                for batch in batched(positions, 1 if has_videos else CHUNK_SIZE, strict=False):
                    rows = table.iloc[list(batch)]
                    yield self._read_video(rows) if has_videos else self._read_images(rows, pool)
                    progress_bar.update(len(rows))

    def embed_chunk(self, chunk: Chunk) -> Templates:
        """Return the (faces, template_size) templates of `chunk`, with their paths and subjects."""
        faces, templates = chunk.faces, chunk.templates
        if templates is None:
            templates = self.model.compute_templates(chunk.crops, faces["spectrum"])
        templates.facts["path"], templates.facts["subject"] = faces["path"], faces["subject"]
        return templates

    def embed_table(self, table: pd.DataFrame) -> Templates:
        """Return the templates of the usable rows of `table`. Each needs one face."""
        parts = map(self.embed_chunk, self.iter_chunks(table, "Embedding"))
        return collect_templates(parts, np.arange(len(table)), self.model.template_size)

    def _read_images(self, rows: pd.DataFrame, pool: ThreadPoolExecutor) -> Chunk:
        columns = rows["file"], rows["path"], rows["spectrum"], rows[GEOMETRY].to_numpy(float), rows["detect"]
        return self._build_chunk(rows, list(pool.map(self._read_faces, *columns)))

    def _read_video(self, rows: pd.DataFrame) -> Chunk:
        """Read the video of the only one of `rows` to its end, since a truncated one gives no face."""
        try:
            clips = [clip.pool_frames() if self.pool_frames else clip for clip in self._iter_clips(rows.iloc[0])]
        except ImageError as error:
            return self._build_chunk(rows, [str(error)])
        if self.pool_frames:
            clips.sort(key=lambda clip: (clip.span.start_time, clip.box[0]))
        indices = [index for index, clip in enumerate(clips) for _ in clip.templates]
        spans: list[Any] = [clips[index].span for index in indices]
        faces = rows.iloc[[0] * len(indices)].assign(clip_index=indices, span=spans)
        faces[BOX] = np.array([clips[index].box for index in indices])
        templates = cast(Templates, np.concatenate([clip.templates for clip in clips]))
        return Chunk(faces, np.concatenate([clip.crops for clip in clips]), rows.iloc[:0].assign(error=""), templates)

    def _iter_clips(self, row: pd.Series) -> Iterator[Clip]:
        detector, geometry = self.detector if row["detect"] else None, row[GEOMETRY].to_numpy(float)
        clips = self.model.iter_clips(Path(row["file"]), row["spectrum"], self.camera, detector, geometry)
        if self.allow_multiple_faces:
            return clips
        subjects = group_clips(clips, row["spectrum"], self.model.impostor_distributions)
        needs_one_subject = self.pool_frames or row["subject"]
        return iter([subjects.select_dominant_clip(row["path"])] if needs_one_subject else subjects.clips)

    def _read_faces(self, file: str, path: str, spectrum: str, geometry: Floats, detect: bool) -> list[Face] | str:
        """Return the usable faces of `file` from left to right, or an error message."""
        try:
            return extract_faces(
                decode_image(Path(file), spectrum),
                spectrum,
                self.model.crop,
                self.camera,
                geometry,
                self.detector if detect else None,
                label=path,
                crop_option="--cropped",
                allow_multiple_faces=self.allow_multiple_faces,
            )
        except ImageError as error:
            return str(error)

    def _build_chunk(self, rows: pd.DataFrame, results: list[list[Face] | str]) -> Chunk:
        errors = {index: result for index, result in enumerate(results) if isinstance(result, str)}
        failures = rows.iloc[list(errors)].assign(error=list(errors.values()))
        for file, path, message in failures[["file", "path", "error"]].to_numpy():
            if file not in self.failed_files:  # calibration reads a labeled image twice
                self.failed_files.add(file)
                self.on_error(path, message)
        found = [
            (index, face) for index, result in enumerate(results) if not isinstance(result, str) for face in result
        ]
        faces = rows.iloc[[index for index, _ in found]].assign(clip_index=0, span=None)
        faces[BOX] = np.array([face.geometry[len(LANDMARKS) :] for _, face in found]).reshape(-1, len(BOX))
        return Chunk(faces, np.array([face.crop for _, face in found], np.uint8), failures)
