"""Shared code of the study scripts: the common arguments, and parallel execution of runs."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed

from crossface.runs.directory import CONFIG_FILE, is_finished, read_config, read_results

Results = dict[str, Any]

NO_VALIDATION = ["trainer.limit_val_batches=0", "evaluation.before_training=false"]
NON_STRICT = "strict=false"  # a study passes the same overrides to runs that use different keys
KEEP_COLLAPSED = "evaluation.reject_collapse=false"  # a study reports the scores of a collapse


def build_study_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with `--out` and `--jobs`, whose help text is `description`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="finished runs in this directory are reused")
    parser.add_argument("--jobs", type=int, default=1, help="number of concurrent runs; they share the CPU cores")
    return parser


def run_experiments(
    runs: dict[Path, list[str]], jobs: int = 1, command: str = "train", may_fail: bool = False
) -> dict[Path, Results]:
    """Run `crossface <command>` in each run directory, `jobs` at a time, and return each `results.json`.

    `runs` maps a run directory to its overrides. A finished run with the same overrides is reused, and an interrupted
    one is resumed. A failure raises SystemExit, unless `may_fail` is set and the run recorded why it cannot train.
    """
    environment = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // jobs, 1))} if jobs > 1 else {}

    def run_experiment(directory: Path) -> Results:
        overrides = [
            *deduplicate_overrides(
                ["logger=none", NON_STRICT, *([KEEP_COLLAPSED] if command == "train" else []), *runs[directory]]
            ),
            f"hydra.run.dir={directory}",
        ]
        stored_overrides = (
            read_config(directory)["provenance"]["overrides"] if (directory / CONFIG_FILE).is_file() else []
        )
        is_same_run = {*stored_overrides, NON_STRICT, KEEP_COLLAPSED} == {*overrides, KEEP_COLLAPSED}
        if not (is_same_run and is_finished(directory)):
            sys.stderr.write(f"{directory}\n")
            process = run_crossface(
                [command, *([f"resume={directory}"] if is_same_run and command == "train" else overrides)], environment
            )
            # Exit status 1 after config.yaml was written is a result: the config cannot be trained.
            if process.returncode and not (
                may_fail and process.returncode == 1 and (directory / CONFIG_FILE).is_file()
            ):
                raise SystemExit(f"{directory} failed:\n{process.stderr[-2000:]}")
        return read_results(directory)

    pool = Parallel(jobs, backend="threading")
    return dict(zip(runs, pool(map(delayed(run_experiment), runs)), strict=True))


def run_crossface(arguments: list[str], environment: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """Run the `crossface` command in a subprocess, with `environment` added to `os.environ`."""
    command = [Path(sys.executable).with_name("crossface"), *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def deduplicate_overrides(overrides: list[str]) -> list[str]:
    """Keep the last override of each key."""
    return list({override.partition("=")[0]: override for override in overrides}.values())


def format_directory_name(variant: str) -> str:
    """Replace the characters of `variant` that are unsafe in a directory name."""
    return re.sub(r"[^\w.]", "-", variant)


def get_percent_rates(metrics: Results) -> dict[str, float]:
    """Return TAR at 1% and 0.1% FAR and the EER from a protocol's `metrics`, in percent."""
    return {
        "TAR at 1% FAR": get_tar_percent(metrics),
        "at 0.1%": get_tar_percent(metrics, "0.001"),
        "EER": 100 * metrics["eer"],
    }


def get_tar_percent(metrics: Results, far: str = "0.01") -> float:
    """Return the TAR at `far` in percent, or NaN if there are too few impostor pairs."""
    rate = metrics["tar_at_far"][far]
    return float("nan") if rate is None else 100 * float(rate)
