from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

from crossface.data.decoding.frame_sampling import iter_candidates
from crossface.data.decoding.images import ImageError, decode_image
from crossface.data.decoding.video import open_video
from crossface.data.decoding.video_formats import is_video
from crossface.data.image_sources import list_images, read_image

ENCODINGS = {
    "h264.mp4": {"codec": "libx264", "pixel_format": "yuv420p", "movflags": "faststart"},
    "h264.mov": {"codec": "libx264", "pixel_format": "yuv420p"},
    "h264.mkv": {"codec": "libx264", "pixel_format": "yuv420p"},
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
    "mpeg4.avi": {"codec": "mpeg4", "pixel_format": "yuv420p"},
    "ffv1.mkv": {},
}


@pytest.fixture(scope="module")
def ramps():
    """30 frames of 48 x 64 pixels: black at the top left, white at the bottom right, and 8 times the index between."""
    frames = np.empty((30, 48, 64), np.uint8)
    frames[:] = 8 * np.arange(30)[:, None, None]
    frames[:, :16, :16], frames[:, 32:, 48:] = 0, 255
    return frames


def read_all(file, interval=0):
    with open_video(file) as video:
        return list(video.iter_frames(interval))


@pytest.mark.parametrize("name", ENCODINGS)
def test_frames_have_their_index_time_and_full_range(write_video, ramps, tmp_path, name):
    file = write_video(tmp_path / name, ramps[..., None].repeat(3, axis=3), **ENCODINGS[name])
    frames = read_all(file)
    assert is_video(file)
    assert [frame.index for frame in frames] == list(range(30))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(30) / 10, atol=1e-3)
    pixels = np.array([frame.image.convert("L") for frame in frames])
    np.testing.assert_allclose(pixels[:, 4::20, 4::28], ramps[:, 4::20, 4::28].astype(int), atol=6)
    with open_video(file) as video:
        assert video.duration == pytest.approx(3)
        for frame, index in zip(video.read_frames([29, 5, 17]), [5, 17, 29], strict=True):
            np.testing.assert_array_equal(frame.image, frames[index].image)
    sampled = read_all(file, 0.5)
    assert 3 <= len(sampled) <= 6
    for frame in sampled:
        np.testing.assert_array_equal(frame.image, frames[frame.index].image)


@pytest.mark.parametrize("name", [*ENCODINGS, "stack.tif", "pillow.tif"])
def test_a_truncated_video_raises(write_video, tmp_path, name):
    frames, file = np.random.default_rng(0).integers(256, size=(30, 48, 64), dtype=np.uint8), tmp_path / name
    if name == "stack.tif":
        tifffile.imwrite(file, frames)
    elif name == "pillow.tif":
        Image.fromarray(frames[0]).save(file, append_images=list(map(Image.fromarray, frames[1:])))
    else:
        write_video(file, frames, **ENCODINGS[name])
    contents = file.read_bytes()
    for fraction in (0.5, 0.8):
        file.write_bytes(contents[: int(len(contents) * fraction)])
        assert is_video(file)
        with pytest.raises(ImageError, match="truncated"):
            read_all(file, 1)


def test_an_avi_that_is_cut_between_frames_raises(write_video, ramps, tmp_path):
    file = write_video(tmp_path / "a.avi", ramps, **ENCODINGS["mjpeg.avi"])
    with av.open(file) as container:
        position = container.streams.video[0].index_entries[20].pos
    file.write_bytes(file.read_bytes()[:position])
    with pytest.raises(ImageError, match="truncated"):
        read_all(file)


def test_a_playlist_is_no_video(write_video, ramps, tmp_path):
    write_video(tmp_path / "a.mkv", ramps)
    (tmp_path / "b.mp4").write_text("ffconcat version 1.0\nfile a.mkv\n")
    with pytest.raises(ImageError, match="unknown format"):
        read_all(tmp_path / "b.mp4")


@pytest.mark.parametrize("name", ["h264.mp4", "mjpeg.avi", "ffv1.mkv"])
def test_a_variable_frame_rate_gives_the_stored_times(write_video, ramps, tmp_path, name):
    times = [0, 0.1, 0.2, 2, 2.1, 5]
    frames = read_all(write_video(tmp_path / name, ramps[:6], times=times, **ENCODINGS[name]))
    np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-3)


def test_16_bit_counts_are_exact(write_video, ramps, tmp_path):
    counts = 20_000 + ramps.astype(np.uint16)
    frames = read_all(write_video(tmp_path / "a.mkv", counts))
    assert frames[0].image.mode == "F"
    np.testing.assert_array_equal([frame.image for frame in frames], counts)


def test_10_bit_yuv_keeps_a_gray_image_s_depth(write_video, tmp_path):
    counts = np.tile(np.linspace(20_000, 30_000, 64).astype(np.uint16), (48, 1))
    (frame,) = read_all(write_video(tmp_path / "a.mkv", [counts], pixel_format="yuv420p10le"))
    assert frame.image.mode == "F"
    assert len(np.unique(frame.image)) == 64


def test_10_bit_yuv_keeps_its_colors(write_video, draw, tmp_path):
    pixels = np.asarray(draw(1, thermal=False, size=112)[0])
    (frame,) = read_all(write_video(tmp_path / "a.mkv", [pixels], pixel_format="yuv420p10le"))
    assert np.abs(np.asarray(frame.image, int) - pixels).mean() < 3


@pytest.mark.parametrize(("degrees", "is_mirrored"), [(90, False), (180, False), (270, False), (0, True)])
def test_the_display_matrix_is_applied(write_video, ramps, tmp_path, degrees, is_mirrored):
    file = write_video(
        tmp_path / "a.mp4", ramps[10:12], configure=lambda stream: stream.set_display_rotation(degrees, is_mirrored)
    )
    expected = np.rot90(ramps[11], degrees // 90)
    np.testing.assert_array_equal(read_all(file)[1].image, expected[:, ::-1] if is_mirrored else expected)


def test_anamorphic_pixels_become_square(write_video, ramps, tmp_path):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    file = write_video(tmp_path / "a.mp4", ramps[:2], configure=set_aspect_ratio, **ENCODINGS["h264.mp4"])
    assert read_all(file)[0].image.size == (96, 48)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"imagej": True, "truncate": True}, {"truncate": True}]
)
def test_a_tiff_stack_is_a_video_and_no_image(ramps, tmp_path, dtype, options):
    tifffile.imwrite(file := tmp_path / "a.tif", ramps[:5].astype(dtype), **options)
    np.testing.assert_array_equal([frame.image for frame in read_all(file)], ramps[:5])
    with pytest.raises(ImageError, match="multi-page TIFF"):
        decode_image(file)


def test_pillow_s_frames_of_a_stack_are_images(ramps, tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", ramps[:5])
    with Image.open(file) as stack:
        np.testing.assert_array_equal(list(map(read_image, list_images(ImageSequence.Iterator(stack)))), ramps[:5])


@pytest.mark.parametrize("subfiletype", [0, 1])
def test_a_thumbnail_is_no_frame(ramps, tmp_path, subfiletype):
    for frame_count in (1, 2):
        with tifffile.TiffWriter(file := tmp_path / "a.tif") as writer:
            for frame in ramps[:frame_count]:
                writer.write(frame)
                writer.write(frame[::2, ::2], subfiletype=subfiletype)
        assert is_video(file) == (frame_count == 2)
        np.testing.assert_array_equal([frame.image for frame in read_all(file)], ramps[:frame_count])


def test_pages_of_different_sizes_raise(ramps, tmp_path):
    Image.fromarray(ramps[0]).save(file := tmp_path / "a.tif", append_images=[Image.fromarray(ramps[1, :40, :60])])
    assert is_video(file)
    with pytest.raises(ImageError, match="differ in size"):
        read_all(file)


def test_shutter_frames_are_skipped_and_frozen_ones_marked(write_video, draw, tmp_path):
    rng = np.random.default_rng(0)
    first, second = (20_000 + 4 * np.asarray(draw(1, shot, thermal=True)[0], np.uint16) for shot in (0, 1))
    vignetted = 20_000 + np.square(np.indices((64, 64)) - 32).sum(axis=0) // 8
    frames = [first, first, vignetted, np.full((64, 64), 9000), second]
    file = write_video(tmp_path / "a.mkv", [(item + rng.normal(0, 5, (64, 64))).astype(np.uint16) for item in frames])
    with open_video(file) as video:
        candidates = [(item.frame.index, item.is_frozen) for item in iter_candidates(video, 0)]
    assert candidates == [(0, False), (1, True), (4, False)]
