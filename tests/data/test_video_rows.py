import numpy as np
import pandas as pd
import pytest
import tifffile

from crossface import CrossfaceError
from crossface.data import load_dataset
from crossface.data.cache import store
from crossface.data.cache.crops import cache_crops
from crossface.data.checks.audit import audit_dataset
from crossface.data.clips import encode_clips, find_distinct_clips
from crossface.data.decoding.video import open_video
from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.problems import collect_problems
from crossface.data.tracking import track_cache
from crossface.reporting.dataset_summary import write_samples

CROP = CropConfig(size=64, margin=0, grey=True)


@pytest.fixture
def root(draw, write_video, tmp_path):
    """Three test subjects, each with a photograph and a thermal video of three frames, of which one is a TIFF stack."""
    rows = []
    for subject, suffix in enumerate(["mkv", "mkv", "tif"]):
        draw(subject, thermal=False)[0].save(tmp_path / f"{subject}.png")
        frames = np.array([draw(subject, shot, thermal=True)[0] for shot in range(3)])
        if suffix == "tif":
            tifffile.imwrite(tmp_path / f"{subject}.tif", frames, photometric="minisblack")
        else:
            write_video(tmp_path / f"{subject}.mkv", frames)
        rows += [f"{subject}.png,visible,p{subject},test", f"{subject}.{suffix},thermal,p{subject},test"]
    (tmp_path / "manifest.csv").write_text("\n".join(["path,spectrum,subject,split", *rows]))
    return tmp_path


def test_a_video_becomes_one_clip_of_frames_and_is_decoded_once_for_its_crops(root, draw, monkeypatch):
    dataset = load_dataset("manifest", root=root)
    table, (protocol,) = dataset.table, dataset.protocols
    assert table["video_frame"].fillna(-1).tolist() == [-1, 0, 1, 2] * 3
    assert encode_clips(table).tolist() == [-1, 0, 0, 0, -1, 1, 1, 1, -1, 2, 2, 2]
    assert (protocol.gallery.tolist(), protocol.probes.tolist()) == ([0, 4, 8], [1, 2, 3, 5, 6, 7, 9, 10, 11])
    opened = []
    monkeypatch.setattr(store, "open_video", lambda file: opened.append(file.name) or open_video(file))
    crops = cache_crops(dataset, np.arange(12), CROP)
    assert sorted(opened) == ["0.mkv", "1.mkv", "2.tif"]
    expected = [crop_face(draw(subject, 2, thermal=True)[0], "thermal", CROP) for subject in (0, 2)]
    np.testing.assert_array_equal(crops[np.array([3, 11])], expected)
    with collect_problems() as problems:
        audit_dataset(dataset, crops, CROP)
    assert not problems
    monkeypatch.setattr(track_cache, "open_video", None)
    pd.testing.assert_frame_equal(load_dataset("manifest", root=root).table, table)


def test_an_expanded_table_is_a_manifest(root):
    dataset = load_dataset("manifest", root=root)
    write_samples(root / "samples.csv", dataset)
    (root / "protocols.csv").write_text(
        "protocol,role,path\n"
        + "".join(
            f"a,{role},{root / name}\n"
            for role, name in [("gallery", "0.png"), ("gallery", "1.png"), ("probe", "1.mkv")]
        )
    )
    copy = load_dataset("manifest", root=root / "samples.csv")
    columns = ["video_frame", "frame_quality", "clip", "track_start", "track_end"]
    pd.testing.assert_frame_equal(copy.table[columns], dataset.table[columns])
    assert copy.protocols[0].probes.tolist() == [5, 6, 7]


def test_a_blank_video_is_one_failure_to_acquire(root, write_video):
    write_video(root / "1.mkv", np.full((5, 64, 64), 90, np.uint8))
    dataset = load_dataset("manifest", root=root)
    assert dataset.protocols[0].failed_probes["path"].tolist() == dataset.left_out["path"].tolist() == ["1.mkv"]


def test_a_truncated_video_is_named_and_a_check_goes_on(root):
    (root / "1.mkv").write_bytes((root / "1.mkv").read_bytes()[:-2000])
    with pytest.raises(CrossfaceError, match=r"truncated: \S+1.mkv"):
        load_dataset("manifest", root=root)
    with collect_problems() as problems:
        dataset = load_dataset("manifest", root=root)
    assert [list(files) for files in problems.values()] == [[str(root / "1.mkv")]]
    assert len(dataset.protocols[0].probes) == 6


def test_tracks_are_clips_and_concurrent_ones_differ_or_make_a_subject_ambiguous(
    draw, frame, write_video, yunet, tmp_path
):
    faces = [draw(subject, thermal=False, size=96)[0] for subject in (1, 2)]
    for name, count in (("one", 1), ("two", 2), ("named", 2)):
        write_video(tmp_path / f"{name}.mkv", [np.roll(frame(*faces[:count]), 3 * step, axis=1) for step in range(2)])
    (tmp_path / "manifest.csv").write_text("path,spectrum,subject\none.mkv,rgb,a\ntwo.mkv,rgb,\nnamed.mkv,rgb,b")
    dataset = load_dataset("manifest", root=tmp_path, detect=True, detector=yunet)
    assert dataset.table["clip"].unique().tolist() == ["one.mkv", "two.mkv#track=1", "two.mkv#track=2"]
    assert find_distinct_clips(dataset.table).tolist() == [[1, 2]]
    assert dataset.left_out[["path", "reason"]].to_numpy().tolist() == [["named.mkv", "several faces"]]
    assert dataset.table["box_x1"].notna().all()


def test_only_overlapping_tracks_of_one_video_are_known_to_differ():
    spans = [("a", 0, 9), ("a", 1, 2), ("a", 2, 3), ("a", 9.5, 10), ("b", 0, 9), ("c.png", np.nan, np.nan)]
    table = pd.DataFrame(spans, columns=["path", "track_start", "track_end"])
    table = table.assign(clip=list("uvwxyz"), spectrum="thermal", video_frame=0)
    assert find_distinct_clips(table).tolist() == [[0, 1], [0, 2], [1, 2]]


def test_a_clip_field_is_scoped_by_its_directories(draw, write_video, tmp_path):
    names = ["visible/a/take1_0.png", "visible/a/take1_1.png", "visible/b/take1_0.png"]
    for shot, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        draw(1, shot, thermal=False)[0].save(tmp_path / name)
    write_video(tmp_path / "thermal/a/take1_0.mkv", [draw(1, shot, thermal=True)[0] for shot in range(2)])
    table = load_dataset("folders", root=tmp_path, pattern="{spectrum}/*/{clip}_*").table
    assert table["clip"].tolist() == ["thermal/a/take1"] * 2 + ["visible/a/take1"] * 2 + ["visible/b/take1"]
