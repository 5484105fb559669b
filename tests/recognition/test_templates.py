"""`Templates` keep each row's origin wherever rows stay whole, and lose it wherever they do not."""

import copy
import pickle

import numpy as np
import pytest
import torch
from scipy.io import savemat

from crossface import CrossfaceError, Templates
from crossface.recognition.camera_features import FEATURE_SIZE
from crossface.recognition.template_file import FORMAT_1_VIDEO_BITS
from crossface.recognition.templates import build_facts, get_facts


@pytest.fixture
def templates():
    """Row i has the frame count i + 1, which is also its first value."""
    rng, counts = np.random.default_rng(0), np.arange(1, 6)
    fields = {"spectrum": ["visible", "thermal"] * 2 + ["nir"], "subject": ["", "=Zoë", "007", " a b", "李"]}
    facts = build_facts(5, frame_count=counts, model="ab12", camera_features=rng.random((5, FEATURE_SIZE)), **fields)
    return Templates(np.c_[counts, rng.random((5, 19))].astype(np.float32), facts)


@pytest.mark.parametrize(
    "select",
    [
        lambda rows: rows[3],
        lambda rows: rows[-1][None],
        lambda rows: rows[::-2],
        lambda rows: rows[1:3, :],
        lambda rows: rows[[4, 0, 0]],
        lambda rows: rows[rows.spectra == "thermal"],
        lambda rows: rows[:0],
        lambda rows: np.concatenate([rows[3:], rows[:2]]),
        lambda rows: np.vstack([rows[4], rows[:2]]),
        lambda rows: np.stack(sorted(rows, key=lambda row: -row[0])),
        lambda rows: np.flip(rows, 0),
        Templates.copy,
        copy.copy,
        copy.deepcopy,
        lambda rows: pickle.loads(pickle.dumps(rows[1:])),
    ],
)
def test_whole_rows_keep_their_origins(templates, select):
    result = select(templates)
    assert result.frame_counts.tolist() == np.atleast_2d(np.asarray(result))[:, 0].tolist()
    assert result.spectra.tolist() == templates.spectra[result.frame_counts - 1].tolist()


@pytest.mark.parametrize(
    "change",
    [
        np.asarray,
        lambda rows: rows * 2,
        lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True),
        lambda rows: rows.round(1),
        lambda rows: rows.astype(np.float16),
        lambda rows: rows.mean(0),
        lambda rows: rows[:, ::-1],
        lambda rows: rows[0][::-1],
        lambda rows: np.roll(rows, 1, axis=0),
        lambda rows: np.concatenate([rows[:, :10], rows[:, 10:]], axis=1),
    ],
)
def test_changed_rows_lose_their_origins(templates, change):
    assert not get_facts(change(templates))["frame_count"].any()


def test_they_are_read_only_arrays(templates):
    vectors = np.array(templates)
    assert type(np.asarray(templates)) is type(templates @ templates.T) is np.ndarray
    assert templates.shape == (5, 20) and templates[2, 0] == 3 and torch.tensor(templates).equal(torch.tensor(vectors))
    assert "3." in repr(templates)
    with pytest.raises(ValueError, match="read-only"):
        templates[0] = 0
    scaled = templates
    scaled /= 2
    assert type(scaled) is np.ndarray and np.array_equal(2 * scaled, vectors) and np.array_equal(templates, vectors)


@pytest.mark.parametrize("suffix", [".npz", ".MAT"])
@pytest.mark.parametrize("rows", [slice(None), slice(1), 1, slice(0)])
def test_a_file_keeps_everything(templates, tmp_path, suffix, rows):
    (expected := templates[rows]).save(file := tmp_path / f"staff{suffix}")
    loaded = Templates.load(str(file))
    assert np.array_equal(loaded, np.atleast_2d(expected)) and np.array_equal(loaded.facts, expected.facts)
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_a_file_of_format_1_is_migrated(templates, tmp_path, suffix):
    vectors = np.array(templates[:2])
    bits = vectors[1, :16].view(np.uint32)
    bits[:] = bits & ~np.uint32(15) | FORMAT_1_VIDEO_BITS
    texts = {"path": ["a.png", "b.mp4"], "subject": ["ann", ""], "spectrum": ["visible", "thermal"]}
    if (file := tmp_path / f"old{suffix}").suffix == ".npz":
        np.savez(file, templates=vectors, model="ab12", **texts)
    else:
        cells = {key: np.array(values, object) for key, values in texts.items()}
        savemat(file, {"templates": vectors, "model": "ab12", **cells}, oned_as="column")
    loaded = Templates.load(file)
    assert np.array_equal(loaded, vectors) and loaded.frame_counts.tolist() == [1, 2]
    assert [loaded.paths.tolist(), loaded.subjects.tolist(), loaded.spectra.tolist()] == list(texts.values())
    assert set(loaded.models) == {"ab12"} and np.isnan(loaded.facts["camera_features"]).all()


def test_other_files_are_refused_with_the_cause(templates, tmp_path):
    for suffix in ("npz", "mat"):
        templates.save(file := tmp_path / f"whole.{suffix}")
        (tmp_path / f"cut.{suffix}").write_bytes(file.read_bytes()[:400])
    arrays = dict(np.load(tmp_path / "whole.npz"))
    np.savez(tmp_path / "bare.npz", templates=arrays["templates"])
    np.savez(tmp_path / "short.npz", **arrays | {"templates": arrays["templates"][:2]})
    np.savez(tmp_path / "newer.npz", **arrays | {"format_version": 99})
    messages = dict.fromkeys(["cut.npz", "cut.mat", "bare.npz", "short.npz"], "is damaged")
    for name, message in (messages | {"newer.npz": "Upgrade", "none.npz": "no file", "a.csv": "Only .npz"}).items():
        with pytest.raises(CrossfaceError, match=message):
            Templates.load(tmp_path / name)
