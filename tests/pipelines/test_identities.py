import pandas as pd
import pytest

from crossface.reporting.diagnostics import list_diagnostics


def read_table(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def test_the_identities_are_a_manifest_that_trains_after_a_correction(trained, run, small, results, tmp_path):
    table, labels = read_table(trained / "identities.csv"), read_table(trained / "pseudo_labels.csv")
    training = table.query("split == 'train'")
    assert sorted(training["subject"]) == sorted(("identity_" + labels["epoch_2"]).replace("identity_-1", ""))
    assert training["subject"].iloc[0] == f"identity_{results(trained)['identities']['most_doubtful'][0]['identity']}"
    assert (trained / "report/doubtful_identities.pdf").is_file()

    is_corrected = table["path"].str.contains("train000[01]")
    table["subject"] = table["subject"].mask(table["split"] == "train", "").mask(is_corrected, "ann")
    table.to_csv(manifest := tmp_path / "identities.csv", index=False)
    corrected = run("train", *small, f"data.root={manifest}", "mode=semi_supervised")
    found = read_table(corrected / "identities.csv").query("split == 'train'")
    assert set(found["subject"][found["path"].str.contains("train000[01]")]) == {"ann"}
    assert found["subject"].str.startswith("identity_").mean() > 0.5


def test_a_manifests_clips_share_their_labels_and_hold_one_subject(run, refusal, small, own_faces):
    table = read_table(own_faces / "manifest.csv")
    table.assign(clip=table["subject"]).to_csv(own_faces / "manifest.csv", index=False)
    directory = run("train", *small, f"data.root={own_faces}")
    labels = read_table(directory / "pseudo_labels.csv").merge(table)
    assert (labels.groupby(["subject", "spectrum"])["epoch_1"].nunique() == 1).all()
    table.assign(clip=table["split"]).to_csv(own_faces / "manifest.csv", index=False)
    assert "several subjects or splits: train" in refusal("train", *small, f"data.root={own_faces}")


@pytest.mark.parametrize(
    ("key", "message"),
    [("split_fraction", "may be split"), ("merged_fraction", "may be merged"), ("pose_separation", "split by pose")],
)
def test_doubtful_identities_are_diagnosed(key, message):
    results = {"epochs": [], "protocols": {}, "identities": {key: 0.05}}
    assert not list_diagnostics(results)
    assert message in list_diagnostics(results | {"identities": {key: 0.9}})[0]
