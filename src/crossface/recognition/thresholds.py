"""The public path of `Threshold`."""

from crossface.recognition.decisions.thresholds import Threshold

__all__ = ["Threshold"]
