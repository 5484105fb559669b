"""Figure 3 of Nikhal et al.: how many images DBSCAN clusters correctly, wrongly or not at all, at each EPS.

It embeds the training images once, with the network that training would start from. Add weights=RUN for a trained one.

    python experiments/eps.py --out runs/nikhal -- +experiment=arl_usl data.root=DIR
"""

import numpy as np
import pandas as pd
import torch.nn.functional as F
from matplotlib.axes import Axes
from nikhal_runs import Study, build_nikhal_parser, embed_labeled_images, load_scorer

from crossface.clustering.dbscan import run_dbscan
from crossface.labeling.label_statistics import compute_label_outcomes
from crossface.reporting.page import Section
from crossface.reporting.plots import render_plot
from crossface.reporting.tables import Rate, Row, Table

OUTCOME_COLORS = {"Correct": "#2c7a45", "Wrong": "#c23b32", "Skipped": "#f0a830"}
FEATURES = {"centred": "less their spectrum's mean, as crossface clusters them", "raw": "as the paper words it"}


def draw_outcomes(axes: Axes, fractions: pd.DataFrame) -> None:
    """Draw a stacked area plot of `fractions`, which has a row per EPS and a column per outcome."""
    axes.stackplot(
        fractions.index, 100 * fractions.T, labels=fractions.columns, colors=OUTCOME_COLORS.values(), alpha=0.85
    )
    axes.set(xlabel="EPS", ylabel="Images, %", xmargin=0, ylim=(0, 100))


def main() -> None:
    parser = build_nikhal_parser(__doc__)
    parser.add_argument("--eps", type=float, nargs="+", default=(np.arange(1, 21) / 20).tolist())
    study = Study.from_args(args := parser.parse_intermixed_args())
    scorer, config = load_scorer(study.run_untrained())
    min_samples = config["clustering"]["min_samples"]
    section, rows = Section("Figure 3"), list[Row]()
    for spectrum, (images, embeddings) in embed_labeled_images(scorer).items():
        subjects, subject_names = images["subject"].factorize()
        for kind, description in FEATURES.items():
            points, fractions = F.normalize(embeddings - embeddings.mean(0)) if kind == "centred" else embeddings, {}
            for eps in sorted(args.eps):
                labels = run_dbscan(points, eps, min_samples)[0]
                fractions[eps] = dict(zip(OUTCOME_COLORS, compute_label_outcomes(labels, subjects), strict=True))
                counts = {"EPS": eps, "People": len(subject_names), "Clusters": int(labels.max()) + 1}
                rates = {name: Rate(fraction) for name, fraction in fractions[eps].items()}
                rows.append({"Spectrum": spectrum, "Features": kind, **counts, **rates})
            caption = f"The {spectrum} images, with {kind} features: {description}."
            section.plots.append(render_plot(f"{spectrum}_{kind}", caption, draw_outcomes, pd.DataFrame(fractions).T))
    caption = (
        f"The training images, in percent, with min_samples {min_samples}. "
        "An image is correct if it shows its cluster's commonest subject, "
        "so a person who is split stays correct: compare the clusters with the people."
    )
    sections = [section, Section("The counts", [Table("eps", caption, rows)])]
    study.write_report("eps", "Figure 3: DBSCAN's radius", sections, {})


if __name__ == "__main__":
    main()
