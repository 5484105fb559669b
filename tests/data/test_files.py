import pytest

from crossface.runtime.files import remove_temporary_files, write_atomically


@pytest.mark.parametrize("subdirectory", ["", "checkpoints", "report", "scores", "validation_scores"])
def test_only_temporary_files_are_removed(tmp_path, subdirectory):
    target = tmp_path / subdirectory / "user.part"
    with write_atomically(target) as temporary_file:
        temporary_file.write_text("complete")
    temporary_file.write_text("left by a killed process")
    remove_temporary_files(tmp_path)
    assert list(target.parent.iterdir()) == [target]
