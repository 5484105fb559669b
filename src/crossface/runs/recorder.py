"""Locking a run directory, and writing its `results.json` however the run ends."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from crossface.errors import CrossfaceError
from crossface.runs.directory import CONFIG_FILE, LOCK_FILE, RESULTS_FILE, is_finished
from crossface.runtime.files import remove_temporary_files, write_atomically


class ResultRecorder:
    """Collects the entries of `results.json`, so that a failed run keeps those that it has."""

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {"protocols": {}, "epochs": []}

    @property
    def results(self) -> dict[str, Any]:
        """A copy of the entries so far."""
        return dict(self._entries)

    def add(self, **entries: Any) -> None:
        """Add or replace top-level `entries`."""
        self._entries |= entries


@contextmanager
def record_run(run_directory: Path, overrides: list[str], is_resumed: bool = False) -> Iterator[ResultRecorder]:
    """Lock `run_directory`, yield a recorder, and write its results with the block's status.

    Args:
        run_directory: Created if it does not exist.
        overrides: Stored in the results of a run that fails before it writes its config.
        is_resumed: Whether the directory may hold a model or a checkpoint.

    Raises:
        CrossfaceError: Another process holds the lock, or the directory holds another run.
    """
    run_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run_directory / LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise CrossfaceError(f"Another run is writing to {run_directory}. Choose another hydra.run.dir.") from error
    with lock:
        was_finished = is_finished(run_directory)
        has_weights = any(run_directory.glob("checkpoints/*.ckpt")) or any(run_directory.glob("*.safetensors"))
        if not is_resumed and (was_finished or has_weights):
            raise CrossfaceError(
                f"{run_directory} already holds a run. Choose another hydra.run.dir (output_directory in Python), "
                f"or continue it with resume={run_directory}."
            )
        remove_temporary_files(run_directory)
        recorder = ResultRecorder()
        try:
            yield recorder
        except BaseException as error:
            if not was_finished:  # otherwise the results describe the model that is still there
                reason = str(error) if isinstance(error, Exception) else "The run was stopped."
                command = {} if (run_directory / CONFIG_FILE).is_file() else {"overrides": overrides}
                _write_results(run_directory, {"status": "failed", "reason": reason, **command, **recorder.results})
            raise
        _write_results(run_directory, {"status": "finished", **recorder.results})


def _write_results(run_directory: Path, results: dict[str, Any]) -> None:
    with write_atomically(run_directory / RESULTS_FILE, private=False) as file:
        file.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
