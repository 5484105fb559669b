"""Write templates, or the network that computes them, in formats that other tools read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import savemat

from crossface.data.image_selection import NAMING_HINT, ImageSelection, build_image_table
from crossface.data.problems import report_warning
from crossface.errors import CrossfaceError
from crossface.evaluation.score_files import write_table
from crossface.pipelines.face_reader import DEFAULT_READER_OPTIONS, FaceReader, ReaderOptions
from crossface.recognition.model import Model, Templates
from crossface.recognition.model_file import compute_fingerprint
from crossface.runtime.files import write_atomically

TEMPLATE_SUFFIXES = (".npz", ".mat", ".csv")
MAX_MAT_BYTES = 2**31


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
        model: Embeds the images. `.npz` and `.mat` files also store its fingerprint.
        selection: The images and videos, each of which must show one face or a dominant one.
        output_file: A new `.npz`, `.mat` or `.csv` file, readable only by its owner. Not created if no image is usable.
        reader_options: How the images are decoded, and where unusable ones are reported.

    Returns:
        The numbers of templates written and of unusable images.

    Raises:
        CrossfaceError: `output_file` exists or has another suffix, the templates exceed `MAX_MAT_BYTES` in a `.mat`
            file, or the selection is invalid.
    """
    if (suffix := output_file.suffix.lower()) not in TEMPLATE_SUFFIXES:
        raise CrossfaceError(f"--out must end in {', '.join(TEMPLATE_SUFFIXES)} (got {output_file}).")
    _reject_existing_file(output_file)
    table = build_image_table(selection)
    unnamed_paths = table["path"][table["named_by"] == "ambiguous"]
    report_warning("The subject is left empty, because the layout is ambiguous", unnamed_paths, NAMING_HINT)
    if suffix == ".mat" and (byte_count := 4 * len(table) * model.template_size) >= MAX_MAT_BYTES:
        raise CrossfaceError(f"A .mat file holds at most 2 GB of templates (got {byte_count / 1e9:.1f} GB). Use .npz.")
    reader = FaceReader(model, reader_options)
    faces, templates = reader.embed_table(table)
    if len(faces):
        metadata = faces[["path", "subject", "spectrum"]].reset_index(drop=True)
        _write_templates(output_file, metadata, templates, compute_fingerprint(model))
    return TemplateExportResult(len(faces), reader.failure_count)


def export_network(model: Model, output_file: Path) -> float:
    """Write `model`, from crops to templates, to the new ONNX file `output_file`.

    Returns:
        The maximum Euclidean distance between ONNX Runtime's templates and the model's, on random crops.

    Raises:
        CrossfaceError: `output_file` exists, `model` is not a network, the `onnx` extra is not installed, or the
            exported graph does not reproduce the model's templates.
    """
    _reject_existing_file(output_file)
    from crossface.recognition.onnx_file import (
        export_onnx,  # imports timm, which is slow and which subspaces do not use
    )

    return export_onnx(model, output_file)


def _reject_existing_file(file: Path) -> None:
    if file.exists():
        raise CrossfaceError(f"{file} exists. Delete it, or give another output path.")


def _write_templates(file: Path, metadata: pd.DataFrame, templates: Templates, fingerprint: str) -> None:
    if (suffix := file.suffix.lower()) == ".csv":
        write_table(file, metadata.join(pd.DataFrame(templates).add_prefix("t")))
        return
    columns = {str(name): values.to_numpy(str) for name, values in metadata.items()}
    with write_atomically(file) as temporary_file, temporary_file.open("wb") as stream:
        if suffix == ".npz":
            np.savez(stream, allow_pickle=False, templates=templates, model=fingerprint, **columns)
        else:
            cell_arrays = {name: values.astype(object) for name, values in columns.items()}
            savemat(stream, {"templates": templates, "model": fingerprint, **cell_arrays}, oned_as="column")
