"""Refusing to score a model on the images or subjects that it was trained on, or that gave its means."""

from functools import partial
from pathlib import Path

import pandas as pd

from crossface.data import Dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.samples import Rows
from crossface.errors import CrossfaceError, format_examples
from crossface.recognition.model import Model
from crossface.recognition.training_data import find_training_rows
from crossface.runs.directory import CONFIG_FILE, get_run_directory, read_config

MAX_OTHER_FILE_COUNT = 256  # unscored images that are read to recognize the dataset
# By `TrainingRecord.purpose`: what the model did with the data, and the remedy.
MESSAGES = {
    "training": ("was trained on", "Move them to the train split, or leave them out."),
    "means": ("had its means calibrated on", "Leave them out, or calibrate the original model on other subjects."),
}


def reject_training_overlap(model: Model, run: Path, dataset: Dataset, rows: Rows) -> None:
    """Check that `model`, which was loaded from `run`, was fitted to no image or subject among the `rows` of `dataset`.

    Raises:
        CrossfaceError: One trained it, or gave its means. The message names the subjects.
    """
    if not model.training_data or not len(rows):
        return
    table, other_paths = dataset.table.iloc[rows], dataset.table["path"].drop(index=pd.Index(rows))
    other_paths = other_paths.iloc[:: len(other_paths) // MAX_OTHER_FILE_COUNT + 1]
    find_rows = partial(
        find_training_rows,
        table=table.assign(file=dataset.resolve_paths(table["path"])),
        other_files=dataset.resolve_paths(other_paths),
        crops=cache_crops(dataset, rows, model.crop),
        table_hash=get_training_table_hash(run, dataset.root),
    )
    if not find_rows(model.training_data).any():
        return
    for purpose, (usage, remedy) in MESSAGES.items():
        if len(overlap := table[find_rows([record for record in model.training_data if record.purpose == purpose])]):
            raise CrossfaceError(
                f"The model of {run} {usage} these {' and '.join(overlap['split'].unique())} subjects or their "
                f"images, so its scores on them would be too high: {format_examples(overlap['subject'].unique())}. "
                f"{remedy} If they are other people, give them other subject ids."
            )


def get_training_table_hash(run: Path, root: Path) -> str | None:
    """Return the sample table's hash from the config of `run`, if that run was trained on the data directory `root`."""
    run_directory = get_run_directory(run)
    if not (run_directory / CONFIG_FILE).is_file():
        return None
    config = read_config(run_directory)
    if not (training_root := config["data"].get("root")):
        return None
    is_same_root = get_run_directory(Path(training_root)).resolve() == root.resolve()
    return config["provenance"]["sample_table_sha256"] if is_same_root else None
