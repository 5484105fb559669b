"""A persistent gallery of enrolled subjects, with 1:N search."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from safetensors.torch import load, save

from crossface.data.alignment import Floats
from crossface.data.image_sources import DecodeOptions, ImageSources, build_geometry, hash_image, list_images
from crossface.data.spectra import VISIBLE, parse_spectrum
from crossface.errors import CrossfaceError
from crossface.recognition.arguments import check_finite, convert_templates, list_subjects, materialize_options
from crossface.recognition.domain_shift import (
    SHIFTED_GALLERY,
    ReasonLogger,
    adjust_thresholds,
    check_mean_distance,
    detect_gallery_shift,
    sample_subject_rows,
    select_strictest,
)
from crossface.recognition.gallery_file import Entry, GalleryFile, normalize_subject
from crossface.recognition.lineage import ScoreHistory, find_source
from crossface.recognition.model import Model, Templates
from crossface.recognition.model_file import compute_fingerprint, deserialize_model, serialize_model, wrap_read_errors
from crossface.recognition.pooled_templates import is_pooled
from crossface.recognition.search import Index
from crossface.recognition.thresholds import (
    FAR,
    ImpostorDistribution,
    Threshold,
    build_fixed_threshold,
    compute_threshold,
)


@dataclass
class Candidate:
    """One subject in the result of a search.

    Attributes:
        subject: The name under which the subject is enrolled.
        score: The maximum over the subject's enrolled images.
        accepted: Whether the score is a match; None without a threshold that holds for the probe.
    """

    subject: str
    score: float
    accepted: bool | None


@dataclass(frozen=True)
class _SearchState:
    revision: str
    names: list[str]
    index: Index
    threshold: Callable[..., Threshold]  # `compute_threshold` for this gallery, from far and the probe's spectrum
    distributions: list[ImpostorDistribution]  # those against an enrolled spectrum
    is_shifted: bool | None  # see `detect_gallery_shift`
    cohort: Templates | None  # if `is_shifted`, one template for each of a sample of subjects
    compute_mean_distances: Callable[[Templates, str], Templates]
    mean_distance: float  # its average over a sample of subjects

    def adjust_thresholds(self, far: float, spectrum: str, probes: Templates) -> list[Threshold]:
        thresholds: dict[int, Threshold] = {}
        are_pooled = is_pooled(probes).tolist()
        for is_probe_pooled in (False, True):
            if rows := [row for row, value in enumerate(are_pooled) if value == is_probe_pooled]:
                threshold = self.threshold(far, spectrum, is_probe_pooled=is_probe_pooled)
                thresholds |= zip(rows, self._check_probes(threshold, spectrum, probes[rows]), strict=True)
        return [thresholds[row] for row in range(len(probes))]

    def _check_probes(self, threshold: Threshold, spectrum: str, probes: Templates) -> list[Threshold]:
        distributions = [distribution for distribution in self.distributions if distribution.probe == spectrum]
        medians = None if self.cohort is None else np.median(probes @ self.cohort.T, axis=1).tolist()
        sources = list(map(find_source, probes))
        thresholds = adjust_thresholds(threshold, distributions, sources, self.is_shifted, medians)
        if any(distribution.profile for distribution in distributions):
            return thresholds
        distances = self.compute_mean_distances(probes, spectrum).tolist()
        return [check_mean_distance(*pair, self.mean_distance) for pair in zip(thresholds, distances, strict=True)]


class Gallery:
    """Enrolled templates in one file, which also holds a copy of their model.

    The first search reads the templates into memory, and so does any search after the file has changed.

    Args:
        file: Path of the gallery. It is created by the first enrollment.
        model: Required for a new gallery. For an existing one it must have the stored model's fingerprint, and its
            thresholds are used. By default the stored model is loaded. A model that shares only the stored one's
            visible side (`freeze_visible=true`) can use a gallery of visible templates, and is never stored in it.
        device: Device for the stored model, if `model` is None.

    Raises:
        CrossfaceError: If `model` is a fusion or differs from the stored one, or `file` is damaged, or is missing while
            `model` is None.
    """

    def __init__(self, file: str | Path, model: Model | None = None, device: str = "auto") -> None:
        if model is not None and not isinstance(model, Model):
            raise CrossfaceError(
                "A gallery takes one model, as `crossface.load(RUN)` gives, and not a fusion "
                f"(model is a {type(model).__name__})."
            )
        self.store, self._has_external_model = GalleryFile(file), model is not None
        self._state: _SearchState | None = None
        self._is_model_checked, self._shares_only_visible = False, False
        self._history: ScoreHistory[Templates] = ScoreHistory()  # candidates' scores, and their probes
        self._reason_logger = ReasonLogger()
        self.model = model or self._load_stored_model(device)
        if model is not None and self.store.exists():
            self._check_model()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the search index: it is rebuilt from the file, and its templates must not outlive a `remove`."""
        return vars(self) | {"_state": None}

    def enroll(
        self,
        images: ImageSources,
        subjects: Iterable[str],
        spectrum: str,
        **options: Unpack[DecodeOptions],
    ) -> int:
        """Embed `images` and add those that are not yet enrolled, in one transaction.

        Args:
            images: Any iterable of images; see `Matcher.embed`.
            subjects: Any iterable with one subject name per image, in the same order.
            spectrum: Spectrum of all `images`.
            **options: Boxes, landmarks and camera options; see `DecodeOptions`.

        Returns:
            The number of images added.

        Raises:
            CrossfaceError: If an image cannot be read, or `subjects` or `spectrum` is invalid. Nothing is added.
        """
        images, options = list_images(images), materialize_options(options)
        subjects = list_subjects(subjects, len(images))
        templates = self.model.embed(images, spectrum, **options)
        geometry = build_geometry(len(images), options.get("boxes"), options.get("landmarks"))
        return self._add_templates(
            templates,
            subjects,
            spectrum,
            list(zip(map(hash_image, images), map(encode_geometry, geometry), strict=True)),
        )

    def add(self, templates: ArrayLike, subjects: Iterable[str], spectrum: str) -> int:
        """Like `enroll`, for (images, template_size) `templates` from this gallery's model."""
        rows = self._validate_templates(templates)
        keys = [(hashlib.sha256(row).digest(), b"") for row in rows]
        return self._add_templates(rows, list_subjects(subjects, len(rows)), spectrum, keys)

    def identify(
        self,
        images: ImageSources,
        spectrum: str,
        top: int = 10,
        far: float | None = None,
        threshold: float | None = None,
        **options: Unpack[DecodeOptions],
    ) -> list[list[Candidate]]:
        """Embed `images` and search the gallery for each.

        Args:
            images: Any iterable of images; see `Matcher.embed`.
            spectrum: Spectrum of all `images`.
            top: Maximum number of candidates per image.
            far: Probability that a probe of an unenrolled subject has any accepted candidate; 0.01 by default.
            threshold: In place of `far`, the score above which a candidate is accepted, whatever its camera.
            **options: Boxes, landmarks and camera options; see `DecodeOptions`.

        Returns:
            One list of candidates per image, by descending score.

        Raises:
            CrossfaceError: If the gallery is empty, an image cannot be read, `top` < 1, `far` is not in (0, 1),
                or both `far` and `threshold` are given.
        """
        return self.search(self.model.embed(images, spectrum, **options), spectrum, top, far, threshold)

    def search(
        self,
        templates: ArrayLike,
        spectrum: str,
        top: int = 10,
        far: float | None = None,
        threshold: float | None = None,
    ) -> list[list[Candidate]]:
        """Like `identify`, for (probes, template_size) `templates` from this gallery's model."""
        results = self.search_with_thresholds(templates, spectrum, top, far, threshold)
        for _, applied in results:
            self._reason_logger.log_reason(applied)
        return [candidates for candidates, _ in results]

    def search_with_thresholds(
        self,
        templates: ArrayLike,
        spectrum: str,
        top: int = 10,
        far: float | None = None,
        threshold: float | None = None,
    ) -> list[tuple[list[Candidate], Threshold]]:
        """Like `search`, and pair each probe's candidates with the threshold that was applied to them."""
        if top < 1:
            raise CrossfaceError(f"top must be at least 1 (got {top}).")
        if far is not None and threshold is not None:
            raise CrossfaceError(f"Give either far or threshold (got far={far!r} and threshold={threshold!r}).")
        state, probes, spectrum = self._load_state(), self._validate_templates(templates), parse_spectrum(spectrum)
        rankings = state.index.search(probes, top)
        if threshold is None:
            thresholds = state.adjust_thresholds(FAR if far is None else far, spectrum, probes)
        else:
            thresholds = [build_fixed_threshold(threshold)] * len(probes)
        if rankings:
            self._history.add(np.array([scores for _, scores in rankings]), probes.copy(), probes.nbytes)
        return [
            (
                [
                    Candidate(state.names[subject_index], score, applied.accepts(score))
                    for subject_index, score in zip(subject_indices.tolist(), scores.tolist(), strict=True)
                ],
                applied,
            )
            for (subject_indices, scores), applied in zip(rankings, thresholds, strict=True)
        ]

    def threshold(self, spectrum: str, far: float = FAR) -> Threshold:
        """Return the threshold at the rate `far` for probes of `spectrum` that are like the calibration images.

        Its `accepts` takes a candidate's score, and checks that candidate's probe as `identify` does.
        """
        state, spectrum = self._load_state(), parse_spectrum(spectrum)
        threshold = state.threshold(far, spectrum)
        return (
            threshold
            if threshold.score is None
            else replace(threshold, resolve=partial(self._resolve_score, far, spectrum))
        )

    def people(self) -> dict[str, dict[str, int]]:
        """Return each enrolled subject's image count by spectrum."""
        return self.store.people()

    def remove(self, subjects: Iterable[str]) -> int:
        """Delete `subjects` and return their image count. If one is unknown, raise `CrossfaceError` and delete none."""
        self._state = None
        return self.store.remove(subjects)

    def prepare_file(self) -> None:
        """Before a write, create the file if it is missing, or store the given model's thresholds and camera in it."""
        if self._has_external_model:
            header, tensors = serialize_model(self.model)
            if not self.store.exists():
                self.store.create(json.dumps(header), save(tensors))
            self._check_model()
            if header["tails"] and not self._shares_only_visible:
                self.store.set_header(json.dumps(header))
            self._has_external_model = False

    def check_enrollment(self, spectra: Iterable[str]) -> None:
        """Raise `CrossfaceError` if this model's templates of one of `spectra` would differ from the stored model's."""
        if self._shares_only_visible and (infrared := sorted(set(spectra) - {VISIBLE})):
            raise CrossfaceError(
                f"This model shares only its visible side with the model of {self.store.file}, so it cannot enroll "
                f"{' or '.join(infrared)} images there. Start a new gallery."
            )

    def _resolve_score(self, far: float, spectrum: str, score: float) -> Threshold:
        state, matches = self._state or self._load_state(), self._history.find(score)
        if not matches and not any(distribution.profile for distribution in state.distributions):
            return SHIFTED_GALLERY if state.is_shifted else state.threshold(far, spectrum)
        threshold = select_strictest(
            state.adjust_thresholds(far, spectrum, probes[[row]])[0] for probes, row, _ in matches
        )
        self._reason_logger.log_reason(threshold)
        return threshold

    def _add_templates(
        self, templates: Templates, subjects: Iterable[str], spectrum: str, keys: list[tuple[bytes, bytes]]
    ) -> int:
        spectrum = parse_spectrum(spectrum)
        entries = [Entry(normalize_subject(name), spectrum, *key) for name, key in zip(subjects, keys, strict=True)]
        self.prepare_file()
        self.check_enrollment([spectrum])
        return self.store.add(entries, templates).count(None)

    def _load_stored_model(self, device: str) -> Model:
        header, weights = self.store.read_model()
        with wrap_read_errors(self.store.file):
            parts = json.loads(header), load(weights)
        return deserialize_model(self.store.file, *parts, device)

    def _check_model(self) -> None:
        """Compare freshly computed fingerprints: a stored one could differ merely because the format changed."""
        if self._is_model_checked:
            return
        models = self._load_stored_model("cpu"), self.model
        stored, given = map(compute_fingerprint, models)
        if stored != given and len({compute_fingerprint(model.select_spectrum(VISIBLE)) for model in models}) == 1:
            self._shares_only_visible = True
            self._check_enrolled_spectra(spectrum for counts in self.people().values() for spectrum in counts)
        elif stored != given:
            raise CrossfaceError(
                f"{self.store.file} was made by another model ({stored[:12]}, and this is {given[:12]}), and their "
                "templates cannot be compared. Leave the model out to use the gallery's own, or start a new gallery."
            )
        self._is_model_checked = True

    def _check_enrolled_spectra(self, spectra: Iterable[str]) -> None:
        if self._shares_only_visible and (infrared := sorted(set(spectra) - {VISIBLE})):
            raise CrossfaceError(
                f"{self.store.file} holds {' and '.join(infrared)} templates of another model, which shares only its "
                "visible side with this one. Leave the model out to use the gallery's own, or start a new gallery."
            )

    def _validate_templates(self, templates: ArrayLike) -> Templates:
        rows = convert_templates("templates", templates, self.model.template_size)
        check_finite("templates", rows)
        return rows

    def _load_state(self) -> _SearchState:
        contents = self.store.read_contents(self.model.template_size, self._state.revision if self._state else None)
        if self._has_external_model:
            self._check_model()
        if contents is not None:
            self._check_enrolled_spectra(contents.spectra)
            if not contents.subjects:
                raise CrossfaceError(f"Nobody is enrolled in {self.store.file}.")
            subject_indices, names = pd.Index(contents.subjects).factorize(sort=True)
            counts = Counter(zip(contents.spectra, contents.subjects, strict=True))
            composition = Counter((spectrum, image_count) for (spectrum, _), image_count in counts.items())
            distributions, spectra = self.model.impostor_distributions, {spectrum for spectrum, _ in composition}
            is_shifted = detect_gallery_shift(distributions, contents.templates, subject_indices, contents.spectra)
            sample = sample_subject_rows(subject_indices)
            distances = [
                self.model.compute_mean_distances(contents.templates[rows], str(spectrum))
                for spectrum, rows in pd.Series(sample).groupby(np.array([contents.spectra[row] for row in sample]))
            ]
            pooled_spectra = {contents.spectra[row] for row in np.flatnonzero(is_pooled(contents.templates))}
            self._state = _SearchState(
                contents.revision,
                list(map(str, names)),
                Index(contents.templates, subject_indices),
                lru_cache(
                    partial(compute_threshold, distributions, composition=composition, pooled_spectra=pooled_spectra)
                ),
                [distribution for distribution in distributions if distribution.gallery in spectra],
                is_shifted,
                contents.templates[sample] if is_shifted else None,
                self.model.compute_mean_distances,
                float(np.concatenate(distances).mean()),
            )
        assert self._state is not None
        return self._state


def encode_geometry(geometry: Floats) -> bytes:
    """Encode one image's box and landmarks as rounded little-endian int32; empty if `geometry` is all NaN."""
    return b"" if np.isnan(geometry).all() else np.nan_to_num(geometry).round().astype("<i4").tobytes()
