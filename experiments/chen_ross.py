"""Chen and Ross's Tables 1 to 7, their HFA-only result, and their Figures 5, 6 and 8, on any dataset.

The overrides select the training and test data. Those after --cross name a second dataset that is only tested on, as
Carl is in the paper; without them, Tables 5 to 7 and Figure 8 are left out. The recipe is the paper's unless you
give another. Figure 6 shows faces of test subjects.

    python experiments/chen_ross.py data=pcso data.root=DIR --out runs/chen_ross --cross data=manifest data.root=OTHER
"""

from pathlib import Path

import pandas as pd
from identity_images import draw_identity_images
from matplotlib.figure import Figure
from study import Results, build_study_parser, format_directory_name, get_tar_percent, run_experiments

from crossface.evaluation.metrics import Verification
from crossface.evaluation.score_files import get_score_path

PSIFT, HPOG = "subspace.descriptors=psift", "subspace.descriptors=hpog"
STAGES = {
    "RSLDA": "cascade.whitening=false cascade.hfa=false",
    "RSLDA+Whitening": "cascade.hfa=false",
    "RSLDA+Whitening+HFA": "",
}
METHODS = {"Proposed": "method=cascade", "RS-PLS": "method=rs_pls", "RS-CCA": "method=rs_cca"}
FILTERS = {name: f"subspace.filters={name.lower()}" for name in ("CSDN", "GIST", "SQI")} | {"Fusion": ""}
HFA_ONLY = {"HFA": "cascade.components=null cascade.whitening=false cascade.lda=false"}
RATES = ["TAR at 0.1% FAR", "TAR at 1% FAR", "Rank 1"]

# Per table: the shared overrides, each row's overrides, and each row's published RATES on PCSO or Carl.
Table = tuple[str, dict[str, str], list[tuple[float, float, float]]]
WITHIN_DATASET_TABLES: dict[str, Table] = {
    "1: PSIFT": (PSIFT, STAGES, [(13.81, 36.38, 47.92), (20.57, 45.10, 55.36), (42.42, 70.13, 71.43)]),
    "2: HPOG": (HPOG, STAGES, [(21.19, 44.16, 57.14), (29.14, 55.70, 63.39), (47.92, 74.32, 74.40)]),
    "3: filters": (
        PSIFT,
        FILTERS,
        [(34.14, 59.60, 56.55), (22.11, 49.71, 40.48), (32.10, 59.45, 54.76), (42.42, 70.13, 71.43)],
    ),
    "4: methods": ("", METHODS, [(54.15, 80.91, 84.52), (22.93, 50.30, 58.63), (40.60, 70.33, 70.83)]),
    "HFA only": (PSIFT, HFA_ONLY, [(7.784, 18.85, 24.70)]),
}
CROSS_DATASET_TABLES: dict[str, Table] = {
    "5: PSIFT, cross": (PSIFT, STAGES, [(4.232, 14.27, 41.95), (5.357, 18.15, 49.76), (18.24, 38.63, 56.10)]),
    "6: HPOG, cross": (HPOG, STAGES, [(9.05, 20.22, 50.24), (14.29, 30.02, 69.27), (29.03, 48.88, 70.24)]),
    "7: methods, cross": ("", METHODS, [(27.71, 51.24, 75.61), (3.42, 12.64, 23.90), (10.56, 21.22, 32.20)]),
}

Variants = dict[tuple[str, str], str]


def list_variants(tables: dict[str, Table]) -> Variants:
    """Return the overrides of each (table, row). Rows that share a run have equal overrides."""
    return {
        (title, row): f"{table_overrides} {row_overrides}".strip()
        for title, (table_overrides, rows, _) in tables.items()
        for row, row_overrides in rows.items()
    }


def get_relative_run_path(variant: str, seed: int) -> Path:
    """Return the run directory of `variant` and `seed`, relative to the output directory."""
    return Path(format_directory_name(variant), f"seed{seed}")


def get_first_protocol(results: Results) -> tuple[str, Results]:
    """Return the name and metrics of the first protocol in `results`."""
    return next(iter(results["protocols"].items()))


def build_results_table(
    tables: dict[str, Table], runs: dict[Path, Results], output_directory: Path, seeds: list[int]
) -> pd.DataFrame:
    """Return each row's mean `RATES` over `seeds`, with the published values."""
    published, rows = [rates for _, _, entry in tables.values() for rates in entry], {}
    for (key, variant), published_rates in zip(list_variants(tables).items(), published, strict=True):
        metrics = [
            get_first_protocol(runs[output_directory / get_relative_run_path(variant, seed)])[1] for seed in seeds
        ]
        measured_rates = pd.DataFrame(
            [(get_tar_percent(entry, "0.001"), get_tar_percent(entry), 100 * entry["rank1"]) for entry in metrics]
        ).mean()
        rows[key] = [*measured_rates, *published_rates]
    table = pd.DataFrame.from_dict(rows, "index", columns=[*RATES, *(f"paper's {rate}" for rate in RATES)])
    return table.set_axis(pd.MultiIndex.from_tuples(rows, names=["table", "row"]))


def draw_curves(tables: dict[str, Table], runs: dict[Path, Results], output_directory: Path, seed: int) -> Figure:
    """Plot the ROC and CMC of each descriptor's stages, and of the methods, for `seed`."""
    titles = [title for title, (_, rows, _) in tables.items() if rows in (STAGES, METHODS)]
    figure, variants = Figure(figsize=(13, 7.5), layout="constrained"), list_variants(tables)
    for title, (roc, cmc) in zip(titles, figure.subplots(2, len(titles), sharey="row").T, strict=True):
        for row in tables[title][1]:
            directory = output_directory / get_relative_run_path(variants[title, row], seed)
            name, metrics = get_first_protocol(runs[directory])
            pairs = pd.read_csv(get_score_path(directory / "scores", name), dtype=str, keep_default_na=False)
            is_genuine = (pairs["probe_subject_id"] == pairs["bio_ref_subject_id"]).to_numpy()
            roc.step(
                *Verification.from_scores(pairs["score"].to_numpy("float32"), is_genuine).compute_roc(),
                where="post",
                label=row,
            )
            cmc.plot(range(1, len(metrics["cmc"]) + 1), metrics["cmc"], marker=".")
        roc.set(title=f"Table {title}", xscale="log", xlabel="False accept rate", ylabel="True accept rate")
        cmc.set(xlabel="Rank", ylabel="Identification rate")
        cmc.locator_params("x", integer=True)
        roc.legend(frameon=False)
    return figure


def main() -> None:
    parser = build_study_parser(__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--cross", nargs="+", metavar="OVERRIDE", help="the dataset to test on alone")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="tables give the mean, figures the first")
    args = parser.parse_intermixed_args()
    base_overrides = ["method=cascade", "recipe=paper", "trainer.limit_val_batches=0", *args.overrides]

    def list_runs(tables: dict[str, Table]) -> list[tuple[Path, list[str]]]:
        return [
            (get_relative_run_path(variant, seed), [*variant.split(), f"seed={seed}"])
            for variant in list_variants(tables).values()
            for seed in args.seeds
        ]

    within_directory, cross_directory = args.out / "same", args.out / "cross"
    runs = run_experiments(
        {
            within_directory / relative_path: [*base_overrides, *row_overrides]
            for relative_path, row_overrides in list_runs(WITHIN_DATASET_TABLES)
        },
        args.jobs,
    )
    if not next(iter(runs.values()))["protocols"]:
        raise SystemExit("The data has no test images, so there is nothing to tabulate.")
    parts = [(WITHIN_DATASET_TABLES, within_directory, "figure5")]
    if args.cross:
        evaluations = {
            cross_directory / relative_path: [f"weights={within_directory / relative_path}", *args.cross]
            for relative_path, _ in list_runs(CROSS_DATASET_TABLES)
        }
        runs |= run_experiments(evaluations, args.jobs, "evaluate")
        parts.append((CROSS_DATASET_TABLES, cross_directory, "figure8"))

    figures = {
        name: draw_curves(tables, runs, output_directory, args.seeds[0]) for tables, output_directory, name in parts
    }
    figures["figure6"] = draw_identity_images(next(iter(runs)))
    for name, figure in figures.items():
        for suffix in ("pdf", "png"):
            figure.savefig(args.out / f"{name}.{suffix}")
    table = pd.concat(
        build_results_table(tables, runs, output_directory, args.seeds) for tables, output_directory, _ in parts
    ).round(2)
    table.to_csv(args.out / "tables.csv")
    print("In percent, on each dataset's first protocol. The paper's figures are for PCSO and, across, for Carl.")
    print(table.to_string(), f"The tables and figures are in {args.out}", sep="\n")


if __name__ == "__main__":
    main()
