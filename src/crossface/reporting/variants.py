"""Variants (groups of runs that differ only in their seed), and the tables that compare them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crossface.evaluation.bootstrap import ROUNDS, Floats, aggregate_seeds, compute_interval
from crossface.evaluation.failures import FAILURE_RATES, get_failure_rates
from crossface.evaluation.metrics import RATES, get_rates
from crossface.evaluation.protocols import select_primary_protocol
from crossface.evaluation.score_files import read_scores
from crossface.reporting.curves import ProtocolScores, build_curve_plots
from crossface.reporting.failure_rates import FAILURE_NOTE
from crossface.reporting.pages.page import Section
from crossface.reporting.tables import Rate, Row, Table, build_interval_cells

MAIN_RATES = ("TAR at 1% FAR", "TAR at 5% FAR", "AUC")  # in order of preference


@dataclass(frozen=True)
class Run:
    """A run directory, with the contents of its `results.json` and its overrides by key."""

    directory: Path
    results: dict[str, Any]
    overrides: dict[str, str]
    score_subdirectory: str = "scores"  # holds the score files of `protocols`

    @property
    def protocols(self) -> dict[str, Any]:
        """Metrics by protocol name; empty if the run failed."""
        return {} if "reason" in self.results else self.results["protocols"]

    @property
    def is_validation(self) -> bool:
        """Whether `protocols` holds results on the validation split."""
        return self.results.get("split") == "val"

    def select_validation(self) -> Run:
        """Return a view of this run whose `protocols` are its validation results, or empty if it has none."""
        if self.is_validation:
            return self
        results = self.results | {"split": "val", "protocols": self.results.get("validation") or {}}
        results.pop("shared_threshold", None)  # it describes the test split
        return replace(self, results=results, score_subdirectory="validation_scores")


@dataclass(frozen=True)
class Variant:
    """Runs that differ only in their seed.

    Attributes:
        name: Label in legends and verdicts.
        cells: The cells that identify the variant in a table row.
        runs: Its runs, failed ones included.
        preferred_protocol: Protocol to compare on. If it is None or absent, the primary protocol is used.
    """

    name: str
    cells: Row
    runs: list[Run]
    preferred_protocol: str | None = None

    @cached_property
    def finished(self) -> list[Run]:
        """The runs that have scores."""
        return [run for run in self.runs if run.protocols]

    @cached_property
    def protocols(self) -> list[str]:
        """Names of the protocols that every finished run has."""
        names = self.finished[0].protocols if self.finished else []
        return [name for name in names if all(name in run.protocols for run in self.finished)]

    @cached_property
    def protocol(self) -> str:
        """Name of the protocol on which the variant is compared."""
        preferred = self.preferred_protocol if self.preferred_protocol in self.protocols else None
        return select_primary_protocol(self.protocols, preferred)

    @cached_property
    def protocol_scores(self) -> list[ProtocolScores]:
        """Each finished run's scores on `protocol`, read from its score file."""
        directories = [run.directory / run.score_subdirectory for run in self.finished]
        return [ProtocolScores.from_comparison(read_scores(directory, self.protocol)) for directory in directories]

    def get_rates(self, protocol: str | None = None) -> pd.DataFrame:
        """Return a (finished runs, RATES) table for `protocol`, which defaults to `self.protocol`."""
        rows = [get_rates(run.protocols[protocol or self.protocol]) for run in self.finished]
        return pd.DataFrame(rows, columns=RATES, dtype=float)

    def summarize_rates(self, protocol: str | None = None, *, show_failures: bool = False) -> dict[str, Rate]:
        """Return the mean and standard deviation over seeds of each column of `get_rates(protocol)`.

        `show_failures` adds those of `FAILURE_RATES`.
        """
        table = self.get_rates(protocol)
        if show_failures:
            rows = [get_failure_rates(run.protocols[protocol or self.protocol]) for run in self.finished]
            table = table.join(pd.DataFrame(rows, columns=list(FAILURE_RATES)))
        return {str(name): Rate(rates.mean(), spread=rates.std()) for name, rates in table.items()}

    def summarize_shared_rates(self, protocol: str) -> dict[str, Rate]:
        """Return the same for the TAR and FAR of `protocol` at each run's shared threshold; n/a if a run has none."""
        entries = [(run.results.get("shared_threshold") or {}).get("protocols", {}) for run in self.finished]
        table = pd.DataFrame([entry.get(protocol, {}) for entry in entries], columns=["tar", "far"], dtype=float)
        return {
            f"{str(name).upper()} at the shared threshold": Rate(rates.mean(skipna=False), spread=rates.std())
            for name, rates in table.items()
        }


def has_failures(variants: Sequence[Variant]) -> bool:
    """Return whether a probe or a gallery entry failed in any protocol of any run of `variants`."""
    runs = (run for variant in variants for run in variant.finished)
    return any("failures" in metrics for run in runs for metrics in run.protocols.values())


def select_main_rate(variants: Sequence[Variant]) -> str:
    """Return the first of `MAIN_RATES` that is defined for every finished run of `variants`."""
    return next(rate for rate in MAIN_RATES if all(variant.get_rates()[rate].notna().all() for variant in variants))


def build_means_section(variants: Sequence[Variant]) -> Section:
    """Return a section with the mean rates over seeds and the mean curves of each of `variants`."""
    scored = [variant for variant in variants if variant.protocols]
    if not scored:
        return Section("Results", note="No run has been scored.")
    names, show_failures = dict.fromkeys(variant.protocol for variant in scored), has_failures(scored)
    rows: list[Row] = [
        {**variant.cells, "Runs": len(variant.finished), **variant.summarize_rates(show_failures=show_failures)}
        for variant in scored
    ]
    caption = f"Protocol {' or '.join(names)}, in percent: the mean and standard deviation over seeds."
    caption += f" {FAILURE_NOTE}" * show_failures
    if unscored := [variant.name for variant in variants if not variant.protocols]:
        caption += f" No run was scored for {'; '.join(unscored)}."
    plots = build_curve_plots({variant.name: variant.protocol_scores for variant in scored})
    return Section("Results", [Table("results", caption, rows)], plots)


def build_protocols_section(variants: Sequence[Variant]) -> Section:
    """Return a section with the mean rates of `variants` on every protocol; empty if each has one protocol."""
    show_failures = has_failures(variants)
    rows: list[Row] = [
        {"Protocol": protocol, **variant.cells, **variant.summarize_rates(protocol, show_failures=show_failures)}
        | variant.summarize_shared_rates(protocol)
        for protocol in dict.fromkeys(name for variant in variants for name in variant.protocols)
        for variant in variants
        if protocol in variant.protocols
    ]
    caption = (
        "Each protocol, in percent: the mean and standard deviation over seeds. The shared threshold is that of each "
        "run's primary protocol; a run's own page gives its FAR, and the intervals."
    )
    caption += f" {FAILURE_NOTE}" * show_failures
    return Section("Every protocol", [Table("protocols", caption, rows)] if len(rows) > len(variants) else [])


def build_paired_section(variants: Sequence[Variant]) -> Section:
    """Return a section that compares each of `variants` with the first one scored on the same subjects."""
    return compare_variants(variants, lambda variant: variant.protocol_scores[0].subjects)


def compare_variants(variants: Sequence[Variant], get_group_key: Callable[[Variant], Hashable]) -> Section:
    """Compare variants by paired bootstrap.

    Args:
        variants: The variants, in table order. Those without scores are skipped.
        get_group_key: Returns equal keys for comparable variants. The first variant with a key is its reference.

    Returns:
        A section with the table `paired`; empty if fewer than two variants have scores.
    """
    scored = [variant for variant in variants if variant.protocols]
    rate, rng = select_main_rate(scored), np.random.default_rng(0)
    rate_names = [rate, "EER", "Rank 1"]
    rate_indices = [RATES.index(name) for name in rate_names]
    references: dict[Hashable, tuple[Variant, Floats]] = {}
    rows: list[Row] = []
    for variant in scored:
        rounds = aggregate_seeds([scores.bootstrap_rates for scores in variant.protocol_scores], rng)[:, rate_indices]
        reference, reference_rounds = references.setdefault(get_group_key(variant), (variant, rounds))
        means = variant.get_rates()[rate_names].mean()
        row = variant.cells | build_interval_cells(rate_names[:1], means[:1], compute_interval(rounds[:, :1]))
        if variant is reference:
            rows.append(row | {"Verdict": "the reference"})
            continue
        intervals = compute_interval(rounds - reference_rounds)
        low, high = intervals[:, 0]
        verdict = "better than" if low > 0 else "worse than" if high < 0 else "not shown to differ from"
        changes = means - reference.get_rates()[rate_names].mean()
        row |= {"Verdict": f"{verdict} {reference.name}"}
        headings = [f"Change in {name}" for name in rate_names]
        rows.append(row | build_interval_cells(headings, changes, intervals, signed=True))
    caption = (
        f"In percent, with 95% intervals from {ROUNDS:,} paired bootstrap rounds, each of which draws the people once "
        f"for all, and allows for the seeds. The verdict is on {rate}. Of 20 equal variants, one will seem to differ."
    )
    if any(len(variant.finished) == 1 for variant in scored):
        caption += " A variant with one run shows nothing of how training varies: sweep over seed too."
    return Section("Which is better", [Table("paired", caption, rows)] if len(rows) > 1 else [])
