"""Result presentation: terminal tables, figures, `report.html` and W&B charts."""

from typing import TYPE_CHECKING

from crossface.runtime.lazy_exports import import_attribute

if TYPE_CHECKING:
    from crossface.reporting.curves import plot_roc
    from crossface.reporting.faces import compute_gate_strengths

__all__ = ["compute_gate_strengths", "plot_roc"]

_LAZY_FUNCTIONS = {"compute_gate_strengths": "faces", "plot_roc": "curves"}


def __getattr__(name: str) -> object:
    """Import a function on first access, so that importing a terminal module does not import Matplotlib."""
    return import_attribute(__name__, _LAZY_FUNCTIONS, name)
