"""The base class of config groups, and the formatting of validation errors. Defaults are in `conf/`."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, ConfigDict, ValidationError

from crossface.errors import CrossfaceError


class ConfigModel(BaseModel):
    """An immutable config group that is validated on creation, and rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


@contextmanager
def wrap_validation_errors(*group: str) -> Iterator[None]:
    """Convert a pydantic `ValidationError` raised within the context to a `CrossfaceError`.

    Args:
        *group: The key prefix of the validated model, such as `"data"`.

    Raises:
        CrossfaceError: With one line for each invalid value, named by its dotted command-line key.
    """
    try:
        yield
    except ValidationError as error:
        lines = [
            f"{'.'.join(map(str, (*group, *problem['loc'])))}: {problem['msg'].removeprefix('Value error, ')}"
            + ("" if isinstance(problem["input"], dict) else f" (got {problem['input']!r})")
            for problem in error.errors()
        ]
        raise CrossfaceError("\n".join(lines)) from error
