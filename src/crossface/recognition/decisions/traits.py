"""How a template is unusual, and the margin by which that raises the threshold of a pair.

One unusual face draws lower impostor scores than an ordinary one. Two that are unusual in the same way, by a mask or by
their camera, draw higher ones. So a margin is a sum of products of the two sides' traits, and is 0 for most pairs.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from crossface.recognition.decisions.cohort_profile import Matrix
from crossface.validation import ConfigModel

# docs/thresholds.md says how these values were chosen. A trait is unusual above its limit.
MAX_ORDINARY_DEVIATIONS = 2.0  # above the calibration images' median
MAX_ORDINARY_NOVELTY = 1.1
# Margins in standard deviations of the impostor scores, for an excess of 1 on both sides.
DETECTOR_GAIN, MEASURE_GAIN, NOVELTY_GAIN = 1.5, 3.0, 12.0


class MarginScales(ConfigModel):
    """What turns traits into margins, for one pair of spectra. The field names are keys in stored models.

    Attributes:
        deviation: The standard deviation of the impostor scores.
        group_gains: For each of `Traits.memberships`, the margin for a product of 1.
        view_gaps: The margin by the probe's view and the reference's. It replaces what the templates' own view values
            add to the score.
    """

    deviation: float
    group_gains: list[float] = Field(default_factory=list)
    view_gaps: list[list[float]] = Field(default_factory=list)


class Traits(NamedTuple):
    """The traits of some templates. The arrays share their leading dimensions.

    Attributes:
        excesses: The root of each measure's weighted excess over the ordinary.
        novelties: See `CameraProfile.compute_novelty`; NaN if the image's camera features are unknown.
        groups: The coordinates on the cohort's group axes.
        views: The template's values that code its view, if it has any.
    """

    excesses: Matrix
    novelties: Matrix
    groups: Matrix
    views: Matrix

    def select_rows(self, rows: Any) -> Self:
        """Return the traits at the NumPy index `rows`."""
        return type(self)(*(values[rows] for values in self))

    @property
    def memberships(self) -> Matrix:
        """How far each template lies towards either end of each group axis, or 0."""
        return np.concatenate([self.groups, -self.groups], axis=-1).clip(min=0)

    @property
    def view_weights(self) -> Matrix:
        """The weights of the views, which sum to 1, or are all 0 if the model has no view penalty."""
        return np.asarray(np.abs(self.views) / np.abs(self.views).sum(-1, keepdims=True).clip(min=1e-30))


def compute_excesses(deviations: NDArray[np.floating], detector_count: int = 0) -> Matrix:
    """Return `Traits.excesses` for the (count, measures) `deviations` above the median. The detectors' come first."""
    gains = np.full(deviations.shape[1], MEASURE_GAIN, deviations.dtype)
    gains[:detector_count] = DETECTOR_GAIN
    return np.sqrt(gains * (deviations - MAX_ORDINARY_DEVIATIONS).clip(min=0)).astype(np.float32)


def compute_margins(probes: Traits, references: Traits, scales: MarginScales) -> Matrix:
    """Return the (probes, references) amounts by which the pairs' thresholds rise, in units of the score.

    `probes` has the leading dimension (probes,), and `references` has (references,) or (probes, references).
    """
    # An image of an unknown camera may be as novel as the other one.
    first, second = probes.novelties[:, None], references.novelties
    first, second = np.where(np.isnan(first), second, first), np.where(np.isnan(second), first, second)
    novelties = np.sqrt(np.fmax(first - MAX_ORDINARY_NOVELTY, 0) * np.fmax(second - MAX_ORDINARY_NOVELTY, 0))
    margins = scales.deviation * (np.matvec(references.excesses, probes.excesses) + NOVELTY_GAIN * novelties)
    if scales.group_gains:
        margins += np.matvec(references.memberships, probes.memberships * np.array(scales.group_gains, np.float32))
    if scales.view_gaps:
        margins += np.matvec(references.views, probes.views)
        margins += np.matvec(references.view_weights, probes.view_weights @ np.array(scales.view_gaps, np.float32))
    return np.asarray(margins, np.float32)
