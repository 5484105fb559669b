"""Write templates in formats that other tools read."""

from pathlib import Path

import numpy as np
import pandas as pd

from crossface.data.image_selection import NAMING_HINT, ImageSelection, build_image_table
from crossface.data.problems import report_warning
from crossface.errors import CrossfaceError
from crossface.evaluation.score_files import write_table
from crossface.pipelines.inference.face_reader import FaceReader
from crossface.recognition.template_file import SUFFIXES, check_file_limits

TEMPLATE_SUFFIXES = (*SUFFIXES, ".csv")


def export_templates(reader: FaceReader, selection: ImageSelection, output_file: Path) -> int:
    """Write the selected images' (images, template_size) templates with their path, subject and spectrum.

    Args:
        reader: Embeds the images. `.npz` and `.mat` files keep all that `Templates.load` needs.
        selection: The images and videos, each of which must show one face or a dominant one.
        output_file: A new `.npz`, `.mat` or `.csv` file, readable only by its owner. Not created if no image is usable.

    Returns:
        The number of templates written.

    Raises:
        CrossfaceError: `output_file` exists or has another suffix, the templates exceed 2 GB in a `.mat`
            file, or the selection is invalid.
    """
    if (suffix := output_file.suffix.lower()) not in TEMPLATE_SUFFIXES:
        raise CrossfaceError(f"--out must end in {', '.join(TEMPLATE_SUFFIXES)} (got {output_file}).")
    reject_existing_file(output_file)
    table = build_image_table(selection)
    unnamed_paths = table["path"][table["named_by"] == "ambiguous"]
    report_warning("The subject is left empty, because the layout is ambiguous", unnamed_paths, NAMING_HINT)
    if suffix != ".csv":
        check_file_limits(output_file, len(table) * reader.model.template_size)
    if len(templates := reader.embed_table(table)) and suffix == ".csv":
        metadata = pd.DataFrame({"path": templates.paths, "subject": templates.subjects, "spectrum": templates.spectra})
        write_table(output_file, metadata.join(pd.DataFrame(np.asarray(templates)).add_prefix("t")))
    elif len(templates):
        templates.save(output_file)
    return len(templates)


def reject_existing_file(file: Path) -> None:
    """Raise `CrossfaceError` if `file` exists."""
    if file.exists():
        raise CrossfaceError(f"{file} exists. Delete it, or give another output path.")
