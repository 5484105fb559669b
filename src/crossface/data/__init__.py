"""From files on disk to a sample table, its protocols and aligned crops."""

from typing import TYPE_CHECKING

from crossface.data.samples import Dataset, Protocol
from crossface.runtime.lazy_exports import import_attribute

if TYPE_CHECKING:
    from crossface.data.loading import load_dataset
    from crossface.data.simulated_recordings import write_simulated_recordings

__all__ = ["Dataset", "Protocol", "load_dataset", "write_simulated_recordings"]

_LAZY_FUNCTIONS = {"load_dataset": "loading", "write_simulated_recordings": "simulated_recordings"}


def __getattr__(name: str) -> object:
    """Import a function on first access, so that decoding an image does not import the readers."""
    return import_attribute(__name__, _LAZY_FUNCTIONS, name)
