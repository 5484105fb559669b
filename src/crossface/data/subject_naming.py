"""Subject names from the paths of image files.

A directory's name never decides: `ann/{1,2}.jpg` and `day1/{1,2}.jpg` have the same layout, so both are ambiguous.
"""

import re
from collections.abc import Sequence
from functools import cache
from os.path import abspath
from pathlib import Path

from crossface.data.spectra import SPECTRA
from crossface.data.tables.text import compute_subject_key

# The words of a stem that describe the image and not its subject: counters, hashes, camera prefixes and views.
GENERIC_WORD_PATTERN = re.compile(
    rf"({'|'.join(SPECTRA)}|img|image|dsc[nf]?|pxl|flir|frame|photo|pic|picture|face|crop|shot|scan|capture|copy|"
    r"screenshot|whatsapp|at|am|pm|wa|front|frontal|left|right|up|down|side|profile|neutral|smile|smiling|glasses)?\d*"
    r"|(?=.*\d)[\da-f]{8,}|\d+t\d+z?|p\d{7}"
)
UUID_PATTERN = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")


def name_subjects(files: Sequence[Path], roots: Sequence[Path], name_by: str | None) -> tuple[list[str], str]:
    """Name the subjects by file stem or by directory, whichever alone tells `files` apart.

    Stems do if the files were given one by one, or if each is a different name in one given directory. Sibling
    directories do if the stems have no names that differ. Directories that are named for a spectrum are ignored.

    Args:
        files: The image files.
        roots: The directories in which `files` were found. It is empty if they were given one by one.
        name_by: "file" or "folder", or None to infer it.

    Returns:
        The subject of each file, and their source: "file", "folder", or "ambiguous" with empty subjects.
    """
    normalize_directory = cache(_normalize_directory)
    directories = [normalize_directory(file.parent) for file in files]
    stems = [file.stem for file in files]
    source = name_by or _infer_source(set(zip(directories, map(compute_subject_key, stems), strict=True)), roots)
    subjects = {"file": stems, "folder": [directory.name for directory in directories]}
    return subjects.get(source, [""] * len(files)), source


def is_generic_stem(stem: str) -> bool:
    """Return whether `stem` has no word that could be a name, as with `0001`, `IMG_0001` and `front`."""
    return not _extract_name(stem)


def _infer_source(images: set[tuple[Path, str]], roots: Sequence[Path]) -> str:
    """`images` are the distinct pairs of directory and stem."""
    if not roots:
        return "file" if len({stem for _, stem in images}) == len(images) else "ambiguous"
    directories = {directory for directory, _ in images}
    names = {_extract_name(stem, directory.name) for directory, stem in images} - {()}
    if len(directories) > 1:
        are_siblings = len({directory.parent for directory in directories}) == 1
        # Like `visible/001.jpg`, a given `day1/visible` may hold one image of each subject.
        is_flat = any(root.name.lower() in SPECTRA and _normalize_directory(root) in directories for root in roots)
        return "folder" if are_siblings and len(names) <= 1 and not is_flat else "ambiguous"
    # `ann/ann_passport.jpg` repeats the name of its directory, which may therefore be the subject.
    repeats_directory = all(_extract_name(stem) != _extract_name(stem, directory.name) for directory, stem in images)
    is_flat = directories == set(map(_normalize_directory, roots)) and not repeats_directory
    return "file" if is_flat and len(names) == len(images) > 1 else "ambiguous"


def _normalize_directory(directory: Path) -> Path:
    """Return the absolute `directory` without components that are named for a spectrum. Links keep their names."""
    return Path(*(part for part in Path(abspath(directory)).parts if part.lower() not in SPECTRA))  # noqa: PTH100


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\s_.,()\[\]#+-]+", UUID_PATTERN.sub("", compute_subject_key(text).casefold()))


def _extract_name(stem: str, directory_name: str = "") -> tuple[str, ...]:
    """Return the words of `stem` that are not generic or in `directory_name`, without a counter such as `ann2`'s."""
    ignored_words = _split_words(directory_name)
    words = (word for word in _split_words(stem) if word not in ignored_words)
    words = (re.sub(r"(?<=\D{3})[1-9]\d?$", "", word) for word in words if not GENERIC_WORD_PATTERN.fullmatch(word))
    name = tuple(word for word in words if word not in ignored_words)
    return () if re.fullmatch("[a-z]", "".join(name)) else name  # `a.jpg` and `b.jpg` are counters
