"""`crossface embed` and `export`."""

from argparse import Namespace

from crossface.cli.image_flags import build_reader, build_selection
from crossface.pipelines.inference.export import export_templates, reject_existing_file
from crossface.recognition.model_file import load_model
from crossface.recognition.onnx_file import export_onnx
from crossface.reporting.terminal import format_count


def run_embed(options: Namespace) -> None:
    """Write the templates of `options.paths` to `options.out`."""
    reader = build_reader(model := load_model(options.weights, options.device), options)
    if count := export_templates(reader, build_selection(options), options.out):
        print(f"Wrote {format_count(count, 'template')} of {model.template_size:,} values to {options.out}.")
    reader.check_failures()


def run_export(options: Namespace) -> None:
    """Write the network of `options.weights` to the ONNX file `options.onnx`."""
    reject_existing_file(options.onnx)
    max_error = export_onnx(load_model(options.weights, "cpu"), options.onnx)
    print(f"Wrote {options.onnx}. ONNX Runtime gives the model's templates to within {max_error:.0e}.")
