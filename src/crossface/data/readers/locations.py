"""Lookup of a table's paths on disk, including those that were written on another operating system."""

import os
import re
import unicodedata
from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd

WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")


def resolve_paths(root: Path, paths: pd.Series) -> pd.Series:
    """Match paths to files regardless of case and Unicode normalization, as Windows and macOS do.

    Absolute Windows paths lose one shared prefix: the directories down to the manifest's.

    Args:
        root: The directory that relative paths start from.
        paths: Paths with forward slashes.

    Returns:
        The paths as spelled on disk, with the same index. A path that exists, or has no unique match, is unchanged.
    """

    @cache
    def list_spellings(directory: str) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):
            for name in os.listdir(root / directory):  # noqa: PTH208
                spellings.setdefault(_fold_name(name), []).append(name)
        return spellings

    @cache
    def find_directory(path: str) -> str | None:
        return path if os.path.isdir(root / path) else find_path(path)  # noqa: PTH112  (it never raises)

    def find_path(path: str) -> str | None:
        parent, slash, name = path.rpartition("/")
        directory = find_directory(parent)
        matches = [] if directory is None else list_spellings(directory + slash).get(_fold_name(name), [])
        matches = [name] if name in matches else matches
        return f"{directory}{slash}{matches[0]}" if len(matches) == 1 else None

    windows_paths = [path for path in paths.tolist() if WINDOWS_ROOT.match(path)]
    first_path, last_path = min(windows_paths, default=""), max(windows_paths, default="")
    prefixes = (first_path[: slash.end()] for slash in re.finditer("/+", first_path))
    prefix = max(
        ["", *filter(last_path.startswith, prefixes)],  # the paths between the two have these prefixes too
        key=lambda candidate: sum(bool(find_path(path.removeprefix(candidate))) for path in windows_paths[:100]),
    )
    return pd.Series([find_path(path.removeprefix(prefix)) or path for path in paths.tolist()], paths.index, str)


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
