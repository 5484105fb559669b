"""Inference of subjects from the layout of image files, where only one reading of the layout is plausible.

A directory's name never decides: `ann/{1,2}.jpg` and `day1/{1,2}.jpg` have the same layout, so both are ambiguous.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from os.path import abspath, commonpath
from pathlib import Path

from crossface.data.spectra import SPECTRA
from crossface.data.tables.text import compute_subject_key

# The words of a file stem that describe the image and not its subject: counters, hashes, camera prefixes and views.
GENERIC_WORD_PATTERN = re.compile(
    rf"({'|'.join(SPECTRA)}|img|image|dsc[nf]?|pxl|flir|frame|photo|pic|picture|face|crop|shot|scan|capture|copy|"
    r"screenshot|whatsapp|at|am|pm|wa|front|frontal|left|right|up|down|side|profile|neutral|smile|smiling|glasses)?\d*"
    r"|(?=.*[a-f])(?=.*\d)[\da-f]{8,}|\d+t\d+z?|p\d{7}"
)
UUID_PATTERN = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")

Naming = dict[Path, tuple[str, str]]  # by file: the subject, and "folder", "file" or "ambiguous" (with no subject)
AMBIGUOUS = ("", "ambiguous")


def infer_subjects(files_by_root: Mapping[Path, Sequence[Path]]) -> Naming:
    """Name the subject of each file under the directories that a user gave.

    Directories that are named for a spectrum are ignored. Several sibling directories are one subject each, unless
    their file stems look like different names. The files directly in a given directory are one subject each if their
    stems look like different names, or if that directory is named for a spectrum. Any other layout is ambiguous.

    Args:
        files_by_root: The image files under each directory.

    Returns:
        Each file's subject and its source.
    """
    naming: Naming = {}
    siblings: dict[Path, dict[Path, list[Path]]] = defaultdict(dict)  # the roots without subdirectories, by parent
    for root, files in files_by_root.items():
        directories, root_directory = _group_by_directory(files), _normalize_directory(root)
        if set(directories) - {root_directory}:
            naming |= _infer_tree(root_directory, directories)
        elif _make_absolute(root).name.lower() in SPECTRA:
            naming |= name_by_file(files)
        elif files:
            siblings[root_directory.parent] |= directories
    for directories in siblings.values():  # several if the shell expanded `people/*`
        naming |= _infer_tree(Path(commonpath(list(directories))), directories)
    return naming


def name_by_file(files: Iterable[Path]) -> Naming:
    """Name the subject of each of `files` by its stem."""
    return {file: (file.stem, "file") for file in files}


def name_by_directory(files: Iterable[Path]) -> Naming:
    """Name the subject of each of `files` by its innermost directory that is not named for a spectrum."""
    groups = _group_by_directory(files)
    return {file: (directory.name, "folder") for directory, group in groups.items() for file in group}


def find_shared_stems(files: Iterable[Path]) -> list[Path]:
    """Return the `files` whose stem recurs in another directory, as in `ann/front.jpg` and `bob/front.jpg`."""
    occurrences: dict[str, list[tuple[Path, Path]]] = defaultdict(list)
    for directory, group in _group_by_directory(files).items():
        for file in group:
            occurrences[compute_subject_key(file.stem)].append((directory, file))
    return [file for pairs in occurrences.values() if len(dict(pairs)) > 1 for _, file in pairs]


def is_generic_stem(stem: str) -> bool:
    """Return whether `stem` has no word that could be a name, as with `0001`, `IMG_0001` and `front`."""
    return not _extract_name(stem)


def _normalize_directory(directory: Path) -> Path:
    """Return the absolute `directory` without `..` and without the components that are named for a spectrum."""
    return Path(*(part for part in _make_absolute(directory).parts if part.lower() not in SPECTRA))


def _make_absolute(directory: Path) -> Path:
    return Path(abspath(directory))  # noqa: PTH100  (unlike `resolve`, it keeps the name of a symbolic link)


def _group_by_directory(files: Iterable[Path]) -> dict[Path, list[Path]]:
    by_parent: dict[Path, list[Path]] = defaultdict(list)
    groups: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        by_parent[file.parent].append(file)
    for parent, group in by_parent.items():
        groups[_normalize_directory(parent)] += group
    return groups


def _infer_tree(root: Path, directories: dict[Path, list[Path]]) -> Naming:
    top = Path(commonpath(list(directories)))  # below `root` if that contains only one directory
    subdirectories = {directory: files for directory, files in directories.items() if directory != top}
    top_files, nested_files = directories.get(top, []), [file for files in subdirectories.values() for file in files]
    if subdirectories:
        is_one_level = all(directory.parent == top for directory in subdirectories)
        is_determined = is_one_level and _are_subject_directories(subdirectories) and _are_subject_files(top, top_files)
    else:  # `site/day1/ann.jpg` has the layout of `lab/ann/passport.jpg`
        stems = {file.stem for file in top_files}
        is_determined = stems == {top.name} or (top == root and len(stems) > 1 and _are_subject_files(top, top_files))
    if is_determined:
        return name_by_file(top_files) | name_by_directory(nested_files)
    return dict.fromkeys([*top_files, *nested_files], AMBIGUOUS)


def _are_subject_files(directory: Path, files: Sequence[Path]) -> bool:
    """Return whether each stem is a name of its own, unlike `1`, `bob_1` beside `bob_2`, or `ann/ann_passport`."""
    stems = {tuple(_split_words(file.stem)) for file in files}
    names, directory_words = {_extract_name(file.stem) for file in files}, set(_split_words(directory.name))
    repeats_directory = bool(stems) and all(directory_words < set(words) for words in stems)
    return all(names) and len(names) == len(stems) and not repeats_directory


def _are_subject_directories(directories: dict[Path, list[Path]]) -> bool:
    """Return whether there are several, and their file stems do not look like the subjects' names instead."""
    names = []
    for directory, files in directories.items():
        directory_words = set(_split_words(directory.name))
        names.append({_extract_name(file.stem, directory_words) for file in files} - {()})
    all_have_one_name = all(names) and len(set().union(*names)) > 1  # `day1/ann.jpg` and `day2/bob.jpg`
    return len(names) > 1 and max(map(len, names)) <= 1 and not all_have_one_name


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\s_.,()\[\]#+-]+", UUID_PATTERN.sub("", compute_subject_key(text).casefold()))


def _extract_name(stem: str, ignored_words: Container[str] = ()) -> tuple[str, ...]:
    """Return the words of `stem` that may belong to a name, without a short counter such as that of `ann2`."""
    words = [word for word in _split_words(stem) if not GENERIC_WORD_PATTERN.fullmatch(word)]
    names = (re.sub(r"(?<=\D{3})[1-9]\d?$", "", word) for word in words if word not in ignored_words)
    name = tuple(word for word in names if word not in ignored_words)
    return () if re.fullmatch("[a-z]", "".join(name)) else name  # `a.jpg` and `b.jpg` are counters
