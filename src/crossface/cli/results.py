"""Printing the result of `crossface train` and `crossface evaluate`."""

from crossface.pipelines.report import describe_left_out
from crossface.pipelines.result import RunResult
from crossface.recognition.model_file import FILE_NAME
from crossface.reporting.summary import print_results
from crossface.runs.directory import LEFT_OUT_FILE


def print_run(result: RunResult) -> None:
    """Print the metrics, diagnostics and files of `result`. A worker's empty result prints nothing."""
    if not result.results:
        return
    print_results(result.results)
    for diagnostic in result.diagnostics:
        print(f"Warning: {diagnostic}")
    if left_out := describe_left_out(result.results):
        print(f"Left out: {left_out}. {result.run_directory / LEFT_OUT_FILE} lists them.")
    if not result.metrics:
        print("The data has no test images, so nothing was scored.")
    if (model_file := result.run_directory / FILE_NAME).is_file():
        print(f"Model:  {model_file}")
    if result.report_file:
        print(f"Report: {result.report_file}" + " (it holds faces)" * result.has_faces)
