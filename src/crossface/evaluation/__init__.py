"""Protocol scores, verification and identification metrics, and score files."""

from crossface.evaluation.score_matrix import compute_metrics

__all__ = ["compute_metrics"]
