"""Templates, together with what a decision needs to know about the images that they came from."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crossface.errors import CrossfaceError
from crossface.recognition.camera_features import FEATURE_SIZE
from crossface.recognition.template_file import read_templates, write_templates

type Vectors = NDArray[np.float32]
type Facts = NDArray[np.void]

# The field names are keys in template files.
FACTS_DTYPE = np.dtype(
    [
        ("spectrum", object),
        ("frame_count", np.int32),
        ("model", object),
        ("camera_features", np.float32, (FEATURE_SIZE,)),
        ("path", object),
        ("subject", object),
    ]
)
UNKNOWN_FACTS = np.array(("", 0, "", np.nan, "", ""), FACTS_DTYPE)


def build_facts(row_count: int, **fields: ArrayLike) -> Facts:
    """Return (row_count,) facts with `fields`, each of one value or one for each row. The others are unknown."""
    facts = np.full(row_count, UNKNOWN_FACTS)
    for name, values in fields.items():
        facts[name] = values
    return facts


class Templates(np.ndarray[Any, np.dtype[np.float32]]):
    """What `embed` returns: a read-only (count, template_size) float32 array that also knows each row's origin.

    Selecting rows, `numpy.concatenate`, copying, pickling and `save` keep the origins. `numpy.asarray` and arithmetic
    give bare vectors, which can be scored but get no decision.
    """

    _facts: Facts | None = None  # None in bare vectors, such as a transpose that NumPy derives

    def __new__(cls, vectors: Vectors, facts: Facts | None) -> Self:
        templates = vectors.view(cls)
        templates._facts, templates.flags.writeable = facts, False
        return templates

    @property
    def facts(self) -> Facts:
        """The (count,) records of `FACTS_DTYPE`."""
        return build_facts(len(np.atleast_2d(self))) if self._facts is None else self._facts

    @property
    def spectra(self) -> NDArray[Any]:
        """Each row's spectrum, such as "thermal"."""
        return self.facts["spectrum"].astype(str)

    @property
    def frame_counts(self) -> NDArray[np.int32]:
        """The number of frames in each row: 1 for an image, and more for a video."""
        return self.facts["frame_count"].astype(np.int32)

    @property
    def models(self) -> NDArray[Any]:
        """The fingerprint of the model that embedded each row."""
        return self.facts["model"].astype(str)

    @property
    def paths(self) -> NDArray[Any]:
        """Each row's image path if `crossface embed` wrote it, and otherwise ""."""
        return self.facts["path"].astype(str)

    @property
    def subjects(self) -> NDArray[Any]:
        """Each row's subject if `crossface embed` wrote it, and otherwise ""."""
        return self.facts["subject"].astype(str)

    def save(self, file: str | PathLike[str]) -> None:
        """Write the templates to the `.npz` or `.mat` `file`, which only its owner can read.

        Raises:
            CrossfaceError: If `file` has another suffix, or a `.mat` file would exceed 2 GB.
        """
        columns = {name: self.facts[name] for name in FACTS_DTYPE.names or ()}
        write_templates(Path(file).expanduser(), np.atleast_2d(np.asarray(self)), columns)

    @classmethod
    def load(cls, file: str | PathLike[str]) -> Self:
        """Read the `.npz` or `.mat` `file` that `save` or `crossface embed` wrote.

        Raises:
            CrossfaceError: If `file` is missing, damaged, of a newer format or not a template file.
        """
        vectors, columns = read_templates(Path(file).expanduser())
        try:
            return cls(vectors, build_facts(len(vectors), **columns))
        except ValueError as error:
            raise CrossfaceError(f"{file} is damaged: its arrays do not describe the same templates.") from error

    def copy(self, order: Any = "C") -> Self:
        """Return a copy with the same origins."""
        return type(self)(np.array(self, order=order), self.facts.copy())

    def __getitem__(self, key: Any) -> Any:
        vectors = np.asarray(self)[key]
        if isinstance(key, tuple) and len(key) == 2 and (key[1] is ... or _is_full_slice(key[1])):
            key = key[0]
        if self._facts is not None and self.ndim == 1 and key is None:
            return type(self)(vectors, self._facts)
        if self._facts is None or self.ndim == 1 or isinstance(key, tuple) or np.ndim(key) > 1 or vectors.ndim > 2:
            return vectors
        return type(self)(vectors, np.atleast_1d(self._facts[key]))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        result = super().__array_function__(function, types, arguments, options)
        if function in (np.concatenate, np.vstack, np.stack) and not any([*arguments[1:], options.get("axis")]):
            facts = np.concatenate([get_facts(part) for part in arguments[0]])
            if result.ndim == 2 and result.dtype == np.float32 and len(result) == len(facts):
                return type(self)(np.asarray(result), facts)
        return result

    def _defer_assignment(self, other: Any) -> Any:
        """Make `templates /= x` bind the name to a new, bare array."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = cast(Any, _defer_assignment)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (np.asarray(self), self.facts)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()


def get_facts(templates: Sequence[Any] | NDArray[Any]) -> Facts:
    """Return the facts of each row of `templates`, or of the one row that it is. Those of bare vectors are unknown."""
    return templates.facts if isinstance(templates, Templates) else build_facts(len(np.atleast_2d(templates)))


def collect_templates(parts: Iterable[Templates], rows: NDArray[np.intp], template_size: int) -> Templates:
    """Write the rows of all `parts` to the indices `rows`. Unlike `numpy.concatenate`, hold one part at a time.

    `rows` is a permutation. If it is ascending, `parts` may have fewer rows.
    """
    vectors, facts, count = np.empty((len(rows), template_size), np.float32), build_facts(len(rows)), 0
    for part in parts:
        indices, count = rows[count : count + len(part)], count + len(part)
        vectors[indices], facts[indices] = part, part.facts
    return Templates(vectors[:count], facts[:count])


def _is_full_slice(key: object) -> bool:
    return isinstance(key, slice) and key == slice(None)
