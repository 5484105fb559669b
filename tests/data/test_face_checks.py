"""Images that hold no usable face get no crop, whether they are read from Python, by a command or in a run."""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

from crossface import CrossfaceError
from crossface.data import load_dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.checks.audit import audit_dataset
from crossface.data.faces.alignment import LANDMARK_TEMPLATE, CropConfig
from crossface.data.image_selection import ImageSelection, build_image_table
from crossface.data.image_sources import iter_crop_batches
from crossface.data.samples import BOX, GEOMETRY, LANDMARKS, Dataset
from crossface.data.thermal.intensity import DEFAULT_CAMERA
from crossface.pipelines.inference.face_reader import FaceReader

CONFIG = CropConfig(size=64, margin=0.12, grey=True)
SPECTRA = pytest.mark.parametrize("spectrum", ["visible", "thermal"])
NOISE = np.random.default_rng(0).normal(size=(96, 96))
RADIUS = np.hypot(*np.mgrid[-1:1:96j, -1:1:96j])


def write_manifest(directory, images, spectrum, geometry):
    paths = [f"{index}.png" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(directory / path)
    table = pd.DataFrame({"path": paths, "spectrum": spectrum})
    for name, values in geometry.items():
        table[BOX if name == "boxes" else LANDMARKS] = np.reshape(values, (len(images), -1))
    table.to_csv(directory / "manifest.csv", index=False)


def crop_in_python(directory, images, spectrum, geometry):
    batches = iter_crop_batches(images, spectrum, CONFIG, DEFAULT_CAMERA, 32, detect=False, **geometry)
    return np.concatenate(list(batches))


def read_chunk(directory, images, spectrum, geometry):
    write_manifest(directory, images, spectrum, geometry)
    reader = FaceReader(SimpleNamespace(crop=CONFIG, camera=DEFAULT_CAMERA))
    (chunk,) = reader.iter_chunks(build_image_table(ImageSelection([directory], cropped=True)), "")
    return chunk


def crop_in_command(directory, images, spectrum, geometry):
    if len((chunk := read_chunk(directory, images, spectrum, geometry)).failures):
        raise CrossfaceError(" ".join(chunk.failures["error"]))
    return chunk.crops


def crop_in_run(directory, images, spectrum, geometry):
    write_manifest(directory, images, spectrum, geometry)
    dataset, rows = load_dataset("manifest", root=directory, detect=False), np.arange(len(images))
    audit_dataset(dataset, crops := cache_crops(dataset, rows, CONFIG), CONFIG)
    return crops[rows]


@pytest.fixture(params=[crop_in_python, crop_in_command, crop_in_run])
def crop_images(request, tmp_path):
    return lambda images, spectrum, **geometry: request.param(tmp_path, images, spectrum, geometry)


@pytest.fixture(scope="module")
def portraits(draw):
    """By spectrum, eight 96 px images and their (8, 5, 2) landmarks."""
    pairs = {
        spectrum: [draw(subject, subject, thermal=spectrum == "thermal", size=96) for subject in range(100, 108)]
        for spectrum in ("visible", "thermal")
    }
    return {
        name: ([image for image, _ in rows], np.array([points for _, points in rows])) for name, rows in pairs.items()
    }


def compute_boxes(landmarks):
    corners = landmarks.mean(axis=1) - 64 * LANDMARK_TEMPLATE.mean(axis=0)
    return np.c_[corners, corners + 64]


@SPECTRA
def test_faces_are_accepted_with_any_geometry(crop_images, portraits, spectrum):
    images, landmarks = portraits[spectrum]
    for geometry in ({}, {"landmarks": landmarks}, {"boxes": compute_boxes(landmarks)}):
        assert len(crop_images(images, spectrum, **geometry)) == len(images)


def test_a_dark_face_is_accepted(portraits):
    images = [np.asarray(image) // 16 for image in portraits["visible"][0]]
    assert len(crop_in_python(None, images, "visible", {})) == len(images)


@SPECTRA
@pytest.mark.parametrize(
    "pixels",
    [0 * NOISE, 0 * NOISE + 200, 90 + 2 * NOISE, 128 + 40 * NOISE, 150 - 30 * RADIUS**2 + NOISE],
    ids=["black", "gray", "sensor noise", "noise", "vignette"],
)
def test_a_blank_image_is_rejected(pixels, spectrum):
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    for geometry in ({}, {"boxes": [[-10, 0, 86, 96]]}, {"landmarks": [LANDMARK_TEMPLATE * 96]}):
        with pytest.raises(CrossfaceError, match="blank"):
            crop_in_python(None, [image], spectrum, geometry)


def test_a_blank_image_is_rejected_by_every_caller(crop_images):
    with pytest.raises(CrossfaceError, match="blank"):
        crop_images([Image.new("L", (96, 96), 200)], "thermal")


@SPECTRA
@pytest.mark.parametrize(("angle", "message"), [(180, "upside down"), (270, "on its side")])
def test_rotated_faces_are_rejected(crop_images, portraits, spectrum, angle, message):
    with pytest.raises(CrossfaceError, match=message):
        crop_images([image.rotate(angle) for image in portraits[spectrum][0]], spectrum)


@pytest.mark.parametrize("angle", [90, 180])
def test_one_rotated_face_is_rejected_alone(portraits, tmp_path, angle):
    first, *others = portraits["visible"][0]
    crops = read_chunk(tmp_path, [first.rotate(angle), *others], "visible", {}).crops
    np.testing.assert_array_equal(crops, crop_in_python(None, others, "visible", {}))


def test_landmarks_align_an_upside_down_face(crop_images, portraits):
    images, landmarks = portraits["visible"]
    expected = crop_in_python(None, images, "visible", {"landmarks": landmarks}).astype(int)
    actual = crop_images([image.rotate(180) for image in images], "visible", landmarks=96 - landmarks)
    assert np.abs(actual - expected).mean() < 1


def test_a_run_rejects_landmarks_of_the_unrotated_images(portraits, tmp_path):
    images, landmarks = portraits["visible"]
    with pytest.raises(CrossfaceError, match="on its side"):
        crop_in_run(tmp_path, [image.rotate(90) for image in images], "visible", {"landmarks": landmarks})


def test_a_result_does_not_depend_on_the_other_images(portraits, tmp_path):
    upright = portraits["thermal"][0]
    inverted = [image.rotate(180).filter(ImageFilter.GaussianBlur(index / 2)) for index, image in enumerate(upright)]

    def find_refused(images):
        return read_chunk(tmp_path, images, "thermal", {}).failures.index.tolist()

    def is_refused_alone(image):
        with suppress(CrossfaceError):
            return not len(crop_in_python(None, [image], "thermal", {}))
        return True

    expected = [index for index, image in enumerate(inverted) if is_refused_alone(image)]
    assert 0 < len(expected) < len(inverted)
    assert find_refused(inverted) == find_refused(inverted + upright * 2) == expected
    accepted = [image for index, image in enumerate(inverted) if index not in expected] * 4
    assert len(crop_in_python(None, accepted, "thermal", {})) == len(accepted)


@SPECTRA
def test_boxes_with_a_width_and_a_height_are_rejected(crop_images, portraits, spectrum):
    images, landmarks = portraits[spectrum]
    boxes = np.c_[compute_boxes(landmarks)[:, :2], np.full((len(images), 2), 64)]
    with pytest.raises(CrossfaceError, match="x, y, width, height"):
        crop_images(images, spectrum, boxes=boxes)


def test_a_custom_reader_gets_the_geometry_checks(portraits, tmp_path):
    images, landmarks = portraits["visible"]
    images[0].save(tmp_path / "a.png")

    def crop_with_order(order):
        table = pd.DataFrame([[*landmarks[0, order].ravel(), *[np.nan] * 4]], columns=GEOMETRY)
        dataset, rows = Dataset(tmp_path, table.assign(path="a.png", spectrum="visible")), np.arange(1)
        return cache_crops(dataset, rows, CONFIG)[rows]

    np.testing.assert_array_equal(crop_with_order([1, 0, 2, 4, 3]), crop_with_order([0, 1, 2, 3, 4]))
    with pytest.raises(CrossfaceError, match="mouth corners are swapped"):
        crop_with_order([0, 1, 2, 4, 3])


def pad_image(image, width, height):
    pixels, left, top = np.asarray(image), (width - 96) // 2, (height - 96) // 3
    padding = [(top, height - 96 - top), (left, width - 96 - left), (0, 0)]
    return Image.fromarray(np.pad(pixels, padding[: pixels.ndim], "edge"))


@SPECTRA
@pytest.mark.parametrize("size", [(240, 320), (180, 320), (250, 290), (260, 260)])
def test_portrait_frames_need_detection(portraits, tmp_path, spectrum, size):
    write_manifest(tmp_path, [pad_image(image, *size) for image in portraits[spectrum][0][:3]], spectrum, {})
    assert build_image_table(ImageSelection([tmp_path]))["detect"].all()
    with pytest.raises(CrossfaceError, match=r"whole frames.*data\.detect=true"):
        load_dataset("manifest", root=tmp_path)


@SPECTRA
@pytest.mark.parametrize("size", [(96, 128), (92, 112)])
def test_portrait_crops_need_no_detection(portraits, tmp_path, spectrum, size):
    write_manifest(tmp_path, [image.resize(size) for image in portraits[spectrum][0][:3]], spectrum, {})
    assert not build_image_table(ImageSelection([tmp_path]))["detect"].any()
    assert len(load_dataset("manifest", root=tmp_path).table) == 3


@SPECTRA
def test_a_whole_frame_is_rejected_as_a_crop(crop_images, portraits, spectrum):
    with pytest.raises(CrossfaceError, match="whole frame"):
        crop_images([pad_image(portraits[spectrum][0][0], 240, 320)], spectrum)


def test_without_the_face_checks_only_blank_crops_are_refused(portraits, tmp_path):
    images = [image.transpose(Image.Transpose.ROTATE_90) for image in portraits["visible"][0]]
    write_manifest(tmp_path, [*images, Image.new("RGB", (96, 96), "gray")], "visible", {})
    dataset = load_dataset("manifest", root=tmp_path, detect=False, check_faces=False)
    audit_dataset(dataset, crops := cache_crops(dataset, np.arange(8), CONFIG), CONFIG)
    assert len(crops.rows) == 8
    with pytest.raises(CrossfaceError, match="blank"):
        cache_crops(dataset, np.arange(9), CONFIG)
