"""Score-level fusion of several trained models by the sum rule."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Unpack

import numpy as np

from crossface.cohort import compute_cohort_scales
from crossface.data.image_sources import DecodeOptions, ImageSources, list_images
from crossface.data.spectra import parse_spectrum
from crossface.errors import CrossfaceError
from crossface.recognition.arguments import materialize_options
from crossface.recognition.model import Matcher, Model
from crossface.recognition.templates import Templates, Vectors


class Fusion(Matcher):
    """A matcher whose score is the weighted mean of its models' scores.

    Its template concatenates the models' scaled templates. Cohort normalization shrinks every template of a model,
    which would lower that model's weight, so each model's scores are first divided by the self-score of its typical
    training template. That factor depends on no evaluated image.

    Args:
        models: The models to fuse; at least one.
        shares: One positive weight per model; equal by default.

    Raises:
        CrossfaceError: If `models` is empty, or `shares` has the wrong length or a value that is not positive and
            finite.
    """

    def __init__(self, models: Iterable[Model], shares: Iterable[float] | None = None) -> None:
        models = list(models)
        shares = [1.0] * len(models) if shares is None else list(shares)
        if not models or len(shares) != len(models) or not all(0 < share < math.inf for share in shares):
            raise CrossfaceError(
                f"shares must have one positive share for each model (got {shares} for {len(models)} models)."
            )
        self.models = models
        norms = [compute_cohort_scales(model.mean_cohort_spread) for model in models]
        self.gains = [math.sqrt(share / sum(shares)) / norm for share, norm in zip(shares, norms, strict=True)]

    @property
    def template_size(self) -> int:
        """The sum of the models' template sizes."""
        return sum(model.template_size for model in self.models)

    def embed(self, images: ImageSources, spectrum: str, **options: Unpack[DecodeOptions]) -> Templates:
        """Return (images, template_size) fused templates; see `Matcher.embed`."""
        images, options = list_images(images), materialize_options(options)
        parts = [model.embed(images, spectrum, **options) for model in self.models]
        (facts := parts[0].facts.copy())["model"] = self.get_fingerprint(parse_spectrum(spectrum))
        return Templates(self.concatenate(list(map(np.asarray, parts))), facts)

    def get_fingerprint(self, spectrum: str) -> str:
        """See `Matcher.get_fingerprint`."""
        fingerprints = [model.get_fingerprint(spectrum) for model in self.models]
        return hashlib.sha256(repr([fingerprints, np.round(self.gains, 4).tolist()]).encode()).hexdigest()

    def concatenate(self, templates: Sequence[Vectors]) -> Vectors:
        """Scale and join `templates`, one (images, size) array per model. A single array is returned unscaled."""
        if len(templates) == 1:
            return templates[0]
        return np.hstack([gain * part for gain, part in zip(self.gains, templates, strict=True)])
