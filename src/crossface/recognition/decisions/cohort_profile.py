"""Statistics of the calibration subjects' templates, against which any template can be judged as unusual."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, model_validator

from crossface.validation import ConfigModel

AXES_DTYPE = np.dtype("<f2")
AXES_PER_DETECTOR, GROUP_AXIS_COUNT = 3, 4

type Matrix = NDArray[np.float32]


class SpectrumProfile(ConfigModel):
    """The calibration images of one spectrum. The field names are keys in stored models.

    Attributes:
        offsets: The mean of `project_templates`.
        medians: The median of each measure of a template.
        deviations: The distance from there to its 84th percentile.
    """

    offsets: list[float]
    medians: list[float]
    deviations: list[float]


class CohortProfile(ConfigModel):
    """Directions in template space, and the calibration images' spread. The field names are keys in stored models.

    Attributes:
        detector_count: The number of detectors. Each is `AXES_PER_DETECTOR` axes that respond to one kind of
            perturbation, such as a mask, and little to the subject.
        axes: The detectors' axes and then `GROUP_AXIS_COUNT` group axes, along which strangers resemble each other
            most, as those with glasses do. They are the rows of a matrix of `AXES_DTYPE`.
        spectra: By spectrum.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    detector_count: int = Field(ge=1)
    axes: bytes = Field(repr=False)
    spectra: dict[str, SpectrumProfile]

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if any(len(profile.offsets) != len(self.matrix) for profile in self.spectra.values()):
            raise ValueError(f"offsets must have one value for each of the {len(self.matrix)} axes")
        return self

    @cached_property
    def matrix(self) -> Matrix:
        """The (axes, template_size) values of `axes`."""
        axis_count = self.detector_count * AXES_PER_DETECTOR + GROUP_AXIS_COUNT
        return np.frombuffer(self.axes, AXES_DTYPE).reshape(axis_count, -1).astype(np.float32)


def project_templates(vectors: Matrix, axes: Matrix) -> Matrix:
    """Return the (count, axes) coordinates of `vectors` on the rows of `axes`. Detectors see them at unit length."""
    coordinates = vectors @ axes.T
    coordinates[:, :-GROUP_AXIS_COUNT] /= compute_lengths(vectors)[:, None]
    return coordinates


def compute_responses(coordinates: Matrix) -> Matrix:
    """Return the (count, detectors) responses for the centered (count, axes) `coordinates` of `project_templates`."""
    return compute_lengths(coordinates[:, :-GROUP_AXIS_COUNT].reshape(len(coordinates), -1, AXES_PER_DETECTOR))


def compute_lengths(vectors: Matrix) -> Matrix:
    """Return the L2 norms along the last axis of `vectors`, which are never 0."""
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)).clip(min=1e-12))
