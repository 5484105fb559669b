"""Finding the runs in a sweep's directory."""

import re
from pathlib import Path

from crossface.errors import CrossfaceError
from crossface.runs.directory import RESULTS_FILE


def find_runs(directory: Path) -> list[Path]:
    """Return the run directories in or under `directory`, in numeric order. Raises CrossfaceError if there are none."""

    def get_sort_key(file: Path) -> list[str | int]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(file)))]

    if not (files := sorted(directory.rglob(RESULTS_FILE), key=get_sort_key)):
        raise CrossfaceError(
            f"There is no {RESULTS_FILE} in or under {directory}. Give a run's or a sweep's directory."
        )
    return [file.parent for file in files]
