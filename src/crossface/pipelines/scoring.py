"""The last steps of a job: scoring its models, and writing the score files, the report and the log."""

from pathlib import Path
from typing import Any

from crossface.evaluation.protocols import get_protocol_rows, select_primary_protocol
from crossface.evaluation.score_files import write_scores
from crossface.evaluation.shared_threshold import SharedRateCollector
from crossface.pipelines.job import Job
from crossface.pipelines.report import describe_run
from crossface.pipelines.result import RunResult
from crossface.recognition.calibration.threshold_fit import select_calibration_rows
from crossface.recognition.fusion import Fusion
from crossface.recognition.scorer import Scorer
from crossface.reporting.diagnostics import list_diagnostics, summarize_worst_groups
from crossface.reporting.pages.run_page import RunPage
from crossface.runs.directory import SCORES_DIRECTORY, VALIDATION_SCORES_DIRECTORY
from crossface.training.loggers.factory import get_wandb_run, log_values


def calibrate_thresholds(job: Job, scorer: Scorer) -> None:
    """Fit the decisions of the model of `scorer` to the validation subjects of `job`. Without any, it makes none."""
    rows = select_calibration_rows(job.dataset.table.iloc[get_protocol_rows(job.validation_protocols)])
    scorer.models[0].impostor_distributions, scorer.models[0].cohort = [], None  # of `weights=` and no epochs
    if len(rows):
        scorer.calibrate_decisions(rows.index.to_numpy())


def score_validation(job: Job, scorer: Scorer) -> None:
    """Record the metrics and write the scores of the validation protocol, by which sweeps rank their jobs."""
    if protocols := job.validation_protocols:
        comparison = next(job.compare_protocols(scorer, protocols))
        job.recorder.add(validation={comparison.name: comparison.compute_metrics()})
        write_scores(comparison, job.run_directory / VALIDATION_SCORES_DIRECTORY)


def score_and_report(job: Job, scorer: Scorer) -> RunResult:
    """Score the protocols of `job` with `scorer`, and write the score files, the report and the logger's summary."""
    config, page, metrics, rocs = job.config, RunPage(job.config.report), {}, {}
    protocols = {protocol.name: protocol for protocol in job.protocols}
    primary_name = select_primary_protocol(protocols, config.report.protocol) if protocols else None
    shared = SharedRateCollector(protocols, primary_name)
    for comparison in job.compare_protocols(scorer, [protocols[name] for name in shared.names]):
        shared.add(comparison)
        metrics[comparison.name] = comparison.compute_metrics()
        rocs[comparison.name] = comparison.verification.compute_roc()
        write_scores(comparison, job.run_directory / SCORES_DIRECTORY)
        if config.report.enabled:
            page.add(comparison)
            if comparison.name == primary_name:
                page.add_groups(comparison, shared.entry)
                page.add_images(comparison, scorer)
    job.recorder.add(protocols={name: metrics[name] for name in protocols}, shared_threshold=shared.entry)
    results, report_file = job.recorder.results, None
    if config.report.enabled:
        page.add_identities(results, scorer)
        report_file = page.write(job.run_directory, results, describe_run(job.stored_config, results, scorer.models))
    _log_results(job, primary_name, rocs, report_file)
    model = scorer.models[0] if len(scorer.models) == 1 else Fusion(scorer.models, config.evaluation.shares)
    return RunResult(job.run_directory, model, results, config.objective_metric, report_file, page.faces)


def _log_results(job: Job, primary_name: str | None, rocs: dict[str, Any], report_file: Path | None) -> None:
    results = job.recorder.results
    protocols = results["protocols"]
    summary: dict[str, Any] = {"findings": len(list_diagnostics(results))}
    if primary_name:
        summary |= {key: protocols[primary_name][key] for key in ("auc", "eer", "rank1", "map")}
        summary["tar_at_far_1"] = protocols[primary_name]["tar_at_far"]["0.01"]
    shared_rates = {}
    if shared := results["shared_threshold"]:  # a group's name is a manifest value, so only the extremes are sent
        summary |= summarize_worst_groups(shared)
        shared_rates = {
            name: {key: rates[key] for key in ("tar", "far")} for name, rates in shared["protocols"].items()
        }
    log_values(job.logger, {results["split"]: protocols, "shared_threshold": shared_rates, "result": summary})
    if (run := get_wandb_run(job.logger)) is not None:
        from crossface.reporting.wandb import charts  # wandb is slow to import

        if protocols:
            charts.log_charts(run, protocols, rocs)
        if report_file and job.config.logger.upload_report:
            charts.log_page(run, report_file)
