from copy import copy
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import crossface
from crossface import CrossfaceError
from crossface.data import Dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.decoding.images import decode_image
from crossface.data.faces.alignment import (
    NO_GEOMETRY,
    Alignment,
    CropConfig,
    compute_box_inside_fraction,
    compute_square_transform,
    crop_face,
)
from crossface.data.faces.detection import convert_frame, find_faces
from crossface.data.faces.framing import correct_boxes, select_turn
from crossface.data.loading import load_dataset
from crossface.data.samples import BOX, BOX_TURN, LANDMARKS
from crossface.data.synthetic.faces import SyntheticSubject
from crossface.data.synthetic.heads import Hairstyle, render_head
from crossface.pipelines.inference.face_reader import FaceReader
from crossface.reporting.dataset_summary import write_samples

STORED_RUN = Path(__file__).parents[1] / "stored" / "format_5"
ALIGNMENTS, SPECTRA, YAWS = get_args(Alignment), ("visible", "thermal"), (40, -40, 30)
NO_LANDMARKS, NO_BOX = np.split(NO_GEOMETRY, [len(LANDMARKS)])
# The boxes that release 0.8.0 detects in the images of `turned_heads`.
RELEASED_BOXES = [
    [24.6, 28.1, 101.4, 104.9],
    [29.5, 25.7, 106.6, 102.8],
    [25.3, 32.0, 96.9, 103.6],
    [28.1, 39.3, 96.3, 107.5],
    [29.7, 30.6, 102.6, 103.5],
    [25.9, 38.3, 91.7, 104.1],
]


@pytest.fixture(scope="module")
def turned_heads(tmp_path_factory):
    """A manifest of three turned heads in each spectrum, without geometry, and their (6, 5, 2) landmarks."""
    directory, rows, landmarks = tmp_path_factory.mktemp("turned_heads"), [], []
    for spectrum in SPECTRA:
        for seed, yaw in enumerate(YAWS):
            rng = np.random.default_rng(seed)
            subject = SyntheticSubject.sample(rng)
            hairstyle = Hairstyle.sample(subject, rng, change=0, has_hood=False)
            options = {"size": 128, "thermal": spectrum == "thermal", "smile": 0, "glasses": False}
            image, points = render_head(subject, rng, yaw=yaw, hairstyle=hairstyle, **options)
            image.save(directory / (path := f"{spectrum}{seed}.png"))
            rows.append({"path": path, "spectrum": spectrum})
            landmarks.append(points)
    pd.DataFrame(rows).to_csv(directory / "manifest.csv", index=False)
    return directory, np.array(landmarks)


@pytest.fixture(scope="module")
def dataset(turned_heads, yunet):
    """The `data` section is that of a run's `config.yaml` in release 0.8.0."""
    camera = {"palette": "auto", "black_hot": None, "check_faces": True}
    return load_dataset({"name": "manifest", "root": turned_heads[0], "detect": True, "detector": yunet, **camera})


@pytest.fixture(scope="module")
def stored_model():
    return crossface.load(STORED_RUN)


def create_crop_config(alignment):
    return CropConfig(size=64, margin=0, grey=True, alignment=alignment)


def load_crops(dataset, config):
    rows = np.arange(len(dataset.table))
    return cache_crops(dataset, rows, config)[rows]


def measure_error(box, landmarks, alignment):
    """Return the RMS distance between the `landmarks` in their own crop and in that of `box`, in units of its side."""
    geometries = np.r_[landmarks.ravel(), NO_BOX], np.r_[NO_LANDMARKS, box]
    transforms = (compute_square_transform(geometry, (1, 1), create_crop_config(alignment)) for geometry in geometries)
    expected, actual = (np.linalg.solve(matrix[:, :2], (landmarks - matrix[:, 2]).T) for matrix in transforms)
    return np.sqrt(np.square(expected - actual).sum(axis=0).mean())


def test_a_stored_config_with_detection_gives_the_released_table_and_crops(dataset, stored_model):
    np.testing.assert_allclose(dataset.table[BOX], RELEASED_BOXES, atol=0.11)  # one rounding step
    released = Dataset(dataset.root, dataset.table.drop(columns=BOX_TURN), camera=dataset.camera)
    assert dataset.table[BOX_TURN].abs().max() > 0.1
    assert dataset.compute_fingerprint() == released.compute_fingerprint()
    for config in stored_model.crop, CropConfig(**crossface.load_config(["recipe=paper"]).crop):
        assert np.array_equal(load_crops(dataset, config), load_crops(released, config))


@pytest.mark.parametrize(
    ("alignment", "spectrum", "max_error"),
    [("pose", "visible", 0.08), ("pose", "thermal", 0.12), ("arcface", "visible", 0.08), ("arcface", "thermal", 0.12)],
)
def test_a_corrected_box_frames_a_turned_face_as_its_landmarks_do(
    dataset, turned_heads, alignment, spectrum, max_error
):
    table = dataset.table[dataset.table["spectrum"] == spectrum]
    boxes = correct_boxes(table[BOX].to_numpy(), table[BOX_TURN], spectrum, alignment)
    error, uncorrected_error = (
        np.mean([measure_error(*pair, alignment) for pair in zip(items, turned_heads[1][table.index], strict=True)])
        for items in (boxes, table[BOX].to_numpy())
    )
    assert error < max_error and error <= uncorrected_error


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_datasets_commands_and_videos_crop_the_same_box(
    dataset, stored_model, yunet, write_video, tmp_path, alignment, spectrum
):
    model, file = copy(stored_model), dataset.root / f"{spectrum}1.png"
    model.crop = model.crop.model_copy(update={"alignment": alignment})
    (row,) = np.flatnonzero(dataset.table["path"] == file.name)
    image = decode_image(file, spectrum)
    (face,) = find_faces(image, spectrum, yunet)
    box = correct_boxes(face[:4], face[4], spectrum, alignment)
    is_corrected = alignment == "arcface" or (alignment, spectrum) == ("pose", "thermal")
    assert np.array_equal(box, face[:4]) != is_corrected
    expected = crop_face(image, spectrum, model.crop, np.r_[NO_LANDMARKS, box])
    assert np.array_equal(load_crops(dataset, model.crop)[row], expected)

    video = write_video(tmp_path / "turned.mkv", [convert_frame(image, spectrum, dataset.camera)] * 2)
    columns = {"file": [str(file), str(video)], "path": "", "spectrum": spectrum, "subject": "", "detect": True}
    table = pd.DataFrame(columns).assign(**dict.fromkeys(LANDMARKS + BOX, np.nan))
    still, clip = FaceReader(model, yunet, pool_frames=False).iter_chunks(table, "Reading")
    assert np.array_equal(still.crops[0], expected) and np.array_equal(still.faces[BOX], [box])

    pd.DataFrame({"path": [video.name], "spectrum": spectrum}).to_csv(tmp_path / "manifest.csv", index=False)
    frames = load_dataset("manifest", root=tmp_path, detect=True, detector=yunet)
    track_box = correct_boxes(frames.table[BOX].to_numpy(), frames.table[BOX_TURN], spectrum, alignment)
    np.testing.assert_allclose(track_box, [box], atol=2)  # the tracker normalizes infrared frames differently
    assert np.array_equal(clip.faces[BOX], track_box) and np.array_equal(clip.crops, load_crops(frames, model.crop))


def test_a_written_table_keeps_its_framing_and_a_given_box_is_not_corrected(dataset, tmp_path):
    config, file = create_crop_config("arcface"), tmp_path / "samples.csv"
    write_samples(file, dataset)
    expected = load_crops(dataset, config)
    assert np.array_equal(load_crops(load_dataset("manifest", root=file), config), expected)

    table = pd.read_csv(file)
    table.assign(**{BOX_TURN: table[BOX_TURN].mask(table.index == 0)}).to_csv(file, index=False)
    crops = load_crops(load_dataset("manifest", root=file), config)
    given = crop_face(decode_image(Path(table["path"][0])), "visible", config, np.r_[NO_LANDMARKS, table[BOX].iloc[0]])
    assert np.array_equal(crops[0], given) and np.array_equal(crops[1:], expected[1:])

    for value in ("left", 40):
        table.assign(**{BOX_TURN: value}).to_csv(file, index=False)
        with pytest.raises(CrossfaceError, match="box_turn has a value that is not a number from"):
            load_dataset("manifest", root=file)


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize("spectrum", [*SPECTRA, "nir"])
def test_the_correction_is_continuous_mirror_symmetric_and_square(spectrum, alignment):
    turns = np.linspace(-0.5, 0.5, 1001)
    boxes = correct_boxes(np.tile([-50.0, 0, 50, 100], (len(turns), 1)), turns, spectrum, alignment)
    assert np.abs(np.diff(boxes, axis=0)).max() < 0.5
    np.testing.assert_allclose(boxes[::-1, [2, 1, 0, 3]] * [-1, 1, -1, 1], boxes, atol=0.11)
    np.testing.assert_allclose(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1], atol=0.21)


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_no_correction_moves_a_usable_box_mostly_outside_its_image(spectrum):
    rng, image_size, turns = np.random.default_rng(0), (160, 120), []
    for corner, turn in zip(rng.uniform(-40, 110, (200, 2)), rng.normal(0, 0.2, 200), strict=True):
        if compute_box_inside_fraction(box := np.r_[corner, corner + 80], image_size) >= 0.5:
            turns.append(select_turn(box, turn, spectrum, image_size))
            for alignment in ALIGNMENTS:
                assert (
                    compute_box_inside_fraction(correct_boxes(box, turns[-1], spectrum, alignment), image_size) >= 0.5
                )
    assert 0 < np.isnan(turns).mean() < 0.5
