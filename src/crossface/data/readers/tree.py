"""Listing the images under a directory, and parsing fields from their paths."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from crossface.data.decoding.grids import GRID_SUFFIXES, is_grid, is_table
from crossface.data.decoding.image_formats import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES
from crossface.data.decoding.video_formats import VIDEO_SUFFIXES
from crossface.data.problems import report_error, report_warning
from crossface.errors import CrossfaceError, format_examples

ARCHIVE_SUFFIXES = (".zip", ".rar", ".7z", ".tar", ".gz", ".tgz")
EXPORT_HINT = "Export cameras' own formats to PNG, TIFF or CSV frames first."


def is_ignored_name(name: str) -> bool:
    """Return whether `name` is a hidden file or directory, or macOS archive metadata."""
    return name.startswith(".") or name == "__MACOSX"


def resolve_root(root: Path | None, reader: str, expected_contents: str) -> Path:
    """Return `root` with `~` expanded.

    Args:
        root: The value of `data.root`.
        reader: The value of `data=`, for the error message.
        expected_contents: Completes the error message's phrase 'the directory that contains'.

    Raises:
        CrossfaceError: If `root` is None or is not a directory.
    """
    if root is None or not root.expanduser().is_dir():
        cause = "No data.root was given" if root is None else f"{root} is not a directory"
        raise CrossfaceError(
            f"{cause}. data={reader} needs data.root=DIR, the directory that contains {expected_contents}"
        )
    return root.expanduser()


def list_images(directory: Path, includes_videos: bool = True) -> pd.Series:
    """Return the sorted relative paths, with forward slashes, of the images, grids and videos under `directory`.

    Files with `UNSUPPORTED_SUFFIXES` are reported in a warning. A published dataset's reader omits videos and grids.

    Raises:
        CrossfaceError: If there is no image, or a file name is not UTF-8.
    """
    files = pd.Series(sorted(list_files(directory)), dtype=str, name="path")
    is_undecodable = files.str.contains("[\udc80-\udcff]")
    report_error(
        "Names are not UTF-8", (os.fsencode(directory / path) for path in files[is_undecodable]), "Rename them."
    )
    files = files[~is_undecodable]
    names = files.str.lower()
    suffixes = IMAGE_SUFFIXES + VIDEO_SUFFIXES * includes_videos
    images, unsupported = files[names.str.endswith(suffixes)], files[names.str.endswith(UNSUPPORTED_SUFFIXES)]
    if includes_videos:
        images = files[
            files.isin([*images, *_select_grids(directory, files[names.str.endswith(GRID_SUFFIXES)], images)])
        ]
    if images.empty:
        hint = "Unpack its archives first." if names.str.endswith(ARCHIVE_SUFFIXES).any() else "Check data.root."
        raise CrossfaceError(
            f"{directory} holds no PNG, JPEG, BMP or TIFF images. {EXPORT_HINT if len(unsupported) else hint}"
        )
    report_warning("Files that are not images are left out", (directory / path for path in unsupported), EXPORT_HINT)
    return images


def _select_grids(directory: Path, candidates: pd.Series, images: pd.Series) -> list[str]:
    """Return the `candidates` that are grids, except for those that accompany one of `images` with the same stem."""
    stems = {path.rpartition(".")[0] for path in images} if len(candidates) else set()
    paths = [path for path in candidates if path.rpartition(".")[0] not in stems and not is_table(directory / path)]
    is_image = {path: is_grid(directory / path) for path in paths}
    report_warning(
        "Arrays that are not images are left out", (directory / path for path in paths if not is_image[path])
    )
    return [path for path in paths if is_image[path]]


def list_files(directory: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yield `prefix` plus the relative path of each file under `directory`, except for ignored names.

    Symbolic links are followed, unless they resolve to one of `ancestors`, which would be a cycle.
    """
    if (resolved := directory.resolve()) not in ancestors:
        with os.scandir(directory) as entries:
            visible_entries = [entry for entry in entries if not is_ignored_name(entry.name)]
        for entry in visible_entries:
            if entry.is_dir():
                yield from list_files(Path(entry), f"{prefix}{entry.name}/", ancestors | {resolved})
            else:
                yield prefix + entry.name


def parse_path_fields(paths: pd.Series, pattern: str) -> pd.DataFrame:
    """Return the `path` and named groups of each of `paths` that the regex `pattern` matches, ignoring case."""
    search = re.compile(pattern, re.IGNORECASE).search
    rows = [(path, *match.groupdict("").values()) for path in paths.tolist() if (match := search(path))]
    return pd.DataFrame(rows, columns=["path", *re.compile(pattern).groupindex], dtype=str)


def build_layout_error(dataset: str, root: Path, paths: pd.Series, example: str) -> CrossfaceError:
    """Build the error for a `root` whose `paths` do not match the layout of `dataset`, shown by `example`."""
    return CrossfaceError(
        f"{root} is not laid out as {dataset} is, with files such as {example}. It has {format_examples(paths, 2)}. "
        "Check data.root, or describe your copy with data=manifest or data=folders."
    )


def drop_duplicate_files(root: Path, table: pd.DataFrame, key_columns: list[str]) -> pd.DataFrame:
    """Drop the rows of `table` that repeat `key_columns`, as after extracting an archive twice.

    A warning lists their paths under `root`.
    """
    is_duplicate = table.duplicated(key_columns)
    report_warning("Second copies of images are left out", (root / path for path in table["path"][is_duplicate]))
    return table[~is_duplicate]
