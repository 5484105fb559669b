"""Search `clustering.eps` and `model.embedding_size` with Optuna, on the validation subjects.

Hydra's Optuna plug-in requires Optuna 2, so this drives Optuna through crossface's Python API. Each trial is an
ordinary run directory. Repeating the command adds trials to the same study.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import optuna

import crossface
from crossface.networks.embedding import PAPER_POSITION_COUNT

CHANNEL_COUNTS = (28, 56, 112, 224)


def run_trial(trial: optuna.Trial, overrides: Sequence[str], output_directory: Path) -> float:
    """Train with the values of `trial` after `overrides`, and return the run's `objective_metric`."""
    values = {
        "clustering.eps": trial.suggest_float("clustering.eps", 0.3, 0.8, step=0.01),
        "model.embedding_size": trial.suggest_categorical(
            "model.embedding_size", [count * PAPER_POSITION_COUNT for count in CHANNEL_COUNTS]
        ),
    }
    trial_overrides = [f"{key}={value:g}" for key, value in values.items()]
    config = crossface.load_config([*overrides, "evaluation.split=val", *trial_overrides])
    result = crossface.train(config, output_directory / str(trial.number))
    if result.objective is None:
        raise crossface.CrossfaceError(f"The validation split has too few pairs for {config.objective_metric}.")
    return result.objective


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-directory", type=Path, required=True, help="holds study.db and the trials' runs")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the sampler")
    parser.add_argument("overrides", nargs="*", help="as for `crossface train`")
    options = parser.parse_intermixed_args()

    try:
        metric = crossface.load_config(options.overrides).objective_metric
    except crossface.CrossfaceError as error:
        raise SystemExit(f"error: {error}") from error
    options.output_directory.mkdir(parents=True, exist_ok=True)
    study = optuna.create_study(
        study_name="crossface",
        storage=f"sqlite:///{options.output_directory / 'study.db'}",
        direction="minimize" if metric == "val/eer" else "maximize",
        load_if_exists=True,
    )
    study.sampler = optuna.samplers.TPESampler(seed=options.seed + len(study.trials))
    objective = partial(run_trial, overrides=options.overrides, output_directory=options.output_directory)
    # An EPS that links no identities fails its trial alone.
    study.optimize(objective, options.trials, catch=crossface.CrossfaceError, gc_after_trial=True)
    if not study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        raise SystemExit("error: Every trial failed. The messages above give the reasons.")
    best_overrides = " ".join(f"{key}={value:g}" for key, value in study.best_params.items())
    print(f"Best {metric}: {study.best_value:.4f} in trial {study.best_trial.number}, with {best_overrides}")


if __name__ == "__main__":
    main()
