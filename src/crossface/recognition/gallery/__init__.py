"""Galleries of enrolled subjects: their file, and identification against them."""

from functools import partial
from typing import TYPE_CHECKING

from crossface.runtime.lazy_exports import import_attribute

if TYPE_CHECKING:
    from crossface.recognition.gallery.gallery import Candidate, Gallery

__all__ = ["Candidate", "Gallery"]

# Lazy, so that `crossface people` and `remove` can import `gallery_file` without torch.
__getattr__ = partial(import_attribute, __name__, dict.fromkeys(__all__, "gallery"))
