"""Validation of the Python API's subjects, templates and geometry, which may be any iterables."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from crossface.data.image_sources import DecodeOptions
from crossface.errors import CrossfaceError
from crossface.recognition.templates import Templates, get_facts


def list_subjects(subjects: Iterable[Any], image_count: int) -> list[Any]:
    """Materialize `subjects` in iteration order, whatever its index.

    Raises:
        CrossfaceError: If `subjects` is not an ordered iterable of `image_count` items.
    """
    is_unordered = isinstance(subjects, set | frozenset) and len(subjects) > 1
    received = f"a {type(subjects).__name__}"
    if np.iterable(subjects) and not is_unordered and not isinstance(subjects, str | bytes | Mapping | pd.DataFrame):
        if len(names := list(subjects)) == image_count:
            return names
        received = f"{len(names):,}"
    raise CrossfaceError(
        f"subjects must be a list with a subject for each of the {image_count:,} images, in order (got {received})."
    )


def materialize_options(options: DecodeOptions) -> DecodeOptions:
    """Return `options` with each iterator replaced by a list, so that they can be read more than once."""
    return cast(
        DecodeOptions, {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}
    )


def convert_templates(name: str, templates: Any, template_size: int) -> Templates:
    """Convert an array, a tensor, a DataFrame or an iterable of rows to contiguous `Templates`, with any origins.

    Args:
        name: The argument's name, for error messages.
        templates: (count, template_size) real numbers. Their finiteness is not checked. One row of `Templates` is one.
        template_size: The expected length of a row.

    Raises:
        CrossfaceError: If `templates` has another shape or is not numeric.
    """
    expectation = f"{name} must be a (count, {template_size}) array of templates from this model"
    if isinstance(templates, torch.Tensor):
        templates = templates.detach().cpu().float()
    if isinstance(templates, Templates) and templates.ndim == 1:
        templates = templates[None]
    try:
        templates = templates if getattr(templates, "ndim", 0) > 1 else list(templates)
        rows = np.asarray(templates)
        rows = rows.astype(np.float32, order="C", casting="unsafe" if rows.dtype == object else "same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise CrossfaceError(f"{expectation} ({error}).") from error
    if rows.shape == (0,):
        rows = rows.reshape(0, template_size)
    if rows.shape[1:] != (template_size,):
        hint = f" For one template, pass {name}[None]." if rows.shape == (template_size,) else ""
        raise CrossfaceError(f"{expectation} (got the shape {rows.shape}).{hint}")
    if isinstance(templates, list) and any(isinstance(row, Templates) for row in templates):
        return Templates(rows, np.concatenate(list(map(get_facts, templates))))
    return Templates(rows, templates.facts if isinstance(templates, Templates) else None)


def check_finite(name: str, templates: NDArray[np.float32]) -> None:
    """Raise `CrossfaceError` if the (count, size) `templates`, the argument `name`, hold NaN or infinity."""
    if not (is_finite := np.isfinite(templates).all(axis=1)).all():
        raise CrossfaceError(f"{name} must be finite, but {name}[{is_finite.argmin()}] holds NaN or infinity.")
