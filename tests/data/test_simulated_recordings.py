import pytest

from crossface import CrossfaceError
from crossface.data import load_dataset, write_simulated_recordings


def test_the_documented_pattern_reads_two_clips_per_subject_and_spectrum(tmp_path):
    write_simulated_recordings(tmp_path, subject_count=2, image_size=64)
    table = load_dataset("folders", root=tmp_path, pattern="{spectrum}/{subject}/{clip}_*", test_share=0).table
    assert sorted(path.name for path in tmp_path.iterdir()) == ["thermal", "visible"]
    assert sorted(table["subject"].unique()) == ["s000", "s001"]
    assert table.groupby(["spectrum", "subject", "clip"]).size().tolist() == [3] * 8


def test_a_directory_with_files_is_not_written_to(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(CrossfaceError, match="not an empty directory"):
        write_simulated_recordings(tmp_path)


@pytest.mark.parametrize("name", ["subject_count", "seed", "image_size"])
def test_an_invalid_argument_is_named(tmp_path, name):
    with pytest.raises(CrossfaceError, match=name):
        write_simulated_recordings(tmp_path / "recordings", **{name: -1})
    assert not any(tmp_path.iterdir())
