"""The report of one run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossface.evaluation.bootstrap import ROUNDS, estimate_rates, resample_rates
from crossface.evaluation.failures import has_failures
from crossface.evaluation.protocols import Comparison
from crossface.evaluation.shared_threshold import SharedThreshold
from crossface.recognition.scorer import Scorer
from crossface.reporting import rates
from crossface.reporting.config import ReportConfig
from crossface.reporting.curves import Curves, build_score_plots
from crossface.reporting.diagnostics import build_diagnostics_section, list_diagnostics
from crossface.reporting.faces import build_attention_section, build_identity_section, build_retrieval_section
from crossface.reporting.group_rates import build_group_section
from crossface.reporting.page import Page, Section
from crossface.reporting.tables import Row, Table
from crossface.reporting.tsne import build_tsne_section

# The tables and figures that may hold faces or names.
PERSONAL_ASSETS = ("retrieval", "attention", "doubtful_identities", "groups", "group_pairs", "groups_frr", "groups_far")


@dataclass
class RunPage:
    """Collects a run's report one protocol at a time, so that only one score matrix is in memory."""

    config: ReportConfig
    rows: dict[str, Row] = field(default_factory=dict)
    curves: dict[str, Curves] = field(default_factory=dict)
    detail_sections: list[Section] = field(default_factory=list)
    faces: bool = False

    def add(self, comparison: Comparison) -> None:
        """Add the rates, intervals and curves of `comparison`."""
        cells = rates.build_interval_cells(estimate_rates([resample_rates(comparison)]))
        self.rows[comparison.name] = {"Protocol": comparison.name, "People": len(comparison.subjects), **cells}
        self.curves[comparison.name] = Curves.from_comparison(comparison)

    def add_groups(self, comparison: Comparison, shared: dict[str, Any] | None) -> None:
        """Add the groups of the `shared_threshold` entry `shared`, or those of `comparison` by `report.by`."""
        if shared and self.config.by is not None:
            threshold = SharedThreshold(shared["protocol"], shared["far"], shared["score"])
            shared = shared | {"groups": threshold.summarize_groups(comparison, self.config.by)}
        self.detail_sections.append(build_group_section(shared, rates.FAILURE_NOTE * comparison.has_failures))

    def add_images(self, comparison: Comparison, scorer: Scorer) -> None:
        """Add the retrieval, t-SNE and attention figures. `comparison` must be indexed by rows of `scorer.dataset`."""
        self.faces = self.config.faces
        self.detail_sections += [build_retrieval_section(comparison, scorer)] if self.faces else []
        self.detail_sections.append(build_tsne_section(comparison, scorer))
        self.detail_sections.append(build_attention_section(comparison, scorer, self.faces))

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
        sections = [self._build_results_section(results), build_diagnostics_section(results["epochs"])]
        page = Page("crossface run", facts, sections + self.detail_sections, verdict, warnings, self.faces)
        return page.write(directory, PERSONAL_ASSETS)

    def _build_results_section(self, results: dict[str, Any]) -> Section:
        if not self.rows:
            note = "" if "reason" in results else "The data has no held-out people, so nothing was scored."
            return Section("Results", note=note)
        protocols = results["protocols"]
        note = f" {rates.FAILURE_NOTE}" * has_failures(protocols)
        caption = (
            f"The {results['split']} people, in percent, with 95% intervals from {ROUNDS:,} bootstrap rounds over "
            "people. TAR is taken at the most lenient threshold whose FAR is at most the target, and n/a marks a FAR "
            f"that the impostor pairs are too few to resolve.{note}"
        )
        tables = [Table("results", caption, [self.rows[name] for name in protocols])]
        if shared := results.get("shared_threshold"):
            caption = (
                f"Every protocol at {rates.describe_threshold(shared)}, as in a deployed matcher, in percent with 95% "
                f"intervals. The rounds keep that threshold fixed.{note}"
            )
            rows = rates.build_protocol_rows(shared["protocols"], rates.build_shared_cells)
            tables.append(Table("shared_threshold", caption, rows))
        if rows := rates.build_protocol_rows(results.get("before_training") or {}, rates.build_rate_cells):
            tables.append(Table("before_training", "The same, before training.", rows))
        if has_failures(protocols):
            caption = (
                "The probes (failure to acquire) and gallery subjects (failure to enroll) that gave no template, and "
                "the rates without them, in percent. These rates overstate the whole system's accuracy."
            )
            tables.append(Table("failures", caption, rates.build_protocol_rows(protocols, rates.build_failure_cells)))
        return Section("Results", tables, build_score_plots({name: self.curves[name] for name in protocols}))
