"""Writing and verifying `checkpoints/last.ckpt`."""

from contextlib import nullcontext
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from crossface.errors import CrossfaceError, check_format_version
from crossface.runtime.files import create_private_directory, write_atomically
from crossface.training.callbacks.history import HistoryCallback

CHECKPOINT_FILE = Path("checkpoints/last.ckpt")
FORMAT_VERSION = 1  # also that of a checkpoint with no `format_version`


class CheckpointCallback(Checkpoint):
    """Replaces the checkpoint in `run_directory` after each epoch.

    Lightning's `ModelCheckpoint` does not sync the file before it replaces the previous one.
    """

    def __init__(self, run_directory: Path) -> None:
        self.file = run_directory / CHECKPOINT_FILE

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.is_global_zero:  # checkpoints hold embeddings, including those of a user's callback
            create_private_directory(self.file.parent)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with write_atomically(self.file) if trainer.is_global_zero else nullcontext(self.file) as file:
            trainer.save_checkpoint(file, weights_only=False)  # other ranks only wait for rank 0

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = FORMAT_VERSION


def find_checkpoint(run_directory: Path) -> Path | None:
    """Return the checkpoint in `run_directory`, or None if no epoch has finished.

    Raises:
        CrossfaceError: The file is damaged, is not crossface's, or has a newer format.
    """
    if not (file := run_directory / CHECKPOINT_FILE).is_file():
        return None
    try:
        with ZipFile(file) as archive:  # torch does not verify the checksums
            if archive.testzip():
                raise BadZipFile
        state = torch.load(file, "cpu", weights_only=True, mmap=True)
        version, _ = state.get("format_version", 1), state["callbacks"][HistoryCallback.state_key]
    except (BadZipFile, RuntimeError, UnpicklingError, KeyError, AttributeError) as error:
        raise CrossfaceError(
            f"{file} is damaged, or is not a crossface checkpoint. Restore it, or delete it to train from the start."
        ) from error
    check_format_version(file, version, FORMAT_VERSION)
    return file
