"""Images, boxes and landmarks as the Python API receives them."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageSequence

from crossface.data.faces.alignment import LANDMARK_TEMPLATE, CropConfig
from crossface.data.image_sources import build_geometry, iter_crop_batches, list_images
from crossface.data.thermal.intensity import DEFAULT_CAMERA
from crossface.errors import CrossfaceError

CONFIG = CropConfig(size=64, margin=0, grey=False)


def crop_images(images, spectrum="visible", **options):
    return np.concatenate(list(iter_crop_batches(images, spectrum, CONFIG, DEFAULT_CAMERA, 8, **options)))


@pytest.fixture
def photos(own_faces):
    table = pd.read_csv(own_faces / "manifest.csv")
    return [own_faces / path for path in table["path"][table["spectrum"] == "visible"][:5]]


def test_iterables_keep_their_order(photos):
    shuffled = pd.Series(photos).iloc[[3, 0, 4]]
    expected = [photos[3], photos[0], photos[4]]
    assert list_images(shuffled) == list_images(iter(expected)) == list_images(np.array(expected)) == expected
    np.testing.assert_array_equal(crop_images(shuffled), crop_images(photos)[[3, 0, 4]])


@pytest.mark.parametrize(
    ("shape", "count"), [((40, 30), 1), ((40, 30, 3), 1), ((40, 30, 1), 1), ((5, 40, 30), 5), ((3, 40, 30, 3), 3)]
)
def test_array_is_one_image_or_a_batch(shape, count):
    assert len(list_images(np.zeros(shape))) == count


def test_bare_path_and_pillow_image_are_one_image():
    image = Image.new("L", (40, 30))
    assert (list_images("a.png"), list_images(image)) == (["a.png"], [image])


@pytest.mark.parametrize(
    ("images", "message"), [(np.zeros((3, 40, 30)), "channels first"), (pd.DataFrame(), "column"), (7, "iterable")]
)
def test_ambiguous_images_are_rejected(images, message):
    with pytest.raises(CrossfaceError, match=message):
        list_images(images)


def test_frames_of_one_pillow_object_are_distinct(photos, tmp_path):
    first, *others = map(Image.fromarray, crop_images(photos))
    first.save(tmp_path / "clip.tif", save_all=True, append_images=others)
    with Image.open(tmp_path / "clip.tif") as clip:
        np.testing.assert_array_equal(crop_images(ImageSequence.Iterator(clip)), crop_images(photos))


@pytest.mark.parametrize(("mode", "name"), [("P", "a.png"), ("CMYK", "a.jpg"), ("RGB", "a.jpg"), ("RGB", "a.tif")])
def test_pillow_image_is_read_as_its_file(photos, tmp_path, mode, name):
    exif, file = Image.Exif(), tmp_path / name
    exif[ExifTags.Base.Orientation] = 6
    upright = crop_images(photos[0])[0]
    Image.fromarray(np.rot90(upright)).convert(mode).save(file, exif=exif)
    with Image.open(file) as unloaded, Image.open(io.BytesIO(file.read_bytes())) as in_memory:
        expected, *actual = crop_images([file, unloaded, in_memory])
    np.testing.assert_array_equal(actual, [expected, expected])
    assert np.abs(expected.astype(int) - upright).mean() < 20  # the palette is dithered


def test_geometry_tables_keep_their_order():
    landmarks = LANDMARK_TEMPLATE * np.array([100, 200, 300])[:, None, None]
    boxes, order = np.outer([100, 200, 300], [0, 0, 1, 1]), [2, 0, 1]
    expected = build_geometry(3, boxes[order], landmarks[order])
    frames = pd.DataFrame(boxes).iloc[order], pd.DataFrame(landmarks.reshape(3, 10)).iloc[order]
    series = pd.Series(boxes.tolist()).iloc[order], pd.Series(list(landmarks)).iloc[order]
    np.testing.assert_array_equal([build_geometry(3, *frames), build_geometry(3, *series)], [expected, expected])
