"""Ablate the parts of the adaptive recipe that serve turned heads and hidden hair, by protocol.

It scores the folds of cross_validate.py, so it never uses the test subjects. All but the first variant fit the
template to an untrained network, which takes a fifth of the time.

    python experiments/pose_ablation.py DIR --out runs/pose --folds 0 --jobs 2
"""

from ablation import NO_TRAINING
from cross_validate import get_fold_directory, prepare_folds, report_folds
from study import NO_VALIDATION, get_tar_percent, run_experiments

TRAINED = "recipe=adaptive"
UNTRAINED_VARIANTS = [
    "seed=0",
    "crop.alignment=default",
    "regions.fine_map=false",
    "~regions.windows.face",
    "template.cca=false",
    "template.views=false",
    "template.view_penalty=0",
    "template.occlusion=false",
    "regions=with_dinov2",
    "recipe=frontal",
]


def main() -> None:
    args, folds = prepare_folds(__doc__)
    variants = {TRAINED: [TRAINED]} | {variant: [*NO_TRAINING.split(), variant] for variant in UNTRAINED_VARIANTS}
    keys = [(variant, fold) for variant in variants for fold in folds]
    runs = {
        get_fold_directory(args.out, variant, fold): [*NO_VALIDATION, *folds[fold], *variants[variant]]
        for variant, fold in keys
    }
    rows = [
        {"variant": variant} | {name: get_tar_percent(metrics) for name, metrics in results["protocols"].items()}
        for (variant, _), results in zip(keys, run_experiments(runs, args.jobs).values(), strict=True)
    ]
    report_folds(rows, args.out / "pose_ablation.csv")


if __name__ == "__main__":
    main()
