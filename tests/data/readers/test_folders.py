import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from crossface import CrossfaceError, load_config
from crossface.data import load_dataset
from crossface.data.readers.splits import assign_splits

LABELED_PATHS = [
    f"{subject:03}/{band}/{shot}.png" for subject in range(10) for band in ("RGB", "lwir") for shot in "ab"
]
SUBJECT_PATTERN = "{subject}/{spectrum}/*"


def get_rows(dataset, *columns):
    return dataset.table[list(columns)].to_numpy().tolist()


def test_two_directories_need_no_config_and_hidden_files_are_ignored(
    read_dataset, create_empty_files, tmp_path, caplog
):
    hidden_files = [
        "Visible/.hidden.png",
        "Visible/._a.JPG",
        "__MACOSX/Visible/a.JPG",
        "ir/.thumbs/b.png",
        "ir/notes.txt",
    ]
    dataset = read_dataset("folders", create_empty_files(tmp_path, ["Visible/a.JPG", "ir/day 1/b.tiff", *hidden_files]))
    assert get_rows(dataset, "path", "spectrum", "subject", "split") == [
        ["Visible/a.JPG", "visible", "", "train"],
        ["ir/day 1/b.tiff", "thermal", "", "train"],
    ]
    assert caplog.text == ""


def test_skipped_files_are_reported(read_dataset, create_empty_files, tmp_path, caplog):
    read_dataset(
        "folders", create_empty_files(tmp_path, ["visible/a.png", "thermal/b.png", "thermal/c.is2", "depth/d.png"])
    )
    assert "c.is2. Export cameras" in caplog.text and "pattern are left out: depth/d.png" in caplog.text


def test_each_spectrum_may_have_its_own_directory_or_pattern(read_dataset, create_empty_files, tmp_path):
    create_empty_files(tmp_path, ["root/cam [1] {x}/a.png", "elsewhere/b.png", "root/ann/c1.png", "root/ann/c2.png"])
    dataset = read_dataset("folders", tmp_path / "root", visible="cam [1] {x}", nir=str(tmp_path / "elsewhere"))
    assert get_rows(dataset, "path", "spectrum") == [
        ["cam [1] {x}/a.png", "visible"],
        [f"{tmp_path}/elsewhere/b.png", "nir"],
    ]
    dataset = read_dataset("folders", tmp_path / "root", visible="{subject}/c1", thermal="{subject}/c2", test_share=0)
    assert get_rows(dataset, "subject", "spectrum") == [["ann", "visible"], ["ann", "thermal"]]


def test_symlinks_are_followed_except_in_cycles(read_dataset, create_empty_files, tmp_path):
    create_empty_files(tmp_path, ["root/visible/a.png", "disk/b.png"])
    (tmp_path / "root/thermal").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/up").symlink_to(tmp_path / "root")
    assert get_rows(read_dataset("folders", tmp_path / "root"), "path") == [["thermal/b.png"], ["visible/a.png"]]


@pytest.mark.parametrize(
    ("pattern", "layout", "subject"),
    [
        ("{spectrum}/{subject}", "{}/ann.lee.png", "ann.lee"),
        ("{spectrum}/{subject}", "{}/007/1.png", "007"),
        ("{Spectrum}\\{subject}.png", "{}/007.PNG", "007"),
        ("{subject}_{spectrum}_*", "ann_lee_{}_01.png", "ann_lee"),
        ("**/{subject}/{subject}-{spectrum}", "2020/may/7/7-{}.png", "7"),
        ("./sets/{spectrum}/s{subject}_*.bmp", "sets/{}/s12_3_4.bmp", "12"),
    ],
)
def test_patterns(read_dataset, create_empty_files, tmp_path, pattern, layout, subject):
    dataset = read_dataset(
        "folders", create_empty_files(tmp_path, map(layout.format, ["nir", "vis"])), pattern=pattern, test_share=0
    )
    assert get_rows(dataset, "path", "spectrum", "subject") == [
        [layout.format("nir"), "nir", subject],
        [layout.format("vis"), "visible", subject],
    ]


def test_the_split_is_by_subject_and_seeded(read_dataset, create_empty_files, tmp_path):
    def get_subjects(split, **overrides):
        dataset = read_dataset("folders", tmp_path, pattern=SUBJECT_PATTERN, **overrides)
        return set(dataset.table["subject"][dataset.get_split_rows(split)])

    create_empty_files(tmp_path, [*LABELED_PATHS, "alone/rgb/a.png"])
    assert get_subjects("test") == get_subjects("test", val_share=0.2) != get_subjects("test", seed=1)
    assert len(get_subjects("val", val_share=0.01)) == 2
    assert get_subjects("train", test_share=1) == {"alone"}


def assign_subject_splits(subject_count, test_share, val_share, seed):
    subjects = np.repeat([f"s{index}" for index in range(subject_count)], 2)
    table = pd.DataFrame({"subject": subjects, "spectrum": ["visible", "thermal"] * subject_count})
    return assign_splits(table, test_share, val_share, seed, "threshold")[::2].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_adding_subjects_moves_no_other_subject(seed):
    splits = assign_subject_splits(1000, 0.3, 0.2, seed)
    assert (splits.count("test"), splits.count("val")) == pytest.approx((300, 200), abs=45)
    for count in (60, 61, 100, 400):
        assert assign_subject_splits(count, 0.3, 0.2, seed) == splits[:count]


@pytest.mark.parametrize("seed", range(8))
def test_each_split_gets_half_of_its_target_and_two_subjects(seed):
    for count, minimums in {6: (2, 2, 2), 10: (3, 2, 2), 20: (6, 3, 2)}.items():
        splits = assign_subject_splits(count, 0.3, 0.1, seed)
        assert (np.array([splits.count(name) for name in ("train", "test", "val")]) >= minimums).all()
    assert set(assign_subject_splits(10, 0.6, 0.4, seed)) == {"test", "val"}


def test_a_stored_config_without_a_split_method_keeps_its_split(create_empty_files, tmp_path):
    root = create_empty_files(tmp_path / "data", LABELED_PATHS)
    overrides = ["data=folders", f"data.root={root}", f"data.pattern={SUBJECT_PATTERN}", "data.val_share=0.2"]
    stored = dict(load_config(overrides).data)
    del stored["split_method"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"data": stored, "provenance": {"command": "train"}}))
    for data in (stored, *(load_config([f"weights={tmp_path}", *others]).data for others in ([], overrides))):
        subjects = load_dataset(data, detect=False).table.groupby("split")["subject"].agg(set)
        assert (subjects["test"], subjects["val"]) == ({"000", "004", "007"}, {"001", "002"})


def test_split_and_condition_fields_are_used(read_dataset, create_empty_files, tmp_path):
    create_empty_files(tmp_path, [f"{'Test' if path < '002' else 'train'}/{path}" for path in LABELED_PATHS])
    dataset = read_dataset("folders", tmp_path, pattern="{split}/{subject}/{spectrum}/{condition}")
    assert {protocol.name: len(protocol.probes) for protocol in dataset.get_protocols("test")} == {
        "all": 4,
        "a": 2,
        "b": 2,
    }


@pytest.mark.parametrize(
    ("paths", "overrides", "message"),
    [
        ([], {}, "holds no PNG.*Check data.root"),
        (["visible/caf\udce9.png"], {}, "not UTF-8: .*visible/caf"),
        (["visible/a.is2"], {}, "Export cameras"),
        (["visible/a.png", "thermal/.keep"], {}, "has visible ones only"),
        (["a/a.png", "b/.keep"], {"visible": "a", "thermal": "b"}, "/b holds no PNG"),
        (["a/a.png"], {"visible": "a", "thermal": "b"}, "data.thermal names .*/b, which is not a directory"),
        (LABELED_PATHS, {}, "It has 000/RGB/a.png.*data.pattern="),
        (LABELED_PATHS, {"pattern": "{person}/{spectrum}"}, "field {person}. The fields are {subject}"),
        (LABELED_PATHS, {"pattern": "{subject}"}, "must hold {spectrum}"),
        (LABELED_PATHS, {"pattern": SUBJECT_PATTERN, "visible": "000"}, "not both"),
        (LABELED_PATHS[:4], {"pattern": SUBJECT_PATTERN}, "too few for data.test_share"),
        (["Ann/vis/a.png", "ann/ir/a.png"], {"pattern": SUBJECT_PATTERN}, "letter case alone: ann/ir/a.png"),
        (["x/a.png"], {"visible": "x", "thermal": "x"}, "listed twice: x/a.png"),
    ],
)
def test_a_tree_that_cannot_be_read_is_named(read_dataset, create_empty_files, tmp_path, paths, overrides, message):
    with pytest.raises(CrossfaceError, match=message):
        read_dataset("folders", create_empty_files(tmp_path, paths), **overrides)


def test_unlabeled_training_writes_a_model_and_diagnostics(run, small, tiny_faces, results, tmp_path):
    for number, file in enumerate(sorted(tiny_faces.glob("train*/*.png"))):
        (directory := tmp_path / "my camera" / file.stem[:-3]).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, directory / f"{number}.png")
    data = "data=folders", f"data.root={tmp_path / 'my camera'}"
    directory = run("train", *small, *data, "trainer.max_epochs=2", "report.enabled=true")
    last = results(directory)["epochs"][-1]
    assert (directory / "model.safetensors").is_file() and "Stability" in (directory / "report.html").read_text()
    assert last["clusters"] >= 2 and {"coverage", "stability"} <= set(last) and "purity" not in last


def test_a_labeled_run_is_reevaluated_from_any_directory(run, subspaces, tiny_faces, scores, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_faces)
    directory = run("train", *subspaces[2:], "data=folders", "data.pattern={subject}/{spectrum}*")
    monkeypatch.chdir(tmp_path)
    assert scores(run("evaluate", f"weights={directory}", "logger=none")) == scores(directory)
