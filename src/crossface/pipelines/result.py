"""What `crossface.train` and `crossface.evaluate` return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossface.recognition.model import Matcher
from crossface.reporting.diagnostics import list_diagnostics
from crossface.training.validation_metrics import ValidationMetric, flatten_validation_metrics


@dataclass(frozen=True)
class RunResult:
    """A finished job. On a rank above 0 of an externally launched run, only `run_directory` is set.

    Attributes:
        run_directory: Where the job's files are.
        model: The trained or evaluated model, as `crossface.load` returns it.
        results: The entries of `results.json`, apart from `status`.
        objective_metric: The name of `objective`.
        report_file: `report.html`, if it was written.
        has_faces: Whether the report shows faces.
    """

    run_directory: Path
    model: Matcher | None = field(default=None, repr=False)
    results: dict[str, Any] = field(default_factory=dict, repr=False)
    objective_metric: ValidationMetric = "val/eer"
    report_file: Path | None = None
    has_faces: bool = False

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """The metrics of each protocol of `evaluation.split`, such as `metrics["all"]["eer"]`."""
        return self.results.get("protocols", {})

    @property
    def epochs(self) -> list[dict[str, Any]]:
        """Each epoch's record; `pandas.json_normalize` makes a table of them."""
        return self.results.get("epochs", [])

    @property
    def diagnostics(self) -> list[str]:
        """The warnings of the report."""
        return list_diagnostics(self.results) if self.results else []

    @property
    def objective(self) -> float | None:
        """The final model's `objective_metric`, or None if no validation protocol was scored or resolves it."""
        for metrics in self.results.get("validation", {}).values():
            return flatten_validation_metrics(metrics)[self.objective_metric]
        return None
