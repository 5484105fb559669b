import pytest

from crossface import CrossfaceError
from crossface.data.readers.pcso import read_pcso


def write_manifest(directory, subjects, split=lambda subject: ""):
    images = [("visible", "a"), ("visible", "b"), ("thermal", "c")]
    rows = [
        f"{subject}{name}.png,{spectrum},{subject},{split(subject)}\n"
        for subject in subjects
        for spectrum, name in images
    ]
    (directory / "manifest.csv").write_text("path,spectrum,subject,split\n" + "".join(rows))
    return directory


def test_the_first_667_subjects_train_by_default(read_dataset, tmp_path, caplog):
    dataset = read_dataset("pcso", write_manifest(tmp_path, [f"s{number}" for number in range(1003, 0, -1)]))
    assert set(dataset.table["subject"][dataset.get_split_rows("train")]) == {f"s{number}" for number in range(1, 668)}
    (protocol,) = dataset.get_protocols("test")
    assert (len(protocol.gallery), len(protocol.probes), caplog.text) == (672, 336, "")


def test_an_explicit_split_is_kept_and_count_differences_are_reported(tmp_path, caplog):
    dataset = read_pcso(write_manifest(tmp_path, "abcd", lambda subject: "test" * (subject in "ab")), 667)
    assert set(dataset.table["subject"][dataset.get_split_rows("test")]) == {"a", "b"}
    assert "people 4 (published: 1,003)" in caplog.text


@pytest.mark.parametrize(("subjects", "message"), [("abc", "leaves none to test"), (["a", ""], "has no subject")])
def test_what_cannot_be_split_is_named(tmp_path, subjects, message):
    with pytest.raises(CrossfaceError, match=message):
        read_pcso(write_manifest(tmp_path, subjects), 667)
