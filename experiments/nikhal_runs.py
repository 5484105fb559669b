"""Shared code of the Nikhal et al. studies. Runs are named by their overrides, so studies with one --out share runs."""

import argparse
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from study import NO_VALIDATION, build_study_parser, deduplicate_overrides, run_experiments
from torch import Tensor

from crossface.config.overrides import get_override_key
from crossface.data.loading import load_dataset
from crossface.pipelines.report import read_run
from crossface.plugins import import_plugins
from crossface.recognition.model_file import load_model
from crossface.recognition.network_model import NetworkModel
from crossface.recognition.scorer import Scorer
from crossface.reporting.diagnostics import list_diagnostics
from crossface.reporting.page import Page, Section
from crossface.reporting.variants import Run, Variant
from crossface.runs.directory import read_config

PAPER_OVERRIDES = ["recipe=paper", "mode=unsupervised", "attention=mpa"]


def build_nikhal_parser(description: str | None) -> argparse.ArgumentParser:
    """Return the study parser with `--seeds` and positional overrides."""
    parser = build_study_parser(description)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("overrides", nargs="*", help="of every run, such as the data, or recipe=adaptive")
    return parser


@dataclass(frozen=True)
class Study:
    """The output directory, concurrency, seeds and common overrides of one study."""

    output_directory: Path
    jobs: int
    seeds: list[int]
    overrides: list[str]

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> Study:
        """Create a study from the parsed `args` of `build_nikhal_parser`."""
        return cls(args.out.absolute(), args.jobs, args.seeds, args.overrides)

    def build_overrides(self, *overrides: str) -> list[str]:
        """Merge the paper's overrides, the study's and `overrides`; the last value of a key wins."""
        return deduplicate_overrides([*PAPER_OVERRIDES, *NO_VALIDATION, *self.overrides, *overrides])

    def run_experiments(self, runs: Sequence[Sequence[str]], command: str = "train") -> list[Run]:
        """Run `command` with each override list in `runs`. An untrainable run is recorded as failed."""
        directories = [
            self.output_directory / "runs" / _format_run_name(command, sorted(overrides)) for overrides in runs
        ]
        run_experiments(dict(zip(directories, map(sorted, runs), strict=True)), self.jobs, command, may_fail=True)
        return list(map(read_run, directories))

    def train(self, heading: str, variants: Mapping[str, list[str]]) -> list[Variant]:
        """Train each of `variants` with each seed. `heading` names the variant column."""
        runs = self.run_experiments(
            [self.build_overrides(*overrides, f"seed={seed}") for seed in self.seeds for overrides in variants.values()]
        )
        return [Variant(name, {heading: name}, runs[index :: len(variants)]) for index, name in enumerate(variants)]

    def run_untrained(self, *overrides: str) -> Run:
        """Return a zero-epoch run with `overrides` and the first seed, or raise SystemExit if it fails."""
        (run,) = self.run_experiments(
            [self.build_overrides(*overrides, "trainer.max_epochs=0", f"seed={self.seeds[0]}")]
        )
        if "reason" in run.results:
            raise SystemExit(f"{run.directory} failed: {run.results['reason']}")
        return run

    def write_report(self, name: str, title: str, sections: list[Section], runs: Mapping[str, Sequence[Run]]) -> None:
        """Write `output_directory/name/report.html` and print its tables. `runs` maps each variant to its runs."""
        warnings = [
            f"{variant}, seed {run.overrides['seed']}: {warning}"
            for variant, variant_runs in runs.items()
            for run in variant_runs
            for warning in ([run.results["reason"]] if "reason" in run.results else list_diagnostics(run.results))
        ]
        for table in (table for section in sections for table in section.tables):
            print(pd.DataFrame(table.format_rows(), columns=list(table.headings)).to_string(index=False))
            print(table.caption, end="\n\n")
        seeds = self.seeds if runs else self.seeds[:1]
        metadata = {"Settings": " ".join(self.build_overrides()), "Seeds": ", ".join(map(str, seeds))}
        page = Page(title, metadata, sections, "Some runs failed, or show signs of trouble." * bool(warnings), warnings)
        print(*warnings, f"Report: {page.write(self.output_directory / name)}", sep="\n")


def _format_run_name(command: str, overrides: list[str]) -> str:
    values = [
        override.partition("=")[2]
        for override in overrides
        if get_override_key(override) in ("attention", "mode", "recipe", "seed")
    ]
    return "-".join([command, *values, hashlib.sha256("\n".join(overrides).encode()).hexdigest()[:8]])


def get_variant_runs(variants: Sequence[Variant]) -> dict[str, list[Run]]:
    """Map each variant's name to its runs."""
    return {variant.name: variant.runs for variant in variants}


def load_network(run: Run) -> NetworkModel:
    """Import the plug-ins of `run` and load its model."""
    import_plugins(read_config(run.directory)["plugins"])
    return cast(NetworkModel, load_model(run.directory))


def load_scorer(run: Run) -> tuple[Scorer, dict[str, Any]]:
    """Return a scorer of the run's network on its dataset, and the run's config."""
    config, model = read_config(run.directory), load_network(run)
    return Scorer(load_dataset(config["data"]), [model]), config


def embed_labeled_images(scorer: Scorer) -> dict[str, tuple[pd.DataFrame, Tensor]]:
    """Return, per spectrum, the training rows that have a subject and their embeddings, from one pass."""
    table = scorer.dataset.table.query("split == 'train' and subject != ''")
    if table["subject"].nunique() < 2:
        raise SystemExit(
            "This study evaluates clusters against the training images' subjects. Fill in the subject column."
        )
    model = cast(NetworkModel, scorer.models[0])
    embedding_scorer = Scorer(scorer.dataset, [NetworkModel(model.network, model.crop, model.mirror)])
    embeddings = torch.from_numpy(embedding_scorer.compute_templates(table.index.to_numpy()))
    indices_by_spectrum = table.groupby("spectrum").indices
    return {str(name): (table.iloc[rows], embeddings[np.asarray(rows)]) for name, rows in indices_by_spectrum.items()}
