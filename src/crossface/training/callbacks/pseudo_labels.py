"""The callback that computes each epoch's labels and resets the memory bank to them."""

import logging
import time
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from crossface.clustering.dbscan import NOISE
from crossface.data.samples import Rows
from crossface.errors import CrossfaceError
from crossface.labeling.annotations import encode_training_subjects
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.labeling.frame_selection import FrameSelection
from crossface.labeling.label_statistics import compute_label_statistics
from crossface.labeling.labels import Labeler, build_labeler
from crossface.labeling.pseudo_labels import MIN_IDENTITY_COUNT, Labeling
from crossface.training.losses.memory_bank import BankState
from crossface.training.module import CrossSpectralModule

log = logging.getLogger(__name__)


class PseudoLabelCallback(Callback):
    """Before each epoch: embed the selected images, label them, and reset the memory bank to the labels' centroids.

    Lightning builds an epoch's loader before `on_train_epoch_start`, and skips that hook on some resumes. So the
    DataModule calls `prepare_epoch` as it builds the loader, which is after the last epoch's checkpoint.

    Args:
        labeler: From `build_labeler`. By default, the default recipe's clustering, which reads no subjects.
        collapse_guard: The fraction of identities whose loss in one refresh discards that refresh's labels.
            With None, labels are never discarded, and fewer than two identities are an error.
        seed: Seeds each epoch's sampling, augmentation and dropout.

    Attributes:
        statistics: The latest refresh's entries of an epoch record, such as `epoch`, `clusters` and `coverage`.
    """

    state_key = "Refresh"  # stored in checkpoints
    labeler: Labeler
    _selection: FrameSelection

    def __init__(self, labeler: Labeler | None = None, collapse_guard: float | None = 1.0, seed: int = 0) -> None:
        self._given_labeler, self.collapse_guard, self.seed = labeler, collapse_guard, seed
        self.statistics: dict[str, Any] = {}
        self._labels: Rows | None = None
        self._epoch, self._sampler_seed, self._is_bank_ready = 0, 0, False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # The batches depend on the labels.
        trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
        module = cast(CrossSpectralModule, pl_module)
        (datamodule := module.datamodule).connect(self, module.model.crop)
        if self._labels is None or (stage == "fit" and trainer.global_step == 0):  # a checkpoint is loaded later
            labeler = self._given_labeler or build_labeler(datamodule.dataset)
            self._selection = datamodule.select_frames(labeler.annotations)
            self.labeler, self._labels = labeler.select_images(self._selection), None
        datamodule.set_selection(self._selection)
        self._is_bank_ready = False

    def get_labels(self, trainer: Trainer) -> Rows:
        """Return the latest label of each selected image (-1 for none), refreshing first if there are none yet."""
        if self._labels is None:
            self._refresh_labels(trainer)
        return cast(Rows, self._labels)

    def prepare_epoch(self, trainer: Trainer) -> tuple[Rows, Rows, int]:
        """Refresh the labels once for the coming epoch.

        Returns:
            The labels, the indices of the images that the epoch may sample, and the seed of its sampler.

        Raises:
            CrossfaceError: Fewer than two identities were found, and there are no earlier labels to keep.
        """
        is_current = self._is_bank_ready and self._epoch == _get_epoch_number(trainer)
        if not is_current and not trainer.fit_loop.done:
            self._refresh_labels(trainer)
        labels, module = self.get_labels(trainer), cast(CrossSpectralModule, trainer.lightning_module)
        return labels, module.select_trained_images(labels), self._sampler_seed

    def state_dict(self) -> dict[str, Any]:
        if self._labels is None:
            return {}
        selection = {"selection": digest} if (digest := self._selection.compute_digest()) else {}
        return {
            "epoch": self._epoch,
            "labels": torch.from_numpy(self._labels),
            **selection,
            **self.labeler.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("selection") != self._selection.compute_digest():
            raise CrossfaceError(
                "The checkpoint was trained on another selection of the training images. Restore the images, their "
                "clip column and the selection.* keys (frames_per_group is null if it had none), or start a new run."
            )
        self._epoch, self._labels = state_dict["epoch"], state_dict["labels"].numpy()
        self.labeler.load_state_dict(state_dict)

    def _refresh_labels(self, trainer: Trainer) -> None:
        module, self._epoch = cast(CrossSpectralModule, trainer.lightning_module), _get_epoch_number(trainer)
        images = module.embed_training_images(f"Epoch {self._epoch}: embedding")
        result = self._compute_labels(module, images) if trainer.is_global_zero else None
        self._labels, bank_state, self.statistics = trainer.strategy.broadcast(cast(Any, result))
        module.bank.set_state(bank_state, module.device)
        self._is_bank_ready = True

        # Seeds that depend on the epoch alone give a resumed run the samples of an uninterrupted one.
        seeds = np.random.SeedSequence([self.seed, self._epoch]).generate_state(3).tolist()
        self._sampler_seed, augmentation_seed, dropout_seed = seeds
        module.generator.manual_seed(augmentation_seed)
        torch.manual_seed(dropout_seed + trainer.global_rank)

    def _compute_labels(
        self, module: CrossSpectralModule, images: EmbeddedImages
    ) -> tuple[Rows, BankState, dict[str, Any]]:
        image_count, start, datamodule = len(images.spectra), time.perf_counter(), module.datamodule
        previous = np.full(image_count, NOISE) if self._labels is None else self._labels
        labeling = self.labeler(images)
        if has_collapsed := self._check_collapse(labeling.identity_count, int(previous.max()) + 1):
            labeling = Labeling(previous, labeling.radii, labeling.cluster_counts)
        bank_state = module.compute_bank_state(images, labeling.labels)
        subjects = encode_training_subjects(datamodule.dataset)[self._selection.indices]
        statistics = {
            "epoch": self._epoch,
            **compute_label_statistics(labeling, previous, subjects),
            "kept_labels": has_collapsed,
            "embed_images_per_s": image_count / images.seconds,
            "refresh_seconds": images.seconds + time.perf_counter() - start,
        }
        return labeling.labels, bank_state, statistics

    def _check_collapse(self, identity_count: int, previous_count: int) -> bool:
        """Return whether to keep the previous labels. Raises CrossfaceError if neither set is usable."""
        guard = self.collapse_guard
        is_within_guard = guard is None or previous_count - identity_count < guard * previous_count
        if identity_count >= MIN_IDENTITY_COUNT and is_within_guard:
            return False
        if not previous_count:
            raise CrossfaceError(
                f"Nothing to train on: {identity_count} identities were linked across the spectra, and training needs "
                f"{MIN_IDENTITY_COUNT}. Check that several people appear in both, or lower clustering.min_samples."
            )
        event = (
            f"Epoch {self._epoch}: the refresh collapsed from {previous_count} linked identities to {identity_count}"
        )
        if guard is None:
            raise CrossfaceError(f"{event}. Turn on clustering.follow_radius or clustering.collapse_guard.")
        log.warning("%s; keeping the previous labels (clustering.collapse_guard=%g).", event, guard)
        return True


def _get_epoch_number(trainer: Trainer) -> int:
    """Return the coming epoch's number, from 1. `current_epoch` lags by one when a resumed fit builds its loader."""
    return trainer.fit_loop.epoch_progress.current.processed + 1  # type: ignore[attr-defined]
