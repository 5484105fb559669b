"""Measure the subspace method's gains over its paper: each part of the adaptive recipe, pseudo-labels, and fusion.

It scores the folds of cross_validate.py, so it never uses the test subjects.

    python experiments/subspace_gains.py DIR --out runs/gains --folds 1 2 --jobs 2
"""

from functools import partial

from cross_validate import get_fold_directory, prepare_folds, report_folds
from study import NO_VALIDATION, get_percent_rates, run_experiments

NETWORK, CASCADE, LABEL_FREE = "method=mpa", "method=cascade", "method=cascade mode=unsupervised"
CHANGES = [
    "recipe=paper",
    "subspace.mirror=false",
    "subspace.cohort=false",
    "subspace.pedestal=0",
    "subspace.signed=true",
    "subspace.filters=none",
    "cascade.shrinkage=0",
    "cascade.hfa=false",
    "crop.size=160 crop.width=125",
]
FUSIONS = {"network + cascade": [NETWORK, CASCADE], "network + cascade without labels": [NETWORK, LABEL_FREE]}


def main() -> None:
    args, folds = prepare_folds(__doc__)
    rows = []
    get_run_directory = partial(get_fold_directory, args.out)

    def score_runs(runs: dict[tuple[str, int], list[str]], command: str = "train") -> None:
        results = run_experiments(
            {get_run_directory(*run_key): [*NO_VALIDATION, *folds[run_key[1]], *runs[run_key]] for run_key in runs},
            args.jobs,
            command,
        )
        rows.extend(
            {"variant": run_key[0], **get_percent_rates(results[get_run_directory(*run_key)]["protocols"]["all"])}
            for run_key in runs
        )

    variants = [NETWORK, CASCADE, *(f"{CASCADE} {change}" for change in CHANGES)]
    score_runs({(variant, fold): variant.split() for variant in variants for fold in folds})
    score_runs(
        {(LABEL_FREE, fold): [*LABEL_FREE.split(), f"weights={get_run_directory(NETWORK, fold)}"] for fold in folds}
    )
    fusion_weights = {
        (name, fold): [str(get_run_directory(variant, fold)) for variant in FUSIONS[name]]
        for name in FUSIONS
        for fold in folds
    }
    score_runs({run_key: [f"weights={runs}"] for run_key, runs in fusion_weights.items()}, "evaluate")
    report_folds(rows, args.out / "gains.csv")


if __name__ == "__main__":
    main()
