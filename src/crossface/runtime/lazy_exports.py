"""Package attributes that are imported on first access."""

from collections.abc import Mapping
from importlib import import_module


def import_attribute(package: str, modules: Mapping[str, str], name: str) -> object:
    """Return `name` from the submodule of `package` that `modules` maps it to.

    Raises:
        AttributeError: `name` is not in `modules`.
    """
    if name not in modules:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return getattr(import_module(f"{package}.{modules[name]}"), name)
