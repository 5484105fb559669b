"""Each config key's type from the schema, its defaults from Hydra, and its meaning from its comment in `conf/`."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from config_files import ConfigFile, Entry, read_config_files
from config_types import format_type, get_component_types, get_parameter_types, get_schema_types
from lightning import Trainer
from omegaconf import OmegaConf

from crossface import load_config
from crossface.config.schema import RunConfig
from crossface.data.loading import DetectionConfig
from crossface.data.thermal.intensity import Camera

SELECTOR_KEYS = ("name", "family", "_target_")  # these name a choice's component, unless they have a comment


@dataclass(frozen=True)
class Key:
    """One key of the reference.

    Attributes:
        name: The dotted name, after a `+` if an override must add it.
        type: Its type, as Markdown.
        default: Its value without overrides.
        variants: Its other defaults, by the overrides that select them.
        comments: Every comment that describes it. The reference requires exactly one.
    """

    name: str
    type: str
    default: Any
    variants: dict[str, Any]
    comments: list[str]


def list_groups() -> dict[str, Entry]:
    """Return the entry of the defaults lists that describes each config group and selects its default."""
    return {group: entry for file in read_config_files() for group, entry in file.selections.items() if entry.comment}


def list_choices(group: str) -> list[ConfigFile]:
    """Return the files of `group`."""
    return [file for file in read_config_files() if file.group == group]


def find_entries(name: str) -> list[Entry]:
    """Return the entries of all files for the key or section `name`, in which `NAME` matches any key."""
    pattern = re.compile(re.escape(name).replace("NAME", r"\w+"))
    return [entry for file in read_config_files() for key, entry in file.entries.items() if pattern.fullmatch(key)]


@cache
def list_common_keys() -> list[Key]:
    """Return the keys that do not belong to one choice: the schema's, and the Trainer's arguments in `conf/`."""
    types = get_schema_types(RunConfig) | get_schema_types(DetectionConfig, "data.") | get_schema_types(Camera, "data.")
    del types["data.usual_black_hot"]  # measured from the images, and so no key
    del types["losses.NAME.weight"]  # `conf/` has no entry of `losses`, so the section's comment describes it
    trainer_types = {f"trainer.{name}": annotation for name, annotation in get_parameter_types(Trainer).items()}
    types |= {
        name: annotation for name, annotation in trainer_types.items() if name not in types and find_entries(name)
    }

    def compose_values(overrides: str) -> dict[str, Any]:
        config = load_config(overrides)
        return {name: OmegaConf.select(config, name.replace("NAME", "face")) for name in types}

    defaults, variants = compose_values(""), {name: {} for name in types}
    for recipe in list_choices("recipe"):
        reference = defaults
        for overrides in (f"recipe={recipe.choice}", f"recipe={recipe.choice} method=cascade"):
            values = compose_values(overrides)
            for name in (name for name in types if values[name] != reference[name] and "NAME" not in name):
                variants[name][overrides] = values[name]
            reference = values

    keys = []
    for name in (name for name in types if name not in list_groups()):
        entries = find_entries(name)
        optional = next((entry for entry in entries if entry.is_optional), None)
        comments = [entry.comment for entry in entries if entry.comment]
        default = optional.value if optional else defaults[name]
        keys.append(Key("+" * bool(optional) + name, format_type(types[name]), default, variants[name], comments))
    return keys


def list_choice_keys(file: ConfigFile) -> list[Key]:
    """Return the keys that the choice `file` introduces: those that are neither common, inherited nor a selector."""
    known = {key.name.removeprefix("+") for key in list_common_keys()} | set(list_groups())
    known |= {name for parent in list_choices(file.group) if parent.choice in file.parents for name in parent.entries}
    keys = []
    for name, entry in file.entries.items():
        section, _, option = name.rpartition(".")
        is_section = isinstance(entry.value, dict) and entry.value
        is_selector = option in SELECTOR_KEYS and not entry.comment
        if name in known or is_section or is_selector or not name.startswith(f"{file.group}."):
            continue
        if name.startswith("regions.windows."):  # the common keys have these under NAME
            continue
        siblings = {key.removeprefix(f"{section}."): sibling.value for key, sibling in file.entries.items()}
        annotation = get_component_types(file.group, siblings).get(option, type(entry.value))
        comments = [entry.comment] if entry.comment else []
        keys.append(Key("+" * entry.is_optional + name, format_type(annotation), entry.value, {}, comments))
    return keys
