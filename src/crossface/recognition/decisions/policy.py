"""The one policy that gives each pair of templates a threshold or a reason for none, for pairs and galleries alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossface.data.spectra import SPECTRA
from crossface.recognition.decisions.cohort_profile import (
    GROUP_AXIS_COUNT,
    CohortProfile,
    Matrix,
    compute_lengths,
    compute_responses,
    project_templates,
)
from crossface.recognition.decisions.novelty import CameraProfile
from crossface.recognition.decisions.thresholds import ImpostorDistribution, Threshold
from crossface.recognition.decisions.traits import Traits, compute_excesses, compute_margins
from crossface.recognition.templates import Templates

MAX_NOVELTY = 1.5
BLOCK_SIZE = 4096  # templates

CALIBRATION_HINT = (
    "Crop the faces as the calibration images were, or run `crossface calibrate --weights RUN DIR --out NEW` on "
    "labeled images from this camera."
)
BARE_VECTORS = (
    "No decision: a bare array does not say what it was computed from. Pass the result of `embed` or "
    "`crossface.Templates.load` unchanged, or select or concatenate its rows."
)
OTHER_MODEL = "No decision: a template is from another model, so the score means nothing. Embed its image again."
UNKNOWN_CAMERA = "No decision: both templates were stored without their camera features. Embed either image again."
NOVEL_PROBE = (
    "No decision: the probe differs from the calibration images in noise, sharpness or framing, so the false-accept "
    f"rate would not hold. {CALIBRATION_HINT}"
)
UNUSUAL_PAIR = (
    "No decision: both images are so unusual in the same way, as with masks or another camera, that strangers would "
    f"score as high as one subject. {CALIBRATION_HINT}"
)


class CalibratedModel(ABC):
    """The part of a `Matcher` that the policy reads."""

    impostor_distributions: Sequence[ImpostorDistribution] = ()
    cohort: CohortProfile | None = None  # fitted with them

    @abstractmethod
    def get_fingerprint(self, spectrum: str) -> str:
        """Return a hash that is equal for two matchers if their templates of `spectrum` are."""

    @property
    def view_count(self) -> int:
        """The number of values at the end of a template that code its view."""
        return 0

    def measure_templates(self, vectors: Matrix, spectrum: str) -> Matrix:
        """Return (count, measures) values that are high for unusual ones of the (count, template_size) `vectors`.

        The first is how far a template points away from the mean of `spectrum`, in standard deviations of the training
        templates, or 0 if that is unknown: an image unlike the training images lacks what they share, so centering
        leaves the negated mean in its template. The others are the lengths of the template's parts.
        """
        return np.column_stack([np.zeros(len(vectors), np.float32), np.linalg.norm(vectors, axis=1)])


class Kind(NamedTuple):
    """What selects a template's impostor distribution, or else the `problem` that prevents a decision."""

    spectrum: str = ""
    is_pooled: bool = False
    problem: str = ""


KINDS = (
    Kind(problem=BARE_VECTORS),
    Kind(problem=OTHER_MODEL),
    *(Kind(spectrum, is_pooled) for spectrum in dict.fromkeys(SPECTRA.values()) for is_pooled in (False, True)),
)


class Descriptions(NamedTuple):
    """All that the policy reads of some templates: their `kinds` as indices into `KINDS`, `lengths` and `traits`."""

    kinds: NDArray[np.intp]
    lengths: Matrix
    traits: Traits

    def select_rows(self, rows: Any) -> Descriptions:
        """Return the descriptions at the NumPy index `rows`."""
        return Descriptions(self.kinds[rows], self.lengths[rows], self.traits.select_rows(rows))


@dataclass(frozen=True)
class Verification:
    """The result of `verify`. Each array is (probes, references).

    Attributes:
        scores: As from `compare`.
        accepted: Whether the pair matches. It is false wherever `decided` is.
        decided: Whether the false accept rate holds for the pair, so that `accepted` is an answer.
        reasons: Why there is no decision and what to do about it, or "" if there is one.
        thresholds: The score that the pair had to exceed, or NaN.
        bases: What the threshold is based on, or else the reason.
    """

    scores: Matrix
    accepted: NDArray[np.bool]
    decided: NDArray[np.bool]
    thresholds: NDArray[np.floating]
    bases: NDArray[Any]

    @cached_property
    def reasons(self) -> NDArray[Any]:
        """The `bases` of the pairs without a decision."""
        return np.where(self.decided, "", self.bases)


def compute_traits(
    model: CalibratedModel,
    templates: Templates,
    spectrum: str,
    camera_profile: CameraProfile | None,
    coordinates: Matrix | None = None,
) -> Traits:
    """Compare `templates` of `spectrum` with `camera_profile` and `model.cohort`, if they exist.

    Calibration passes its own centered `coordinates` on the cohort's axes, which are cross-validated.
    """
    vectors, features = np.asarray(templates), templates.facts["camera_features"]
    measures = model.measure_templates(vectors, spectrum)
    if cohort := model.cohort:
        profile = cohort.spectra[spectrum]
        if coordinates is None:
            coordinates = project_templates(vectors, cohort.matrix) - np.float32(profile.offsets)
        deviations = (np.hstack([compute_responses(coordinates), measures]) - profile.medians) / profile.deviations
        excesses, groups = compute_excesses(deviations, cohort.detector_count), coordinates[:, -GROUP_AXIS_COUNT:]
    else:  # only the first measure has a scale of its own
        excesses, groups = compute_excesses(measures[:, :1]), np.zeros((len(vectors), GROUP_AXIS_COUNT), np.float32)
    novelties = camera_profile.compute_novelty(features) if camera_profile else np.zeros(len(vectors))
    return Traits(excesses, novelties.astype(np.float32), groups, vectors[:, vectors.shape[1] - model.view_count :])


def describe_templates(model: CalibratedModel, templates: Templates) -> Descriptions:
    """Compare each of the (count, template_size) `templates` with the calibration images of `model`."""
    facts, kinds = templates.facts, np.zeros(len(templates), np.intp)
    excess_count = len(next(iter(model.cohort.spectra.values())).medians) if model.cohort else 1
    shapes = (excess_count,), (), (GROUP_AXIS_COUNT,), (model.view_count,)
    traits = Traits(*(np.zeros((len(facts), *shape), np.float32) for shape in shapes))
    camera_profiles = {item.probe: item.profile for item in model.impostor_distributions}
    for spectrum in set(facts["spectrum"][facts["frame_count"] > 0]) & set(SPECTRA.values()):
        indices = np.flatnonzero((facts["spectrum"] == spectrum) & (facts["frame_count"] > 0))
        kinds[indices] = np.where(
            facts["model"][indices] == model.get_fingerprint(spectrum),
            KINDS.index(Kind(spectrum)) + (facts["frame_count"][indices] > 1),
            KINDS.index(Kind(problem=OTHER_MODEL)),
        )
        for start in range(0, len(indices), BLOCK_SIZE) if spectrum in camera_profiles else ():
            rows = indices[start : start + BLOCK_SIZE]
            block = compute_traits(model, templates[rows], spectrum, camera_profiles[spectrum])
            for values, block_values in zip(traits, block, strict=True):
                values[rows] = block_values
    return Descriptions(kinds, compute_lengths(np.asarray(templates)), traits)


def compute_pair_thresholds(
    model: CalibratedModel, probes: Descriptions, references: Descriptions, get_base: Callable[[Kind, Kind], Threshold]
) -> tuple[Matrix, NDArray[Any]]:
    """Compute the score that each pair must exceed.

    Args:
        model: Provides the impostor distributions.
        probes: With the leading dimension (probes,).
        references: With the leading dimensions (references,), or (probes, references).
        get_base: Returns the threshold of an ordinary pair of a probe and a reference of two kinds.

    Returns:
        The (probes, references) thresholds, and their bases. Without a decision, a pair has NaN and the reason.
    """
    shape = len(probes.kinds), references.kinds.shape[-1]
    thresholds, bases = np.full(shape, np.nan, np.float32), np.empty(shape, object)
    distributions = {(item.probe, item.gallery): item for item in model.impostor_distributions}
    for probe_kind, reference_kind in product(np.unique(probes.kinds), np.unique(references.kinds)):
        is_selected = (probes.kinds == probe_kind)[:, None] & (references.kinds == reference_kind)
        probe, reference = KINDS[probe_kind], KINDS[reference_kind]
        problem = probe.problem or reference.problem
        base = Threshold(None, problem) if problem else get_base(probe, reference)
        bases[is_selected] = base.basis
        if base.score is not None:
            block = np.ix_(rows := is_selected.any(axis=1), columns := is_selected.any(axis=0))
            margins = compute_margins(
                probes.traits.select_rows(rows),
                references.traits.select_rows(columns if references.kinds.ndim == 1 else block),
                distributions[probe.spectrum, reference.spectrum].get_margin_scales(),
            )
            thresholds[is_selected] = base.score + margins[is_selected[block]]

    first, second = probes.traits.novelties[:, None], references.traits.novelties
    for reason, is_undecided in (
        (UNKNOWN_CAMERA, np.isnan(first) & np.isnan(second)),
        # An ordinary reference tolerates more, so the calibrated camera's own outliers get their decisions.
        (NOVEL_PROBE, (first > MAX_NOVELTY) & ~(first + second <= 2 * MAX_NOVELTY)),
        (UNUSUAL_PAIR, thresholds >= probes.lengths[:, None] * references.lengths),  # no score could exceed it
    ):
        is_new = is_undecided & ~np.isnan(thresholds)
        thresholds[is_new], bases[is_new] = np.nan, reason
    return thresholds, bases
