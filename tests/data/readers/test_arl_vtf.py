import shutil
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf

from crossface import CrossfaceError
from crossface.data.readers.arl_vtf import read_arl_vtf
from crossface.data.samples import LANDMARKS

EYE_COLUMNS = {"left_eye_x": "LEX", "left_eye_y": "LEY", "right_eye_x": "REX", "right_eye_y": "REY"}


def read_with_defaults(root, **overrides):
    defaults = OmegaConf.to_container(OmegaConf.load(files("crossface.conf") / "data" / "arl_vtf.yaml"))
    del defaults["name"]
    return read_arl_vtf(**defaults | {"root": root} | overrides)


def test_the_protocols_hold_the_right_images(arl_replica):
    dataset = read_with_defaults(arl_replica)

    def describe_rows(rows):
        table = dataset.table.iloc[rows]
        (spectrum,), (condition,) = set(table["spectrum"]), set(table["condition"])
        return spectrum, condition, table["subject"].nunique(), len(table), (table["eyewear"] == "True").sum()

    galleries = {"G_VB0-": ("visible", "baseline", 5, 10, 0), "G_VB0+": ("visible", "baseline", 5, 10, 4)}
    probes = {
        "P_TB0": ("thermal", "baseline", 3, 6, 0),
        "P_TB-": ("thermal", "baseline", 2, 4, 0),
        "P_TB+": ("thermal", "baseline", 2, 4, 4),
        "P_TE0": ("thermal", "expression", 3, 6, 0),
        "P_TE-": ("thermal", "expression", 2, 4, 0),
        "P_TP0": ("thermal", "pose", 3, 3, 0),
        "P_TP-": ("thermal", "pose", 2, 2, 0),
    }
    assert {
        protocol.name: (describe_rows(protocol.gallery), describe_rows(protocol.probes))
        for protocol in dataset.protocols
    } == {f"{gallery}.{probe}": (galleries[gallery], probes[probe]) for gallery in galleries for probe in probes}


def test_training_uses_all_development_subjects_and_two_cameras_without_pose(arl_replica, caplog):
    dataset = read_with_defaults(arl_replica)
    train = dataset.table.iloc[dataset.get_split_rows("train")]
    assert len(train) == 8 * 2 * 4 - 1
    assert "0042" in set(train["subject"])
    assert set(train["camera"]) == {"BAS_RGB2", "FLIR_USB"}
    assert "development people 8 (published: 295)" in caplog.text
    assert "Missing development images are left out: images/dev/" in caplog.text


def test_holding_out_and_capping_frames(arl_replica):
    dataset = read_with_defaults(arl_replica, hold_out_validation=True, frames_per_person=3)
    train = dataset.table.iloc[dataset.get_split_rows("train")]
    assert train.groupby(["subject", "spectrum"]).size().tolist() == [3] * 12
    (validation, *_) = dataset.get_protocols("val")
    assert (len(validation.gallery), len(validation.probes)) == (4, 7)


def test_landmark_columns_are_configurable(arl_replica):
    table = read_with_defaults(arl_replica, landmarks=EYE_COLUMNS).table
    assert (table["left_eye_x"] < table["right_eye_x"]).all()


def test_a_sorted_metadata_file_is_rejected(arl_replica, tmp_path):
    shutil.copytree(arl_replica / "splits", tmp_path / "splits")
    pd.read_csv(arl_replica / "metadata.csv").sort_values("filepath").to_csv(tmp_path / "metadata.csv", index=False)
    with pytest.raises(CrossfaceError, match="sorting or filtering"):
        read_with_defaults(tmp_path)


def test_an_unknown_camera_is_named(arl_replica):
    with pytest.raises(CrossfaceError, match=r"data.visible_camera asks for RGB9.*BAS_RGB2"):
        read_with_defaults(arl_replica, visible_camera="RGB9")


@pytest.fixture
def own_replica(arl_replica, tmp_path):
    """A copy of the replica whose lists and metadata the test may change."""
    shutil.copytree(arl_replica / "splits", tmp_path / "splits")
    shutil.copy(arl_replica / "metadata.csv", tmp_path)
    (tmp_path / "images").symlink_to(arl_replica / "images")
    return tmp_path


def test_pose_protocols_leave_training_and_the_ten_protocols_unchanged(arl_replica):
    def list_paths(dataset):
        sides = [rows for protocol in dataset.protocols[:10] for rows in (protocol.gallery, protocol.probes)]
        return [dataset.table["path"][rows].tolist() for rows in [dataset.get_split_rows("train"), *sides]]

    with_pose, without_pose = (read_with_defaults(arl_replica, pose_protocols=value) for value in (True, False))
    assert list_paths(with_pose) == list_paths(without_pose)
    assert len(without_pose.protocols) == 10 and "pose" not in set(without_pose.table["condition"])


def test_a_stored_config_without_the_pose_keys_gives_the_paper_table(arl_replica):
    stored = OmegaConf.to_container(OmegaConf.load(files("crossface.conf") / "data" / "arl_vtf.yaml"))
    stored = {key: value for key, value in stored.items() if key not in ("name", "pose_protocols", "clips")}
    table = read_arl_vtf(**stored | {"root": arl_replica}).table
    assert "clip" not in table and set(table["condition"]) == {"baseline", "expression"}


def test_pose_lists_are_optional(own_replica, caplog):
    directory = own_replica / "splits/test"
    rows = (directory / "probes_0010_pose.txt").read_text().split()
    (directory / "probes_0010_pose.txt").write_text("\n".join(rows[1:]))
    (directory / "probes_0011_pose.txt").write_text("\n".join(rows[:2]))
    last = read_with_defaults(own_replica).protocols[-1]
    assert (last.name, len(last.probes)) == ("G_VB0+.P_TP+", 1)

    (directory / "probes_0010_pose.txt").unlink()
    assert len(read_with_defaults(own_replica).protocols) == 10 and "probes_0010_pose.txt" in caplog.text


def test_a_clip_is_one_sequence_of_one_camera(arl_replica):
    table = read_with_defaults(arl_replica, conditions=["baseline", "expression", "pose"], clips=True).table
    assert (table.groupby("clip")[["subject", "condition", "eyewear", "camera"]].nunique() == 1).all(axis=None)
    assert table[table["split"] == "train"].groupby("subject")["clip"].nunique().tolist() == [6] * 8
    assert not table.sort_values("clip")["subject"].is_monotonic_increasing


def test_only_a_pose_frame_may_have_a_hidden_eye(own_replica, caplog):
    metadata = pd.read_csv(own_replica / "metadata.csv", index_col=0, dtype=str)
    for condition in ("pose", "expression"):
        row = int((own_replica / f"splits/test/probes_0010_{condition}.txt").read_text().split()[0])
        metadata.iloc[row, metadata.columns.get_indexer(["REX", "REY"])] = np.nan
        metadata.to_csv(own_replica / f"{condition}.csv")

    shutil.copy(own_replica / "pose.csv", own_replica / "metadata.csv")
    table = read_with_defaults(own_replica, landmarks=EYE_COLUMNS).table
    assert table.loc[table[LANDMARKS].isna().all(axis=1), ["condition", "box_x1"]].to_numpy().tolist() == [["pose", 6]]
    assert "cut by their box" in caplog.text
    shutil.copy(own_replica / "expression.csv", own_replica / "metadata.csv")
    with pytest.raises(CrossfaceError, match="need both eyes"):
        read_with_defaults(own_replica, landmarks=EYE_COLUMNS)


def test_the_pose_experiment_selects_pose_sequences(load_experiment, arl_replica):
    config, dataset = load_experiment("arl_pose_usl", arl_replica)
    assert (config.recipe, len(dataset.protocols)) == ("adaptive", 14)
    train = dataset.table.iloc[dataset.get_split_rows("train")]
    assert train["clip"][train["condition"] == "pose"].nunique() == 8 * 2
