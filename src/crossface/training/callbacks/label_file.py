"""The callback that writes `pseudo_labels.csv`."""

from pathlib import Path
from typing import cast

from lightning.pytorch import Callback, LightningModule, Trainer

from crossface.labeling.labels import write_labels
from crossface.training.callbacks.history import HistoryCallback
from crossface.training.module import CrossSpectralModule


class LabelFileCallback(Callback):
    """Writes the labels of `history`, which must precede it, to `run_directory` after each epoch."""

    def __init__(self, history: HistoryCallback, run_directory: Path) -> None:
        self.history, self.run_directory = history, run_directory

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            datamodule = cast(CrossSpectralModule, pl_module).datamodule
            labels = list(map(datamodule.selection.expand_labels, self.history.labels))
            write_labels(self.run_directory, datamodule.dataset, labels)
