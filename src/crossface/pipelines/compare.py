"""The difference between two sets of stored runs, from their score files. It does not import torch."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from crossface.errors import CrossfaceError, format_examples
from crossface.evaluation.bootstrap import Floats, estimate_rates, resample_rates
from crossface.evaluation.failures import get_failure_rates
from crossface.evaluation.metrics import RATES
from crossface.evaluation.protocols import Comparison
from crossface.evaluation.score_files import get_score_path, read_scores
from crossface.runs.directory import (
    CONFIG_FILE,
    RESULTS_FILE,
    SCORES_DIRECTORY,
    get_run_directory,
    read_config,
    read_results,
)
from crossface.runs.discovery import find_runs

log = logging.getLogger(__name__)

type Results = dict[Path, dict[str, Any]]  # the contents of `results.json`, by resolved run directory


@dataclass(frozen=True)
class Difference:
    """Two sets of runs on one protocol.

    Attributes:
        protocol: The protocol's name.
        split: The split that all the runs scored.
        subject_count: The number of subjects that each round resamples.
        runs: A row for each run, with its `RATES` and `FAILURE_RATES` as columns.
        against: The same for the runs that are subtracted.
        estimates: `estimate_rates` of the difference, covering subjects and seeds.
        subject_estimates: The same, covering subjects alone.
    """

    protocol: str
    split: str
    subject_count: int
    runs: pd.DataFrame
    against: pd.DataFrame
    estimates: pd.DataFrame
    subject_estimates: pd.DataFrame


def compare_runs(paths: Sequence[Path], against_paths: Sequence[Path]) -> list[Difference]:
    """Subtract the runs of `against_paths` from those of `paths`, on each protocol that they all have.

    Args:
        paths: Run directories, files in them, or directories that stand for the runs under them.
        against_paths: The same for the other side.

    Raises:
        CrossfaceError: A path has no scored run, a run is on both sides or lacks a score file, or the runs scored
            different splits, protocols, subjects or pairs.
    """
    sides = _read_side(paths), _read_side(against_paths)
    if repeated := [directory for directory in sides[0] if directory in sides[1]]:
        raise CrossfaceError(f"A run is on both sides of --against: {format_examples(repeated)}.")
    results = sides[0] | sides[1]
    splits = {run.get("split", "test"): directory for directory, run in results.items()}
    if len(splits) > 1:
        examples = " and ".join(f"{split} ({directory})" for split, directory in splits.items())
        raise CrossfaceError(f"The runs scored different splits: {examples}. Evaluate them with one evaluation.split.")
    _check_datasets(list(results))
    differences = []
    for protocol in _select_protocols(results):
        rounds, subject_count = _resample_runs(list(results), protocol)
        tables = [_tabulate_rates(side, rounds, protocol) for side in sides]
        runs, against = ([rounds[directory] for directory in side] for side in sides)
        estimates = [estimate_rates(runs, against, cover_seeds) for cover_seeds in (True, False)]
        differences.append(Difference(protocol, next(iter(splits)), subject_count, *tables, *estimates))
    return differences


def _read_side(paths: Sequence[Path]) -> Results:
    """Return the scored runs of `paths`. Each counts once, because a copy would hide the variation between seeds."""
    side: Results = {}
    for path in paths:
        root = get_run_directory(path).resolve()
        directories = [root] if (root / RESULTS_FILE).is_file() else find_runs(root)
        results = {directory.resolve(): read_results(directory) for directory in directories}
        scored = {directory: run for directory, run in results.items() if run["protocols"] and "reason" not in run}
        if not scored:
            raise CrossfaceError(f"{path} has no scores: the run failed, or its data has no test images.")
        if unscored := [directory for directory in results if directory not in scored]:
            log.warning("These runs failed or have no scores, and are left out: %s.", format_examples(unscored))
        side |= scored
    return {
        directory: run
        for directory, run in side.items()
        if "same_as" not in run or directory.with_name(run["same_as"]) not in side
    }


def _check_datasets(directories: list[Path]) -> None:
    """Score files identify images by relative path, so only the runs' configs can tell two datasets apart."""
    configs = [read_config(directory)["data"] for directory in directories if (directory / CONFIG_FILE).is_file()]
    if len({config.get("seed") for config in configs if config["name"] == "demo"}) > 1:
        raise CrossfaceError("The runs scored different subjects: data=demo draws other faces for each data.seed.")
    if len(locations := dict.fromkeys(config.get("root") or config["name"] for config in configs)) > 1:
        log.warning("The runs read %s. Equal paths are taken to be equal images.", format_examples(locations))


def _select_protocols(results: Results) -> list[str]:
    names = dict.fromkeys(name for run in results.values() for name in run["protocols"])
    shared = [name for name in names if all(name in run["protocols"] for run in results.values())]
    if not shared:
        raise CrossfaceError(f"The runs share no protocol: some lack each of {format_examples(names)}.")
    if omitted := [name for name in names if name not in shared]:
        log.warning("Some runs lack these protocols, which are left out: %s.", format_examples(omitted))
    return shared


def _resample_runs(directories: list[Path], protocol: str) -> tuple[dict[Path, Floats], int]:
    """Return each run's `resample_rates` of `protocol`, and the subject count, after checking that the pairs match."""
    rounds: dict[Path, Floats] = {}
    first: Comparison | None = None
    for directory in directories:
        if not (file := get_score_path(directory / SCORES_DIRECTORY, protocol)).is_file():
            raise CrossfaceError(f"The score file {file} is missing. Restore it, or evaluate the run again.")
        comparison = read_scores(file.parent, protocol)
        first = first or comparison
        _check_pairs(first, comparison, f"{directories[0]} and {directory}")
        rounds[directory] = resample_rates(comparison)
    return rounds, len(comparison.subjects)


def _check_pairs(first: Comparison, second: Comparison, run_names: str) -> None:
    """Raise CrossfaceError unless both attempted the same pairs, in any order. Their failures may differ."""
    if subjects := sorted(first.subjects ^ second.subjects):
        raise CrossfaceError(
            f"{run_names} scored different subjects in protocol {first.name}: only one has "
            f"{format_examples(subjects)}. Evaluate both models on the same data."
        )
    for side_name, *sides in zip(("probes", "gallery"), first.attempted_sides, second.attempted_sides, strict=True):
        entries = [set(zip(side["path"], side["subject"], strict=True)) for side in sides]
        if keys := sorted({key for key, _ in entries[0] ^ entries[1]}):
            raise CrossfaceError(
                f"{run_names} scored different pairs in protocol {first.name}: they disagree on the {side_name} "
                f"{format_examples(keys, 3)}. Evaluate both models with the same data, evaluation.unit and "
                "evaluation.pooling."
            )


def _tabulate_rates(side: Results, rounds: dict[Path, Floats], protocol: str) -> pd.DataFrame:
    rates = pd.DataFrame([rounds[directory][0] for directory in side], columns=RATES)
    return rates.join(pd.DataFrame([get_failure_rates(run["protocols"][protocol]) for run in side.values()]))
