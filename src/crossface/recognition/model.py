"""The interfaces that every face matcher implements: images to templates, and pairs of templates to scores."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from crossface.data.alignment import CropConfig, Floats
from crossface.data.detection import get_detector_weights
from crossface.data.frames import are_whole_frames
from crossface.data.image_sources import (
    DecodeOptions,
    ImageSources,
    build_geometry,
    is_video_source,
    iter_crop_batches,
    list_images,
)
from crossface.data.images import add_error_context
from crossface.data.intensity import DEFAULT_CAMERA, Camera
from crossface.data.spectra import THERMAL, VISIBLE, parse_spectrum
from crossface.errors import CrossfaceError
from crossface.recognition.arguments import check_finite, convert_templates, materialize_options
from crossface.recognition.clips import iter_clips
from crossface.recognition.domain_shift import PairResolver, PairThresholds, ReasonLogger
from crossface.recognition.lineage import ScoreHistory, record_sources
from crossface.recognition.thresholds import FAR, ImpostorDistribution, Threshold, compute_threshold
from crossface.recognition.training_data import TrainingRecord
from crossface.recognition.video_subjects import group_clips

Templates = NDArray[np.float32]


def compute_scores(probes: Templates, gallery: Templates) -> NDArray[np.float32]:
    """Return the (probes, gallery) inner products of two (count, size) float32 arrays, without validation."""
    probe_rows, gallery_rows = (torch.as_tensor(np.require(rows, requirements="W")) for rows in (probes, gallery))
    return (probe_rows @ gallery_rows.T).numpy()


class Matcher(ABC):
    """A model or a fusion of models, as `crossface.load` returns."""

    impostor_distributions: Sequence[ImpostorDistribution] = ()

    @property
    @abstractmethod
    def template_size(self) -> int:
        """The length of a template."""

    @abstractmethod
    def embed(self, images: ImageSources, spectrum: str, **options: Unpack[DecodeOptions]) -> Templates:
        """Compute the template of each image.

        Args:
            images: Any iterable of paths, Pillow images, or grayscale or RGB arrays; or one such image. The path of a
                video or a multi-page TIFF gives one template, pooled from its frames.
            spectrum: Spectrum of all `images`, such as "visible" or "thermal".
            **options: Boxes, landmarks and camera options; see `DecodeOptions`.

        Returns:
            (images, template_size) float32 templates.

        Raises:
            CrossfaceError: If an image cannot be read, a video shows several people, or `spectrum` or an option is
                invalid.
        """

    def compare(self, probes: ArrayLike, gallery: ArrayLike) -> NDArray[np.float32]:
        """Score every pair of a probe and a gallery template.

        Args:
            probes: (probes, template_size) templates, as any array-like of real numbers.
            gallery: (gallery, template_size) templates, likewise.

        Returns:
            The (probes, gallery) float32 inner products. Higher is more similar.

        Raises:
            CrossfaceError: If an argument has another shape, or holds NaN or infinity.
        """
        probe_rows = convert_templates("probes", probes, self.template_size)
        gallery_rows = convert_templates("gallery", gallery, self.template_size)
        scores = compute_scores(probe_rows, gallery_rows)
        # A non-finite template makes its whole row or column non-finite, so valid arguments are not read twice.
        if not (np.isfinite(scores[:1]).all() and np.isfinite(scores[:, :1]).all()):
            check_finite("probes", probe_rows)
            check_finite("gallery", gallery_rows)
        if self.impostor_distributions:
            self._history.add(scores, (probe_rows, gallery_rows), probe_rows.nbytes + gallery_rows.nbytes)
        return scores

    def threshold(self, far: float = FAR, probe: str = THERMAL, gallery: str = VISIBLE) -> Threshold:
        """Compute the decision threshold for one pair of images.

        Args:
            far: Target false accept rate, as a fraction.
            probe: Spectrum of the probe image.
            gallery: Spectrum of the gallery image.

        Returns:
            A threshold, whose `score` is None if the calibration data cannot support `far` for these spectra.
            Its `accepts` takes a score from `compare`, and checks that the probe is like the calibration images.

        Raises:
            CrossfaceError: If `far` is not in (0, 1), or a spectrum is unknown.
        """
        probe, gallery = parse_spectrum(probe), parse_spectrum(gallery)
        threshold = compute_threshold(self.impostor_distributions, far, probe, {(gallery, 1): 1})
        for item in self.impostor_distributions:
            if (item.probe, item.gallery) == (probe, gallery) and threshold.score is not None:
                compute = PairThresholds(item, far)
                resolve = PairResolver(compute, item, self._history, self.compute_mean_distances, self._reason_logger)
                return replace(threshold, resolve=resolve)
        return threshold

    def compute_mean_distances(self, templates: Templates, spectrum: str) -> NDArray[np.float32]:
        """Return how far each of the (count, template_size) `templates` points away from the mean of `spectrum`.

        An image unlike the training images lacks what they share, so centering leaves the negated mean in its
        template. The (count,) result is in standard deviations of the training templates; zero if that is unknown.
        """
        return np.zeros(len(templates), np.float32)

    @cached_property
    def _history(self) -> ScoreHistory[tuple[Templates, Templates]]:
        return ScoreHistory()

    @cached_property
    def _reason_logger(self) -> ReasonLogger:
        return ReasonLogger()


class Model(Matcher):
    """One trained model. Its scores are in [-1, 1]."""

    method: str
    crop: CropConfig
    training_data: Sequence[TrainingRecord] = ()  # empty in models of format 4 and earlier
    camera: Camera = DEFAULT_CAMERA  # the camera options of its training or calibration data

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The number of crops to pass to `embed_crops` at once."""

    @property
    @abstractmethod
    def mean_cohort_spread(self) -> float:
        """The mean cohort spread of the training images, or 0 without a cohort."""

    @property
    @abstractmethod
    def description(self) -> str:
        """A one-line summary of the architecture, for reports."""

    @abstractmethod
    def embed_crops(self, crops: NDArray[np.uint8], spectrum: str) -> Templates:
        """Map one batch of (batch, height, width, 3) `crops` of `spectrum` to (batch, template_size) templates."""

    @abstractmethod
    def embed_uncentered(self, crops: NDArray[np.uint8], spectrum: str) -> Tensor:
        """Map `crops` of `spectrum` to (batch, features) rows, whose mean over many subjects is `recenter`'s input."""

    @abstractmethod
    def recenter(self, means: Mapping[str, Tensor]) -> Self:
        """Return a model with `means` (by spectrum) in place of its own, its `training_data`, and no thresholds."""

    @abstractmethod
    def serialize(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the method's entries of the model file's header, and its tensors by name."""

    def prepare_calibration(self, templates: Templates, spectra: NDArray[np.str_]) -> Templates:
        """Return the templates to fit thresholds to, given those of the calibration images and their `spectra`."""
        return templates

    def select_spectrum(self, spectrum: str) -> Self:
        """Return the part of this model that embeds `spectrum`. Equal parts give comparable templates of it."""
        return self

    def crops(self, images: ImageSources, spectrum: str, **options: Unpack[DecodeOptions]) -> NDArray[np.uint8]:
        """Return the (images, height, width, 3) uint8 model inputs. As `embed`, but refuses a video."""
        batches = iter_crop_batches(images, spectrum, self.crop, self.camera, self.batch_size, **options)
        return np.concatenate([np.empty((0, *self.crop.shape, 3), np.uint8), *batches])

    def embed(self, images: ImageSources, spectrum: str, **options: Unpack[DecodeOptions]) -> Templates:
        """Return (images, template_size) templates, computed in batches; see `Matcher.embed`."""
        images, options, spectrum = list_images(images), materialize_options(options), parse_spectrum(spectrum)
        is_video = np.array(list(map(is_video_source, images)), bool)
        indices = np.flatnonzero(~is_video).tolist()
        batches = iter_crop_batches(images, spectrum, self.crop, self.camera, self.batch_size, indices, **options)
        templates = np.empty((len(images), self.template_size), dtype=np.float32)
        for batch_index, crops in enumerate(batches):
            rows = indices[(start := batch_index * self.batch_size) : start + len(crops)]
            templates[rows] = self.embed_crops(crops, spectrum)
            record_sources(templates[rows], crops, spectrum)
        if is_video.any():
            geometry = build_geometry(len(images), options.get("boxes"), options.get("landmarks"))
            for index in np.flatnonzero(is_video):
                with add_error_context(file := Path(images[index])):  # type: ignore[arg-type]
                    templates[index] = self._embed_video(file, spectrum, geometry[index], options)
        return templates

    def _embed_video(self, file: Path, spectrum: str, geometry: Floats, options: DecodeOptions) -> Templates:
        camera, weights = self.camera.apply_overrides(options.get("palette"), options.get("black_hot")), None
        detect, detector = options.get("detect"), options.get("detector")
        if np.isnan(geometry).all() and (are_whole_frames([str(file)]) if detect is None else detect):
            try:
                weights = get_detector_weights(Path(detector) if detector else None)
            except CrossfaceError as error:
                raise CrossfaceError(f"{file}: {str(error).replace('data.detector', 'detector')}") from error
        clips = iter_clips(self, file, spectrum, camera, weights, geometry)
        subjects = group_clips(clips, spectrum, self.impostor_distributions)
        return subjects.select_dominant_clip(file, allow_concurrent=False).pool_frames(spectrum)
