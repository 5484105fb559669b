"""The default values in `conf/`, for code that runs without Hydra."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import yaml

from crossface.validation import ConfigModel, wrap_validation_errors

DEFAULT_RECIPE = "recipe/adaptive"

type Section[Config] = Config | Mapping[str, Any] | None


def read_defaults(name: str) -> dict[str, Any]:
    """Return the keys of `conf/<name>.yaml` without its defaults list, or an empty dict if there is no such file."""
    file = files("crossface.conf") / f"{name}.yaml"
    values = yaml.safe_load(file.read_bytes()) if file.is_file() else {}
    return {key: value for key, value in values.items() if key != "defaults"}


def resolve_section[Config: ConfigModel](schema: type[Config], key: str, section: Section[Config]) -> Config:
    """Return `section` as a `schema`, with the keys that it omits taken from the default recipe's `key`.

    Raises:
        CrossfaceError: `section` has an unknown key or an invalid value.
    """
    if isinstance(section, ConfigModel):
        return schema.model_validate(section)
    with wrap_validation_errors(key):
        return schema(**read_defaults(DEFAULT_RECIPE)[key] | dict(section or {}))
