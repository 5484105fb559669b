"""The report of one run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossface.evaluation.bootstrap import ROUNDS, compute_interval
from crossface.evaluation.metrics import RATES, get_rates
from crossface.evaluation.protocols import Comparison
from crossface.evaluation.shared_threshold import SharedThreshold
from crossface.recognition.scorer import Scorer
from crossface.reporting.config import ReportConfig
from crossface.reporting.curves import ProtocolScores, build_curve_plots, build_histogram_plot
from crossface.reporting.diagnostics import build_diagnostics_section, list_diagnostics
from crossface.reporting.faces import ATTENTION, RETRIEVAL, build_attention_section, build_retrieval_section
from crossface.reporting.failure_rates import FAILURE_NOTE, build_failure_rows
from crossface.reporting.group_rates import GROUP_PLOT_NAMES, GROUP_TABLE_NAME, PAIR_TABLE_NAME, build_group_section
from crossface.reporting.identities import IDENTITIES, build_identity_section
from crossface.reporting.pages.page import ASSET_DIRECTORY, Page, Section
from crossface.reporting.shared_rates import build_rate_cells, describe_threshold
from crossface.reporting.tables import Rate, Row, Table, build_interval_cells
from crossface.reporting.tsne import build_tsne_section

PERSONAL_DATA_FILES = [f"{name}.pdf" for name in (RETRIEVAL, ATTENTION, IDENTITIES, *GROUP_PLOT_NAMES.values())]
PERSONAL_DATA_FILES += [
    f"{name}.{extension}" for name in (RETRIEVAL, GROUP_TABLE_NAME, PAIR_TABLE_NAME) for extension in ("csv", "tex")
]


@dataclass
class RunPage:
    """Collects a run's report one protocol at a time, so that only one score matrix is in memory."""

    config: ReportConfig
    protocol_scores: dict[str, ProtocolScores] = field(default_factory=dict)
    detail_sections: list[Section] = field(default_factory=list)
    faces: bool = False

    def add(self, comparison: Comparison) -> None:
        """Add the rates, intervals and curves of `comparison`."""
        self.protocol_scores[comparison.name] = ProtocolScores.from_comparison(comparison)

    def add_groups(self, comparison: Comparison, shared: dict[str, Any] | None) -> None:
        """Add the groups of the `shared_threshold` entry `shared`, or those of `comparison` by `report.by`."""
        if shared and self.config.by is not None:
            threshold = SharedThreshold(shared["protocol"], shared["far"], shared["score"])
            shared = shared | {"groups": threshold.summarize_groups(comparison, self.config.by)}
        self.detail_sections.append(build_group_section(shared, FAILURE_NOTE * comparison.has_failures))

    def add_images(self, comparison: Comparison, scorer: Scorer) -> None:
        """Add the retrieval, t-SNE and attention figures. `comparison` must be indexed by rows of `scorer.dataset`."""
        self.faces = self.config.faces
        self.detail_sections += [build_retrieval_section(comparison, scorer)] if self.faces else []
        self.detail_sections += [
            build_tsne_section(comparison, scorer),
            build_attention_section(comparison, scorer, self.faces),
        ]

    def add_identities(self, results: dict[str, Any], scorer: Scorer) -> None:
        """Add the strips of the most doubtful identities in `results`, if it has any and `report.faces` allows."""
        if "identities" in results and self.config.faces:
            self.faces = True
            self.detail_sections.insert(0, build_identity_section(results["identities"], scorer))

    def write(self, directory: Path, results: dict[str, Any], facts: dict[str, str]) -> Path:
        """Write the report into `directory`, and return the page's path.

        Args:
            directory: The run directory.
            results: The contents of `results.json`.
            facts: Name-value pairs listed at the top of the page.
        """
        warnings = list_diagnostics(results)
        verdict = "This run shows signs of trouble." if warnings else "This run shows no sign of trouble."
        if "reason" in results:
            verdict, warnings = "This run failed.", [results["reason"], *warnings]
        sections = [
            self._build_results_section(results),
            build_diagnostics_section(results["epochs"]),
            *self.detail_sections,
        ]
        for name in PERSONAL_DATA_FILES:  # an earlier page may have written them
            (directory / ASSET_DIRECTORY / name).unlink(missing_ok=True)
        return Page("crossface run", facts, sections, verdict, warnings, self.faces).write(directory)

    def _build_results_section(self, results: dict[str, Any]) -> Section:
        section = Section("Results")
        if not self.protocol_scores:
            section.note = "" if "reason" in results else "The data has no held-out people, so nothing was scored."
            return section
        protocols = {name: self.protocol_scores[name] for name in results["protocols"]}
        rows: list[Row] = [
            {
                "Protocol": name,
                "People": len(scores.subjects),
                **build_interval_cells(RATES, scores.rates, compute_interval(scores.bootstrap_rates)),
            }
            for name, scores in protocols.items()
        ]
        caption = (
            f"The {results['split']} people, in percent, with 95% intervals from {ROUNDS:,} bootstrap rounds over "
            "people. TAR is taken at the most lenient threshold whose FAR is at most the target, and n/a marks a FAR "
            "that the impostor pairs are too few to resolve."
        )
        failure_rows = build_failure_rows({name: scores.metrics for name, scores in protocols.items()})
        section.tables.append(Table("results", caption + f" {FAILURE_NOTE}" * bool(failure_rows), rows))
        if shared := results.get("shared_threshold"):
            caption = (
                f"Every protocol at {describe_threshold(shared)}, as in a deployed matcher, in percent with 95% "
                "intervals. The rounds keep that threshold fixed."
            )
            rows = [{"Protocol": name, **build_rate_cells(rates)} for name, rates in shared["protocols"].items()]
            section.tables.append(Table("shared_threshold", caption + f" {FAILURE_NOTE}" * bool(failure_rows), rows))
        if before := results.get("before_training"):
            rows = [
                {"Protocol": name, **dict(zip(RATES, map(Rate, get_rates(metrics)), strict=True))}
                for name, metrics in before.items()
            ]
            section.tables.append(Table("before_training", "The same, before training.", rows))
        if failure_rows:
            caption = (
                "The probes (failure to acquire) and gallery subjects (failure to enroll) that gave no template, and "
                "the rates without them, in percent. These rates overstate the whole system's accuracy."
            )
            rows = [{"Protocol": name, **cells} for name, cells in failure_rows.items()]
            section.tables.append(Table("failures", caption, rows))
        curves = {name: [scores] for name, scores in protocols.items()}
        section.plots = [*build_curve_plots(curves), build_histogram_plot(protocols)]
        return section
