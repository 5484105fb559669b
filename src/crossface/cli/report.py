"""`crossface report`."""

from argparse import Namespace

from crossface.pipelines.report import write_report


def run_report(options: Namespace) -> None:
    """Write the report of the run or sweep in `options.directory`, and print its path."""
    config = {key: value for key in ("faces", "protocol", "by") if (value := getattr(options, key)) is not None}
    print(f"Report: {write_report(options.directory, config, options.against, options.data_root)}")
