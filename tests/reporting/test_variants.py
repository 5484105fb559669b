import numpy as np
import pandas as pd

from crossface.evaluation.protocols import Comparison
from crossface.evaluation.score_files import write_scores
from crossface.reporting.variants import Run, Variant, build_paired_section


def create_variant(directory, name, gains, prefix="s"):
    """Write one run per value of `gains`, added to the genuine scores. All runs share larger per-subject offsets."""
    rng, runs = np.random.default_rng(0), []
    images = pd.DataFrame({"path": range(90), "subject": [f"{prefix}{row // 3}" for row in range(90)]}, dtype=str)
    same = np.kron(np.eye(30), np.ones((3, 3)))
    scores = rng.normal(size=(90, 90)) + same * rng.normal(2.5, 2, 30).repeat(3)
    for seed, gain in enumerate(gains):
        comparison = Comparison("all", (scores + gain * same).astype(np.float32), images, images)
        write_scores(comparison, directory / f"{name}{seed}" / "scores")
        runs.append(Run(directory / f"{name}{seed}", {"protocols": {"all": comparison.compute_metrics()}}, {}))
    return Variant(name, {"Name": name}, runs)


def test_paired_bootstrap_detects_a_consistent_gain_but_not_an_outlier_seed(tmp_path):
    gains = {"mpa": [0], "same": [0], "steady": [0.4], "worse": [-0.4], "outlier": [-0.4, -0.2, 1.8]}
    variants = [create_variant(tmp_path, *item) for item in gains.items()] + [
        create_variant(tmp_path, "other_subjects", [2], "t")
    ]
    rows = {row["Name"]: row for row in build_paired_section(variants).tables[0].rows}
    assert {name: row["Verdict"] for name, row in rows.items()} == {
        "mpa": "the reference",
        "same": "not shown to differ from mpa",
        "steady": "better than mpa",
        "worse": "worse than mpa",
        "outlier": "not shown to differ from mpa",
        "other_subjects": "the reference",
    }
    assert rows["steady"]["TAR at 1% FAR"].interval[0] < rows["mpa"]["TAR at 1% FAR"].value
    assert rows["outlier"]["Change in TAR at 1% FAR"].value > 0
