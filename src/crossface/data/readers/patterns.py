"""Path patterns such as `{subject}/{spectrum}/*`, as regular expressions."""

import re

import pandas as pd

from crossface.data.readers.columns import ROLES, SPLITS
from crossface.data.spectra import SPECTRA
from crossface.errors import CrossfaceError

FIELD_VALUES = {"spectrum": SPECTRA, "split": SPLITS, "role": ROLES}
FIELDS = dict.fromkeys(["subject", "condition", "clip"], "[^/]+?") | {
    name: "|".join(sorted(values, key=len, reverse=True)) for name, values in FIELD_VALUES.items()
}
WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*?"}
TOKEN = re.compile(r"(\{[^{}/]*\}|\*\*/?|\*)")


def compile_pattern(pattern: str) -> str:
    """Translate `pattern` into a regular expression with a named group for each field.

    It matches a path with or without its extension, and every path under a matching directory.

    Raises:
        CrossfaceError: If `pattern` has a field that is not in `FIELDS`.
    """
    parts, seen = [], set()
    for index, part in enumerate(TOKEN.split(pattern.strip("/"))):
        name = part[1:-1].strip().lower()
        if index % 2 == 0:
            parts.append(re.escape(part))
        elif part in WILDCARDS:
            parts.append(WILDCARDS[part])
        elif name in FIELDS:
            parts.append(f"(?P={name})" if name in seen else f"(?P<{name}>{FIELDS[name]})")
            seen.add(name)
        else:
            field_names = ", ".join(f"{{{field}}}" for field in FIELDS)
            raise CrossfaceError(
                f"The pattern {pattern} has the field {part}. The fields are {field_names}; * is any other text."
            )
    return rf"^{''.join(parts)}(?:\.\w+$|/|$)" if pattern else "^"


def build_clip_names(paths: pd.Series, pattern: str) -> pd.Series:
    """Return the clip of each of `paths`, which match `pattern`.

    A value such as `take1` may recur under other subjects or sessions. So a clip is named by the directories before
    its `{clip}`, any `{subject}` that they do not contain, and its value.
    """
    regex = re.compile(compile_pattern(pattern), re.IGNORECASE)

    def build_name(path: str) -> str:
        match = regex.search(path)
        assert match
        directory = path[: path.rfind("/", 0, match.start("clip")) + 1]
        fields = [
            name for name in ("subject", "clip") if name in regex.groupindex and match.start(name) >= len(directory)
        ]
        return directory + "_".join(match[name] for name in fields)

    return paths.map(build_name)


def get_literal_prefix(pattern: str) -> tuple[str, str]:
    """Split `pattern` into the directories before its first field or wildcard, and the remainder."""
    if not (token := TOKEN.search(pattern)):
        return pattern, ""
    end = pattern.rfind("/", 0, token.start()) + 1
    return pattern[:end], pattern[end:]
