"""Resolve files, directories and manifests to one image table, with a spectrum and a subject for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from crossface.data.clips import FRAME
from crossface.data.decoding.grids import is_table
from crossface.data.decoding.video_formats import is_video
from crossface.data.readers import tree
from crossface.data.readers.manifest import read_rows
from crossface.data.samples import GEOMETRY
from crossface.data.spectra import SPECTRA, parse_spectrum
from crossface.data.subject_naming import name_subjects
from crossface.data.whole_frames import are_whole_frames
from crossface.errors import CrossfaceError, format_examples

COLUMNS = ["file", "path", "spectrum", "subject", "named_by", "split", "detect", *GEOMETRY]
NAMING_HINT = (
    "Give --name-by folder (the directory that contains each image), --name-by file (its stem), --subject NAME "
    "(one subject for all), or a manifest."
)


@dataclass(frozen=True)
class ImageSelection:
    """The images to process, and the source of their subject names.

    Attributes:
        paths: Image files, image directories, manifests, or directories that contain `manifest.csv`.
        spectrum: The images' spectrum; manifest rows and subdirectories of other spectra are skipped. With None, each
            image's spectrum comes from its manifest row or a directory name.
        split: Select only the manifest rows of this split.
        cropped: The images are face crops, so no face is detected.
        detect: Also detect faces in manifest rows that have neither a box nor landmarks.
        name_by: Take the subject from the parent directory or the file stem. With None, the layout decides.
        subject: The subject of every image. Overrides manifests and `name_by`.
    """

    paths: Sequence[Path]
    spectrum: str | None = None
    split: str | None = None
    cropped: bool = False
    detect: bool = False
    name_by: Literal["folder", "file"] | None = None
    subject: str | None = None


def build_image_table(selection: ImageSelection) -> pd.DataFrame:
    """List the images of `selection`, one row per distinct file.

    Returns:
        A table with `COLUMNS`. `file` is the path to open, and `path` the path to display: as given, or as in the
        manifest. `named_by` is the subject's source: manifest, folder, file or flag; or ambiguous, with an empty
        subject, if the layout does not determine it. `detect` requests face detection.

    Raises:
        CrossfaceError: A file is missing, a spectrum is unknown, `selection.split` is set for a path that is not a
            manifest, or no image is selected.
    """
    spectrum = parse_spectrum(selection.spectrum) if selection.spectrum else None
    tables, listed_files, directories = [], [], []
    for path in selection.paths:
        if (path / "manifest.csv").is_file() or (path.is_file() and is_table(path)):
            tables.append(_read_manifest_rows(path, spectrum, selection))
        elif selection.split:
            raise CrossfaceError(f"--split {selection.split} selects manifest rows, but {path} is not a manifest.")
        elif path.is_dir():
            tables.append(_build_file_rows([path / name for name in tree.list_images(path)], path, spectrum, selection))
            directories.append(path)
        else:
            listed_files.append(path)
    if missing := [file for file in listed_files if not file.is_file()]:
        raise CrossfaceError(f"There is no file {format_examples(missing)}.")
    tables += [_build_file_rows(listed_files, None, spectrum, selection)] if listed_files else []
    table = pd.concat(tables).drop_duplicates("file", ignore_index=True)
    if table.empty:
        description = " ".join(filter(None, [selection.split, spectrum, "image"]))
        raise CrossfaceError(f"There is no {description} in {format_examples(selection.paths)}.")
    if selection.subject is not None:
        return table.assign(subject=selection.subject, named_by="flag")
    if (is_unnamed := table["named_by"] != "manifest").any():
        subjects, source = name_subjects(list(map(Path, table["file"][is_unnamed])), directories, selection.name_by)
        table.loc[is_unnamed, "subject"], table.loc[is_unnamed, "named_by"] = subjects, source
    return table


def _read_manifest_rows(path: Path, spectrum: str | None, selection: ImageSelection) -> pd.DataFrame:
    """As in evaluation, a row without geometry is a crop, unless most such images of its spectrum are frames."""
    manifest, table = read_rows(path)
    for column, value in (("spectrum", spectrum), ("split", selection.split)):
        table = table[table[column] == value] if value else table
    if FRAME in table and any(is_video(manifest.parent / name) for name in table["path"][table[FRAME] != ""]):
        raise CrossfaceError(
            f"{manifest} selects frames of videos in its {FRAME} column, which only train, evaluate and check read. "
            "List each video once, without that column."
        )
    table = table.assign(file=[str(manifest.parent / name) for name in table["path"]], named_by="manifest")
    lacks_geometry = table[GEOMETRY].isna().all(axis=1) & (not selection.cropped)
    files = table[lacks_geometry].groupby("spectrum")["file"]
    frame_spectra = [name for name, group in files if are_whole_frames(group.tolist())]
    return table.assign(detect=lacks_geometry & (selection.detect | table["spectrum"].isin(frame_spectra)))[COLUMNS]


def _build_file_rows(
    files: Sequence[Path], root: Path | None, spectrum: str | None, selection: ImageSelection
) -> pd.DataFrame:
    """`root` is the directory in which `files` were found, or None for files that were listed individually."""
    subdirectories = {file: file.relative_to(root).parts[:-1] if root else () for file in files}
    root_name = root.resolve().name if root else ""
    rows = []
    for file, names in subdirectories.items():
        file_spectrum = spectrum or _find_spectrum([root_name or file.absolute().parent.name, *names])
        if not file_spectrum:
            raise CrossfaceError(
                f"Cannot infer the spectrum of {file}. Give --spectrum, or use a directory named for the spectrum."
            )
        if not spectrum or _find_spectrum(names) in (None, spectrum):
            rows.append([str(file), str(file), file_spectrum, "", ""])
    table = pd.DataFrame(rows, columns=COLUMNS[:5])
    return table.assign(split="", detect=not selection.cropped).reindex(columns=COLUMNS)


def _find_spectrum(directories: Sequence[str]) -> str | None:
    return next((SPECTRA[name.lower()] for name in reversed(directories) if name.lower() in SPECTRA), None)
