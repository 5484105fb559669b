from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from crossface.data.faces.head_pose import project_landmarks
from crossface.data.samples import LANDMARKS, Dataset
from crossface.errors import CrossfaceError
from crossface.evaluation.groups import check_columns, select_group_columns
from crossface.evaluation.metrics import Verification
from crossface.evaluation.protocols import compare_protocols
from crossface.evaluation.shared_threshold import SharedThreshold

THRESHOLD = SharedThreshold("all", 0.05, 1.0)


def add_columns(comparison, **values):
    """Add a column for each of `values`, a function of the subject index."""
    sides = {
        name: side.assign(
            **{key: side["subject"].str[1:].astype(int).map(function) for key, function in values.items()}
        )
        for name, side in (("probes", comparison.probes), ("gallery", comparison.gallery))
    }
    return replace(comparison, **sides)


def test_each_group_has_the_rates_of_its_own_pairs(simulate_comparison):
    comparison = add_columns(simulate_comparison(0), sex=lambda subject: ["F", "f", "m", ""][subject % 4])
    groups = THRESHOLD.summarize_groups(comparison, select_group_columns(comparison))
    counts = [(group["probe"], group["probe_subjects"], group["probes"]) for group in groups[:3]]
    assert counts == [("(blank)", 3, 12), ("f", 6, 24), ("m", 3, 12)] and len(groups) == 3 + 3 * 3
    probes, gallery = (
        side["sex"].str.lower().replace("", "(blank)").to_numpy() for side in (comparison.probes, comparison.gallery)
    )
    for group in groups:
        mask = (probes == group["probe"])[:, None] & ((gallery == group["gallery"]) | (group["gallery"] is None))
        scores, is_genuine = comparison.scores[mask], comparison.is_genuine[mask]
        assert group["far"] == pytest.approx(np.mean(scores[~is_genuine] > 1))
        subjects = [side["subject"].to_numpy() for side in (comparison.probes, comparison.gallery)]
        trimmed = (
            mask & ~comparison.is_genuine & np.outer(subjects[0] != name, subjects[1] != name)
            for name in set(subjects[0])
        )
        assert group["trimmed_far"] == pytest.approx(min(np.mean(comparison.scores[pairs] > 1) for pairs in trimmed))
        assert group["far_interval"][0] <= group["far"] <= group["far_interval"][1]
        if is_genuine.any():
            assert group["tar"] == pytest.approx(np.mean(scores[is_genuine] > 1))
            assert group["own_tar"] == Verification.from_scores(scores, is_genuine).compute_tar_at_far(0.05)
        else:
            assert group["tar"] is group["tar_interval"] is group["own_tar"] is None


def compare_turned_heads(pooling="none", unit="image", **columns):
    """Each of 6 subjects has a clip of three views in each spectrum."""
    rows = [
        (f"{subject}/{spectrum}{yaw}", subject, spectrum, subject + spectrum, *100 * project_landmarks(yaw).ravel())
        for subject in "abcdef"
        for spectrum in ("visible", "thermal")
        for yaw in np.array([-40.0, 5.0, 40.0])
    ]
    table = pd.DataFrame(rows, columns=["path", "subject", "spectrum", "clip", *LANDMARKS])
    dataset = Dataset(Path(), table.assign(split="test", **columns))
    return next(compare_protocols(np.inner, np.eye(36, dtype=np.float32), dataset, dataset.protocols, pooling, unit))


def test_landmarks_give_pairs_of_views_unless_there_is_a_pose_column():
    comparison = compare_turned_heads()
    assert comparison.probes["view"].tolist() == ["left", "frontal", "right"] * 6
    groups = THRESHOLD.summarize_groups(comparison, select_group_columns(comparison))
    assert len({(group["probe"], group["gallery"]) for group in groups if group["gallery"]}) == 9
    assert select_group_columns(compare_turned_heads(pose=["a", "b", "c"] * 12)) == ["pose"]


def test_an_entry_of_several_views_is_in_no_single_view():
    pooled = compare_turned_heads(pooling="best")
    assert set(pooled.gallery["view"]) == set(compare_turned_heads(unit="clip").probes["view"]) == {"(mixed)"}
    assert [group["gallery"] for group in THRESHOLD.summarize_groups(pooled, ["view"])] == [None] * 3


def test_numeric_columns_are_binned_by_quartile(simulate_comparison):
    comparison = add_columns(
        simulate_comparison(0, subject_count=42), age=lambda subject: {40: "NA", 41: "old"}.get(subject, f"{subject},5")
    )
    values = [group["probe"] for group in THRESHOLD.summarize_groups(comparison, ["age"]) if not group["gallery"]]
    assert values == ["0.5 to 9.5", "10.5 to 19.5", "20.5 to 29.5", "30.5 to 39.5", "(blank)", "old"]


def test_a_column_unique_to_each_subject_is_grouped_only_on_request(simulate_comparison):
    comparison = add_columns(simulate_comparison(0), name=lambda subject: f"name {subject}", site=lambda subject: "one")
    assert not select_group_columns(comparison)  # so results.json holds no name
    assert len(THRESHOLD.summarize_groups(comparison, ["name", "subject"])) == 24


def test_a_column_must_exist_and_make_few_enough_groups():
    table = pd.DataFrame({"note": [f"note {row}" for row in range(1001)]})
    with pytest.raises(CrossfaceError, match=r"no column 'sex'.* note"):
        check_columns(table, ["sex"])
    with pytest.raises(CrossfaceError, match="the limit is 1,000"):
        check_columns(table, ["note"])
