"""The LightningDataModule: training batches under each epoch's labels, and the validation protocol."""

from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import Tensor

from crossface.data.cache.crops import Crops, cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.data.faces.head_pose import estimate_yaws
from crossface.data.samples import Dataset, Rows
from crossface.data.spectra import VISIBLE
from crossface.defaults import Section, resolve_section
from crossface.errors import CrossfaceError
from crossface.evaluation.protocols import Pooling, get_protocol_rows
from crossface.evaluation.units import Unit
from crossface.labeling.annotations import Annotations
from crossface.labeling.frame_selection import FrameSelection, SelectionConfig, log_selection, select_frames
from crossface.recognition.model import Model
from crossface.recognition.scorer import Scorer
from crossface.recognition.training_data import TrainingRecord, record_training_data
from crossface.runtime.prefetch import PrefetchLoader
from crossface.training.distributed import DistributedContext
from crossface.training.optimization import OptimizerConfig
from crossface.training.sampling import BalancedSampler, Sampler


class LabelSource(Protocol):
    """Supplies the labels of the selected training images. `PseudoLabelCallback` describes the methods."""

    def get_labels(self, trainer: Trainer) -> Rows: ...

    def prepare_epoch(self, trainer: Trainer) -> tuple[Rows, Rows, int]: ...


class Batch(NamedTuple):
    """A training batch. `crops` holds this rank's shard, and the other fields have a value for every image."""

    crops: Tensor  # (shard, size, size, 3) bytes
    labels: Tensor
    spectrum_indices: Tensor  # into the sorted spectrum names
    spectra: Tensor  # 0 for visible, then 1 and up for the infrared spectra
    indices: Tensor  # into the selected training images
    rows: Rows  # into the sample table


class CrossSpectralDataModule(LightningDataModule):
    """Serves a dataset's training images under the labels of the Trainer's `PseudoLabelCallback`.

    Args:
        dataset: From `crossface.data.load_dataset`. Its first validation protocol, if any, is scored after each epoch.
        optimizer: `optimizer.*` keys, of which this uses `batch_size` (over all ranks) and `images_per_identity`.
        sampler: Replaces the built-in `BalancedSampler`.
        pooling: `evaluation.pooling`, for validation.
        crops: The crops of the training and validation rows. By default they are cached on first use.
        unit: `evaluation.unit`, for validation.
        selection: `selection.*` keys, by which a fit selects the frames that it trains on, or a finished selection.

    Attributes:
        selection: The selected training images: all, until a fit starts. `selection.expand_labels` labels the others.
        rows: Their rows of the sample table.
    """

    _label_source: LabelSource | None = None
    _crop: CropConfig
    _crops: Crops | None
    _training_record: TrainingRecord | None

    def __init__(
        self,
        dataset: Dataset,
        optimizer: Section[OptimizerConfig] = None,
        sampler: Sampler | None = None,
        pooling: Pooling = "none",
        crops: Crops | None = None,
        unit: Unit = "image",
        selection: Section[SelectionConfig] | FrameSelection = None,
    ) -> None:
        super().__init__()
        config = resolve_section(OptimizerConfig, "optimizer", optimizer)
        self.dataset, self.pooling, self.unit, self._given_crops = dataset, pooling, unit, crops
        self.batch_size, self.sampler = config.batch_size, sampler or BalancedSampler(config.images_per_identity)
        self.validation_protocols = dataset.get_protocols("val")[:1]
        if isinstance(selection, FrameSelection):
            self._selection_config = None
        else:
            self._selection_config = resolve_section(SelectionConfig, "selection", selection)
            selection = FrameSelection.from_all_images(len(dataset.get_split_rows("train")))
        self.set_selection(selection)

    def connect(self, label_source: LabelSource, crop: CropConfig) -> None:
        """Serve crops of `crop` under the labels of `label_source`, until the next `setup`."""
        self._label_source, self._crop = label_source, crop

    @property
    def label_source(self) -> LabelSource:
        """The argument of `connect`. Raises CrossfaceError if nothing has called it."""
        if self._label_source is None:
            raise CrossfaceError("The Trainer has no labels to train on. Add PseudoLabelCallback() to its callbacks.")
        return self._label_source

    def select_frames(self, annotations: Annotations) -> FrameSelection:
        """Return the given selection, or compute one from the clips and subjects of `annotations`."""
        if (config := self._selection_config) is None:
            return self.selection
        selection = select_frames(self.dataset, config, annotations.clips, annotations.subjects, self._get_crops)
        if cast(Trainer, self.trainer).is_global_zero:
            log_selection(selection)
        return selection

    def set_selection(self, selection: FrameSelection) -> None:
        """Serve only the training images of `selection`."""
        self.selection, self.rows = selection, self.dataset.get_split_rows("train")[selection.indices]
        table, self._crops, self._training_record = self.dataset.table.iloc[self.rows], None, None
        self.spectrum_names, self.yaws = table["spectrum"].to_numpy(str), estimate_yaws(table)
        self.spectrum_indices = np.unique(self.spectrum_names, return_inverse=True)[1]
        self._spectra = np.where(self.spectrum_names == VISIBLE, 0, self.spectrum_indices + 1)

    @property
    def crops(self) -> Crops:
        """The cached crops of the selected and the validation rows, at the crop config of the module's model."""
        if self._crops is None:
            self._crops = self._get_crops(np.r_[self.rows, get_protocol_rows(self.validation_protocols)])
        return self._crops

    @property
    def training_record(self) -> TrainingRecord:
        """The hashes of the training split, including its unselected images. They are computed once for a selection."""
        if self._training_record is None:
            self._training_record = record_training_data(self.dataset, self.crops, self.dataset.get_split_rows("train"))
        return self._training_record

    def setup(self, stage: str) -> None:
        """Turn the Trainer's validation off if the dataset has no validation protocol."""
        self._label_source = None  # Lightning sets up the callbacks next
        if not self.validation_protocols:
            cast(Trainer, self.trainer).limit_val_batches = 0

    def train_dataloader(self) -> PrefetchLoader[Rows, Batch]:
        """Return the next epoch's batches. Lightning calls this before each epoch, which triggers the label refresh.

        Raises:
            CrossfaceError: The Trainer has no `PseudoLabelCallback`, or the sampler returned invalid indices.
        """
        trainer = cast(Trainer, self.trainer)
        labels, labeled, seed = self.label_source.prepare_epoch(trainer)
        identities = np.unique(labels[labeled], return_inverse=True)[1]  # a sampler expects consecutive labels
        order = np.asarray(self.sampler(identities, self.spectrum_names[labeled], np.random.default_rng(seed)))
        if order.ndim != 1 or order.dtype.kind not in "iu" or not np.isin(order, range(len(labeled))).all():
            raise CrossfaceError(f"The sampler must return a sequence of integers from 0 to {len(labeled) - 1}.")
        batches = np.split(labeled[order], range(self.batch_size, len(order), self.batch_size))
        return PrefetchLoader(partial(self._read_batch, trainer, self.crops, labels), batches)

    def val_dataloader(self) -> range:
        """Return one placeholder batch: `score_validation` scores the protocol as a whole."""
        return range(1)

    def score_validation(self, model: Model) -> dict[str, Any]:
        """Return the metrics of `model` on the validation protocol, with the keys of a protocol in `results.json`."""
        scorer = Scorer(self.dataset, [model], None, {model.crop: self.crops})
        return next(scorer.compare(self.validation_protocols, self.pooling, self.unit)).compute_metrics()

    def _get_crops(self, rows: Rows) -> Crops:
        return cache_crops(self.dataset, rows, self._crop) if self._given_crops is None else self._given_crops

    def _read_batch(self, trainer: Trainer, crops: Crops, labels: Rows, indices: Rows) -> Batch:
        shard = indices[DistributedContext.from_trainer(trainer).get_shard(len(indices))]
        arrays = (
            crops[self.rows[shard]],
            labels[indices],
            self.spectrum_indices[indices],
            self._spectra[indices],
            indices,
        )
        tensors = [torch.from_numpy(array) for array in arrays]
        if (device := trainer.strategy.root_device).type == "cuda":
            with torch.cuda.device(device):  # a new thread's current device is GPU 0
                tensors = [tensor.pin_memory() for tensor in tensors]
        return Batch._make([*tensors, self.rows[indices]])
