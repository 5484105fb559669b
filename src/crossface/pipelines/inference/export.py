"""Write templates, or the network that computes them, in formats that other tools read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from crossface.data.image_selection import NAMING_HINT, ImageSelection, build_image_table
from crossface.data.problems import report_warning
from crossface.errors import CrossfaceError
from crossface.evaluation.score_files import write_table
from crossface.pipelines.inference.face_reader import DEFAULT_READER_OPTIONS, FaceReader, ReaderOptions
from crossface.recognition.model import Model
from crossface.recognition.onnx_file import export_onnx
from crossface.recognition.template_file import SUFFIXES, check_file_limits

TEMPLATE_SUFFIXES = (*SUFFIXES, ".csv")


@dataclass(frozen=True)
class TemplateExportResult:
    """The numbers of templates written and of unusable images."""

    template_count: int
    failure_count: int


def export_templates(
    model: Model, selection: ImageSelection, output_file: Path, reader_options: ReaderOptions = DEFAULT_READER_OPTIONS
) -> TemplateExportResult:
    """Write the selected images' (images, template_size) templates with their path, subject and spectrum.

    Args:
        model: Embeds the images. `.npz` and `.mat` files keep all that `Templates.load` needs.
        selection: The images and videos, each of which must show one face or a dominant one.
        output_file: A new `.npz`, `.mat` or `.csv` file, readable only by its owner. Not created if no image is usable.
        reader_options: How the images are decoded, and where unusable ones are reported.

    Returns:
        The numbers of templates written and of unusable images.

    Raises:
        CrossfaceError: `output_file` exists or has another suffix, the templates exceed 2 GB in a `.mat`
            file, or the selection is invalid.
    """
    if (suffix := output_file.suffix.lower()) not in TEMPLATE_SUFFIXES:
        raise CrossfaceError(f"--out must end in {', '.join(TEMPLATE_SUFFIXES)} (got {output_file}).")
    _reject_existing_file(output_file)
    table = build_image_table(selection)
    unnamed_paths = table["path"][table["named_by"] == "ambiguous"]
    report_warning("The subject is left empty, because the layout is ambiguous", unnamed_paths, NAMING_HINT)
    if suffix != ".csv":
        check_file_limits(output_file, len(table) * model.template_size)
    reader = FaceReader(model, reader_options)
    if len(templates := reader.embed_table(table)) and suffix == ".csv":
        metadata = pd.DataFrame({"path": templates.paths, "subject": templates.subjects, "spectrum": templates.spectra})
        write_table(output_file, metadata.join(pd.DataFrame(np.asarray(templates)).add_prefix("t")))
    elif len(templates):
        templates.save(output_file)
    return TemplateExportResult(len(templates), reader.failure_count)


def export_network(model: Model, output_file: Path) -> float:
    """Write `model`, from crops to templates, to the new ONNX file `output_file`.

    Returns:
        The maximum Euclidean distance between ONNX Runtime's templates and the model's, on random crops.

    Raises:
        CrossfaceError: `output_file` exists, `model` is not a network, the `onnx` extra is not installed, or the
            exported graph does not reproduce the model's templates.
    """
    _reject_existing_file(output_file)
    return export_onnx(model, output_file)


def _reject_existing_file(file: Path) -> None:
    if file.exists():
        raise CrossfaceError(f"{file} exists. Delete it, or give another output path.")
