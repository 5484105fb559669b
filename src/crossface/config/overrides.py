"""Inspecting and quoting Hydra overrides, such as `data.root=DIR`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

PATH_KEYS = (
    *(f"data.{key}" for key in ("root", "pattern", "visible", "thermal", "nir", "detector", "palette")),
    *("backbone.weights", "weights", "resume", "hydra.run.dir", "hydra.sweep.dir"),
)
QUOTED_PATTERN = "\"[^\"]*\"|'[^']*'"
LIST_PATTERN = r"\[.*?\]"


def get_override_key(override: str) -> str:
    """Return the key of `override`, without a leading + or ~."""
    return override.partition("=")[0].lstrip("+~")


def get_override_group(override: str) -> str:
    """Return the first component of the key of `override`."""
    return get_override_key(override).partition(".")[0]


def get_swept_keys(overrides: Sequence[str]) -> set[str]:
    """Return the keys to which a sweep's `overrides` give several values."""
    parsed = OverridesParser.create().parse_overrides(quote_paths(overrides, is_sweep=True))
    return {override.key_or_group for override in parsed if override.is_sweep_override()}


def get_override_paths(overrides: Sequence[str], key: str, is_sweep: bool = False) -> list[Path]:
    """Return the paths in the last of `overrides` for `key`: several for a sweep or a list, and none for null."""
    matching = [override for override in overrides if get_override_key(override) == key]
    values = _split_paths(matching[-1], is_sweep) if matching else []
    return [Path(path).expanduser() for value in values for path in ([value] if isinstance(value, str) else value)]


def quote_paths(overrides: Sequence[str], is_sweep: bool = False) -> list[str]:
    """Quote the values of PATH_KEYS, so that Hydra's grammar accepts their spaces, accents, commas and brackets."""
    quoted = []
    for override in overrides:
        if get_override_key(override) in PATH_KEYS and "=" in override and (paths := _split_paths(override, is_sweep)):
            override = f"{override.partition('=')[0]}={','.join(map(_add_quotes, paths))}"
        quoted.append(override)
    return quoted


def strip_quotes(value: str) -> str:
    """Return `value` without the single or double quotes that enclose it."""
    return value[1:-1] if re.fullmatch(QUOTED_PATTERN, value) else value


def _add_quotes(value: str | list[str]) -> str:
    if isinstance(value, str):
        return QuotedString(value, Quote.double).with_quotes()
    return f"[{','.join(map(_add_quotes, value))}]"


def _split_paths(override: str, is_sweep: bool) -> Sequence[str | list[str]]:
    """Return the values of `override`, each a path or, for `weights=[A,B]`, a list. An existing path is never split."""
    key, value = get_override_key(override), override.partition("=")[2]
    if value == "null":
        return []
    exists, items = os.path.exists(os.path.expanduser(value)), _split_items(value)  # noqa: PTH110, PTH111  (Path.expanduser can raise)
    if key == "weights" and not exists and any(re.fullmatch(LIST_PATTERN, item) for item in items):
        return [
            [strip_quotes(path) for path in _split_items(item[1:-1])] if item[0] == "[" else strip_quotes(item)
            for item in items
        ]
    if re.fullmatch(f"({QUOTED_PATTERN})(,({QUOTED_PATTERN}))*", value):
        return [strip_quotes(item) for item in items]
    return [value] if exists or not is_sweep or key.startswith("hydra.") else value.split(",")


def _split_items(text: str) -> list[str]:
    """Split `text` at the commas outside quotes and lists."""
    return re.findall(rf"\s*({QUOTED_PATTERN}|{LIST_PATTERN}|[^,]+?)\s*(?:,|$)", text)
