import multiprocessing
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import crossface
from crossface.recognition.gallery.gallery_file import Entry, GalleryFile


def write_batches(file, name, batch_count, connection):
    """Add batches of ten images, one subject per batch, and send each batch's index once it is committed."""
    store = GalleryFile(file)
    connection.send(-1)
    store.create("{}", bytes(2**21))
    for batch in range(batch_count):
        entries = [Entry(f"{name}{batch}", "visible", f"{name}{batch} {image}".encode()) for image in range(10)]
        store.add(entries, np.full((10, 9000), batch, "f4"))
        connection.send(batch)


def start_writer(file, name, batch_count):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    writer = multiprocessing.get_context("fork").Process(target=write_batches, args=(file, name, batch_count, sender))
    writer.start()
    return writer, receiver


@pytest.fixture(scope="module")
def model(trained):
    return crossface.load(trained)


@pytest.fixture(scope="module")
def templates(model):
    return np.random.default_rng(0).standard_normal((600, model.template_size), dtype=np.float32)


@pytest.fixture(scope="module")
def original_file(model, templates, tmp_path_factory):
    gallery = crossface.open_gallery(file := tmp_path_factory.mktemp("gallery") / "new directory" / "a.db", model)
    assert gallery.add(templates, [f"person {row % 200:03}" for row in range(600)], "visible") == 600
    return file


@pytest.fixture
def gallery(model, original_file, tmp_path):
    (file := tmp_path / "a directory" / "who?#%20.db").parent.mkdir()
    return crossface.open_gallery(shutil.copy(original_file, file), model)


def test_subject_score_is_the_maximum_over_images(gallery, templates):
    (candidates,) = crossface.open_gallery(gallery.store.file).search(templates[405:406], "thermal", top=200)
    assert candidates[0].subject == "person 005" and candidates[0].accepted is None
    best = (templates @ templates[405]).reshape(3, 200).max(axis=0)
    assert [candidate.score for candidate in candidates] == pytest.approx(np.sort(best)[::-1], abs=1e-4)


def test_images_are_enrolled_once_and_found(model, faces, tmp_path):
    gallery, files = crossface.open_gallery(tmp_path / "g.db", model), sorted(faces.glob("test*/visible000.png"))
    names = [file.parent.name for file in files]
    assert [gallery.enroll(files * 2, names * 2, "visible") for _ in range(2)] == [5, 0]
    assert [found[0].subject for found in gallery.identify(files, "visible")] == names


def test_one_image_enrolls_two_subjects_with_distinct_boxes(model, faces, tmp_path):
    gallery, file = crossface.open_gallery(tmp_path / "g.db", model), faces / "test0000/visible000.png"
    assert gallery.enroll([file] * 3, ["a", "b", "c"], "rgb", boxes=[[6, 6, 56, 56], *[[8, 8, 58, 58]] * 2]) == 2
    assert gallery.enroll([file], ["d"], "visible") == 0


def test_removal_leaves_no_trace_and_reaches_an_open_gallery(gallery, templates):
    file, removed = gallery.store.file, range(0, 200, 3)
    assert gallery.search(templates[:1], "thermal")[0][0].subject == "person 000"
    assert GalleryFile(file).remove([f"person {number:03}" for number in removed]) == 3 * len(removed)
    assert gallery.search(templates[:1], "thermal")[0][0].subject != "person 000"
    assert list(file.parent.iterdir()) == [file] and file.stat().st_mode & 0o777 == 0o600
    stored = file.read_bytes()
    for row, template in enumerate(templates[:200]):
        traces = [f"person {row:03}".encode() in stored, template[:4].tobytes() in stored]
        assert traces == [row not in removed] * 2


def test_invalid_changes_are_rolled_back(gallery, templates):
    before = gallery.people()
    for change, message in [
        (lambda: gallery.remove(["person 001", "nobody"]), "nobody named 'nobody'"),
        (lambda: gallery.add(-templates[:2], ["new", "PERSON 001"], "visible"), "letter case"),
        (lambda: gallery.add(-templates[:2], ["new", " "], "visible"), "not empty"),
        (lambda: gallery.add(-templates[:2], ["new", "a\x1b[2J"], "visible"), "one line"),
        (lambda: gallery.add(-templates[:2], ["new"], "visible"), "a subject for each"),
        (lambda: gallery.add(templates[:1, :9], ["new"], "visible"), "array of templates"),
        (lambda: gallery.add(templates[:1] * np.nan, ["new"], "visible"), "finite"),
    ]:
        with pytest.raises(crossface.CrossfaceError, match=message):
            change()
    assert gallery.people() == before


def test_another_model_is_rejected(gallery, trained):
    other = crossface.load(trained)
    assert crossface.open_gallery(gallery.store.file, other).people()
    next(other.network.parameters()).data += 1
    with pytest.raises(crossface.CrossfaceError, match="another model"):
        crossface.open_gallery(gallery.store.file, other)


def test_the_model_is_hashed_once(gallery, trained, templates, monkeypatch):
    model, calls = crossface.load(trained), []
    monkeypatch.setattr(model, "serialize", lambda serialize=model.serialize: calls.append(1) or serialize())
    crossface.open_gallery(gallery.store.file, model).search(templates[:1], "thermal")
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 3", "Upgrade"), ("PRAGMA application_id = 0", "another program"), (None, "not a gallery")],
)
def test_unsupported_file_is_rejected_and_not_modified(gallery, model, statement, message):
    file = gallery.store.file
    if statement:
        with closing(sqlite3.connect(file)) as database:
            database.execute(statement)
    else:
        file.write_text("path,spectrum\n" * 100)
    before = file.read_bytes()
    with pytest.raises(crossface.CrossfaceError, match=message):
        crossface.open_gallery(file, model)
    assert file.read_bytes() == before


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("commit_count", [0, 1, 2, 5])
def test_killed_writer_loses_no_committed_batch(tmp_path, commit_count):
    writer, receiver = start_writer(file := tmp_path / "g.db", "a", 10**6)
    committed = [receiver.recv() for _ in range(1 + commit_count)][1:]
    writer.kill()
    writer.join()
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.iterdir())
    (store := GalleryFile(file)).create("{}", bytes(2**21))
    image_counts, contents = store.people(), store.read_contents(9000)
    assert {f"a{batch}" for batch in committed} <= set(image_counts)
    assert all(counts == {"visible": 10} for counts in image_counts.values())
    assert [f"a{value:.0f}" for value in contents.vectors[:, -1]] == contents.facts["subject"].tolist()
    assert store.add([Entry("b", "visible", b"b")], np.zeros((1, 9000))) == [None]


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_concurrent_writers_add_each_image_once(tmp_path):
    file = tmp_path / "g.db"
    for writer, _ in [start_writer(file, name, 15) for name in "abb"]:
        writer.join()
        assert writer.exitcode == 0
    assert GalleryFile(file).people() == {f"{name}{batch}": {"visible": 10} for name in "ab" for batch in range(15)}
