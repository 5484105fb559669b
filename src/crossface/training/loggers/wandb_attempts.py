"""The directories that the attempts of a resumed run leave under `wandb/`, and the metrics that each has logged.

`results.json` cannot take the place of `METRICS_FILE`: a killed attempt does not write it.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

METRICS_FILE = "crossface-metrics.jsonl"
FINISHED_FILE = "crossface-finished"

type MetricsRow = tuple[dict[str, float], int | None]  # the arguments of `Logger.log_metrics`


@dataclass(frozen=True)
class Attempt:
    """The `directory` that one call of `wandb.init` has created."""

    directory: Path

    @property
    def is_awaiting_sync(self) -> bool:
        """Whether the attempt was offline, and `wandb sync` has not uploaded it."""
        return self.directory.name.startswith("offline-") and not any(self.directory.glob("*.wandb.synced"))

    @property
    def needs_replay(self) -> bool:
        """Whether it was killed offline. `wandb sync` may fail on such an attempt, and then skips all later ones."""
        was_killed = (self.directory / METRICS_FILE).exists() and not (self.directory / FINISHED_FILE).exists()
        is_empty = not any(file.stat().st_size for file in self.directory.glob("*.wandb"))
        return self.is_awaiting_sync and (was_killed or is_empty)

    def append_row(self, row: MetricsRow) -> None:
        with (self.directory / METRICS_FILE).open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(row) + "\n")

    def read_rows(self) -> list[MetricsRow]:
        """Return the rows of `append_row`, without a last line that a kill left incomplete."""
        file = self.directory / METRICS_FILE
        lines = file.read_text(encoding="utf-8").split("\n")[:-1] if file.exists() else []
        return [(metrics, step) for metrics, step in map(json.loads, lines)]

    def mark_finished(self) -> None:
        (self.directory / FINISHED_FILE).touch()

    def remove(self) -> None:
        shutil.rmtree(self.directory)


def find_attempts(run_directory: Path, run_id: str) -> list[Attempt]:
    """List the attempts of `run_id` under `run_directory`, online or offline, in chronological order."""
    directories = run_directory.glob(f"wandb/*run-*-{run_id}*")
    return [Attempt(path) for path in sorted(directories, key=lambda path: path.name.removeprefix("offline-"))]
