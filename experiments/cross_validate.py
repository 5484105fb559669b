"""Compare configs by cross-validation, without the test subjects.

Each fold holds out a third of the training and validation subjects, trains on the rest, and scores the held-out
ones: visible baseline images are the gallery, and every infrared image is a probe. It needs subject labels.

    python experiments/cross_validate.py DIR --out runs/cv --folds 0 1 -- clustering.min_samples=2
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from study import Results, build_study_parser, format_directory_name, get_tar_percent, run_experiments

from crossface.data import Dataset
from crossface.data.readers.manifest import read_manifest

FOLD_COUNT = 3


def write_fold(dataset: Dataset, fold: int, file: Path) -> None:
    """Write to `file` a manifest of the non-test rows of `dataset`, with the subjects of `fold` as `val`."""
    table = dataset.table[dataset.table["split"] != "test"]
    subjects = np.random.default_rng(0).permutation(sorted(set(table["subject"])))
    held_out = table["subject"].isin(subjects[fold::FOLD_COUNT])
    scored = (table["spectrum"] != "visible") | table["condition"].isin(["", "baseline"])
    table = table.assign(
        path=[dataset.root.absolute() / path for path in table["path"]],
        split=np.where(held_out, "val", "train"),
        role="",
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    table[~held_out | scored].to_csv(file, index=False)


def prepare_folds(description: str | None) -> tuple[argparse.Namespace, dict[int, list[str]]]:
    """Parse the command line and write each fold's manifest; return the arguments and each fold's overrides."""
    parser = build_study_parser(description)
    parser.add_argument("root", type=Path, help="a manifest, or its directory")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--folds", type=int, nargs="+", choices=range(FOLD_COUNT), default=range(FOLD_COUNT))
    args, folds = parser.parse_intermixed_args(), {}
    dataset = read_manifest(args.root)
    fingerprint = dataset.compute_fingerprint()[:8]  # prevents reuse of runs on other data
    for fold in args.folds:
        write_fold(dataset, fold, manifest := args.out / f"fold{fold}-{fingerprint}.csv")
        folds[fold] = ["data=manifest", f"data.root={manifest}", "evaluation.split=val", *args.overrides]
    return args, folds


def get_fold_directory(output_directory: Path, variant: str, fold: int) -> Path:
    """Return the run directory of `variant` on `fold`."""
    return output_directory / format_directory_name(variant) / f"fold{fold}"


def report_folds(rows: list[Results], file: Path) -> None:
    """Write to `file`, and print, the mean of `rows` for each `variant`."""
    table = pd.DataFrame(rows).groupby("variant", sort=False).mean().round(2)
    table.to_csv(file)
    print("Held-out people, in percent: the mean of the folds", table.to_string(), sep="\n")


def get_tar_curve(results: Results) -> dict[int | str, float]:
    """Return the held-out TAR at 1% FAR by epoch, where epoch 0 is before training."""
    if "fit" in results:  # a subspace method has no epochs
        return {"fit": get_tar_percent(results["protocols"]["all"])}
    return dict(
        enumerate(
            map(get_tar_percent, [results["before_training"]["all"], *(epoch["val"] for epoch in results["epochs"])])
        )
    )


def main() -> None:
    args, folds = prepare_folds(__doc__)
    runs = run_experiments({args.out / f"fold{fold}": overrides for fold, overrides in folds.items()}, args.jobs)
    curves = {directory.name: get_tar_curve(results) for directory, results in runs.items()}
    table = pd.DataFrame(curves).rename_axis("epoch")
    print("TAR at 1% FAR on held-out people, in percent")
    print(table.assign(mean=table.mean(axis=1)).T.round(1).to_string())


if __name__ == "__main__":
    main()
