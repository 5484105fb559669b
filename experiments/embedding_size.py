"""Figure 4c of Nikhal et al.: embedding size. Every size has a 1x1 projection, so that only the size differs.

python experiments/embedding_size.py --out runs/nikhal -- +experiment=tufts_usl data.root=DIR
"""

import pandas as pd
from nikhal_runs import Study, build_nikhal_parser, get_variant_runs

from crossface.reporting.pages.sweep_page import build_key_plot
from crossface.reporting.variants import build_means_section, build_paired_section

KEY, SIZES = "model.embedding_size", [21952, 10976, 65856]
PUBLISHED = "On Tufts, the paper finds 10,976 worse than 21,952, and 65,856 no better."


def main() -> None:
    parser = build_nikhal_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="the others are compared with the first")
    study = Study.from_args(args := parser.parse_intermixed_args())
    variants = study.train("Embedding size", {str(size): [f"{KEY}={size}"] for size in args.sizes})
    results = build_means_section(variants)
    results.note += f" {PUBLISHED}"
    runs = [run for variant in variants for run in variant.runs]
    results.plots.insert(
        0, build_key_plot(KEY, variants, runs, pd.DataFrame({KEY: [run.overrides[KEY] for run in runs]}))
    )
    study.write_report(
        "embedding_size",
        "Figure 4: embedding size",
        [results, build_paired_section(variants)],
        get_variant_runs(variants),
    )


if __name__ == "__main__":
    main()
