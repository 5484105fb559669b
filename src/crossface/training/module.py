"""The LightningModule: the network, the memory bank, a training step and a validation."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import BatchSizeFinder, LearningRateFinder, StochasticWeightAveraging
from torch import Tensor, nn
from torch.optim import Optimizer

from crossface.clustering.dbscan import NOISE
from crossface.clustering.points import DevicePoints, Indices, View, unwrap_device_points
from crossface.defaults import DEFAULT_RECIPE, Section, read_defaults, resolve_section
from crossface.errors import CrossfaceError
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.networks.embedding import EmbeddingNetwork, convert_crops
from crossface.plugins import create_from_config
from crossface.recognition.heads.base import Head
from crossface.recognition.heads.feature_maps import MapLayout
from crossface.recognition.heads.head_fit import TemplateConfig
from crossface.recognition.network_model import NetworkModel
from crossface.recognition.training_data import TrainingRecord
from crossface.training.augmentation import Augmentation, AugmentConfig, augment_images, sample_parameters
from crossface.training.datamodule import Batch, CrossSpectralDataModule
from crossface.training.device_storage import DeviceCropCache, DeviceEmbeddedImages
from crossface.training.distributed import DistributedContext
from crossface.training.embeddings import embed_images
from crossface.training.graphed_network import GraphedNetwork, can_capture
from crossface.training.initialization import build_model
from crossface.training.interpolation import RetainConfig, WeightInterpolation
from crossface.training.losses.functions import Loss
from crossface.training.losses.memory_bank import BankConfig, BankState, MemoryBank
from crossface.training.losses.objective import LossBatch, Objective
from crossface.training.losses.region_bank import RegionBank
from crossface.training.occluders import cover_surroundings
from crossface.training.optimization import (
    CosineSchedule,
    OptimizerConfig,
    SchedulerSpec,
    build_optimizer,
    group_parameters,
)
from crossface.training.template import TemplateFitter, TemplateSize
from crossface.training.validation_metrics import flatten_validation_metrics

DEFAULT_TEMPLATE_SIZE = read_defaults(DEFAULT_RECIPE)["model"]["template_size"]
OCCLUDED_BATCH_SIZE = 64
UNSUPPORTED_CALLBACKS: dict[type[Callback], str] = {
    StochasticWeightAveraging: "it resets the batch norm statistics. Use WeightAveraging or EMAWeightAveraging",
    LearningRateFinder: "Tuner.lr_find trains without the label refresh. Sweep optimizer.lr, with a new Trainer",
    BatchSizeFinder: "Tuner.scale_batch_size cannot undo a refresh. Set optimizer.batch_size, with a new Trainer",
}


class CrossSpectralModule(LightningModule):
    """Trains a network against a memory bank. It needs a `CrossSpectralDataModule` and a `PseudoLabelCallback`.

    Omitted arguments, and keys omitted from a section, are as in `crossface train`.

    Args:
        model: The model to start from, from `build_model` or `crossface.load`. Training changes its network.
        loss: A function or module, as a `loss` plug-in returns it.
        losses: Further ones, each with its weight in the sum, by the name under which it is logged.
        bank: `bank.*` keys.
        optimizer: `optimizer.*` keys.
        optimizer_class: Replaces the class that `optimizer.name` selects.
        scheduler: Replaces `optimizer.schedule`.
        augment: `augment.*` keys.
        augmentation: Replaces the built-in augmentation that `augment` configures.
        head: The whole `head` section: `name`, and that plug-in's options.
        template: `template.*` keys.
        template_size: `model.template_size`.
        retain: `retain.*` keys, for fine-tuning. By default nothing of `model` is retained.

    Attributes:
        model: After a validation or a fit, the model with a template head for its current weights and labels.
            Its `training_data` records that of the initial model, of a loaded checkpoint and of each DataModule.
        validation_metrics: The metrics of the current weights, or None if they have not been validated.
        cuda_graphs: Whether training steps may replay CUDA graphs. `CudaGraphCallback` sets it.

    Raises:
        CrossfaceError: A value is invalid.
    """

    validation_metrics: dict[str, Any] | None
    _embedded_images: EmbeddedImages | None
    _is_model_current: bool
    _result_weights: Tensor | None = None
    _crop_cache: DeviceCropCache | None = None
    _graphed_network: GraphedNetwork | None = None
    _uses_graphs = cuda_graphs = False

    def __init__(
        self,
        model: NetworkModel | None = None,
        *,
        loss: Loss | None = None,
        losses: Mapping[str, tuple[Loss, float]] | None = None,
        bank: Section[BankConfig] = None,
        optimizer: Section[OptimizerConfig] = None,
        optimizer_class: Callable[..., Optimizer] | None = None,
        scheduler: SchedulerSpec | None = None,
        augment: Section[AugmentConfig] = None,
        augmentation: Augmentation | None = None,
        head: Mapping[str, Any] | None = None,
        template: Section[TemplateConfig] = None,
        template_size: TemplateSize = DEFAULT_TEMPLATE_SIZE,
        retain: Section[RetainConfig] = None,
    ) -> None:
        super().__init__()
        self.model = model or build_model()
        if self.model.visible_network is not None:
            raise CrossfaceError(
                "The initial model has one network for visible images and one for infrared. Train it with "
                "freeze_visible=true (FrozenVisibleModule in Python), or start from the model that it came from."
            )
        retain = RetainConfig() if retain is None else resolve_section(RetainConfig, "retain", retain)
        template = resolve_section(TemplateConfig, "template", template)
        self.interpolation = WeightInterpolation(self.model.network, retain.network)
        self.template_fitter = TemplateFitter(self.model, template, template_size, retain.template, head)
        self.uses_views, self.uses_cca = template.views, template.cca

        self.network = self.interpolation.trained_network
        loss = create_from_config("loss", read_defaults("loss/cosface")) if loss is None else loss
        bank = resolve_section(BankConfig, "bank", bank)
        self.layout = MapLayout(self.network.map_shapes, template.level)
        self.bank = RegionBank(bank, loss, self.layout) if bank.frontalize else MemoryBank(bank, loss)
        self.objective = Objective(self.bank, losses or {})
        self.augment_config, self.augmentation = resolve_section(AugmentConfig, "augment", augment), augmentation
        self.generator = torch.Generator()
        self.optimizer_config = resolve_section(OptimizerConfig, "optimizer", optimizer)
        self.optimizer_class, self.scheduler = optimizer_class, scheduler
        self._clear_results()

    @property
    def datamodule(self) -> CrossSpectralDataModule:
        """The Trainer's DataModule. Raises CrossfaceError if it is of another class."""
        if not isinstance(datamodule := getattr(self.trainer, "datamodule", None), CrossSpectralDataModule):
            raise CrossfaceError(
                "CrossSpectralModule needs Trainer.fit(module, datamodule=CrossSpectralDataModule(...))."
            )
        return datamodule

    def configure_callbacks(self) -> list[Callback]:
        """Refuse the Trainer's unsupported callbacks before they are set up, and return the built-in schedule."""
        callbacks: list[Callback] = self.trainer.callbacks  # type: ignore[attr-defined]
        for callback_class, reason in UNSUPPORTED_CALLBACKS.items():
            if any(isinstance(callback, callback_class) for callback in callbacks):
                raise CrossfaceError(f"{callback_class.__name__} is not supported: {reason}.")
        is_cosine = self.scheduler is None and self.optimizer_config.schedule == "cosine"
        return [CosineSchedule(self.optimizer_config.lr)] if is_cosine else []

    def setup(self, stage: str) -> None:
        # The schedule goes first, so that a LearningRateMonitor reads the rate of the coming step.
        self.trainer.callbacks.sort(key=lambda callback: not isinstance(callback, CosineSchedule))  # type: ignore[attr-defined]
        self._clear_results()
        self._release_device_memory()

    def teardown(self, stage: str) -> None:
        self._release_device_memory()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_crop_cache": None, "_graphed_network": None}  # neither can be copied

    def forward(self, images: Tensor) -> Tensor:
        """Map (batch, 3, size, size) RGB `images` in [0, 1] to (batch, network.output_size) unit embeddings."""
        return self.network(images)

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`. With `optimizer.freeze_batch_norm`, the backbone's batch norms stay in eval mode."""
        super().train(mode)
        if self.optimizer_config.freeze_batch_norm:
            for layer in chain(self.network.backbone.modules(), self.network.region_backbones.modules()):
                if isinstance(layer, nn.BatchNorm2d):
                    layer.eval()
        return self

    def configure_optimizers(self) -> Any:
        """Return the optimizer of the network's and the loss's parameters, with the scheduler if there is one."""
        groups = group_parameters(self, self.optimizer_config.lr)
        fused = self.device.type == "cuda" and not self.trainer.gradient_clip_val  # Lightning rejects that combination
        optimizer = build_optimizer(groups, self.optimizer_config, self.optimizer_class, fused)
        if self.scheduler is None:
            return optimizer
        try:
            scheduler = self.scheduler.factory(optimizer)
        except (TypeError, ValueError) as error:
            raise CrossfaceError(f"scheduler: {error}") from error
        options = {"interval": self.scheduler.interval, "monitor": self.scheduler.monitor}
        if self.scheduler.monitor:  # the metric exists only after a validation
            options["frequency"] = self.trainer.check_val_every_n_epoch  # type: ignore[assignment]
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **options}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["training_data"] = [record.model_dump_json() for record in self.model.training_data]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.add_training_records(map(TrainingRecord.model_validate_json, checkpoint.get("training_data", [])))

    def on_train_start(self) -> None:
        self._record_datamodule()  # an interrupted fit has changed the weights too

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self._clear_results()
        if not self.network.training:  # embedding sets eval mode
            self.train()
        if batch_idx == 0:
            self._uses_graphs = self._can_use_graphs()
            if self._graphed_network and not (self._uses_graphs and self._graphed_network.matches_parameters()):
                self._graphed_network = None

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        context, batch_size = DistributedContext.from_trainer(self.trainer), len(batch.labels)
        shard, images = context.get_shard(batch_size), convert_crops(batch.crops, self.device)
        if self.augmentation is None:
            parameters = sample_parameters(batch_size, self.augment_config, self.generator)[shard]
            images = augment_images(images, self.augment_config, parameters)
        else:
            with torch.autocast(self.device.type, enabled=False):
                images = self.augmentation(images)
        spectrum_indices, outputs = batch.spectrum_indices[shard], self.embed_batch(images)
        vectors = self.compute_bank_inputs(outputs, spectrum_indices)
        embeddings = self.bank.center_embeddings(vectors, spectrum_indices, batch.indices[shard])

        def build_loss_batch() -> LossBatch:
            all_outputs, all_embeddings = (context.gather_with_gradient(x, batch_size) for x in (outputs, embeddings))
            maps = [F.normalize(grids[:, 0], dim=(1, 2, 3)) for grids in self.layout.split_grids(all_outputs)]
            facts = batch.labels, batch.spectra, context.gather_rows(images, batch_size), batch.rows
            return LossBatch(maps, all_embeddings, self.bank.centroids, *facts, self.datamodule.dataset.table)

        loss, terms = self.objective(embeddings, batch.labels, batch.spectra, build_loss_batch, context)
        values = {"train/step_loss": loss} | {f"train/{name}_loss": value for name, value in terms.items()}
        self.log_dict(values, batch_size=batch_size, sync_dist=context.world_size > 1)
        return {"loss": loss, "embeddings": context.gather_rows(embeddings.detach(), batch_size)}

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if self.trainer.is_last_batch and self.device.type == "cuda":  # the epoch's duration includes queued kernels
            torch.cuda.synchronize(self.device)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.bank.update_centroids(outputs["embeddings"], batch.labels)

    def validation_step(self, batch: int, batch_idx: int) -> None:
        """Do nothing: `on_validation_batch_end` scores the whole protocol, outside the step's autocast."""

    def on_validation_batch_end(self, outputs: Any, batch: int, batch_idx: int, dataloader_idx: int = 0) -> None:
        if not self.trainer.sanity_checking:  # by the epoch's end, WeightAveraging has taken its weights back
            model = self.fit_template()
            metrics = self.datamodule.score_validation(model) if self.trainer.is_global_zero else {}
            self.validation_metrics = self.trainer.strategy.broadcast(metrics)

    def on_validation_epoch_end(self) -> None:
        if self.validation_metrics is None:
            return
        monitored = {getattr(callback, "monitor", None) for callback in self.trainer.callbacks}  # type: ignore[attr-defined]
        for name, value in flatten_validation_metrics(self.validation_metrics).items():
            if value is None and name in monitored:  # EarlyStopping would take NaN for divergence
                raise CrossfaceError(f"The validation split has too few impostor pairs for {name}. Monitor val/eer.")
            self.log(name, math.nan if value is None else value, sync_dist=self.trainer.world_size > 1)

    def on_fit_end(self) -> None:
        self.to(self.trainer.strategy.root_device)  # Lightning has moved the module to the CPU
        self.datamodule.label_source.get_labels(self.trainer)  # a fit with no step has had no refresh
        self.fit_template()
        self._clear_results()

    def add_training_records(self, records: Iterable[TrainingRecord]) -> None:
        """Append those of `records` that `model.training_data` lacks."""
        existing = self.model.training_data
        self.model.training_data = [*existing, *(record for record in records if record not in existing)]

    def embed_batch(self, images: Tensor) -> Tensor:
        """Return the embeddings of a training batch of `images`."""
        if not (self._uses_graphs and self.network.training and torch.is_grad_enabled()) or images.requires_grad:
            return self(images)
        if self._graphed_network is None:
            self._graphed_network = GraphedNetwork(self.network, images)
        return self._graphed_network(images) if self._graphed_network.accepts_images(images) else self(images)

    def compute_bank_inputs(self, embeddings: Tensor, spectrum_indices: Tensor) -> Tensor:
        """Return the unit vectors that the bank centers, for the result of `embed_batch`."""
        return embeddings

    def select_trained_images(self, labels: Indices) -> Indices:
        """Return the indices of the training images that an epoch with `labels` may sample."""
        return np.flatnonzero(labels != NOISE)

    def compute_bank_state(self, images: EmbeddedImages, labels: Indices) -> BankState:
        """Return the bank of an epoch, from the result of `embed_training_images` and each image's label."""
        if isinstance(self.bank, RegionBank):
            spectrum_names = np.unique(images.spectra).tolist()
            return self.bank.compute_region_state(
                images.compute_cell_means(labels), labels, spectrum_names, images.views
            )
        embeddings = images.embeddings
        if self.template_fitter.config.mirror:  # training sees the unmirrored half alone
            embeddings = DevicePoints(
                View(unwrap_device_points(embeddings), lambda block: block[:, : self.network.output_size] * 2**0.5)
            )
        return self.bank.compute_state(embeddings, labels, self.datamodule.spectrum_indices)

    def embed_training_images(self, description: str) -> EmbeddedImages:
        """Return the embeddings under the current weights, computed at most once between two training steps.

        Every rank must call this. `description` labels the progress bar.
        """
        self._discard_stale_results()
        if self._embedded_images is None:
            self._embedded_images = self._embed_with(self.network, description)
        return self._embedded_images

    @torch.inference_mode(False)
    @torch.no_grad()
    def fit_template(self) -> NetworkModel:
        """Update and return `model` for the current weights and labels. Every rank must call this."""
        self._discard_stale_results()
        if self._is_model_current:
            return self.model
        self.interpolation.update_network()
        network, head, description = self.interpolation.network, None, "Fitting the template"
        if self.template_fitter.has_head:
            labels = self.datamodule.label_source.get_labels(self.trainer)
            is_trained_network = network is self.network
            images = (
                self.embed_training_images(description)
                if is_trained_network
                else self._embed_with(network, description)
            )
            if self.trainer.is_global_zero:
                head = self.template_fitter.fit(images, labels, partial(self._embed_occluded, network))
        self._record_datamodule()
        records, self.model = self.model.training_data, self._assemble_model(network, head)
        self.model.training_data = records
        self.model.camera, self._is_model_current = self.datamodule.dataset.camera, True
        return self.model

    def _record_datamodule(self) -> None:
        if self.trainer.is_global_zero:  # the models of other ranks have no head, and are never saved
            self.add_training_records([self.datamodule.training_record])

    def _assemble_model(self, network: EmbeddingNetwork, head: Head | None = None) -> NetworkModel:
        return NetworkModel(network, self.model.crop, self.template_fitter.config.mirror, head)

    def _embed_with(self, network: EmbeddingNetwork, description: str) -> EmbeddedImages:
        model, datamodule, start = self._assemble_model(network), self.datamodule, time.perf_counter()
        context, spectra = DistributedContext.from_trainer(self.trainer), datamodule.spectrum_names
        if self._crop_cache is None or self._crop_cache.crops is not datamodule.crops:
            self._crop_cache = DeviceCropCache(datamodule.crops, model.device)
        with self.trainer.precision_plugin.forward_context():
            embeddings = embed_images(model, self._crop_cache, datamodule.rows, spectra, description, context)
        images_class = DeviceEmbeddedImages if isinstance(embeddings, DevicePoints) else EmbeddedImages
        seconds = time.perf_counter() - start
        return images_class(embeddings, self.layout, spectra, datamodule.yaws, seconds, self.uses_views, self.uses_cca)

    def _embed_occluded(self, network: EmbeddingNetwork, indices: Indices) -> Tensor:
        """Return the embeddings of the training images `indices` under `cover_surroundings`, with a fixed seed."""
        model, generator, blocks = self._assemble_model(network.eval()), torch.Generator().manual_seed(0), []
        for batch in np.split(
            self.datamodule.rows[indices], range(OCCLUDED_BATCH_SIZE, len(indices), OCCLUDED_BATCH_SIZE)
        ):
            images = cover_surroundings(convert_crops(self.datamodule.crops[batch], model.device), generator)
            with self.trainer.precision_plugin.forward_context():
                blocks.append(model.embed_views(images).cpu())
        return torch.cat(blocks)

    def _can_use_graphs(self) -> bool:
        """Return whether steps may replay CUDA graphs. A subclass might call the network twice in a step."""
        is_plain_step = type(self) is CrossSpectralModule and self.trainer.world_size == 1
        return (
            self.cuda_graphs
            and self.device.type == "cuda"
            and is_plain_step
            and not (torch.is_anomaly_enabled() or self._forward_hooks or self._forward_pre_hooks)
            and can_capture(self.network)
        )

    def _release_device_memory(self) -> None:
        self._crop_cache, self._graphed_network, self._uses_graphs = None, None, False

    def _discard_stale_results(self) -> None:
        """Discard the embeddings and the template if the weights have changed without a step, as by averaging."""
        weights = torch.cat([parameter.detach().flatten() for parameter in self.network.parameters()]).cpu()
        if self._result_weights is None or not torch.equal(weights, self._result_weights):
            self._embedded_images, self._is_model_current, self._result_weights = None, False, weights

    def _clear_results(self) -> None:
        """Discard what was computed from the weights, which are about to change."""
        self._embedded_images, self.validation_metrics, self._is_model_current = None, None, False
