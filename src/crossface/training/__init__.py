"""The Lightning components: a module, a DataModule, and the callback that refreshes the labels before each epoch."""

from crossface.labeling.labels import build_labeler
from crossface.training.callbacks.pseudo_labels import PseudoLabelCallback
from crossface.training.datamodule import CrossSpectralDataModule
from crossface.training.frozen_visible import FrozenVisibleModule
from crossface.training.initialization import build_model
from crossface.training.module import CrossSpectralModule

__all__ = [
    "CrossSpectralDataModule",
    "CrossSpectralModule",
    "FrozenVisibleModule",
    "PseudoLabelCallback",
    "build_labeler",
    "build_model",
]
