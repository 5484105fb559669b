"""Further views of a crop for the embedding network: a part of it, enlarged, under a backbone of its own."""

from typing import Any

import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor

from crossface.validation import ConfigModel

MAX_INNER_SPAN = 0.75  # of the default crop, which then shows neither hair nor outline


class Window(ConfigModel):
    """A square within the crop, centered horizontally. `span` and `center` (from the top) are fractions of the side."""

    span: float = Field(ge=0.1, le=1)
    center: float = Field(ge=0, le=1)

    @model_validator(mode="after")
    def _check_bounds(self) -> Window:
        if abs(self.center - 0.5) + self.span / 2 > 0.5 + 1e-9:
            raise ValueError(f"span={self.span} around center={self.center} reaches beyond the crop")
        return self

    def extract(self, images: Tensor) -> Tensor:
        """Return the window of (batch, 3, size, size) `images`, enlarged to their size."""
        size = images.shape[3]
        left = round(size * (1 - self.span) / 2)
        if not left:
            return images
        side = size - 2 * left  # symmetric, so that mirroring commutes with it
        top = min(max(round(size * self.center - side / 2), 0), size - side)
        window = images[:, :, top : top + side, left : left + side].contiguous()  # channels-last resizes 3x slower
        return F.interpolate(window, (size, size), mode="bilinear")


class RegionConfig(Window):
    """An entry of `regions.windows`. A `backbone` of None is the run's, one stage earlier if it has stages."""

    backbone: dict[str, Any] | None = None


class RegionsConfig(ConfigModel):
    """The `regions` section."""

    fine_map: bool = False
    windows: dict[str, RegionConfig] = {}  # noqa: RUF012  (pydantic copies it)
