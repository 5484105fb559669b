"""The report of a sweep, or of any directory of runs. Only validation results rank its settings."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from matplotlib.axes import Axes

from crossface.errors import CrossfaceError, format_examples
from crossface.evaluation.protocols import select_primary_protocol
from crossface.recognition.model_file import load_model
from crossface.recognition.network_model import NetworkModel
from crossface.reporting.diagnostics import list_diagnostics
from crossface.reporting.page import Page, Section
from crossface.reporting.plots import MAX_LINE_COUNT, Plot, format_label, render_plot
from crossface.reporting.ranking import build_ranking_section, group_by_subject_set
from crossface.reporting.tables import Row, Table
from crossface.reporting.variants import (
    Run,
    Variant,
    build_means_section,
    build_paired_section,
    build_protocols_section,
    select_main_rate,
)

SEED_KEY, EMBEDDING_SIZE_KEY = "seed", "model.embedding_size"
DEFAULT_VALUE = "default"  # shown for a run that does not override a swept key
MAX_TICK_CHARACTERS = 44  # total length of tick labels that fit without rotation
RANKING_ASSETS = ("ranking", "paired", "by_*")  # an earlier page's ranking must not outlive it
EMBEDDING_SIZE_NOTE = f"{EMBEDDING_SIZE_KEY} is channels x 196, the embedding's length for a 14 x 14 feature map only."


def write_sweep_page(directory: Path, runs: list[Run], protocol: str | None, against: str | None) -> Path:
    """Write the sweep's `report.html`, with its tables and figures.

    Args:
        directory: The sweep directory, which contains all `runs`.
        runs: The jobs, in display order.
        protocol: Protocol to report wherever a variant has it; None for the primary protocol.
        against: Relative directory of the job whose variant is the reference of the paired comparison; None for the
            first variant.

    Returns:
        The path of the page.

    Raises:
        CrossfaceError: If no job has `protocol`, `against` is not a scored job, or a score file is damaged.
    """
    jobs = {run.directory.relative_to(directory).as_posix(): run for run in runs}
    job_protocols = {name: run.protocols | run.select_validation().protocols for name, run in jobs.items()}
    if protocol_names := dict.fromkeys(name for protocols in job_protocols.values() for name in protocols):
        select_primary_protocol(protocol_names, protocol)
    scored_jobs = [name for name, protocols in job_protocols.items() if protocols]
    if against is not None and against not in scored_jobs:
        raise CrossfaceError(
            f"--against takes a scored job's directory within the sweep (got {against!r}): "
            f"{format_examples(scored_jobs, 20)}."
        )
    swept = get_swept_values(runs)
    variants = _group_variants(runs, swept.drop(columns=SEED_KEY, errors="ignore"), protocol)
    validation = [replace(variant, runs=[run.select_validation() for run in variant.runs]) for variant in variants]

    ranking_section, ranking_summary = build_ranking_section(validation)
    reference = None if against is None else jobs[against].directory
    reference_first = sorted(validation, key=lambda variant: all(run.directory != reference for run in variant.runs))
    paired_section = _label_section(build_paired_section(reference_first), "validation")
    plots = _build_setting_plots(validation, swept.set_axis([run.directory for run in runs]))
    means_section, protocols_section = _build_result_sections(variants, validation)
    jobs_section, warnings = build_jobs_section(jobs, swept)
    sections = [ranking_section, paired_section, _label_section(Section("By setting", plots=plots), "validation")]
    sections += [means_section, jobs_section, protocols_section]

    facts = {"Swept": ", ".join(swept.columns) or "nothing"}
    if shared := [f"{key}={value}" for key, value in runs[0].overrides.items() if key not in swept]:
        facts["Every job"] = " ".join(shared)
    if any(EMBEDDING_SIZE_KEY in run.overrides for run in runs):
        facts["Embedding length"] = f"{EMBEDDING_SIZE_NOTE} The tables give each stored network's real length."
    verdict = f"{sum('reason' not in run.results for run in runs)} of {len(runs)} jobs finished. {ranking_summary}"
    return Page("crossface sweep", facts, sections, verdict, warnings).write(directory, RANKING_ASSETS)


def _label_section(section: Section, split_name: str) -> Section:
    """Name the split in the title of `section`, and in its captions, which are also exported without the title."""
    prefix = f"{split_name.capitalize()} subjects. "
    tables = [replace(table, caption=prefix + table.caption) for table in section.tables]
    plots = [replace(plot, caption=prefix + plot.caption) for plot in section.plots]
    return replace(section, title=f"{section.title} on {split_name}", tables=tables, plots=plots)


def _build_result_sections(variants: Sequence[Variant], validation: Sequence[Variant]) -> list[Section]:
    """Return the unranked means and per-protocol sections: of the test split, or of validation if none was tested."""
    test = [replace(variant, runs=[run for run in variant.runs if not run.is_validation]) for variant in variants]
    shown, split_name = (test, "test") if any(variant.protocols for variant in test) else (validation, "validation")
    means_section, protocols_section = build_means_section(shown), build_protocols_section(shown)
    if not means_section.tables:
        return [means_section, protocols_section]
    if split_name == "test":
        means_section.note = "In job order, not ranked. Report these figures, but do not choose a setting by them."
    return [_label_section(section, split_name) for section in (means_section, protocols_section)]


def _build_setting_plots(variants: Sequence[Variant], swept: pd.DataFrame) -> list[Plot]:
    """Plot each key that varies within a set of validation subjects. `swept` is indexed by run directory."""
    groups, plots = group_by_subject_set(variants), []
    for number, group in enumerate(groups, 1):
        runs = [run for variant in group for run in variant.runs]
        values = swept.loc[[run.directory for run in runs]].reset_index(drop=True)
        values = values.loc[:, values.nunique() > 1]
        for key in values:
            plot = build_key_plot(str(key), group, runs, values)
            if len(groups) > 1:
                plot = replace(plot, name=f"{plot.name}_set{number}", caption=f"Set {number}. {plot.caption}")
            plots.append(plot)
    return plots


def get_swept_values(runs: Sequence[Run]) -> pd.DataFrame:
    """Return a (runs, keys) table of the overrides in which `runs` differ. Paths lose their common parent."""
    table = pd.DataFrame([run.overrides for run in runs], dtype=str).fillna(DEFAULT_VALUE)
    return table.loc[:, table.nunique() > 1].apply(_strip_common_parent)


def _strip_common_parent(values: pd.Series) -> pd.Series:
    parents = zip(*(value.rstrip("/").split("/")[:-1] for value in values), strict=False)
    common = takewhile(lambda names: len(set(names)) == 1, parents)
    return values.str[sum(len(names[0]) + 1 for names in common) :]


def _group_variants(runs: list[Run], swept: pd.DataFrame, protocol: str | None) -> list[Variant]:
    runs_by_values: dict[tuple[str, ...], list[Run]] = {}
    for run, values in zip(runs, swept.to_numpy(), strict=True):
        runs_by_values.setdefault(tuple(values), []).append(run)
    variants = []
    for row, members in runs_by_values.items():
        overrides = dict(zip(swept.columns, row, strict=True))
        cells: Row = {**overrides, **_read_embedding_length(members)}
        variants.append(Variant(_format_overrides(overrides) or "all runs", cells, members, protocol))
    return variants


def _read_embedding_length(runs: Sequence[Run]) -> Row:
    """Return a cell with the real length if `runs` override `model.embedding_size` and one of their models loads."""
    for run in runs:
        if EMBEDDING_SIZE_KEY in run.overrides:
            with suppress(CrossfaceError):  # a failed job has no model, and a plug-in may not be imported
                if isinstance(model := load_model(run.directory, "cpu"), NetworkModel):
                    return {"Embedding length": model.network.output_size}
    return {}


def _format_overrides(values: Mapping[str, str]) -> str:
    return " ".join(f"{key.removesuffix('.root').rpartition('.')[2]}={value}" for key, value in values.items())


def build_jobs_section(jobs: Mapping[str, Run], swept: pd.DataFrame) -> tuple[Section, list[str]]:
    """Tabulate the state of each job.

    Args:
        jobs: Runs by job name.
        swept: (jobs, keys) table from `get_swept_values`.

    Returns:
        The section, and one warning each for the failed jobs and the jobs with diagnostics, if there are any.
    """
    rows: list[Row] = []
    names_by_state: dict[str, list[str]] = {"Failed": [], "Signs of trouble": []}
    for (name, run), values in zip(jobs.items(), swept.to_numpy(), strict=True):
        notes = [run.results["reason"]] if "reason" in run.results else list_diagnostics(run.results)
        state = "Failed" if "reason" in run.results else "Signs of trouble" if notes else "Healthy"
        names_by_state.get(state, []).append(name)
        if "same_as" in run.results:
            notes.insert(0, f"A copy of job {run.results['same_as']}: they differ in nothing that applies.")
        rows.append(
            {"Job": name, **dict(zip(swept.columns, values, strict=True)), "State": state, "Notes": " ".join(notes)}
        )
    section = Section("Jobs", [Table("jobs", "A job's directory has its own page.", rows)])
    return section, [
        f"{state}: {format_examples(names, 12)}. Jobs, below, says why."
        for state, names in names_by_state.items()
        if names
    ]


def build_key_plot(key: str, variants: Sequence[Variant], runs: Sequence[Run], swept: pd.DataFrame) -> Plot:
    """Plot the main rate against one swept key.

    Args:
        key: The column of `swept` on the x axis.
        variants: The variants that supply the rates.
        runs: All runs of `variants`, in the row order of `swept`.
        swept: (runs, keys) override values, with a default index.

    Returns:
        A plot with one line per combination of the other keys, or one averaged line if there are more than
        `MAX_LINE_COUNT` combinations.
    """
    rate = select_main_rate(variants)
    rate_by_directory = {
        run.directory: 100 * value
        for variant in variants
        for run, value in zip(variant.finished, variant.get_rates()[rate], strict=True)
    }
    other_keys = swept.drop(columns=[key, SEED_KEY], errors="ignore")
    labels = pd.Series([_format_overrides(dict(values)) for _, values in other_keys.iterrows()], dtype=str)
    averaged_over = "seeds"
    if labels.nunique() > MAX_LINE_COUNT:
        labels, averaged_over = labels.str[:0], "seeds and the other keys"
    rates = pd.Series([rate_by_directory.get(run.directory) for run in runs], dtype=float)
    levels = pd.Series(swept[key].unique())
    levels = levels[pd.to_numeric(levels, errors="coerce").sort_values(kind="stable").index]
    statistics = rates.groupby([labels, swept[key]], sort=False).agg(["mean", "std"])
    caption = f"{rate} by {key}"
    caption += "." if key == SEED_KEY else f": the mean and standard deviation over {averaged_over}."
    caption += f" {EMBEDDING_SIZE_NOTE}" * (key == EMBEDDING_SIZE_KEY)
    return render_plot(f"by_{quote(key, safe='')}", caption, _draw_key, statistics, levels.tolist(), key, rate)


def _draw_key(axes: Axes, statistics: pd.DataFrame, levels: list[str], key: str, rate: str) -> None:
    labels = statistics.index.unique(0)
    for line_index, label in enumerate(labels):
        points = statistics.loc[label].reindex(levels)
        x = [index + 0.03 * (line_index - (len(labels) - 1) / 2) for index in range(len(levels))]
        axes.errorbar(x, points["mean"], points["std"], marker="o", ms=4, lw=1, capsize=2, label=format_label(label))
    is_rotated = max(map(len, levels)) * len(levels) > MAX_TICK_CHARACTERS
    tick_labels = [level[-24:] for level in levels]
    axes.set_xticks(range(len(levels)), tick_labels, rotation=30 * is_rotated, ha="right" if is_rotated else "center")
    axes.set(xlabel=key, ylabel=f"{rate}, %", xlim=(-0.4, len(levels) - 0.6))
