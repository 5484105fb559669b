import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

import crossface
from crossface.recognition.gallery.gallery_file import Entry, GalleryFile

# Adds batches of ten images, one subject per batch, and prints each batch's index once it is committed.
WRITER_SCRIPT = """
import sys, numpy
from crossface.recognition.gallery.gallery_file import Entry, GalleryFile
store, name = GalleryFile(sys.argv[1]), sys.argv[2]
print(flush=True), input()
store.create("{}", bytes(2**21))
for batch in range(int(sys.argv[3])):
    entries = [Entry(f"{name}{batch}", "visible", f"{name}{batch} {image}".encode()) for image in range(10)]
    store.add(entries, numpy.full((10, 9000), batch, "f4"))
    print(batch, flush=True)
"""


def start_writers(file, names, batch_count):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, file, name, str(batch_count)], **pipes) for name in names
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    return processes


@pytest.fixture(scope="module")
def model(trained):
    return crossface.load(trained)


@pytest.fixture
def templates():
    return np.random.default_rng(0).standard_normal((600, 128), dtype=np.float32)


@pytest.fixture
def gallery(model, templates, tmp_path):
    gallery = crossface.open_gallery(tmp_path / "a folder" / "who?#%20.db", model)
    assert gallery.add(templates, [f"person {row % 200:03}" for row in range(600)], "visible") == 600
    return gallery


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


def test_an_unchanged_file_is_not_opened_again_and_a_changed_one_is(gallery, templates, monkeypatch):
    monkeypatch.setattr("crossface.recognition.gallery.gallery_file.REVISION_LIFETIME", 3600)
    os.utime(gallery.store.file, (0, 0))
    ((first, second),) = gallery.search(templates[:1], "thermal", top=2)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda *_, **__: pytest.fail("opened again"))
        assert gallery.search(templates[:1], "thermal", top=2) == [[first, second]]
    GalleryFile(gallery.store.file).remove([first.subject])
    assert gallery.search(templates[:1], "thermal", top=1)[0][0].subject == second.subject


def test_invalid_changes_are_rolled_back(gallery, templates):
    before = gallery.people()
    for change, message in [
        (lambda: gallery.remove(["person 001", "nobody"]), "nobody named 'nobody'"),
        (lambda: gallery.add(-templates[:2], ["new", "PERSON 001"], "visible"), "letter case"),
        (lambda: gallery.add(-templates[:2], ["new", " "], "visible"), "not empty"),
        (lambda: gallery.add(-templates[:2], ["new", "a\x1b[2J"], "visible"), "one line"),
        (lambda: gallery.add(-templates[:2], ["new"], "visible"), "a subject for each"),
        (lambda: gallery.add(templates[:1, :9], ["new"], "visible"), "128"),
        (lambda: gallery.add(templates[:1] * np.nan, ["new"], "visible"), "finite"),
    ]:
        with pytest.raises(crossface.CrossfaceError, match=message):
            change()
    assert gallery.people() == before


def test_another_model_is_rejected(gallery, trained):
    other = crossface.load(trained)
    assert crossface.open_gallery(gallery.store.file, other).people()
    other.head.means["thermal"][0] += 1
    with pytest.raises(crossface.CrossfaceError, match="another model"):
        crossface.open_gallery(gallery.store.file, other)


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


def test_killed_writer_loses_no_committed_batch(tmp_path):
    for number, delay in enumerate([0, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15]):
        (writer,) = start_writers(file := tmp_path / f"{number}.db", ["a"], 10**6)
        time.sleep(delay)
        writer.kill()
        committed, store = writer.communicate()[0].split(), GalleryFile(file)
        assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.iterdir())
        store.create("{}", bytes(2**21))
        image_counts, contents = store.people(), store.read_contents(9000)
        assert {f"a{batch}" for batch in committed} <= set(image_counts) and all(
            counts == {"visible": 10} for counts in image_counts.values()
        )
        assert [f"a{value:.0f}" for value in contents.vectors[:, -1]] == contents.facts["subject"].tolist()
        assert store.add([Entry("b", "visible", b"b")], np.zeros((1, 9000))) == [None]


def test_concurrent_writers_add_each_image_once(tmp_path):
    for writer in start_writers(file := tmp_path / "g.db", "abb", 15):
        assert len(writer.communicate()[0].split()) == 15
    assert GalleryFile(file).people() == {f"{name}{batch}": {"visible": 10} for name in "ab" for batch in range(15)}
