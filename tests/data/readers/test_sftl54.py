import json
import shutil
from itertools import product
from pathlib import Path
from zipfile import ZipFile

import huggingface_hub
import numpy as np
import pytest
from PIL import Image

from crossface import CrossfaceError
from crossface.data.cache.directory import get_entry_sizes
from crossface.data.readers.sftl54 import read_sftl54
from crossface.data.samples import BOX, LANDMARKS
from crossface.data.thermal import palettes

SPLITS = {"train": range(1, 7), "val": [101, 102], "test": [111, 112, 113]}
NOSTRIL_OFFSET = np.array([-1, 3])


@pytest.fixture(scope="module")
def copies(tmp_path_factory, draw, save_image):
    """The Hub's zip and the authors' directory. Names have six or seven fields, and one visible name has no partner."""
    root, iron, landmarks = (
        tmp_path_factory.mktemp("sftl"),
        palettes.get_candidate_palettes("iron")[0].rgb.astype(np.uint8),
        {},
    )
    for split, subjects in SPLITS.items():
        lines = []
        for subject, trial, pose in product(subjects, [1, 2], [1, 2]):
            pair = f"{subject}_{trial}_{pose}_{pose}_{'77_' * (pose - 1)}100"
            (visible, points), (thermal, _) = (
                draw(subject, 2 * trial + pose, thermal=value) for value in (False, True)
            )
            landmarks[pair], (left, right, nose, *mouth) = points.ravel(), points
            eye_offsets = np.array([[-2, 0], [2, 0]])
            shapes = {
                "face": [[60, 62], [4, 2]],
                "left_eye": right + eye_offsets,
                "right_eye": left + eye_offsets,
                "nose_bridge": np.linspace((left + right) / 2, nose, 4),
                "nose_tip": nose + NOSTRIL_OFFSET + eye_offsets,
            }
            shapes |= {"lip_p1": [mouth[0]], "lip_p2": [np.mean(mouth, 0)], "lip_p3": [mouth[1]], "chin": [[0, 0]]}
            shapes = {label: np.array(value).tolist() for label, value in shapes.items()}
            lines.append(json.dumps({"image": f"images/{pair}_1.png", **shapes}))
            save_image(visible, root / f"sftl/rgb/{split}/{pair}{'9' * (pair == '1_1_1_1_100')}_3.png")
            save_image(visible, root / f"own/rgb/{split}/images/{pair}_3.png")
            save_image(Image.fromarray(iron[np.asarray(thermal)]), root / f"sftl/iron/{split}/images/{pair}_1.png")
            for kind in ("gray", "iron"):
                save_image(thermal, root / f"own/{kind}/{split}/images/{pair}_1.png")
                (file := root / f"own/{kind}/{split}/json/{pair}_1.json").parent.mkdir(exist_ok=True)
                file.write_text(
                    json.dumps({"shapes": [{"label": key, "points": value} for key, value in shapes.items()]})
                )
        (root / f"sftl/iron/{split}/labels.jsonl").write_text("\n".join(lines) + "\n\n")
    shutil.make_archive(root / "sftl", "zip", root, "sftl")
    with ZipFile(root / "sftl.zip", "a") as archive:
        archive.writestr("__MACOSX/sftl/rgb/train/._1_1_1_1_100_3.png", "")
        archive.writestr("../outside.txt", "")
    return root, landmarks


@pytest.fixture
def hub(copies, tmp_path, monkeypatch):
    """Mock the Hub's download, and return the list of its requests."""

    def download_archive(repo_id, filename, *, repo_type, local_dir):
        requests.append((repo_id, filename, repo_type))
        Path(local_dir).mkdir(exist_ok=True)
        return shutil.copy(copies[0] / filename, local_dir)

    requests = []
    monkeypatch.setenv("CROSSFACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_archive)
    return requests


@pytest.mark.parametrize("copy", ["sftl.zip", "sftl", "own"])
def test_each_copy_gives_trial_1_against_trial_2(read_dataset, copies, caplog, copy):
    root, landmarks = copies
    dataset = read_dataset("sftl54", root / copy)
    table, (protocol, *_) = dataset.table, dataset.get_protocols("test")
    for rows, expected in [(protocol.gallery, ["visible", "1"]), (protocol.probes, ["thermal", "2"])]:
        assert table.loc[rows, ["spectrum", "trial"]].to_numpy().tolist() == [expected] * 6
    assert len(dataset.get_split_rows("val")) == 8 and len(dataset.get_split_rows("train")) == 48 - (copy != "own")
    assert ("1_1_1_1_1009_3.png" in caplog.text) == (copy != "own") == table["path"].str.contains("iron/").any()
    np.testing.assert_allclose(table[LANDMARKS], [landmarks[Path(path).stem[:-2]] for path in table["path"]], atol=1e-4)
    assert table[BOX].drop_duplicates().to_numpy().tolist() == [[4, 2, 60, 62]]


def test_a_stored_config_without_nose_label_keeps_its_landmarks(read_dataset, copies):
    root, nose = copies[0] / "own", ["nose_x", "nose_y"]
    expected = read_dataset("sftl54", root).table[nose] + NOSTRIL_OFFSET
    np.testing.assert_allclose(read_sftl54(root).table[nose], expected, atol=1e-4)


def test_pose_groups_are_scored_against_the_frontal_gallery(read_dataset, create_empty_files, tmp_path):
    for split, subjects in SPLITS.items():
        pairs = [
            f"{subject}_{trial}_2_{position}_7_9" for subject, trial, position in product(subjects, "12", "123456789")
        ]
        create_empty_files(tmp_path, [f"rgb/{split}/{pair}_3.png" for pair in pairs])
        create_empty_files(tmp_path, [f"iron/{split}/images/{pair}_1.png" for pair in pairs])
        lines = (json.dumps({"image": f"{pair}_1.png", "face": [[4, 2], [60, 62]]}) for pair in pairs)
        (tmp_path / f"iron/{split}/labels.jsonl").write_text("\n".join(lines))
    dataset = read_dataset("sftl54", tmp_path)
    table, (everything, *groups) = dataset.table, dataset.get_protocols("test")
    assert (everything.name, len(everything.gallery), len(everything.probes)) == ("all", 27, 27)
    assert {protocol.name: set(table["pose"][protocol.probes]) for protocol in groups} == {
        "frontal": {"frontal"},
        "tilted": {"frontal_from_above", "frontal_from_below"},
        "turned": {"facing_right", "facing_left"},
        "turned_tilted": {
            f"facing_{side}_from_{height}" for side in ("left", "right") for height in ("above", "below")
        },
    }
    assert all(
        table["path"][protocol.gallery].str.endswith("_1_2_1_7_9_3.png").tolist() == [True] * 3 for protocol in groups
    )
    assert dataset.get_protocols("val")[0].name == "all"
    assert set(table.groupby("clip").size()) == {9} and table["clip"].nunique() == 6 * 4 + 5 * 2

    stored = read_sftl54(tmp_path)  # a stored config without the optional keys
    assert stored.compute_fingerprint() == dataset.compute_fingerprint()
    assert "clip" not in stored.table and [protocol.name for protocol in stored.protocols] == ["all", "all"]


def test_the_experiment_downloads_once_and_trains(run_experiment, read_dataset, hub):
    results, config = run_experiment("sftl54_usl", None)
    assert (results["protocols"]["all"]["genuine_pairs"], config["recipe"]) == (12, "adaptive")
    assert "val" in results["epochs"][0]
    root = read_dataset("sftl54", None).root
    assert hub == [("issai/SFTL54", "sftl.zip", "dataset")]
    assert [entry.name for entry in root.parent.iterdir()] == ["files"] and root.parent.stat().st_mode & 0o077 == 0
    assert [entry.name for entry in root.iterdir()] == ["sftl"] and root.parent in get_entry_sizes()


def test_an_interrupted_extraction_restarts(read_dataset, hub, monkeypatch):
    def raise_interrupt(self, member, directory):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ZipFile, "extract", raise_interrupt)
        read_dataset("sftl54", None)
    assert len(read_dataset("sftl54", None).get_split_rows("train")) == 47


def test_network_errors_and_corrupt_files_are_reported(read_dataset, copies, hub, tmp_path, monkeypatch):
    def raise_network_error(*names, **options):
        raise OSError("No route to host")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_network_error)
    (tmp_path / "cut.zip").write_bytes((copies[0] / "sftl.zip").read_bytes()[:5000])
    labels = shutil.copytree(copies[0] / "sftl", tmp_path / "sftl") / "iron/val/labels.jsonl"
    labels.write_text(labels.read_text().replace('"face"', '"head"', 1))
    for root, message in [
        (None, r"issai/SFTL54 \(No route to host\).*data.root=FILE"),
        (tmp_path / "cut.zip", "cut.zip is damaged"),
        (tmp_path / "sftl", "labels.jsonl, line 1"),
        (tmp_path / "sftl/iron", "not laid out as SF-TL54"),
    ]:
        with pytest.raises(CrossfaceError, match=message):
            read_dataset("sftl54", root)
