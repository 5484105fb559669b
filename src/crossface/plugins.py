"""The registry of components that configs and model files refer to by name."""

from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from inspect import signature
from typing import Any, Literal, get_args

from crossface.errors import CrossfaceError

Kind = Literal[
    "attention", "augmentation", "backbone", "clusterer", "head", "labeler", "loss", "matcher", "reader", "sampler"
]
BUILT_IN = {"name": "default"}  # the `augmentation`, `head`, `labeler` or `sampler` that is no plug-in

_factories: dict[Kind, dict[str, Callable[..., Any]]] = {kind: {} for kind in get_args(Kind)}


def register[Factory: Callable[..., Any]](kind: Kind, name: str) -> Callable[[Factory], Factory]:
    """Return a decorator that registers a class or function as a component.

    Args:
        kind: The component's role. docs/extending.md gives each kind's arguments and return value.
        name: The name by which configs and model files select the component.

    Raises:
        CrossfaceError: `kind` is unknown.
    """
    if kind not in _factories:
        raise CrossfaceError(f"kind must be one of {', '.join(_factories)} (got {kind!r}).")

    def add_factory(factory: Factory) -> Factory:
        _factories[kind][name] = factory
        return factory

    return add_factory


def import_plugins(modules: Iterable[str]) -> None:
    """Import `modules`, so that their `register` calls run. Raises CrossfaceError if one cannot be imported."""
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise CrossfaceError(
                f"Cannot import the plug-in module {module!r}: {error}. Install it, or add its directory to PYTHONPATH."
            ) from error


def create_component(kind: Kind, name: str, /, *args: Any, **options: Any) -> Any:
    """Call the factory that is registered, or installed as an entry point, under `kind` and `name`.

    Raises:
        CrossfaceError: There is no such factory, or `args` and `options` do not match its signature.
    """
    factory = _factories[kind].get(name) or _load_entry_point(kind, name)
    try:
        signature(factory).bind(*args, **options)
    except TypeError as error:
        raise CrossfaceError(f"The {kind} options do not fit the {kind} {name!r}: {error}.") from error
    return factory(*args, **options)


def create_from_config(kind: Kind, config: Mapping[str, Any], *args: Any) -> Any:
    """Call `create_component` with `config["name"]`, `args`, and the other keys of `config` as options."""
    options = dict(config)
    return create_component(kind, options.pop("name"), *args, **options)


def list_components(kind: Kind) -> list[str]:
    """Return the sorted names of the registered and installed components of `kind`."""
    return sorted({*_factories[kind], *_get_entry_points(kind).names})


def list_user_factories() -> list[tuple[Kind, str, Callable[..., Any]]]:
    """Return the kind, name and factory of each component that code outside crossface has registered."""
    return [
        (kind, name, factory)
        for kind, factories in _factories.items()
        for name, factory in factories.items()
        if not str(factory.__module__).startswith("crossface.")
    ]


def _get_entry_points(kind: Kind) -> EntryPoints:
    return entry_points(group=f"crossface.{kind}")


def _load_entry_point(kind: Kind, name: str) -> Callable[..., Any]:
    installed = _get_entry_points(kind)
    if name not in installed.names:
        raise CrossfaceError(
            f"There is no {kind} named {name!r}; known are {', '.join(list_components(kind))}. "
            "If it is a plug-in, install its package or load its module: plugins=[MODULE], or an import in Python."
        )
    return installed[name].load()
