"""Training on a selection of the frames."""

import shutil
from pathlib import Path

import cv2
import lightning
import numpy as np
import pandas as pd
import pytest

import crossface
from crossface.cli.main import main
from crossface.data import Dataset, load_dataset
from crossface.data.checks import near_duplicates
from crossface.data.clips import encode_clips
from crossface.data.faces.head_pose import project_landmarks
from crossface.data.samples import LANDMARKS
from crossface.labeling.frame_selection import SelectionConfig, select_frames
from crossface.recognition.training_data import find_training_rows
from crossface.training import (
    CrossSpectralDataModule,
    CrossSpectralModule,
    PseudoLabelCallback,
    build_labeler,
    build_model,
)

COPY_COUNT = 6
QUICK = ["selection.min_images=0", "selection.frames_per_group=4"]


def render_frames(appearances, seed=0):
    """Return a crop for each of `appearances`: a texture that depends on its value, with noise of its own."""
    rng = np.random.default_rng(seed)
    textures = [cv2.resize(texture, (32, 32)) for texture in rng.uniform(30, 220, (max(appearances) + 1, 12, 12))]
    pixels = np.array(textures)[appearances] + rng.normal(0, 2, (len(appearances), 32, 32))
    return pixels.astype(np.uint8)[..., None].repeat(3, axis=3)


def build_dataset(image_count, **columns):
    paths = [f"{index}.png" for index in range(image_count)]
    return Dataset(Path(), pd.DataFrame({"path": paths, "spectrum": "visible", **columns}))


def select_crops(crops, subjects=None, max_images=None, **columns):
    dataset, config = build_dataset(len(crops), **columns), SelectionConfig(frames_per_group=16, max_images=max_images)
    subjects = np.full(len(crops), -1) if subjects is None else subjects
    return select_frames(dataset, config, encode_clips(dataset.table), subjects, lambda _: crops)


@pytest.mark.parametrize("seed", range(3))
def test_near_duplicates_are_reduced_and_no_appearance_is_lost_or_merged(seed):
    rng = np.random.default_rng(seed)
    sizes = np.r_[300, rng.integers(20, 60, 5), rng.integers(1, 17, 10), 1]
    appearances = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    selection = select_crops(crops := render_frames(appearances, seed))
    np.testing.assert_array_equal(selection.expand_labels(appearances[selection.indices]), appearances)
    np.testing.assert_array_equal(np.bincount(appearances[selection.indices]), np.minimum(sizes, 2))
    assert select_crops(crops).compute_digest() == selection.compute_digest()


def test_a_set_with_no_large_group_is_unchanged():
    assert not select_crops(render_frames(np.repeat(np.arange(4), 16))).is_subset


def test_a_chain_follows_a_slow_change():
    first, last = render_frames([0, 1]).astype(float)
    weights = np.linspace(0, 1, 100)[:, None, None, None]
    selection = select_crops((first + weights * (last - first)).astype(np.uint8))
    assert set(selection.groups) == {0} and selection.indices.min() < 30 and selection.indices.max() > 70


def test_longer_links_count_only_between_consecutive_frames():
    rng = np.random.default_rng(0)
    vectors = rng.choice([-1, 1], (100, 200)).repeat(5, axis=0) + rng.normal(0, 0.215, (500, 200))  # about 0.044 apart
    descriptors = np.rint(near_duplicates.SCALE * vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    np.testing.assert_array_equal(near_duplicates.find_chains(descriptors), np.arange(100).repeat(5))
    assert near_duplicates.find_chains(rng.permutation(descriptors)).max() > 490


def test_subjects_who_share_a_strong_pattern_are_not_grouped():
    appearances = np.repeat(np.arange(5), 20)
    crops = (0.87 * render_frames([0], seed=1) + 0.13 * render_frames(appearances)).astype(np.uint8)
    distances = near_duplicates.compute_distances(near_duplicates.describe_crops(crops, np.arange(100)))
    assert distances[appearances[:, None] != appearances].min() < near_duplicates.MAX_DISTANCE
    np.testing.assert_array_equal(appearances[select_crops(crops).representatives], appearances)


def test_a_group_has_one_spectrum_and_one_given_subject():
    subjects, spectra = np.repeat([0, 1, -1, -1], 20), np.repeat(["visible", "thermal"], [60, 20])
    selection = select_crops(render_frames(np.r_[[0] * 80]), subjects, spectrum=spectra)
    assert not selection.is_subset  # with one appearance, nothing tells noise from a difference
    subjects, spectra = np.r_[subjects, [-1] * 8], np.r_[spectra, ["visible", "thermal"] * 4]
    selection = select_crops(render_frames(np.r_[[0] * 80, 1:9]), subjects, spectrum=spectra)
    assert np.bincount(selection.indices // 20).tolist() == [2, 2, 20, 2, 8]


def test_a_clip_keeps_its_rare_views_and_expressions_and_is_not_read_whole():
    appearances, yaws = np.zeros(1000, int), np.zeros(1000)
    appearances[500:540], yaws[[7, 8]] = 1, [-40, 40]
    landmarks = dict(zip(LANDMARKS, 100 * project_landmarks(yaws).reshape(-1, 10).T, strict=True))
    dataset, crops, requests = build_dataset(1000, clip="a", **landmarks), render_frames(appearances), []
    config, clips = SelectionConfig(frames_per_group=16), encode_clips(dataset.table)
    subjects = np.full(len(clips), -1)
    whole = config.model_copy(update={"min_images": len(clips)})
    assert not select_frames(dataset, whole, clips, subjects, pytest.fail).is_subset
    indices = select_frames(dataset, config, clips, subjects, lambda rows: requests.append(rows) or crops).indices
    assert sorted(zip(appearances[indices], yaws[indices], strict=True)) == [(0, -40), (0, 0), (0, 40), (1, 0)]
    assert len(np.concatenate(requests)) < 40


@pytest.mark.parametrize(("max_images", "expected"), [(None, 16), (45, 9), (1, 6)])
def test_max_images_lowers_the_frame_count_of_large_clips_only(max_images, expected):
    clips = np.repeat(list("abcd"), [30, 30, 30, 16])
    selection = select_crops(render_frames(np.arange(len(clips))), max_images=max_images, clip=clips)
    assert np.unique(clips[selection.indices], return_counts=True)[1].tolist() == [expected] * 3 + [16]


def test_the_labeler_of_a_selection_keeps_subjects_distinct_clips_and_frame_counts():
    table = {
        "clip": np.repeat(["a", "b", "", ""], 20),
        "spectrum": np.repeat(["visible", "thermal"], 40),
        "video_frame": np.r_[0:20, 0:20, [np.nan] * 40],
        "track_start": np.repeat([0, np.nan], 40),
        "track_end": np.repeat([1, np.nan], 40),
    }
    dataset, crops = build_dataset(80, **table, path="video.mp4"), render_frames(np.repeat(np.arange(4), 20))
    clips, subjects = encode_clips(dataset.table), np.full(80, -1)
    selection = select_frames(dataset, SelectionConfig(frames_per_group=4), clips, subjects, lambda _: crops)
    dataset.table.loc[np.setdiff1d(np.arange(40, 60), selection.indices)[0], "subject"] = "ann"
    labeler = build_labeler(dataset, "semi_supervised").select_images(selection)
    annotations = labeler.annotations
    assert labeler.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert annotations.subjects.tolist() == [-1, -1, -1, -1, 0, 0, -1, -1]
    assert annotations.distinct_clips.tolist() == [sorted(annotations.clips[[0, 2]])]
    assert np.bincount(labeler.groups, annotations.frame_counts).tolist() == [20] * 4


@pytest.fixture(scope="module")
def frames(faces, tmp_path_factory):
    """`faces`, in which each training subject has one clip of `COPY_COUNT` noisy copies in each spectrum."""
    directory = shutil.copytree(faces, tmp_path_factory.mktemp("frames") / "data")
    table, rng = pd.read_csv(faces / "manifest.csv").query("split != 'val'"), np.random.default_rng(0)
    sources = table.query("split == 'train'").drop_duplicates(["subject", "spectrum"])
    training = sources.loc[sources.index.repeat(COPY_COUNT)].assign(clip=lambda rows: rows["path"])
    training["path"] = [f"frame{index}.png" for index in range(len(training))]
    for source, path in zip(training["clip"], training["path"], strict=True):
        pixels = cv2.imread(str(faces / source), cv2.IMREAD_UNCHANGED)
        cv2.imwrite(
            str(directory / path), np.maximum(pixels, 2) - rng.integers(3, size=pixels.shape, dtype=pixels.dtype)
        )
    table = pd.concat([training, table.query("split == 'test'")])
    table.to_csv(directory / "manifest.csv", index=False)
    table.drop(columns="clip").to_csv(directory / "no_clips.csv", index=False)
    return directory


def test_a_run_without_clips_labels_every_frame(frames, run, small, results, caplog):
    directory = run("train", *small, *QUICK, f"data.root={frames}/no_clips.csv")
    assert "Selected 32 of 96 training images: 2 to 2 from each of 16 groups" in caplog.text
    assert results(directory)["epochs"][0]["images_used"] <= 32
    labels = pd.read_csv(directory / "pseudo_labels.csv").merge(pd.read_csv(frames / "manifest.csv"))
    assert len(labels) == 96 and (labels.groupby("clip")["epoch_1"].nunique() == 1).all()
    identities = pd.read_csv(directory / "identities.csv").query("split == 'train'")
    assert len(identities) == 96 and identities["subject"].count() == (labels["epoch_1"] >= 0).sum() > 48


def test_lazy_crops_record_and_audit_every_file_and_a_resume_needs_the_selection(frames, run, refusal, small, tmp_path):
    root = shutil.copytree(frames, tmp_path / "data")
    overrides, table = (
        [*small, *QUICK, f"data.root={root}", "selection.lazy_crops=true"],
        pd.read_csv(root / "manifest.csv"),
    )
    directory = run("train", *overrides)
    files = table.assign(file=[str(root / path) for path in table["path"]], subject="")
    assert find_training_rows(crossface.load(directory).training_data, files).tolist() == list(
        table["split"] == "train"
    )

    main(["train", f"resume={directory}", "trainer.max_epochs=2"])
    assert pd.read_csv(directory / "pseudo_labels.csv").filter(like="epoch").shape == (96, 2)
    table.assign(clip=table["path"]).to_csv(root / "manifest.csv", index=False)
    with pytest.raises(SystemExit, match="another selection"):
        main(["train", f"resume={directory}", "trainer.max_epochs=3"])

    table.to_csv(root / "manifest.csv", index=False)
    overrides.append("selection.frames_per_group=2")  # which reads frames 0, 1, 3 and 5 of a clip
    shutil.copy(root / "test0000/visible000.png", root / "frame2.png")
    assert "The same image is in more than one split" in refusal("train", *overrides)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")  # Lightning's advice
def test_a_users_trainer_selects_frames_for_each_subject_and_spectrum(frames):
    dataset = load_dataset("manifest", root=frames / "no_clips.csv")
    datamodule = CrossSpectralDataModule(dataset, selection={"frames_per_group": 4, "min_images": 0})
    callback = PseudoLabelCallback(build_labeler(dataset, "supervised"))
    trainer = lightning.Trainer(
        accelerator="cpu", logger=False, enable_checkpointing=False, max_epochs=1, callbacks=[callback]
    )
    model = build_model({"family": "timm", "name": "test_efficientnet", "stage": 2, "weights": None}, crop={"size": 32})
    trainer.fit(CrossSpectralModule(model, template_size=128), datamodule)
    assert len(datamodule.rows) == len(datamodule.crops.rows) == 32
    labels = datamodule.selection.expand_labels(callback.get_labels(trainer))
    np.testing.assert_array_equal(labels, np.repeat(np.arange(8), 2 * COPY_COUNT))
