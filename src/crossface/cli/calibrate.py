"""`crossface calibrate`."""

from argparse import Namespace

from crossface.cli.image_flags import build_reader_options, build_selection
from crossface.pipelines.inference.calibrate import calibrate_model
from crossface.pipelines.inference.face_reader import check_failure_count


def run_calibrate(options: Namespace) -> None:
    """Write a calibrated copy of `options.weights` to `options.out`, and print what was fitted."""
    selection, reader_options = build_selection(options), build_reader_options(options)
    result = calibrate_model(
        options.weights, selection, options.out, reader_options, options.keep_statistics, options.device
    )
    if spectra := " and ".join(result.recentered_spectra):
        print(f"Refitted the means of the {spectra} images. Galleries must be enrolled again.")
    for spectrum, threshold in result.thresholds.items():
        print(f"For one {spectrum} and one visible image: {threshold.basis}")
    print(f"Model: {result.model_file}")
    check_failure_count(result.failure_count)
