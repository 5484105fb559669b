"""Ablate each component of recipe=frontal, and compare it and recipe=paper with and without labels.

It scores the folds of cross_validate.py, so it never uses the test subjects.

    python experiments/ablation.py DIR --out runs/ablation --folds 1 2 --jobs 2
"""

from functools import partial

from cross_validate import get_fold_directory, prepare_folds, report_folds
from study import NO_VALIDATION, get_percent_rates, run_experiments

DEFAULT = "recipe=frontal"
RECIPES = [DEFAULT, f"{DEFAULT} mode=supervised", "recipe=paper", "recipe=paper mode=supervised"]
TRAINING_VARIANTS = [
    "clustering.eps=0.6 clustering.min_samples=2",
    "clustering.attach=0",
    "matcher=vote",
    "matcher=hungarian",
    "matcher=transport",
    "bank.centre=false",
    "loss.margin=0",
    "bank.enough=null",
    "optimizer.images_per_identity=null",
    "optimizer.schedule=constant",
    "crop.grey=false",
    "augment.gamma=0",
    "augment.occlusion=0.3",
    "augment.shift=0.04 augment.scale=0.06 augment.rotation=5",
]
# These affect only the template, so they reuse the default variant's weights.
TEMPLATE_VARIANTS = [
    "template.mirror=false",
    "template.level=false",
    "template.centre=false",
    "template.whitening=0",
    "template.cohort=false",
    "model.template_size=256",
    "model.template_size=4096",
]
NO_TRAINING = "freeze_network=true retain.template=0"


def main() -> None:
    args, folds = prepare_folds(__doc__)
    get_run_directory = partial(get_fold_directory, args.out)

    def build_overrides(variant: str, fold: int) -> list[str]:
        if variant in TEMPLATE_VARIANTS:
            return [
                *folds[fold],
                DEFAULT,
                *NO_VALIDATION,
                f"weights={get_run_directory(DEFAULT, fold)}",
                *NO_TRAINING.split(),
                variant,
            ]
        min_samples_overrides = (
            ["clustering.min_samples=2"] if variant == "recipe=paper" else []
        )  # best with few frames
        return [DEFAULT, *NO_VALIDATION, *min_samples_overrides, *folds[fold], *variant.split()]

    rows = []
    for variants in ([*RECIPES, NO_TRAINING, *TRAINING_VARIANTS], TEMPLATE_VARIANTS):
        run_keys = [(variant, fold) for variant in variants for fold in folds]
        runs = run_experiments(
            {get_run_directory(*run_key): build_overrides(*run_key) for run_key in run_keys}, args.jobs
        )
        for (variant, _), results in zip(run_keys, runs.values(), strict=True):
            identity_count = (results.get("fit") or results["epochs"][-1])["clusters"]
            rows.append(
                {"variant": variant, **get_percent_rates(results["protocols"]["all"]), "identities": identity_count}
            )
    report_folds(rows, args.out / "ablation.csv")


if __name__ == "__main__":
    main()
