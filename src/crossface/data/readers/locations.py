"""Lookup of a table's paths on disk, including those that were written on another operating system."""

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")


def find_existing_paths(root: Path, paths: Sequence[str]) -> NDArray[np.bool_]:
    """Return whether each of `paths`, which have forward slashes, exists under `root` or as an absolute path.

    A directory is listed once, which is several times faster than a system call for each of its files.
    """

    @cache
    def list_names(directory: str) -> set[str]:
        with suppress(OSError, ValueError), os.scandir(root / directory) as entries:
            return {entry.name for entry in entries if not entry.is_symlink()}
        return set()

    # A path that is not listed may be a link, or be spelled differently on a case-insensitive file system.
    return np.array(
        [
            path[(start := path.rfind("/") + 1) :] in list_names(path[:start])
            or os.path.exists(os.path.join(root, path))  # noqa: PTH110, PTH118
            for path in paths
        ],
        bool,
    )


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
    def list_entries(directory: str) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):
            for name in os.listdir(root / directory):  # noqa: PTH208
                spellings.setdefault(_fold_name(name), []).append(name)
        return spellings

    @cache
    def resolve_path(path: str) -> str | None:
        if os.path.exists(os.path.join(root, path)):  # noqa: PTH110, PTH118  (a Path for each row takes seconds)
            return path
        parent, slash, name = path.rpartition("/")
        directory = resolve_path(parent) if parent else ""
        matches = [] if directory is None else list_entries(directory + slash).get(_fold_name(name), [])
        return f"{directory}{slash}{matches[0]}" if len(matches) == 1 else None

    is_missing = ~find_existing_paths(root, paths.tolist())
    path_list = paths[is_missing].tolist()
    windows_paths = [path for path in path_list if WINDOWS_ROOT.match(path) and not resolve_path(path)]
    first_path = min(windows_paths, default="")
    candidates = (first_path[: slash.end()] for slash in re.finditer("/+", first_path))
    prefixes = [prefix for prefix in candidates if max(windows_paths).startswith(prefix)]  # and so do those between
    prefix = max(
        prefixes,
        key=lambda candidate: sum(bool(resolve_path(path.removeprefix(candidate))) for path in windows_paths[:100]),
        default="",
    )
    resolved = paths.to_numpy(object, copy=True)
    resolved[is_missing] = [resolve_path(path) or resolve_path(path.removeprefix(prefix)) or path for path in path_list]
    return pd.Series(resolved, paths.index, str, paths.name)


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
