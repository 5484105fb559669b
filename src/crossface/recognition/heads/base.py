"""What a model needs of its template head."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor

BUILT_IN_PREFIX = "default/"  # of the stored names of the built-in heads; a config cannot name a plug-in so


class Head(ABC):
    """Maps embeddings to templates, whose inner product is the score.

    Attributes:
        means: The training mean of `embed_uncentered`, by spectrum.
    """

    means: dict[str, Tensor]

    @property
    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """The `name` and `options` that the model file stores."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of a template."""

    @property
    @abstractmethod
    def is_leveled(self) -> bool:
        """Whether each position of a map is normalized, as by `template.level`."""

    @property
    def is_projected(self) -> bool:
        """Whether `model.template_size` has shortened the template."""
        return False

    @property
    def view_count(self) -> int:
        """The number of values at the end of a template that code its view."""
        return 0

    @property
    def mean_cohort_spread(self) -> float:
        """The mean cohort spread of the training images, or 0 without a cohort."""
        return 0.0

    @abstractmethod
    def __call__(self, embeddings: Tensor, spectrum: str) -> Tensor:
        """Map (batch, embedding length) `embeddings` of `spectrum` to (batch, size) templates."""

    @abstractmethod
    def embed_uncentered(self, embeddings: Tensor, spectrum: str) -> Tensor:
        """Return (batch, length) rows, whose mean over a new camera's images replaces `means`."""

    @abstractmethod
    def replace_means(self, means: Mapping[str, Tensor]) -> Self:
        """Return this head with other `means`."""

    @abstractmethod
    def to_tensors(self) -> dict[str, Tensor]:
        """Return the head's tensors by their stored names."""

    def measure_templates(self, templates: Tensor, spectrum: str) -> Tensor:
        """See `Matcher.measure_templates`."""
        return torch.stack([torch.zeros(len(templates)), templates.norm(dim=1)], dim=1)
