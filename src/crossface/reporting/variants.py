"""Variants (groups of runs that differ only in their seed), and the tables that compare them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from crossface.evaluation.bootstrap import ROUNDS, Floats, estimate_rates, resample_rates
from crossface.evaluation.failures import FAILURE_RATES, get_failure_rates, has_failures
from crossface.evaluation.metrics import RATES, get_rates
from crossface.evaluation.protocols import Comparison, select_primary_protocol
from crossface.evaluation.score_files import read_scores
from crossface.reporting.curves import Curves, build_curve_plots
from crossface.reporting.page import Section
from crossface.reporting.rates import FAILURE_NOTE, build_interval_cells
from crossface.reporting.tables import Rate, Row, Table

MAIN_RATES = ("TAR at 1% FAR", "TAR at 5% FAR", "AUC")  # in order of preference
SHARED_RATES = {"TAR at the shared threshold": "tar", "FAR at the shared threshold": "far"}
DATASET_KEYS = ("data", "data.root", "data.seed")  # two datasets may use the same IDs for different subjects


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

    def get_rates(self, protocol: str) -> dict[str, float | None]:
        """Return the `RATES`, `FAILURE_RATES` and `SHARED_RATES` of `protocol`, by title."""
        shared = (self.results.get("shared_threshold") or {}).get("protocols", {}).get(protocol, {})
        rates = get_rates(self.protocols[protocol]) | get_failure_rates(self.protocols[protocol])
        return rates | {title: shared.get(key) for title, key in SHARED_RATES.items()}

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
    def subject_set(self) -> Hashable:
        """A key that is equal for variants that were scored on the same dataset, protocol and subjects."""
        dataset = tuple(self.runs[0].overrides.get(key) for key in DATASET_KEYS)
        return dataset, self.protocol, frozenset(comparison.subjects for comparison in self.read_comparisons())

    def read_comparisons(self) -> Iterator[Comparison]:
        """Read each finished run's score file of `protocol`, one at a time."""
        return (read_scores(run.directory / run.score_subdirectory, self.protocol) for run in self.finished)

    def get_rates(self, protocol: str | None = None) -> pd.DataFrame:
        """Return each finished run's `Run.get_rates` as a row. `protocol` defaults to `self.protocol`."""
        rows = [run.get_rates(protocol or self.protocol) for run in self.finished]
        return pd.DataFrame(rows, columns=[*RATES, *FAILURE_RATES, *SHARED_RATES], dtype=float)

    def summarize_rates(self, protocol: str | None = None, titles: Sequence[str] = RATES) -> dict[str, Rate]:
        """Return the mean and standard deviation over seeds of the columns `titles` of `get_rates(protocol)`."""
        table = self.get_rates(protocol)
        return {title: Rate.from_runs(table[title]) for title in titles}


def select_columns(variants: Sequence[Variant]) -> tuple[list[str], str]:
    """Return the titles of the rates to tabulate, and a caption's suffix. Both cover failures if any run has some."""
    if any(has_failures(run.protocols) for variant in variants for run in variant.runs):
        return [*RATES, *FAILURE_RATES], f" {FAILURE_NOTE}"
    return RATES, ""


def select_main_rate(variants: Sequence[Variant]) -> str:
    """Return the first of `MAIN_RATES` that is defined for every finished run of `variants`."""
    return next(rate for rate in MAIN_RATES if all(variant.get_rates()[rate].notna().all() for variant in variants))


def build_means_section(variants: Sequence[Variant]) -> Section:
    """Return a section with the mean rates over seeds and the mean curves of each of `variants`."""
    if not (scored := [variant for variant in variants if variant.protocols]):
        return Section("Results", note="No run has been scored.")
    names, (titles, note) = dict.fromkeys(variant.protocol for variant in scored), select_columns(scored)
    rows: list[Row] = [
        {**variant.cells, "Runs": len(variant.finished), **variant.summarize_rates(titles=titles)} for variant in scored
    ]
    caption = f"Protocol {' or '.join(names)}, in percent: the mean and standard deviation over seeds.{note}"
    if unscored := [variant.name for variant in variants if not variant.protocols]:
        caption += f" No run was scored for {'; '.join(unscored)}."
    curves = {variant.name: list(map(Curves.from_comparison, variant.read_comparisons())) for variant in scored}
    return Section("Results", [Table("results", caption, rows)], build_curve_plots(curves))


def build_protocols_section(variants: Sequence[Variant]) -> Section:
    """Return a section with the mean rates of `variants` on every protocol; empty if each has one protocol."""
    titles, note = select_columns(variants)
    rows: list[Row] = [
        {"Protocol": protocol, **variant.cells, **variant.summarize_rates(protocol, [*titles, *SHARED_RATES])}
        for protocol in dict.fromkeys(name for variant in variants for name in variant.protocols)
        for variant in variants
        if protocol in variant.protocols
    ]
    caption = (
        "Each protocol, in percent: the mean and standard deviation over seeds. The shared threshold is that of each "
        f"run's primary protocol; a run's own page gives its FAR, and the intervals.{note}"
    )
    return Section("Every protocol", [Table("protocols", caption, rows)] if len(rows) > len(variants) else [])


def build_paired_section(variants: Sequence[Variant]) -> Section:
    """Compare each of `variants` with the first one of its `subject_set`, by paired bootstrap.

    Returns:
        A section with the table `paired`; empty if fewer than two variants have scores.
    """
    scored, rate = [variant for variant in variants if variant.protocols], select_main_rate(variants)
    references: dict[Hashable, tuple[Variant, list[Floats]]] = {}
    rows: list[Row] = []
    for variant in scored:
        runs = list(map(resample_rates, variant.read_comparisons()))
        reference, reference_runs = references.setdefault(variant.subject_set, (variant, runs))
        row: Row = {**variant.cells, **build_interval_cells(estimate_rates(runs)[[rate]]), "Verdict": "the reference"}
        if variant is not reference:
            changes = estimate_rates(runs, reference_runs)[[rate, "EER", "Rank 1"]]
            _, low, high = changes[rate]
            verdict = "better than" if low > 0 else "worse than" if high < 0 else "not shown to differ from"
            row |= {"Verdict": f"{verdict} {reference.name}"}
            row |= build_interval_cells(changes.add_prefix("Change in "), signed=True)
        rows.append(row)
    caption = (
        f"In percent, with 95% intervals from {ROUNDS:,} paired bootstrap rounds, each of which draws the people once "
        f"for all, and allows for the seeds. The verdict is on {rate}. Of 20 equal variants, one will seem to differ."
    )
    if any(len(variant.finished) == 1 for variant in scored):
        caption += " A variant with one run shows nothing of how training varies: sweep over seed too."
    return Section("Which is better", [Table("paired", caption, rows)] if len(rows) > 1 else [])
