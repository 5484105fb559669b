"""`crossface embed` and `export`."""

from argparse import Namespace

from crossface.cli.image_flags import build_reader_options, build_selection
from crossface.pipelines.inference.export import export_network, export_templates
from crossface.pipelines.inference.face_reader import check_failure_count
from crossface.recognition.model_file import load_model
from crossface.reporting.terminal import format_count


def run_embed(options: Namespace) -> None:
    """Write the templates of `options.paths` to `options.out`."""
    model = load_model(options.weights, options.device)
    result = export_templates(model, build_selection(options), options.out, build_reader_options(options))
    if count := result.template_count:
        print(f"Wrote {format_count(count, 'template')} of {model.template_size:,} values to {options.out}.")
    check_failure_count(result.failure_count)


def run_export(options: Namespace) -> None:
    """Write the network of `options.weights` to the ONNX file `options.onnx`."""
    max_error = export_network(load_model(options.weights, "cpu"), options.onnx)
    print(f"Wrote {options.onnx}. ONNX Runtime gives the model's templates to within {max_error:.0e}.")
