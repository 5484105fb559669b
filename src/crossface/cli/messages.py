"""Adapt the library's error messages, which name config keys, to the commands that have flags instead."""

import re

FLAG_SUBSTITUTIONS = {
    r"data\.(detector|palette)[= ]?": r"--\1 ",
    r"data\.black_hot=true": "--black-hot",
    r"data\.black_hot=false": "--no-black-hot",
    r"trainer\.accelerator=": "--device ",
    r"plugins=\[MODULE\]": "--plugin MODULE",
    r"data\.root": "the path",
    r" `crossface check` lists them all\.": "",
}


def replace_config_keys(message: str) -> str:
    """Return `message` with each config key replaced by the equivalent flag."""
    for pattern, replacement in FLAG_SUBSTITUTIONS.items():
        message = re.sub(pattern, replacement, message)
    return message
