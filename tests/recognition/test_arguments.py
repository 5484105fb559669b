"""The Python API takes any iterable in its own order, and any array-like of templates."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import crossface
from crossface import CrossfaceError


@pytest.fixture(scope="module")
def model(trained):
    return crossface.load(trained)


@pytest.fixture
def gallery(model, tmp_path):
    return crossface.open_gallery(tmp_path / "people.db", model)


@pytest.fixture(scope="module")
def table(faces):
    """One visible image for each test subject, with a filtered and shuffled index."""
    rows = pd.read_csv(faces / "manifest.csv").query("split == 'test' and spectrum == 'visible'")
    rows = rows.drop_duplicates("subject").sample(frac=1, random_state=0)
    return rows.assign(path=[str(faces / path) for path in rows["path"]])


@pytest.fixture
def templates(model):
    return np.random.default_rng(0).standard_normal((3, model.template_size), dtype=np.float32)


@pytest.mark.parametrize("convert", [pd.Series.copy, pd.Series.sort_index, iter, pd.Series.to_numpy])
def test_iterables_keep_their_order(gallery, table, convert):
    boxes = [[0, 0, 64, 64]] * len(table)
    assert gallery.enroll(convert(table["path"]), convert(table["subject"]), "visible", boxes=iter(boxes)) == 5
    candidates = gallery.identify(convert(table["path"]), "visible", boxes=boxes)
    assert [best.subject for best, *_ in candidates] == list(convert(table["subject"]))
    assert gallery.remove(convert(table["subject"])) == 5


def test_models_and_fusions_take_generators(model, trained, faces):
    files, boxes = list(faces.glob("test*/thermal000.png")), [[2, 2, 62, 62]] * 5
    for function in (model.embed, model.crops, crossface.load([trained, trained]).embed):
        actual = function(faces.glob("test*/thermal000.png"), "thermal", boxes=iter(boxes))
        np.testing.assert_array_equal(actual, function(files, "thermal", boxes=boxes))
        assert len(function(files[0], "thermal")) == 1


@pytest.mark.parametrize(
    ("subjects", "message"),
    [
        (iter("ab"), r"each of the 3 images.*got 2"),
        ("abc", "got a str"),
        ({"a", "b", "c"}, "got a set"),
        (dict.fromkeys("abc"), "got a dict"),
        (pd.DataFrame(columns=list("abc")), "got a DataFrame"),
        (pd.Series(["a", None, "c"]), "not missing"),
        (["a", None, pd.NA], "not missing"),
        (np.array([["a"], ["b"], ["c"]]), "a string or a number"),
    ],
)
def test_ambiguous_subjects_are_rejected(gallery, templates, subjects, message):
    with pytest.raises(CrossfaceError, match=message):
        gallery.add(templates, subjects, "visible")
    assert not gallery.store.exists()


@pytest.mark.parametrize("subjects", [range(3), np.arange(3), torch.arange(3), np.array([b"0", b"1", b"2"])])
def test_scalars_become_subject_names(gallery, templates, subjects):
    gallery.add(iter(templates), subjects, "visible")
    assert list(gallery.people()) == ["0", "1", "2"]


@pytest.mark.parametrize(
    "convert",
    [
        np.float64,
        np.ndarray.tolist,
        np.asfortranarray,
        iter,
        pd.DataFrame,
        lambda rows: pd.Series(list(rows), index=[2, 0, 1]),
        lambda rows: torch.tensor(rows, requires_grad=True),
        lambda rows: np.broadcast_to(rows, rows.shape),
        lambda rows: rows[::-1].copy()[::-1],
    ],
)
def test_compare_takes_any_array_like(model, templates, convert):
    np.testing.assert_array_equal(model.compare(convert(templates), templates), model.compare(templates, templates))


@pytest.mark.parametrize("name", ["probes", "gallery"])
@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda rows: rows[0], r"shape \(\d+,\).*\[None\]"),
        (lambda rows: rows.T, r"shape \(\d+, 3\)"),
        (lambda rows: [rows[0], rows[1, :9]], "array of templates"),
        (lambda rows: ["face.png"], "array of templates"),
        (lambda rows: rows * [[1], [1], [np.nan]], r"\[2\] holds NaN"),
    ],
)
def test_compare_names_an_invalid_argument(model, templates, name, convert, message):
    with pytest.raises(CrossfaceError, match=f"^{name} .*{message}"):
        model.compare(**{"probes": templates, "gallery": templates, name: convert(templates)})


def test_verify_names_an_invalid_argument(model, templates):
    with pytest.raises(CrossfaceError, match=r"^references must be finite"):
        model.verify(iter(templates), templates * np.nan)


def test_a_gallery_can_be_pickled_after_a_search(gallery, templates):
    gallery.add(templates, list("abc"), "visible")
    expected, pickled = gallery.search(templates, "thermal"), pickle.dumps(gallery)
    assert pickle.loads(pickled).search(templates, "thermal") == expected and templates[0].tobytes() not in pickled
