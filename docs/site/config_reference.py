"""The config reference, as MyST Markdown."""

import re
from collections.abc import Iterator

from config_files import ConfigFile, read_config_files
from config_keys import Key, find_entries, list_choice_keys, list_choices, list_common_keys, list_groups
from config_types import format_value
from omegaconf import DictConfig, ListConfig, OmegaConf

SECTION_ORDER = [  # any other section follows these
    *("experiment", "data", "method", "mode", "recipe", "crop", "backbone", "attention", "regions", "model"),
    *("selection", "clustering", "clusterer", "matcher", "loss", "bank", "optimizer", "scheduler", "sampler"),
    *("augment", "augmentation", "trainer", "callbacks", "template", "retain", "subspace", "cascade", "baseline"),
]


def render_config_reference() -> str:
    """Return a section for the top-level keys, and one for each group or section of the config.

    Raises:
        ValueError: A key has no comment or several, or a choice or a section has no description.
    """
    groups, sections = list_groups(), {name: [] for name in ["", *SECTION_ORDER]}
    for key in list_common_keys():
        sections.setdefault(key.name.removeprefix("+").partition(".")[0] if "." in key.name else "", []).append(key)
    blocks, indexed_names = [], set()
    for name in sections | groups:
        blocks.append(f"## {name or 'Top-level keys'}")
        if name in groups:
            blocks += render_group(name)
        if name and (description := find_section_description(name)):
            blocks.append(format_sentence(description))
        elif name and name not in groups:
            raise ValueError(f"The section {name} needs a comment in conf/.")
        blocks += [render_key(key, indexed_names) for key in sections.get(name, [])]
        for file in list_choices(name) if name in groups else []:
            if keys := list_choice_keys(file):
                blocks += [f"### {name}={file.choice}", *(render_key(key, indexed_names) for key in keys)]
    return "\n\n".join(blocks)


def find_section_description(name: str) -> str:
    """Return the comment after the section `name`, or the first comment of the top-level file that holds its keys."""
    files = [file for file in read_config_files() if not file.group and file.entries]
    headers = [file.description for file in files if all(key.startswith(f"{name}.") for key in file.entries)]
    return next((entry.comment for entry in find_entries(name) if entry.comment), "".join(headers))


def render_group(group: str) -> Iterator[str]:
    """Yield the meaning of `group`, and the table of its choices."""
    entry = list_groups()[group]
    yield f"`{'+' * entry.is_optional}{group}=` selects {entry.comment}."
    rows = ["| choice | meaning |", "| --- | --- |"]
    for file in list_choices(group):
        if not file.description:
            raise ValueError(f"conf/{group}/{file.choice}.yaml needs a first comment that describes it.")
        recipes = [recipe.choice for recipe in list_choices("recipe") if get_selection(recipe, group) == file.choice]
        label = f"`{file.choice}`" + " (default)" * (file.choice == entry.value)
        label += f" (with `recipe={'` or `'.join(recipes)}`)" * bool(recipes and file.choice != entry.value)
        rows.append(f"| {label} | {link_pages(file.description)} {format_overrides(file)} |")
    yield "\n".join(rows)


def get_selection(file: ConfigFile, group: str) -> str | None:
    """Return the choice of `group` that the defaults list of `file` selects, if it has one."""
    return file.selections[group].value if group in file.selections else None


def format_overrides(file: ConfigFile) -> str:
    """Return a sentence with the choices and values that `file` sets for keys that are described elsewhere."""
    own_names = {key.name.removeprefix("+") for key in list_choice_keys(file)} | {file.group}
    values = {group: entry.value for group, entry in file.selections.items()} | {
        name: entry.value
        for name, entry in file.entries.items()
        if name not in own_names and not isinstance(entry.value, dict) and entry.value != file.choice
    }
    if file.group in ("recipe", "regions", "logger") or not values:  # the keys' defaults show these
        return ""
    return "Sets " + ", ".join(f"`{name}={format_value(value)[1:]}" for name, value in values.items()) + "."


def render_key(key: Key, indexed_names: set[str]) -> str:
    """Return the directive of `key`. The first key of each name is indexed, and added to `indexed_names`."""
    if len(key.comments) != 1:
        raise ValueError(f"{key.name} needs exactly one comment in conf/ (got {key.comments}).")
    default = OmegaConf.to_container(key.default) if isinstance(key.default, DictConfig | ListConfig) else key.default
    defaults = ["required" if default == "???" else f"default {format_value(default)}"]
    if not isinstance(key.default, DictConfig):
        defaults += [f"{format_value(value)} with `{overrides}`" for overrides, value in key.variants.items()]
    options = ":no-index:\n" * (key.name in indexed_names) + ":no-contents-entry:\n"
    indexed_names.add(key.name)
    body = f"{format_sentence(key.comments[0])}\n\n{{.key-facts}}\n{key.type} · {'; '.join(defaults)}"
    return f"```{{confval}} {key.name}\n{options}\n{body}\n```"


def format_sentence(comment: str) -> str:
    """Return `comment` as a sentence. A leading YAML literal becomes code, and any other first word is capitalized."""
    comment = re.sub(r"(?<![\w`=])(null|true|false)(?![\w`-]| accept)|^false", r"`\g<0>`", comment)
    return link_pages(comment[0].upper() + comment[1:].removesuffix(".") + ".")


def link_pages(text: str) -> str:
    """Replace each `docs/NAME.md` in `text` with a link that shows the page's title."""
    return re.sub(r"docs/([\w-]+\.md)", r"[](../\1)", text)
