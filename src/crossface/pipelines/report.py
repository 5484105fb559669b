"""Writing the report of a stored run, or of a directory of runs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossface.config.overrides import get_override_key, strip_quotes
from crossface.data import Dataset, load_dataset
from crossface.errors import CrossfaceError
from crossface.evaluation.failures import has_failures
from crossface.evaluation.groups import check_columns
from crossface.evaluation.protocols import Comparison, pool_gallery, select_primary_protocol
from crossface.evaluation.score_files import escape_cells, read_scores
from crossface.evaluation.shared_threshold import SharedRateCollector
from crossface.evaluation.units import build_sides
from crossface.recognition.model import Model
from crossface.recognition.model_file import load_model
from crossface.recognition.scorer import Scorer
from crossface.reporting.config import ReportConfig
from crossface.reporting.pages.run_page import RunPage
from crossface.reporting.pages.sweep_page import write_sweep_page
from crossface.reporting.variants import Run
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

UNCOMPARED_PREFIXES = ("hydra.", "logger", "report.", "strict")  # of overrides that do not affect the scores


def write_report(
    path: Path, options: Mapping[str, Any], against: str | None = None, data_root: Path | None = None
) -> Path:
    """Write `report.html` for a run or a sweep, and return its path.

    Args:
        path: The directory of a run or of a sweep, or a file in it.
        options: `report.*` keys, which replace a run's own.
        against: The sweep's job to compare the others with.
        data_root: Where a run's data has moved to.

    Raises:
        CrossfaceError: `path` holds no run, or an argument does not apply to what it holds.
    """
    if ((directory := get_run_directory(path)) / RESULTS_FILE).is_file():
        if against is not None:
            raise CrossfaceError(f"--against is for a sweep, and {directory} is one run.")
        return _write_run_report(directory, options, data_root)
    if "by" in options or data_root:
        raise CrossfaceError(f"--by and --data-root are for one run, and {directory} has no {RESULTS_FILE}.")
    return write_sweep_page(directory, read_runs(directory), options.get("protocol"), against)


def read_runs(directory: Path) -> list[Run]:
    """Return the runs in or under `directory`, in numeric order. Raises CrossfaceError if there are none."""
    return list(map(read_run, find_runs(directory)))


def read_run(run_directory: Path) -> Run:
    """Return the results in `run_directory`, with the overrides that may affect its scores."""
    results = read_results(run_directory)
    source = read_config(run_directory)["provenance"] if (run_directory / CONFIG_FILE).is_file() else results
    overrides = {
        key: strip_quotes(override.partition("=")[2])
        for override in source.get("overrides", [])
        if not (key := get_override_key(override)).startswith(UNCOMPARED_PREFIXES)
    }
    return Run(run_directory, results, overrides)


def describe_run(config: Mapping[str, Any], results: Mapping[str, Any], models: Sequence[Model]) -> dict[str, str]:
    """Return the lines at the top of a run's report, from its stored `config`, its `results` and its `models`."""
    data_name = config["data"]["name"]
    facts = {"Data": "synthetic faces, with simulated thermal images" if data_name == "demo" else data_name}
    for number, model in enumerate(models, 1):
        template = "{:,} values from a {} x {} px crop".format(model.template_size, *model.crop.shape)
        suffix = f" {number}" if len(models) > 1 else ""
        facts |= {f"Model{suffix}": model.description, f"Template{suffix}": template}
    if config["evaluation"].get("unit") == "clip":
        facts["Unit"] = "each probe and gallery entry is a clip; the pictures show its best frame"
    facts["Gallery pooling"] = config["evaluation"]["pooling"]
    if config["provenance"]["command"] == "train":
        extent = f"{results['fit']['clusters']:,} people" if "fit" in results else f"{len(results['epochs'])} epochs"
        facts["Training"] = f"{config['mode']}, {config['recipe']} recipe, {extent}, seed {config['seed']}"
    if left_out := describe_left_out(results):
        facts["Left out"] = left_out
    return facts


def describe_left_out(results: Mapping[str, Any]) -> str:
    """Describe the frames that detection excluded from the run of `results`, or return "" if there are none."""
    counts = ", ".join(f"{count:,} {split}" for split, count in results.get("left_out", {}).items())
    failed_protocols = results.get("failed_protocols", {}).get(results.get("split"), [])
    is_counted = failed_protocols or has_failures(results["protocols"])
    effect = f"of which the rates count the {results['split']} ones" if is_counted else "which no rate shown counts"
    description = counts and f"frames with no face or several, {effect}: {counts}"
    if failed_protocols:
        description += f"; too few remain to score these protocols: {', '.join(failed_protocols)}"
    return description


def _write_run_report(run_directory: Path, options: Mapping[str, Any], data_root: Path | None) -> Path:
    """The scores come from the run's files. Sections that need the data or the model are omitted if it is missing."""
    results, config = read_results(run_directory), read_config(run_directory)
    report_config = ReportConfig(**config.get("report", {}) | dict(options))
    page, names = RunPage(report_config), read_run(run_directory).protocols
    primary_name = select_primary_protocol(names, report_config.protocol) if names else None

    def write_page(models: Sequence[Model], omission: str = "") -> Path:
        facts = describe_run(config, results, models) | ({"Left off this page": omission} if omission else {})
        return page.write(run_directory, results, facts)

    if not names and ("identities" not in results or "reason" in results):
        return write_page([])
    try:
        dataset = _load_run_dataset(config, data_root)
    except CrossfaceError as error:
        if "by" in options or data_root:
            raise
        log.warning("The groups and the pictures are left out. %s", error)
        dataset = None
    shared, primary = SharedRateCollector(names, primary_name), None
    for name in shared.names:
        page.add(comparison := read_scores(run_directory / SCORES_DIRECTORY, name))
        if name == primary_name and dataset is not None:
            primary = comparison = _attach_rows(comparison, dataset, config)
            check_columns(primary.probes, report_config.by or [])
        shared.add(comparison)
    if dataset is None:
        if (results.get("shared_threshold") or {}).get("protocol") != primary_name:  # stored groups give diagnostics
            results["shared_threshold"] = shared.entry
        return write_page([], "the groups and the pictures: the run's data was not at hand")
    results["shared_threshold"] = shared.entry
    if primary is not None:
        page.add_groups(primary, shared.entry)
    models: list[Model] = []
    try:
        runs = config["weights"] if config["provenance"]["command"] == "evaluate" else str(run_directory)
        models = [load_model(run) for run in ([runs] if isinstance(runs, str) else runs)]
        scorer = Scorer(dataset, models, config["evaluation"].get("shares"))
        if primary is not None:
            page.add_images(primary, scorer)
        page.add_identities(results, scorer)
    except CrossfaceError as error:
        log.warning("The pictures are left out. %s", error)
        return write_page(models, "the pictures: the run's model or images were not at hand")
    return write_page(models)


def _load_run_dataset(config: Mapping[str, Any], root: Path | None) -> Dataset:
    try:
        dataset = load_dataset(config["data"] | ({"root": str(root)} if root else {}))
    except CrossfaceError as error:
        raise CrossfaceError(f"{error}\nIf the run's data has moved, give --data-root.") from error
    if dataset.compute_fingerprint() != config["provenance"]["sample_table_sha256"]:
        raise CrossfaceError("The data's rows have changed since the run. Only new columns may be added.")
    return dataset


def _attach_rows(comparison: Comparison, dataset: Dataset, config: Mapping[str, Any]) -> Comparison:
    """Return `comparison`, which was read from a score file, with the whole rows of `dataset` on both sides."""
    protocols = {protocol.name: protocol for protocol in dataset.get_protocols(config["evaluation"]["split"])}
    if (protocol := protocols.get(comparison.name)) is not None:
        probe_side, gallery_side = build_sides(dataset, protocol, config["evaluation"].get("unit", "image"))
        probes, gallery, failed_gallery = probe_side.entries, gallery_side.entries, gallery_side.failures
        if config["evaluation"]["pooling"] != "none":
            gallery, failed_gallery = pool_gallery(gallery, failed_gallery)
        attached = replace(comparison, probes=probes, gallery=gallery)
        if comparison.has_failures:  # an older score file lists none
            attached = replace(attached, failed_probes=probe_side.failures, failed_gallery=failed_gallery)
        if _get_paths(attached) == _get_paths(comparison):
            return attached
    raise CrossfaceError(f"The protocol {comparison.name} has changed since the run. Restore it, or evaluate again.")


def _get_paths(comparison: Comparison) -> list[list[str]]:
    return [escape_cells(side["path"]).tolist() for side in comparison.attempted_sides]
