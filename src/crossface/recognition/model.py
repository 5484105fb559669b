"""The interfaces that every face matcher implements: images to templates, and pairs of templates to scores."""

import hashlib
import json
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from crossface.data.decoding.images import add_error_context
from crossface.data.faces.alignment import CropConfig, Floats
from crossface.data.faces.detection import get_detector_weights
from crossface.data.image_sources import (
    DecodeOptions,
    ImageSources,
    build_geometry,
    is_video_source,
    iter_crop_batches,
    list_images,
)
from crossface.data.spectra import THERMAL, VISIBLE, parse_spectrum
from crossface.data.thermal.intensity import DEFAULT_CAMERA, Camera
from crossface.data.whole_frames import are_whole_frames
from crossface.errors import CrossfaceError
from crossface.evaluation.protocols import split_batches
from crossface.recognition.arguments import check_finite, convert_templates, materialize_options
from crossface.recognition.camera_features import compute_camera_features
from crossface.recognition.clips import Clip, iter_track_crops, split_track
from crossface.recognition.decisions.policy import (
    CalibratedModel,
    Kind,
    Verification,
    compute_pair_thresholds,
    describe_templates,
)
from crossface.recognition.decisions.thresholds import (
    FAR,
    Threshold,
    build_fixed_threshold,
    compute_threshold,
    select_far,
)
from crossface.recognition.templates import Facts, Templates, Vectors, build_facts, collect_templates
from crossface.recognition.training_data import TrainingRecord
from crossface.recognition.video_subjects import group_clips

MAX_BLOCK_PAIRS = 2**22  # whose thresholds are computed at once


def compute_scores(probes: Vectors, gallery: Vectors) -> NDArray[np.float32]:
    """Return the (probes, gallery) inner products of two (count, size) float32 arrays, without validation."""
    return (torch.from_dlpack(probes) @ torch.from_dlpack(gallery).T).numpy()  # DLPack accepts read-only arrays


class Matcher(CalibratedModel):
    """A model or a fusion of models, as `crossface.load` returns."""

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
            The (images, template_size) float32 templates, each with its origin.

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
        return self._score_arguments(probes=probes, gallery=gallery)[0]

    def verify(
        self, probes: ArrayLike, references: ArrayLike, far: float | None = None, threshold: float | None = None
    ) -> Verification:
        """Score and decide every pair of a probe and a reference.

        Args:
            probes: `Templates` from `embed` or `Templates.load`, of any spectra. Bare arrays get no decision at a rate.
            references: Likewise.
            far: The probability that two different subjects match; 0.01 by default.
            threshold: In place of `far`, the score above which any pair matches. It states no rate.

        Returns:
            The (probes, references) `scores`, `accepted`, `decided`, `reasons`, `thresholds` and `bases`.

        Raises:
            CrossfaceError: As `compare`; or `far` is not in (0, 1), or both it and `threshold` are given.
        """
        rate = select_far(far, threshold)
        scores, sides = self._score_arguments(probes=probes, references=references)
        # float32 would round a given threshold.
        thresholds = np.empty(scores.shape, np.float32 if threshold is None else float)
        bases = np.empty(scores.shape, object)
        if threshold is not None:
            thresholds[:], bases[:] = threshold, build_fixed_threshold(threshold).basis
        else:
            first, second = (describe_templates(self, side) for side in sides)
            get_base = cache(partial(self._compute_base_threshold, rate))
            block_size = MAX_BLOCK_PAIRS // (scores.shape[1] + 1) + 1
            for rows in (slice(start, start + block_size) for start in range(0, len(scores), block_size)):
                thresholds[rows], bases[rows] = compute_pair_thresholds(self, first.select_rows(rows), second, get_base)
        return Verification(scores, scores > thresholds, ~np.isnan(thresholds), thresholds, bases)

    def threshold(self, far: float = FAR, probe: str = THERMAL, gallery: str = VISIBLE) -> Threshold:
        """Describe the base threshold for one pair of images, to which `verify` adds the pair's margin.

        Args:
            far: Target false accept rate, as a fraction.
            probe: Spectrum of the probe image.
            gallery: Spectrum of the gallery image.

        Returns:
            A threshold, whose `score` is None if the calibration data cannot support `far` for these spectra. It
            decides nothing: its `accepts`, or a comparison with its `score`, raises `CrossfaceError`.

        Raises:
            CrossfaceError: If `far` is not in (0, 1), or a spectrum is unknown.
        """
        kinds = Kind(parse_spectrum(probe)), Kind(parse_spectrum(gallery))
        return self._compute_base_threshold(far, *kinds).prevent_decisions()

    def _compute_base_threshold(self, far: float, probe: Kind, reference: Kind) -> Threshold:
        """Return the threshold at the rate `far` for one pair of templates of two kinds, without its margin."""
        composition, pooled_spectra = {(reference.spectrum, 1): 1}, [reference.spectrum] * reference.is_pooled
        return compute_threshold(
            self.impostor_distributions, far, probe.spectrum, composition, probe.is_pooled, pooled_spectra
        )

    def _score_arguments(self, **arguments: ArrayLike) -> tuple[NDArray[np.float32], list[Templates]]:
        """Return the scores of two `arguments`, which errors refer to by keyword, and both as `Templates`."""
        sides = [convert_templates(name, value, self.template_size) for name, value in arguments.items()]
        scores = compute_scores(*map(np.asarray, sides))
        # A non-finite template makes its whole row or column non-finite, so valid arguments are not read twice.
        if not (np.isfinite(scores[:1]).all() and np.isfinite(scores[:, :1]).all()):
            for name, side in zip(arguments, sides, strict=True):
                check_finite(name, side)
        return scores, sides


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
    def embed_crops(self, crops: NDArray[np.uint8], spectrum: str) -> Vectors:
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

    def get_fingerprint(self, spectrum: str) -> str:
        """See `Matcher.get_fingerprint`. It is cached, so call `clear_fingerprints` after the weights change."""
        if (part := self.select_spectrum(spectrum)) is self:
            spectrum = ""
        if spectrum not in self._fingerprints:
            self._fingerprints[spectrum] = compute_fingerprint(part)
        return self._fingerprints[spectrum]

    def clear_fingerprints(self) -> None:
        """Make `get_fingerprint` hash the current weights."""
        self._fingerprints.clear()

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        return {}

    def compute_templates(self, crops: NDArray[np.uint8], spectra: ArrayLike) -> Templates:
        """Embed any number of `crops` in batches. `spectra` is one spectrum, or one for each crop."""
        vectors, facts = np.empty((len(crops), self.template_size), np.float32), self.compute_facts(crops, spectra)
        for rows, spectrum in split_batches(pd.Series(facts["spectrum"]), self.batch_size):
            vectors[rows] = self.embed_crops(crops[rows], spectrum)
        return Templates(vectors, facts)

    def compute_facts(self, crops: NDArray[np.uint8], spectra: ArrayLike) -> Facts:
        """Return the facts of `compute_templates` alone."""
        facts = build_facts(len(crops), spectrum=spectra, frame_count=1, camera_features=compute_camera_features(crops))
        self.assign_fingerprints(facts)
        return facts

    def assign_fingerprints(self, facts: Facts) -> None:
        """Set the `model` of `facts` in place, by each row's spectrum."""
        for spectrum in set(facts["spectrum"]):
            facts["model"][facts["spectrum"] == spectrum] = self.get_fingerprint(spectrum)

    def iter_clips(
        self, file: Path, spectrum: str, camera: Camera, detector: Path | None, geometry: Floats
    ) -> Iterator[Clip]:
        """Yield one clip for each subject of each track of a video. See `iter_track_crops`."""
        for track, crops in iter_track_crops(file, spectrum, self.crop, camera, detector, geometry):
            yield from split_track(track, crops, self.compute_templates(crops, spectrum), self.view_count)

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
        geometry = build_geometry(len(images), options.get("boxes"), options.get("landmarks"))
        parts = chain(
            (self.compute_templates(crops, spectrum) for crops in batches),
            (self._embed_video(images[index], spectrum, geometry[index], options) for index in is_video.nonzero()[0]),
        )
        return collect_templates(parts, is_video.argsort(stable=True), self.template_size)

    def _embed_video(self, file: Any, spectrum: str, geometry: Floats, options: DecodeOptions) -> Templates:
        camera, weights = self.camera.apply_overrides(options.get("palette"), options.get("black_hot")), None
        detect, detector = options.get("detect"), options.get("detector")
        if np.isnan(geometry).all() and (are_whole_frames([os.fspath(file)]) if detect is None else detect):
            try:
                weights = get_detector_weights(Path(detector) if detector else None)
            except CrossfaceError as error:
                raise CrossfaceError(f"{file}: {str(error).replace('data.detector', 'detector')}") from error
        with add_error_context(file):
            clips = self.iter_clips(Path(file), spectrum, camera, weights, geometry)
            subjects = group_clips(clips, spectrum, self.impostor_distributions)
            return subjects.select_dominant_clip(file, allow_concurrent=False).pool_frames().templates


def compute_fingerprint(model: Model) -> str:
    """Return a SHA-256 of `model` without its thresholds and camera. Equal values mean comparable templates."""
    method_header, state = model.serialize()
    if "options" not in (method_header.get("head") or {}):  # tensors identify a built-in head, as in stored galleries
        method_header.pop("head", None)
    digest = hashlib.sha256(json.dumps([model.method, model.crop.model_dump(), method_header], sort_keys=True).encode())
    for name in sorted(state):
        digest.update(name.encode() + state[name].detach().cpu().numpy().tobytes())
    return digest.hexdigest()
