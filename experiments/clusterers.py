"""DBSCAN against k-means, as in Figure 6 of Nikhal et al.: their first clusters, and training on each.

k-means is given the true subject count. In training it clusters whitened features, as DBSCAN does when it has no
EPS, so that DBSCAN is trained too.

    python experiments/clusterers.py --out runs/nikhal -- +experiment=tufts_usl data.root=DIR
"""

import numpy as np
import pandas as pd
import torch.nn.functional as F
from nikhal_runs import Study, build_nikhal_parser, embed_labeled_images, get_variant_runs, load_scorer
from sklearn.metrics import adjusted_rand_score
from torch import Tensor

from crossface.clustering.dbscan import NOISE, run_dbscan
from crossface.labeling.k_means import KMeansClusterer
from crossface.labeling.label_statistics import compute_label_outcomes
from crossface.reporting.page import Section
from crossface.reporting.plots import render_plot
from crossface.reporting.tables import Rate, Row, Table
from crossface.reporting.tsne import assign_colors, compute_tsne, draw_points, sample_subjects
from crossface.reporting.variants import build_means_section, build_paired_section

PAPER_EPS = 0.6
CLUSTER_COUNT_FACTORS = {"k-means": 1, "k-means, half as many": 0.5, "k-means, twice as many": 2}  # times subject count


def build_initial_clusters_section(
    spectra: dict[str, tuple[pd.DataFrame, Tensor]], eps: float, min_samples: int
) -> Section:
    """Compare DBSCAN (`eps`, `min_samples`) with k-means on each spectrum's untrained embeddings."""
    section, rows = Section("The first clusters"), list[Row]()
    for spectrum, (images, embeddings) in spectra.items():
        points, (subjects, subject_names) = F.normalize(embeddings - embeddings.mean(0)), images["subject"].factorize()
        labels_by_clusterer = {"DBSCAN": run_dbscan(points, eps, min_samples)[0]}
        for name, factor in CLUSTER_COUNT_FACTORS.items():
            count = int(np.clip(round(factor * len(subject_names)), 2, len(points)))
            labels_by_clusterer[name] = KMeansClusterer(count).fit_predict(points.numpy())
        for name, labels in labels_by_clusterer.items():
            is_clustered = labels != NOISE
            row: Row = {
                "Spectrum": spectrum,
                "Clusterer": name,
                "People": len(subject_names),
                "Clusters": int(labels.max()) + 1,
            }
            row |= dict(
                zip(["Correct", "Wrong", "Skipped"], map(Rate, compute_label_outcomes(labels, subjects)), strict=True)
            )
            rows.append(
                row | {"Adjusted Rand index": adjusted_rand_score(subjects[is_clustered], labels[is_clustered])}
            )

        plotted_indices = images.index.get_indexer(sample_subjects(images).index)
        coordinates = compute_tsne(points[plotted_indices].numpy())
        for name, labels in {"subject": subjects, **dict(list(labels_by_clusterer.items())[:2])}.items():
            skipped = labels[plotted_indices] == NOISE
            colors = np.where(skipped, "0.8", assign_colors(labels[plotted_indices]))
            masks = {kind: mask for kind, mask in {"clustered": ~skipped, "skipped": skipped}.items() if mask.any()}
            caption = f"t-SNE of some {spectrum} images, coloured by {name}. There are ten colours."
            section.plots.append(
                render_plot(f"{spectrum}_{name.lower()}", caption, draw_points, coordinates, colors, masks)
            )
    caption = (
        f"The untrained network's centred features of the training images, in percent. DBSCAN has EPS {eps:g} and "
        f"min_samples {min_samples}. A correct image shows its cluster's commonest subject. "
        "The index omits skipped ones."
    )
    section.tables.append(Table("first_clusters", caption, rows))
    return section


def main() -> None:
    study = Study.from_args(build_nikhal_parser(__doc__).parse_intermixed_args())
    scorer, config = load_scorer(study.run_untrained())
    spectra, eps = embed_labeled_images(scorer), config["clustering"]["eps"]
    initial_section = build_initial_clusters_section(spectra, eps or PAPER_EPS, config["clustering"]["min_samples"])
    subject_count = max(images["subject"].nunique() for images, _ in spectra.values())
    clusterers = {f"DBSCAN from EPS {eps}": list[str]()} if eps else {}
    clusterers["DBSCAN, no EPS"] = ["clustering.eps=null"]
    clusterers["k-means"] = ["clustering.eps=null", "clusterer=k_means", f"clusterer.count={subject_count}"]
    variants = study.train("Clusterer", clusterers)
    sections = [initial_section, build_means_section(variants), build_paired_section(variants)]
    study.write_report("clusterers", "DBSCAN against k-means", sections, get_variant_runs(variants))


if __name__ == "__main__":
    main()
