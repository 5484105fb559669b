"""A model recognizes its training images and subjects, and is never scored on them."""

import shutil

import pandas as pd
import pytest
from PIL import Image

import crossface
from crossface.data.readers.demo import DemoConfig, write_demo

MESSAGE = "was trained on these test subjects"


@pytest.fixture(scope="module")
def half_trained(run, small, faces, tmp_path_factory):
    """A run that has seen frames 0 to 2 of each training subject, and its data directory."""
    root = shutil.copytree(faces, tmp_path_factory.mktemp("half") / "faces")
    table = read_manifest(root)
    table[(table["split"] != "train") | ~is_late_frame(table)].to_csv(root / "manifest.csv", index=False)
    return run("train", *small, f"data.root={root}", "trainer.max_epochs=0"), root


def read_manifest(root):
    return pd.read_csv(root / "manifest.csv", dtype=str)


def is_late_frame(table):
    return table["path"].str.contains("00[34].png")


@pytest.fixture
def evaluate(run, refusal):
    def evaluate_table(weights, root, table, is_refused=True):
        table.to_csv(manifest := root / "other.csv", index=False)
        arguments = "evaluate", f"weights={weights}", "data=manifest", f"data.root={manifest}", "logger=none"
        return refusal(*arguments) if is_refused else run(*arguments)

    return evaluate_table


def test_training_images_are_recognized_under_other_subject_ids(trained, own_faces, evaluate, tmp_path):
    table = read_manifest(own_faces).query("split == 'train'")
    table = table.assign(split="test", subject="new_" + table["subject"])
    model_file = shutil.copy(trained / "model.safetensors", tmp_path)
    assert f"{MESSAGE} or their images, so its scores on them would be too high: new_train0000" in evaluate(
        model_file, own_faces, table
    )


def test_training_images_are_recognized_in_another_format(trained, own_faces, evaluate):
    table = read_manifest(own_faces).query("split == 'train'")
    for path in table["path"]:
        Image.open(own_faces / path).save(own_faces / f"{path}.tiff")
    assert MESSAGE in evaluate(
        trained, own_faces, table.assign(split="test", subject="new_" + table["subject"], path=table["path"] + ".tiff")
    )


def test_new_images_of_a_training_subject_are_recognized_by_the_rest_of_the_dataset(half_trained, own_faces, evaluate):
    table = read_manifest(own_faces)
    late = table[(table["subject"] == "train0003") & is_late_frame(table)].assign(split="test")
    message = evaluate(half_trained[0], own_faces, pd.concat([table.query("split == 'test'"), late]))
    assert "too high: train0003. " in message


def test_new_images_of_training_subjects_are_recognized_by_the_data_directory(half_trained, faces, evaluate):
    table = read_manifest(faces).query("split == 'train'")
    assert MESSAGE in evaluate(*half_trained, table[is_late_frame(table)].assign(split="test"))


def test_an_id_that_recurs_in_another_dataset_is_no_overlap(trained, evaluate, results, tmp_path):
    write_demo(tmp_path, DemoConfig(train_people=4, val_people=0, test_people=0, frames=4, image_size=64, seed=1))
    table = read_manifest(tmp_path).assign(split="test")
    assert "train0000" in set(table["subject"])
    assert results(evaluate(trained, tmp_path, table, is_refused=False))["status"] == "finished"


def test_fine_tuning_inherits_the_record(trained, run, refusal, small, own_faces, evaluate, tmp_path):
    write_demo(
        other := tmp_path / "other",
        DemoConfig(train_people=4, val_people=0, test_people=0, frames=4, image_size=64, seed=1),
    )
    tuned = run("train", *small, f"weights={trained}", f"data.root={other}", "trainer.max_epochs=0")
    table = read_manifest(own_faces)
    swapped = table.assign(split=table["split"].replace({"train": "test", "test": "train"}), role="")
    assert MESSAGE in evaluate(tuned, own_faces, swapped)
    assert MESSAGE in refusal("train", *small, f"weights={trained}", f"data.root={own_faces / 'other.csv'}")


def test_the_model_file_holds_no_subject_id(trained):
    assert crossface.load(trained).training_data and b"train000" not in (trained / "model.safetensors").read_bytes()


@pytest.mark.parametrize("position", [0.002, 0.3, 0.999])
def test_a_changed_byte_in_the_model_file_is_refused(trained, tmp_path, position):
    data = bytearray((trained / "model.safetensors").read_bytes())
    data[int(position * len(data))] ^= 1
    (file := tmp_path / "model.safetensors").write_bytes(data)
    with pytest.raises(crossface.CrossfaceError, match="is damaged"):
        crossface.load(file)
