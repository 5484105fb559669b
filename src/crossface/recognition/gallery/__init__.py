"""Galleries of enrolled subjects: their file, and identification against them."""

from crossface.recognition.gallery.gallery import Candidate, Gallery

__all__ = ["Candidate", "Gallery"]
