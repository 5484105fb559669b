"""The types of config keys: their annotations in the schema and the components' signatures, and those as text."""

import json
from collections.abc import Mapping, Sequence
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from crossface import plugins
from crossface.config.composition import PLUGIN_GROUPS
from crossface.data.readers.demo import DemoConfig
from crossface.networks.recognizers.recognizer import RecognizerConfig

BOUND_SYMBOLS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
OPTION_SCHEMAS = {"demo": DemoConfig, "recognizer": RecognizerConfig}  # of the components that take **options
TYPE_NAMES = {NoneType: "null", Path: "path", dict: "mapping", Mapping: "mapping", Any: "any"}


def get_schema_types(schema: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """Return the annotation of each key of `schema`, by dotted name. `NAME` stands for any key of a mapping."""
    types = {}
    for name, field in schema.model_fields.items():
        members = [field.annotation, *get_args(field.annotation)]
        nested = [member for member in members if isinstance(member, type) and issubclass(member, BaseModel)]
        is_mapping = get_origin(field.annotation) is dict
        if is_mapping or not nested:
            types[prefix + name] = Annotated[field.annotation, field]
        if nested:
            types |= get_schema_types(nested[0], f"{prefix}{name}.{'NAME.' * is_mapping}")
    return types


def get_parameter_types(function: Any) -> dict[str, Any]:
    """Return the annotation of each parameter of `function` that has one."""
    parameters = signature(function, eval_str=True).parameters
    return {name: item.annotation for name, item in parameters.items() if item.annotation is not item.empty}


def get_component_types(group: str, section: Mapping[str, Any]) -> dict[str, Any]:
    """Return the annotations of the options of the class or plug-in that `section`, a choice of `group`, selects."""
    if "_target_" in section:
        return get_parameter_types(resolve_name(section["_target_"]))
    kind, name_key, _ = PLUGIN_GROUPS[group]
    schema = OPTION_SCHEMAS.get(section[name_key])
    return get_parameter_types(plugins._factories[kind][section[name_key]]) | (
        get_schema_types(schema) if schema else {}
    )


def format_type(annotation: Any) -> str:
    """Return `annotation` as Markdown, such as "float (> 0, ≤ 2) or null"."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return format_type(annotation.__value__)
    if origin is Annotated:
        constraints = [
            item for entry in arguments[1:] for item in (entry.metadata if isinstance(entry, FieldInfo) else [entry])
        ]
        bounds = [
            f"{symbol} {getattr(item, name)}"
            for item in constraints
            for name, symbol in BOUND_SYMBOLS.items()
            if getattr(item, name, None) is not None
        ]
        first, separator, rest = format_type(arguments[0]).partition(" or ")
        return first + (f" ({', '.join(bounds)})" if bounds else "") + separator + rest
    if origin is Literal:
        return (
            ", ".join(map(format_value, arguments[:-1])) + " or " * (len(arguments) > 1) + format_value(arguments[-1])
        )
    if origin is Union:
        return " or ".join(dict.fromkeys(map(format_type, arguments)))
    if origin in (list, tuple, Sequence):
        return f"list of {format_type(arguments[0])}"
    base = origin or annotation
    return TYPE_NAMES.get(base, base.__name__)


def format_value(value: Any) -> str:
    """Return `value` as Markdown code, in the form that an override takes."""
    return f"`{json.dumps(value, separators=(',', ':')).replace('"', '')}`"
