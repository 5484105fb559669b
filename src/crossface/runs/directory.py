"""The files of a run directory, and reading them."""

import json
from pathlib import Path
from typing import Any

import yaml

from crossface.errors import CrossfaceError
from crossface.runtime.files import write_atomically

CONFIG_FILE, RESULTS_FILE, LEFT_OUT_FILE = "config.yaml", "results.json", "left_out.csv"
IDENTITIES_FILE = "identities.csv"
SCORES_DIRECTORY, VALIDATION_SCORES_DIRECTORY = "scores", "validation_scores"
LOCK_FILE = ".lock"
COMMAND_FILE = ".begun.json"  # exists until CONFIG_FILE does
SWEEP_INDEX_DIRECTORY = ".jobs"  # in a sweep directory while it runs: the finished job for each effective config


def get_run_directory(run: Path) -> Path:
    """Return the directory of `run`, which is that directory or a file in it."""
    return run.parent if run.is_file() else run


def is_finished(run_directory: Path) -> bool:
    """Return whether the run in `run_directory` has finished without an error."""
    return (run_directory / RESULTS_FILE).is_file() and read_results(run_directory)["status"] == "finished"


def read_results(run_directory: Path) -> dict[str, Any]:
    """Return the contents of `results.json`. Raises CrossfaceError if it is damaged."""
    file = run_directory / RESULTS_FILE
    try:
        results = json.loads(file.read_bytes())
        return {key: results[key] for key in ("status", "protocols", "epochs")} | results
    except (ValueError, KeyError, TypeError) as error:
        raise CrossfaceError(f"{file} is damaged, or is not a crossface run's. Move it away.") from error


def read_config(run_directory: Path) -> dict[str, Any]:
    """Return the contents of `config.yaml`. Raises CrossfaceError if it is missing or damaged."""
    if not (file := run_directory / CONFIG_FILE).is_file():
        raise CrossfaceError(f"{run_directory} is not a run directory: it has no {CONFIG_FILE}.")
    try:
        config = yaml.safe_load(file.read_bytes())
        return {key: config[key] for key in ("data", "provenance")} | config
    except (yaml.YAMLError, ValueError, KeyError, TypeError) as error:
        raise CrossfaceError(f"{file} is damaged, or is not a crossface run's. Restore it.") from error


def write_config(run_directory: Path, config: dict[str, Any]) -> None:
    """Write `config`, which includes its `provenance`, as `config.yaml`."""
    with write_atomically(run_directory / CONFIG_FILE, private=False) as file:
        file.write_bytes(yaml.safe_dump(config, sort_keys=False, allow_unicode=True, encoding="utf-8"))
    (run_directory / COMMAND_FILE).unlink(missing_ok=True)


def write_command(run_directory: Path, overrides: list[str], flags: list[str]) -> None:
    """Record a new run's command line, from which it resumes if it is stopped before it writes its config."""
    if not (run_directory / CONFIG_FILE).is_file():
        with write_atomically(run_directory / COMMAND_FILE) as file:
            file.write_text(json.dumps({"cwd": str(Path.cwd()), "overrides": overrides, "flags": flags}), "utf-8")


def read_command(run_directory: Path) -> dict[str, Any] | None:
    """Return the `cwd`, `overrides` and `flags` of `write_command`, or None if the run has its config."""
    file = run_directory / COMMAND_FILE
    return json.loads(file.read_bytes()) if file.is_file() and not (run_directory / CONFIG_FILE).is_file() else None
