"""The one policy that gives each pair of templates a threshold or a reason for none, for pairs and galleries alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossface.data.spectra import SPECTRA
from crossface.recognition.decisions.cohort_profile import GROUP_AXIS_COUNT, Matrix, compute_lengths, project_templates
from crossface.recognition.decisions.traits import Traits, compute_excesses, compute_margins, weigh_excesses
from crossface.recognition.templates import Templates
from crossface.recognition.thresholds import Threshold

if TYPE_CHECKING:
    from crossface.recognition.model import Matcher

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


@dataclass(frozen=True)
class Descriptions:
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
    """

    scores: Matrix
    accepted: NDArray[np.bool]
    decided: NDArray[np.bool]
    reasons: NDArray[Any]
    thresholds: Matrix


def describe_templates(model: Matcher, templates: Templates) -> Descriptions:
    """Compare each of the (count, template_size) `templates` with the calibration images of `model`."""
    facts, vectors, cohort = templates.facts, np.asarray(templates), model.cohort
    kinds, novelties = np.zeros(len(facts), np.intp), np.zeros(len(facts), np.float32)
    excess_count = len(next(iter(cohort.spectra.values())).medians) if cohort else 1
    excesses, groups = (np.zeros((len(facts), count), np.float32) for count in (excess_count, GROUP_AXIS_COUNT))
    camera_profiles = {item.probe: item.profile for item in model.impostor_distributions}
    for spectrum in set(facts["spectrum"][facts["frame_count"] > 0]) & set(SPECTRA.values()):
        is_selected = (facts["spectrum"] == spectrum) & (facts["frame_count"] > 0)
        kinds[is_selected] = KINDS.index(Kind(spectrum)) + (facts["frame_count"][is_selected] > 1)
        kinds[is_selected & (facts["model"] != model.get_fingerprint(spectrum))] = KINDS.index(
            Kind(problem=OTHER_MODEL)
        )
        indices = np.flatnonzero(is_selected & (spectrum in camera_profiles))
        for rows in (indices[start : start + BLOCK_SIZE] for start in range(0, len(indices), BLOCK_SIZE)):
            measures = model.measure_templates(block := vectors[rows], spectrum)
            if camera_profile := camera_profiles[spectrum]:
                novelties[rows] = camera_profile.compute_novelty(facts["camera_features"][rows])
            if cohort:
                coordinates = project_templates(block, cohort.matrix) - np.float32(cohort.spectra[spectrum].offsets)
                excesses[rows] = compute_excesses(coordinates, measures, cohort.spectra[spectrum])
                groups[rows] = coordinates[:, -GROUP_AXIS_COUNT:]
            else:  # only the first measure has a scale of its own
                excesses[rows] = weigh_excesses(measures[:, :1])
    views = vectors[:, vectors.shape[1] - model.view_count :].copy()
    return Descriptions(kinds, compute_lengths(vectors), Traits(excesses, novelties, groups, views))


def compute_pair_thresholds(
    model: Matcher, probes: Descriptions, references: Descriptions, get_base: Callable[[Kind, Kind], Threshold]
) -> tuple[Matrix, NDArray[np.object_]]:
    """Compute the score that each pair must exceed.

    Args:
        model: Provides the impostor distributions.
        probes: With the leading dimension (probes,).
        references: With the leading dimensions (references,), or (probes, references).
        get_base: Returns the threshold of an ordinary pair of a probe and a reference of two kinds.

    Returns:
        The (probes, references) thresholds, and the reasons. Without a decision, a pair has NaN and a reason, and
        otherwise a number and "".
    """
    shape = len(probes.kinds), references.kinds.shape[-1]
    thresholds, reasons = np.full(shape, np.nan, np.float32), np.full(shape, "", object)
    distributions = {(item.probe, item.gallery): item for item in model.impostor_distributions}
    for probe_kind in set(probes.kinds.tolist()):
        for reference_kind in np.unique(references.kinds).tolist():
            is_selected = (probes.kinds == probe_kind)[:, None] & (references.kinds == reference_kind)
            probe, reference = KINDS[probe_kind], KINDS[reference_kind]
            if problem := probe.problem or reference.problem:
                reasons[is_selected] = problem
            elif (base := get_base(probe, reference)).score is None:
                reasons[is_selected] = base.basis
            else:
                item = distributions[probe.spectrum, reference.spectrum]
                margins = compute_margins(probes.traits, references.traits, item.get_margin_scales())
                np.copyto(thresholds, base.score + margins, where=is_selected)

    first, second = probes.traits.novelties[:, None], references.traits.novelties
    for reason, is_undecided in (
        (UNKNOWN_CAMERA, np.isnan(first) & np.isnan(second)),
        # An ordinary reference tolerates more, so the calibrated camera's own outliers get their decisions.
        (NOVEL_PROBE, (first > MAX_NOVELTY) & ~(first + second <= 2 * MAX_NOVELTY)),
        (UNUSUAL_PAIR, thresholds >= probes.lengths[:, None] * references.lengths),  # no score could exceed it
    ):
        is_new = is_undecided & ~np.isnan(thresholds)
        thresholds[is_new], reasons[is_new] = np.nan, reason
    return thresholds, reasons
