"""Add image files to a gallery, with one transaction per chunk."""

from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from crossface.data.image_selection import NAMING_HINT, ImageSelection, build_image_table
from crossface.data.image_sources import hash_image
from crossface.data.problems import report_warning
from crossface.data.samples import GEOMETRY
from crossface.data.subject_naming import is_generic_stem
from crossface.data.tables.text import compute_subject_key, normalize_subjects
from crossface.errors import CrossfaceError, format_examples
from crossface.pipelines.inference.face_reader import FaceReader
from crossface.recognition.gallery.gallery import Gallery, build_entries
from crossface.recognition.gallery.gallery_file import check_spellings, normalize_subject


@dataclass(frozen=True)
class EnrollmentResult:
    """The outcome of `enroll_images`.

    Attributes:
        added_subjects: The subject of each added image.
        duplicate_count: The number of images that were already enrolled.
        subject_count: The number of subjects in the gallery afterwards.
    """

    added_subjects: list[str]
    duplicate_count: int
    subject_count: int


def enroll_images(gallery: Gallery, selection: ImageSelection, reader: FaceReader) -> EnrollmentResult:
    """Enroll the selected images that `gallery` does not contain yet.

    Each chunk is committed separately, so repeating an interrupted call embeds only the remaining images.

    Args:
        gallery: The gallery. Its file is created with the first usable image.
        selection: The images and the source of their subjects. Manifest rows without a subject are skipped.
        reader: Reads the images with the gallery's model.

    Returns:
        The added images' subjects, and the counts.

    Raises:
        CrossfaceError: The selection is invalid or has no subject, two subjects differ only in letter case, or the
            paths do not determine the subjects.
    """
    table = _select_labeled_rows(build_image_table(selection))
    gallery.check_spectra(table["spectrum"])
    store = gallery.store
    enrolled = store.people() if store.exists() else {}
    spellings = {compute_subject_key(subject): subject for subject in enrolled}
    table["subject"] = [spellings.get(compute_subject_key(subject), subject) for subject in table["subject"]]
    entries = build_entries(
        table["subject"], table["spectrum"], map(_hash_file, table["file"]), table[GEOMETRY].to_numpy(float)
    )
    table["entry"] = pd.Series(entries, table.index)

    # The subject under which each image is already stored, or null for a new image.
    stored_subjects = pd.Series(store.find_owners(table["entry"]) if enrolled else None, table.index, object)
    new_rows, added_subjects = table[stored_subjects.isna()], []
    check_spellings(enrolled, set(new_rows["subject"]))
    if not selection.name_by:
        _reject_enrolled_stems(new_rows, enrolled, set(table["subject"][stored_subjects == table["subject"]]))
    for chunk in reader.iter_chunks(new_rows, "Enrolling"):
        if len(faces := chunk.faces):
            stored_subjects[faces.index] = gallery.add_entries(faces["entry"].tolist(), reader.embed_chunk(chunk))
            added_subjects += faces["subject"][stored_subjects[faces.index].isna()].tolist()
    if store.exists():
        gallery.store_model()  # with any new thresholds, even if no image was added

    is_conflict = stored_subjects.notna() & (stored_subjects != table["subject"])
    conflicts = zip(table["path"][is_conflict], stored_subjects[is_conflict], strict=True)
    report_warning(
        "Skipped images that are enrolled under another subject", (f"{path} (as {name})" for path, name in conflicts)
    )
    subject_count = len(store.people()) if store.exists() else 0
    return EnrollmentResult(added_subjects, int(stored_subjects.notna().sum()), subject_count)


def _select_labeled_rows(table: pd.DataFrame) -> pd.DataFrame:
    if len(ambiguous_paths := table["path"][table["named_by"] == "ambiguous"]):
        raise CrossfaceError(
            f"Either a directory or the file name may be the subject of {format_examples(ambiguous_paths, 3)}. "
            f"{NAMING_HINT}"
        )
    is_unlabeled = (table["subject"] == "") & (table["named_by"] == "manifest")
    if is_unlabeled.all():
        raise CrossfaceError("The manifest's subject column is empty. Fill it in, or give the images' directory.")
    report_warning("Skipped rows without a subject", table["path"][is_unlabeled])
    return table[~is_unlabeled].assign(subject=lambda rows: normalize_subjects(rows["subject"].map(normalize_subject)))


def _reject_enrolled_stems(rows: pd.DataFrame, enrolled: dict[str, dict[str, int]], confirmed: set[str]) -> None:
    """Prevent `bob/front.jpg` from joining the subject that `ann/front.jpg` created in an earlier call.

    A name may gain another spectrum. A subject in `confirmed` was enrolled from an image of this selection.
    """
    rows = rows[(rows["named_by"] == "file") & rows["subject"].isin(enrolled.keys() - confirmed)]
    if paths := [
        path
        for path, subject, spectrum in rows[["path", "subject", "spectrum"]].to_numpy()
        if spectrum in enrolled[subject] or is_generic_stem(subject)
    ]:
        raise CrossfaceError(
            f"The stem of {format_examples(paths, 3)} is already a subject of the gallery, who may be another person. "
            f"{NAMING_HINT}"
        )


def _hash_file(file: str) -> bytes:
    with suppress(OSError):  # FaceReader reports an unreadable file
        return hash_image(file)
    return b""
