"""The names under which validation metrics are logged, monitored and optimized."""

from collections.abc import Mapping
from typing import Any, Literal

ValidationMetric = Literal["val/eer", "val/auc", "val/rank1", "val/map", "val/tar_at_far_0.01"]


def flatten_validation_metrics(metrics: Mapping[str, Any]) -> dict[ValidationMetric, float | None]:
    """Name a protocol's `metrics` as they are logged. The TAR is None with fewer than 100 impostor pairs."""
    return {
        "val/eer": metrics["eer"],
        "val/auc": metrics["auc"],
        "val/rank1": metrics["rank1"],
        "val/map": metrics["map"],
        "val/tar_at_far_0.01": metrics["tar_at_far"]["0.01"],
    }
