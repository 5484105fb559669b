"""Tables 2 and 3 of Nikhal et al.: train on one dataset, fine-tune on another, and test on the first again.

It runs both orders and both modes. recipe=paper fine-tunes with no retention, and recipe=adaptive limits forgetting.

    python experiments/forgetting.py --out runs/nikhal \\
        --first +experiment=tufts_usl data.root=TUFTS --second +experiment=arl_usl data.root=ARL
"""

from itertools import product
from pathlib import Path

import pandas as pd
from nikhal_runs import Study, build_nikhal_parser

from crossface.config.overrides import get_override_group
from crossface.evaluation.protocols import select_primary_protocol
from crossface.reporting.page import Section
from crossface.reporting.tables import Rate, Row, Table
from crossface.reporting.variants import Run
from crossface.runs.directory import read_config

MODES = ["unsupervised", "supervised"]
STAGES = ["First, trained", "Second, before", "Second, after", "First, after"]
MODEL_GROUPS = {"attention", "backbone", "crop", "model", "template"}
PUBLISHED = {
    ("unsupervised", "Tufts", "ARL-VTF"): [43.28, 76.09, 91.80, 44.52],
    ("unsupervised", "ARL-VTF", "Tufts"): [98.55, 38.28, 47.70, 98.73],
    ("supervised", "Tufts", "ARL-VTF"): [54.94, 74.75, None, 34.62],
    ("supervised", "ARL-VTF", "Tufts"): [98.10, 32.14, None, 93.59],
}

Case = tuple[str, int, int]  # (mode, index of the first dataset, seed)


def get_primary_tar(run: Run | None, stage: str = "protocols") -> float | None:
    """Return the primary protocol's TAR at 1% FAR from `run.results[stage]`, or None if `run` has no scores."""
    if run is None or not run.protocols:
        return None
    return run.results[stage][select_primary_protocol(run.protocols)]["tar_at_far"]["0.01"]


def build_row(names: tuple[str, ...], seed_rates: list[list[float | None]]) -> Row:
    """Summarize `seed_rates`, of shape (seeds, STAGES), in a row labeled with `names`: the mode and two datasets."""
    rates = pd.DataFrame(seed_rates, columns=STAGES, dtype=float)
    change = rates[STAGES[-1]] - rates[STAGES[0]]
    cells: Row = dict(zip(["Mode", "First", "Second"], names, strict=True))
    cells |= {str(stage): Rate(stage_rates.mean(), spread=stage_rates.std()) for stage, stage_rates in rates.items()}
    return cells | {"Change": Rate(change.mean(), spread=change.std(), signed=True)}


def get_dataset_name(run: Run) -> str:
    """Return the reader name of `run`, or its root directory's name for a generic reader."""
    data = read_config(run.directory)["data"]
    return Path(data["root"]).name if data["name"] in ("manifest", "folders") else data["name"]


def main() -> None:
    parser = build_nikhal_parser(__doc__)
    for position in ("first", "second"):
        parser.add_argument(
            f"--{position}", nargs="+", required=True, metavar="OVERRIDE", help=f"of the {position} dataset"
        )
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--tuning", nargs="+", default=[], metavar="OVERRIDE", help="of the fine-tuning alone")
    parser.add_argument("--one-order", action="store_true", help="only the first dataset, then the second")
    study = Study.from_args(args := parser.parse_intermixed_args())
    datasets, orders = [args.first, args.second], [0] if args.one_order else [0, 1]

    def build_overrides(case: Case, dataset_index: int, *extra_overrides: str) -> list[str]:
        return study.build_overrides(*datasets[dataset_index], f"mode={case[0]}", f"seed={case[2]}", *extra_overrides)

    def run_stage(runs: dict[Case, list[str]], command: str = "train") -> dict[Case, Run]:
        return dict(zip(runs, study.run_experiments(list(runs.values()), command), strict=True))

    def get_weight_overrides(runs: dict[Case, Run]) -> dict[Case, str]:
        return {case: f"weights={run.directory}" for case, run in runs.items() if "reason" not in run.results}

    first_runs = run_stage({case: build_overrides(case, case[1]) for case in product(args.modes, orders, study.seeds)})
    tuning = ["evaluation.before_training=true", *args.tuning]
    second_runs = run_stage(
        {
            case: build_overrides(case, 1 - case[1], start, *tuning)
            for case, start in get_weight_overrides(first_runs).items()
        }
    )
    retest_overrides = {
        case: build_overrides(case, case[1], tuned, "report.enabled=false")
        for case, tuned in get_weight_overrides(second_runs).items()
    }
    retests = run_stage(
        {
            case: [override for override in overrides if get_override_group(override) not in MODEL_GROUPS]
            for case, overrides in retest_overrides.items()
        },
        "evaluate",
    )

    names = {1 - case[1]: get_dataset_name(run) for case, run in second_runs.items()}
    names |= {case[1]: get_dataset_name(run) for case, run in first_runs.items()}
    rows, runs = [], {}
    for mode, order in product(args.modes, orders):
        cases, pair = [(mode, order, seed) for seed in study.seeds], (names[order], names.get(1 - order, "the other"))
        chains = [(first_runs[case], second_runs.get(case), retests.get(case)) for case in cases]
        rates = [
            [
                get_primary_tar(trained),
                get_primary_tar(tuned, "before_training"),
                get_primary_tar(tuned),
                get_primary_tar(retested),
            ]
            for trained, tuned, retested in chains
        ]
        rows.append(build_row((mode, *pair), rates))
        runs[f"{mode}, {pair[0]} then {pair[1]}"] = [run for chain in chains for run in chain if run]
    caption = (
        "TAR at 1% FAR on each dataset's test people, in percent: the mean and standard deviation over seeds. "
        "The figure before fine-tuning has the template refitted to the second dataset. "
        "Fine-tuning sees none of the first dataset's images. n/a marks a run that failed, or too few pairs."
    )
    caption += f" Fine-tuning adds {' '.join(args.tuning)}." * bool(args.tuning)
    published = [build_row(case, [[rate and rate / 100 for rate in rates]]) for case, rates in PUBLISHED.items()]
    source = "Tables 2 and 3 of Nikhal et al. (2023). Table 3 leaves a column blank."
    sections = [Section("Forgetting", [Table("forgetting", caption, rows)])]
    sections.append(Section("As published", [Table("published", source, published)]))
    study.write_report("forgetting", "Tables 2 and 3: forgetting", sections, runs)


if __name__ == "__main__":
    main()
