"""`crossface calibrate`."""

from argparse import Namespace

from crossface.cli.image_flags import build_reader, build_selection
from crossface.pipelines.inference.calibrate import calibrate_model
from crossface.recognition.model_file import load_model


def run_calibrate(options: Namespace) -> None:
    """Write a calibrated copy of `options.weights` to `options.out`, and print what was fitted."""
    reader = build_reader(load_model(options.weights, options.device), options)
    result = calibrate_model(reader, options.weights, build_selection(options), options.out, options.keep_statistics)
    if spectra := " and ".join(result.recentered_spectra):
        print(f"Refitted the means of the {spectra} images. Galleries must be enrolled again.")
    for spectrum, threshold in result.thresholds.items():
        print(f"For one {spectrum} and one visible image: {threshold.basis}")
    print(f"Model: {result.model_file}")
    reader.check_failures()
