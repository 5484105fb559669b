"""The keys of the files in `conf/`, with the comments that describe them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

CONFIG_DIRECTORY = Path(__file__).parents[2] / "conf"
OPTIONAL_KEY_PREFIX = re.compile(r"^( *)# (- )?\+(?=\w+:)")  # as in `# +key: default`, which an override adds with +


@dataclass(frozen=True)
class Entry:
    """A key of a file: its `value`, the `comment` after it or "", and whether an override must add it with `+`."""

    value: Any
    comment: str
    is_optional: bool


@dataclass(frozen=True)
class ConfigFile:
    """One YAML file.

    Attributes:
        group: Its directory within `conf/`, or "".
        choice: Its stem.
        description: Its first comment.
        entries: Its keys and sections, by their dotted name in the composed config.
        selections: The entries of its defaults list that select a choice, by group.
        parents: The files of its own group that its defaults list includes.
    """

    group: str
    choice: str
    description: str
    entries: dict[str, Entry]
    selections: dict[str, Entry]
    parents: list[str]


@cache
def read_config_files() -> list[ConfigFile]:
    """Return every file of `conf/`, in the order of their paths."""
    return [read_config_file(file) for file in sorted(CONFIG_DIRECTORY.rglob("*.yaml"))]


def read_config_file(file: Path) -> ConfigFile:
    """Parse `file`, with its optional keys uncommented."""
    original_lines = file.read_text(encoding="utf-8").splitlines()
    lines = [OPTIONAL_KEY_PREFIX.sub(r"\1\2", line) for line in original_lines]
    group = "" if file.parent == CONFIG_DIRECTORY else file.parent.name
    header = [line.removeprefix("# ") for line in re.match(r"(#.*\n)*", "\n".join(lines) + "\n")[0].splitlines()]
    package = header.pop(0).removeprefix("@package ") if header and header[0].startswith("@package") else group

    def walk_mapping(node: yaml.Node | None, prefix: str) -> Iterator[tuple[str, Entry]]:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
            index = key.start_mark.line
            comment, is_optional = lines[index].partition("  # ")[2], lines[index] != original_lines[index]
            yield prefix + key.value, Entry(yaml.safe_load(yaml.serialize(value)), comment, is_optional)
            yield from walk_mapping(value, f"{prefix}{key.value}.")

    root, prefix = yaml.compose("\n".join(lines)), "" if package in ("", "_global_") else f"{package}."
    entries = dict(walk_mapping(root, prefix))
    entries.pop(f"{prefix}defaults", None)
    defaults = next((value.value for key, value in (root.value if root else []) if key.value == "defaults"), [])
    selections = {key.rpartition("/")[2]: entry for item in defaults for key, entry in walk_mapping(item, "")}
    parents = [item.value for item in defaults if isinstance(item, yaml.ScalarNode) and item.value != "_self_"]
    return ConfigFile(group, file.stem, " ".join(header), entries, selections, parents)
