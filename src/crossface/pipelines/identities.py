"""The identities that a run found: their summary in `results.json`, and `identities.csv`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crossface.clustering.groups import sample_members
from crossface.data import Dataset
from crossface.data.faces.head_pose import estimate_yaws
from crossface.data.samples import Rows
from crossface.data.spectra import VISIBLE
from crossface.evaluation.score_files import write_table
from crossface.labeling.review import IdentityReview, compute_pose_separation
from crossface.runs.directory import IDENTITIES_FILE

SHOWN_IDENTITY_COUNT, SHOWN_FRAME_COUNT = 12, 5  # frames of each of the visible and the infrared side


def summarize_identities(dataset: Dataset, labels: Rows, review: IdentityReview, shown: Rows) -> dict[str, Any]:
    """Return the `identities` entry of `results.json` for the training images' `labels`. It names no subject.

    Its example images are among `shown`, which are indices into `labels`.
    """
    rows = dataset.get_split_rows("train")
    is_visible = (dataset.table["spectrum"].iloc[rows] == VISIBLE).to_numpy()

    def sample_rows(mask: Any) -> list[int]:
        members = rows[shown[mask[shown]]]
        return members[sample_members(np.zeros_like(members), SHOWN_FRAME_COUNT)[0]].tolist() if len(members) else []

    return {
        "count": len(review.doubt),
        "split_fraction": float(np.mean(review.split_doubt > 0)),
        "merged_fraction": float(np.mean(review.merge_doubt > 0)),
        "pose_separation": compute_pose_separation(estimate_yaws(dataset.table.iloc[rows]), labels),
        "most_doubtful": [
            {
                "identity": int(label),
                "nearest": int(review.nearest[label]),
                "split_doubt": float(review.split_doubt[label]),
                "merge_doubt": float(review.merge_doubt[label]),
                "image_count": int(np.sum(labels == label)),
                "visible_rows": sample_rows((labels == label) & is_visible),
                "infrared_rows": sample_rows((labels == label) & ~is_visible),
            }
            for label in np.argsort(-review.doubt, kind="stable")[:SHOWN_IDENTITY_COUNT]
        ],
    }


def write_identities(
    run_directory: Path, dataset: Dataset, labels: Rows, review: IdentityReview, uses_subjects: bool
) -> None:
    """Write the sample table as a manifest in which the training subjects are the identities, most doubtful first.

    Args:
        run_directory: Where to write.
        dataset: The run's data.
        labels: The label of each training image; -1 gives a blank subject.
        review: The doubt of each label.
        uses_subjects: Whether training used the given subjects, which then name their identities.
    """
    table = dataset.table.assign(path=dataset.resolve_paths(dataset.table["path"]))
    training = table[table["split"] == "train"].assign(
        identity=pd.Series(labels).mask(labels < 0).astype("Int64").array
    )
    names = ("identity_" + training["identity"].astype(str)).fillna("")
    if uses_subjects:
        is_taken = names.isin(set(table["subject"]) - {""})  # as when the data is an earlier identities.csv
        names = names.mask(is_taken, names + "_" + dataset.compute_fingerprint()[:6])
        given = training["subject"].mask(training["subject"] == "").groupby(training["identity"]).transform("first")
        names = given.fillna(names)
    training = training.assign(subject=names, doubt=np.append(review.doubt.round(3), np.nan)[labels])
    training = training.sort_values(["doubt", "identity"], ascending=[False, True], kind="stable")
    manifest = pd.concat([training.drop(columns="identity"), table[table["split"] != "train"]])
    write_table(run_directory / IDENTITIES_FILE, manifest.dropna(axis="columns", how="all"))
