"""The allowlist of config values that W&B may receive.

Any string can be a path or a subject name, so a string is sent only from a key that is listed here.
"""

import re
from collections.abc import Mapping
from typing import Any

IDENTIFIER = r"[\w.+-]+"  # excludes timm's `local-dir:PATH` and `hf-hub:REPOSITORY`
METRIC_NAME = r"(val|test|train|result|per_epoch|before_training)/[\w./+-]+|\w+"

# Key pattern -> the pattern of the strings that it may send, alone or in a list.
ALLOWED_STRINGS = {
    r"method|mode|recipe": IDENTIFIER,
    r"(data|backbone|attention|clusterer|matcher|loss|optimizer|scheduler|augmentation|sampler)\.name": IDENTIFIER,
    r"(labeler|head|losses\.[^.]+)\.name": IDENTIFIER,
    r"(optimizer|scheduler|callbacks\.[^.]+)\._target_": IDENTIFIER,
    r"backbone\.(output|channel_order)|crop\.alignment": IDENTIFIER,
    r"backbone\.family|optimizer\.schedule|evaluation\.(split|pooling)|subspace\.(filters|descriptors)": IDENTIFIER,
    r"trainer\.(accelerator|devices|strategy|precision|profiler|deterministic)": IDENTIFIER,
    r"scheduler\.(mode|threshold_mode|anneal_strategy|interval)": IDENTIFIER,
    r"logger\.kind|report\.protocol": IDENTIFIER,
    r"objective_metric|(scheduler|callbacks\.[^.]+)\.monitor": METRIC_NAME,
    r"callbacks\.[^.]+\.mode": "min|max",
    r"backbone\.weights": "pretrained",
    r"data\.fold": "dev",
    r"trainer\.max_time": r"[\d:]+",
}
# Other lists of numbers may hold subject IDs.
ALLOWED_NUMBER_LISTS = r"(optimizer|scheduler|augmentation(\.options)?)\.\w+|trainer\.devices|evaluation\.shares"
# The keys of more deeply nested mappings may be subject or file names.
ALLOWED_MAPPINGS = r"\w+|(callbacks|losses)\.[\w-]+|(augmentation|sampler)\.options"
# Hydra parses a directory named `2024` as a number.
PATH_KEYS = (
    r"resume|(backbone\.)?weights|data\.(root|pattern|visible|thermal|nir|detector|palette)|.*\.(dirpath|filename)"
)


def redact_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Copy the part of `config` that W&B may receive.

    Args:
        config: The resolved run config, or one of its nested mappings.
        prefix: The dotted key of that nested mapping, with a trailing dot.

    Returns:
        The numbers, booleans and nulls, and the strings and lists that the allowlist names, nested as in `config`.
    """
    redacted: dict[str, Any] = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            if re.fullmatch(ALLOWED_MAPPINGS, key):
                redacted[name] = redact_config(value, f"{key}.")
        elif _is_allowed(key, value):
            redacted[name] = value
    return redacted


def _is_allowed(key: str, value: Any) -> bool:
    match value:
        case None:
            return True
        case int() | float():
            return not re.fullmatch(PATH_KEYS, key)
        case str():
            return any(re.fullmatch(keys, key) and re.fullmatch(text, value) for keys, text in ALLOWED_STRINGS.items())
        case list() | tuple():
            allows_numbers = re.fullmatch(ALLOWED_NUMBER_LISTS, key)
            return all(_is_allowed(key, item) and (allows_numbers or isinstance(item, str)) for item in value)
        case _:
            return False
