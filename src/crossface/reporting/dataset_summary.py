"""The output of `crossface check`: a dataset's counts, sample table and problems."""

from pathlib import Path

import pandas as pd

from crossface.data import Dataset
from crossface.data.problems import Problems
from crossface.evaluation.score_files import write_table
from crossface.reporting.terminal import print_table

MAX_PRINTED_LOCATIONS = 20  # per problem; the CSV file lists all


def print_counts(dataset: Dataset) -> None:
    """Print the image and subject counts of `dataset`, its protocol sizes, and any published counts."""
    rows = []
    for (split, spectrum), images in dataset.table.groupby(["split", "spectrum"]):
        image_counts = images["subject"][images["subject"] != ""].value_counts()
        spread = (
            f"{image_counts.min():,} / {image_counts.median():,.0f} / {image_counts.max():,}"
            if len(image_counts)
            else ""
        )
        rows.append((split, spectrum, len(images), len(images) - int(image_counts.sum()), len(image_counts), spread))
    rows.sort(key=lambda row: ("train", "val", "test").index(str(row[0])))
    print_table(
        ["Split", "Spectrum", "Images", "Unlabelled", "People", "Images a person\nleast / median / most"], rows, 2
    )
    splits = dataset.table["split"]
    protocols = [
        (protocol.name, splits[protocol.probes[0]], len(protocol.gallery), len(protocol.probes))
        for protocol in dataset.protocols
        if len(protocol.probes)
    ]
    print_table(["Protocol", "Split", "Gallery", "Probes"], protocols, 2)
    counts = [(name, found, count, "differs" * (found != count)) for name, (found, count) in dataset.published.items()]
    print_table(["Count", "This copy", "Published", ""], counts, 1)


def write_samples(file: Path, dataset: Dataset) -> None:
    """Write `dataset` to `file` as a manifest with absolute paths. Excluded frames are listed with a `reason`."""
    table = pd.concat([dataset.table, dataset.left_out])
    write_table(file, table.assign(path=dataset.resolve_paths(table["path"])).dropna(axis="columns", how="all"))


def write_subjects(file: Path, dataset: Dataset) -> None:
    """Write each subject's image count by spectrum in `dataset` to the CSV `file`."""
    image_counts = dataset.table.groupby(["subject", "split", "spectrum"]).size().unstack(fill_value=0)
    write_table(file, image_counts.reset_index())


def report_problems(file: Path, problems: Problems) -> None:
    """Print `problems`, errors last so that they stay visible, and write all of them to the CSV `file`."""
    rows = []
    for problem, locations in sorted(problems.items(), key=lambda item: item[0].is_error):
        severity = "error" if problem.is_error else "warning"
        lines = list(locations)[:MAX_PRINTED_LOCATIONS]
        if omitted_count := len(locations) - len(lines):
            lines.append(f"and {omitted_count:,} more, in {file}")
        print(f"{severity}: {problem.description} ({len(locations):,}). {problem.hint}".strip(), *lines, sep="\n  ")
        rows += [(severity, problem.description, location, problem.hint) for location in locations]
    write_table(file, pd.DataFrame(rows, columns=["severity", "problem", "place", "cure"], dtype=str))
