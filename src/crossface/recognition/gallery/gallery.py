"""A persistent gallery of enrolled subjects, with 1:N search."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from safetensors.torch import load, save

from crossface.data.faces.alignment import NO_GEOMETRY, Floats
from crossface.data.image_sources import DecodeOptions, ImageSources, build_geometry, hash_image, list_images
from crossface.data.spectra import THERMAL, VISIBLE, parse_spectrum
from crossface.errors import CrossfaceError
from crossface.recognition.arguments import check_finite, convert_templates, list_subjects, materialize_options
from crossface.recognition.decisions.policy import Descriptions, Kind, compute_pair_thresholds, describe_templates
from crossface.recognition.decisions.thresholds import (
    FAR,
    Threshold,
    build_fixed_threshold,
    compute_threshold,
    select_far,
)
from crossface.recognition.gallery.gallery_file import Entry, GalleryFile, normalize_subject
from crossface.recognition.gallery.search import Index
from crossface.recognition.model import Model
from crossface.recognition.model_file import deserialize_model, serialize_model, wrap_read_errors
from crossface.recognition.templates import Templates

log = logging.getLogger(__name__)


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
    names: NDArray[Any]  # the subject of each template
    index: Index
    descriptions: Descriptions
    threshold: Callable[..., Threshold]  # `compute_threshold` for this gallery, from far and the probe's spectrum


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
        self._logged_reasons: set[str] = set()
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
        entries = build_entries(subjects, templates.spectra, map(hash_image, images), geometry)
        return self.add_entries(entries, templates).count(None)

    def add(self, templates: ArrayLike, subjects: Iterable[str], spectrum: str | None = None) -> int:
        """Like `enroll`, for `Templates` from this gallery's model, which know their `spectrum`.

        A bare (images, template_size) array needs `spectrum`, and its subjects get no decision at a rate.
        """
        rows = self._validate_templates(templates, spectrum)
        if "" in rows.spectra:
            raise CrossfaceError("templates is a bare array, so give its spectrum, or pass the result of `embed`.")
        digests, geometry = (hashlib.sha256(row).digest() for row in np.asarray(rows)), [NO_GEOMETRY] * len(rows)
        entries = build_entries(list_subjects(subjects, len(rows)), rows.spectra, digests, geometry)
        return self.add_entries(entries, rows).count(None)

    def add_entries(self, entries: list[Entry], templates: Templates) -> list[str | None]:
        """Add validated `templates`, and create the file if it is missing. See `GalleryFile.add`."""
        self.store_model()
        self.check_spectra(entry.spectrum for entry in entries)
        return self.store.add(entries, templates)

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
        spectrum: str | None = None,
        top: int = 10,
        far: float | None = None,
        threshold: float | None = None,
    ) -> list[list[Candidate]]:
        """Like `identify`, for `Templates` from this gallery's model. A bare array gets no decision at a rate."""
        results = self.search_with_thresholds(templates, spectrum, top, far, threshold)
        for reason in {applied.basis for _, applied in results if applied.score is None} - self._logged_reasons:
            self._logged_reasons.add(reason)
            log.warning(reason)
        return [candidates for candidates, _ in results]

    def search_with_thresholds(
        self,
        templates: ArrayLike,
        spectrum: str | None = None,
        top: int = 10,
        far: float | None = None,
        threshold: float | None = None,
    ) -> list[tuple[list[Candidate], Threshold]]:
        """Like `search`, and pair each probe's candidates with the threshold that was applied to them."""
        if top < 1:
            raise CrossfaceError(f"top must be at least 1 (got {top}).")
        far, state = select_far(far, threshold), self._load_state()
        if not len(probes := self._validate_templates(templates, spectrum)):
            return []
        rows, scores = map(np.array, zip(*state.index.iter_rankings(np.asarray(probes), top), strict=True))
        if threshold is None:
            thresholds = self._compute_thresholds(state, far, probes, rows, scores)
        else:
            thresholds = [build_fixed_threshold(threshold)] * len(probes)
        results = zip(state.names[rows].tolist(), scores.tolist(), thresholds, strict=True)
        return [
            (list(map(Candidate, names, values, map(applied.accepts, values), strict=True)), applied)
            for names, values, applied in results
        ]

    def threshold(self, spectrum: str, far: float = FAR) -> Threshold:
        """Describe the base threshold at the rate `far` for probes of `spectrum`, as `Matcher.threshold` does."""
        return self._load_state().threshold(far, parse_spectrum(spectrum)).prevent_decisions()

    def people(self) -> dict[str, dict[str, int]]:
        """Return each enrolled subject's image count by spectrum."""
        return self.store.people()

    def remove(self, subjects: Iterable[str]) -> int:
        """Delete `subjects` and return their image count. If one is unknown, raise `CrossfaceError` and delete none."""
        self._state = None
        return self.store.remove(subjects)

    def store_model(self) -> None:
        """Create the file if it is missing, or store the given model's thresholds and camera in it."""
        if self._has_external_model:
            header, tensors = serialize_model(self.model)
            parts = json.dumps(header), save(tensors)
            self.store.create(*parts)
            self._check_model()
            if header["tails"] and not self._shares_only_visible:
                self.store.replace_model(*parts)
            self._has_external_model = False

    def check_spectra(self, spectra: Iterable[str], are_enrolled: bool = False) -> None:
        """Raise `CrossfaceError` if this model's templates of one of `spectra` differ from the stored model's."""
        if self._shares_only_visible and (infrared := " and ".join(sorted(set(spectra) - {VISIBLE}))):
            problem = f"holds {infrared} templates of" if are_enrolled else f"cannot enroll {infrared} images. It has"
            raise CrossfaceError(
                f"{self.store.file} {problem} another model, which shares only its visible side with this one. "
                "Leave the model out to use the gallery's own, or start a new gallery."
            )

    def _compute_thresholds(
        self, state: _SearchState, far: float, probes: Templates, rows: NDArray[np.intp], scores: NDArray[np.float32]
    ) -> list[Threshold]:
        """Return each probe's threshold, given the (probes, top) template `rows` and `scores` of its candidates.

        It is that of the pair with the best candidate, but no lower than the score of one whose own pair is no match.
        """

        def get_base(probe: Kind, _: Kind) -> Threshold:
            return state.threshold(far, probe.spectrum, is_probe_pooled=probe.is_pooled)

        sides = describe_templates(self.model, probes), state.descriptions.select_rows(rows)
        thresholds, bases = compute_pair_thresholds(self.model, *sides, get_base)
        limits = np.maximum(thresholds[:, 0], np.where(scores > thresholds, -np.inf, scores).max(axis=1))
        return list(map(Threshold.from_score, limits, bases[:, 0], strict=True))

    def _load_stored_model(self, device: str) -> Model:
        header, weights = self.store.read_model()
        with wrap_read_errors(self.store.file):
            parts = json.loads(header), load(weights)
        return deserialize_model(self.store.file, *parts, device)

    def _check_model(self) -> None:
        """Compare freshly computed fingerprints: a stored one could differ merely because the format changed."""
        if self._is_model_checked:
            return
        self.model.clear_fingerprints()
        models = self._load_stored_model("cpu"), self.model
        stored, given = (model.get_fingerprint(VISIBLE) for model in models)
        if stored != given:
            raise CrossfaceError(
                f"{self.store.file} was made by another model ({stored[:12]}, and this is {given[:12]}), and their "
                "templates cannot be compared. Leave the model out to use the gallery's own, or start a new gallery."
            )
        self._shares_only_visible = len({model.get_fingerprint(THERMAL) for model in models}) > 1
        if self._shares_only_visible:
            self.check_spectra(set().union(*self.people().values()), are_enrolled=True)
        self._is_model_checked = True

    def _validate_templates(self, templates: ArrayLike, spectrum: str | None) -> Templates:
        """Return `templates` with `spectrum`, if it is given. Raise `CrossfaceError` if their origins contradict."""
        rows = convert_templates("templates", templates, self.model.template_size)
        check_finite("templates", rows)
        facts, spectrum = rows.facts.copy(), spectrum and parse_spectrum(spectrum)
        for actual, model in set(facts[["spectrum", "model"]][facts["frame_count"] > 0].tolist()):
            if spectrum and actual != spectrum:
                raise CrossfaceError(f"templates has {actual} rows, but spectrum is {spectrum!r}.")
            if model != self.model.get_fingerprint(actual):
                raise CrossfaceError(f"templates is not from the model of {self.store.file}. Embed the images again.")
        if spectrum:
            facts["spectrum"] = spectrum
        return Templates(rows, facts)

    def _load_state(self) -> _SearchState:
        contents = self.store.read_contents(self.model.template_size, self._state.revision if self._state else None)
        if self._has_external_model:
            self._check_model()
        if contents is not None:
            revision, vectors, facts = contents
            names, spectra = facts["subject"], facts["spectrum"]
            self.check_spectra(spectra, are_enrolled=True)
            if not len(names):
                raise CrossfaceError(f"Nobody is enrolled in {self.store.file}.")
            self.model.assign_fingerprints(facts)
            counts = Counter(zip(spectra, names, strict=True))
            threshold = partial(
                compute_threshold,
                self.model.impostor_distributions,
                composition=Counter((spectrum, image_count) for (spectrum, _), image_count in counts.items()),
                pooled_spectra=set(spectra[facts["frame_count"] > 1]),
            )
            index = Index(vectors, pd.Index(names).factorize(sort=True)[0])
            descriptions = describe_templates(self.model, Templates(vectors, facts))
            self._state = _SearchState(revision, names, index, descriptions, lru_cache(threshold))
        assert self._state is not None
        return self._state


def build_entries(
    subjects: Iterable[object], spectra: Iterable[str], digests: Iterable[bytes], geometry: Iterable[Floats]
) -> list[Entry]:
    """Return each image's key. Its (14,) `geometry` is encoded as rounded little-endian int32, or is empty if NaN."""
    faces = (b"" if np.isnan(row).all() else np.nan_to_num(row).round().astype("<i4").tobytes() for row in geometry)
    return list(map(Entry, map(normalize_subject, subjects), map(str, spectra), digests, faces, strict=True))
