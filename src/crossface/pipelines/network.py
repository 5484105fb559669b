"""`method=mpa`: building the Lightning components from the config's sections, and fitting them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from pydantic import ValidationError

from crossface.config.instantiation import get_optimizer_class, instantiate_callbacks, instantiate_scheduler
from crossface.config.job_spec import JobSpec
from crossface.config.schema import RunConfig, validate_config
from crossface.data import load_dataset
from crossface.data.cache.crops import Crops, cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.errors import CrossfaceError
from crossface.labeling.annotations import Annotations
from crossface.labeling.frame_selection import FrameSelection, log_selection, select_frames
from crossface.labeling.labels import write_labels
from crossface.pipelines.identities import summarize_identities, write_identities
from crossface.pipelines.job import Job, screen_dataset
from crossface.pipelines.weights import load_weights
from crossface.plugins import BUILT_IN, create_from_config, import_plugins
from crossface.recognition.model import Model
from crossface.recognition.network_model import NetworkModel
from crossface.runs.recorder import ResultRecorder
from crossface.runtime.hardware import configure_allocator
from crossface.training import (
    CrossSpectralDataModule,
    CrossSpectralModule,
    FrozenVisibleModule,
    PseudoLabelCallback,
    build_labeler,
    build_model,
)
from crossface.training.callbacks.before_training import BeforeTrainingCallback
from crossface.training.callbacks.checkpoint import CheckpointCallback, find_checkpoint
from crossface.training.callbacks.epoch_logging import EpochLoggingCallback
from crossface.training.callbacks.history import HistoryCallback
from crossface.training.callbacks.identity_review import IdentityReviewCallback
from crossface.training.callbacks.label_file import LabelFileCallback
from crossface.training.callbacks.progress import ProgressCallback
from crossface.training.loggers.factory import log_values
from crossface.training.losses.objective import create_weighted_losses
from crossface.training.processes import start_workers
from crossface.training.trainer import TrainerConfig, build_trainer, is_worker_process, run_fit

if TYPE_CHECKING:
    from lightning.pytorch import Callback

log = logging.getLogger(__name__)


def train_network(job: Job, callbacks: Sequence[Callback]) -> tuple[NetworkModel, Crops]:
    """Train the network of `job` with the user's `callbacks`, and return the model and the crops of all used rows."""
    config, dataset, directory = job.config, job.dataset, job.run_directory
    labeler = build_labeler(dataset, config.mode, config.clustering, config.clusterer, config.matcher, config.labeler)
    module = _build_module(config, job.initial_models)
    sampler = None if config.sampler == BUILT_IN else create_from_config("sampler", config.sampler)
    user_callbacks = [*instantiate_callbacks(config.callbacks), *callbacks]
    _check_monitors(job, [*user_callbacks, module.scheduler])
    selection, crops = _select_and_crop(job, labeler.annotations, module.model.crop)
    datamodule = CrossSpectralDataModule(
        dataset, config.optimizer, sampler, config.evaluation.pooling, crops, config.evaluation.unit, selection
    )

    def score_model(model: Model) -> dict[str, Any]:
        comparisons = job.compare_protocols(job.create_scorer([model], crops), job.protocols)
        return {comparison.name: comparison.compute_metrics() for comparison in comparisons}

    initial_validation: dict[str, Any] = {}
    label_callback = PseudoLabelCallback(labeler, config.clustering.collapse_guard, config.seed)
    history, review_callback = HistoryCallback(label_callback), IdentityReviewCallback(label_callback)
    before_training = BeforeTrainingCallback(score_model)
    all_callbacks = [
        label_callback,
        *([review_callback] if config.mode != "supervised" else []),
        *([before_training] if config.evaluation.before_training else []),
        *([ProgressCallback()] if config.trainer.enable_progress_bar else []),
        history,
        EpochLoggingCallback(history),
        LabelFileCallback(history, directory),
        *user_callbacks,
        CheckpointCallback(directory),
    ]
    trainer_config = config.trainer.model_copy(update={"limit_train_batches": 0} if config.freeze_network else {})
    trainer, device = build_trainer(trainer_config, directory, all_callbacks, job.logger), config.trainer.get_device()
    job.recorder.add(device=device.type, precision=trainer.precision)
    if trainer.is_global_zero:
        log_selection(selection)
        devices = f"{trainer.world_size} x {device.type}" if trainer.world_size > 1 else device
        log.info("Training on %d images (%s, %s), in %s", len(datamodule.rows), devices, trainer.precision, directory)
    if not (config.trainer.max_epochs or config.freeze_network):
        module.model.network.to(device)
        module.add_training_records([datamodule.training_record])
        if config.evaluation.before_training:
            job.recorder.add(before_training=score_model(module.model))
        return module.model, crops

    if job.initial_models and job.validation_protocols and trainer.is_global_zero:
        initial_validation["weights"] = datamodule.score_validation(module.model)
    checkpoint = find_checkpoint(directory) if config.resume else None
    try:
        with start_workers(trainer, partial(run_worker, config.model_dump(mode="json"), directory, callbacks)):
            run_fit(trainer, module, datamodule, checkpoint)
    finally:
        job.recorder.add(epochs=history.epochs)
        if before_training.metrics is not None:
            job.recorder.add(before_training=before_training.metrics)
        if before_training.validation_metrics is not None:
            initial_validation["before_training"] = before_training.validation_metrics
        if initial_validation:
            job.recorder.add(initial_validation=initial_validation)
    if not trainer.is_global_zero:
        return module.model, crops
    labels = selection.expand_labels(label_callback.get_labels(trainer))
    if config.freeze_network:
        job.recorder.add(fit=label_callback.statistics)
        log_values(job.logger, {"fit": label_callback.statistics})
        write_labels(directory, dataset, [labels])
    if review := review_callback.review:
        job.recorder.add(identities=summarize_identities(dataset, labels, review, selection.indices))
        write_identities(directory, dataset, labels, review, uses_subjects=config.mode == "semi_supervised")
    return module.model, crops


def is_worker(spec: JobSpec) -> bool:
    """Return whether an external launcher started this process as a rank above 0 of `spec`."""
    with suppress(CrossfaceError, ValidationError, KeyError):  # `open_job` records an invalid config
        return is_worker_process(TrainerConfig(**spec.values["trainer"]))
    return False


def run_worker(values: Mapping[str, Any], run_directory: Path, callbacks: Sequence[Callback]) -> None:
    """Take part in the training that the config `values` describe, as a rank above 0. Nothing is written."""
    if (config := validate_config(values)).method == "mpa":
        configure_allocator()
        import_plugins(config.plugins)
        dataset, models = load_dataset(config.data), load_weights(config, "train")
        dataset = screen_dataset(dataset, config, models, "train")
        train_network(Job(run_directory, config, {}, dataset, [], models, None, ResultRecorder()), callbacks)


def _select_and_crop(job: Job, annotations: Annotations, crop: CropConfig) -> tuple[FrameSelection, Crops]:
    """Return the selected training images, and audited crops that include them and all that will be scored."""
    dataset, config, rows = job.dataset, job.config.selection, job.dataset.get_split_rows("train")
    if not config.lazy_crops:
        crops = job.cache_training_crops(rows, crop)
        return select_frames(dataset, config, annotations.clips, annotations.subjects, lambda _: crops), crops
    selection = select_frames(
        dataset, config, annotations.clips, annotations.subjects, partial(cache_crops, dataset, config=crop)
    )
    needs_crop = annotations.clips < 0
    needs_crop[selection.indices] = True
    return selection, job.cache_training_crops(rows[needs_crop], crop, rows[~needs_crop])


def _build_module(config: RunConfig, initial_models: Sequence[Model]) -> CrossSpectralModule:
    if initial_models:
        model = cast(NetworkModel, initial_models[0])
        torch.manual_seed(config.seed)  # for the parameters of a loss
    else:
        model = build_model(
            config.backbone, config.attention, config.crop, config.model.embedding_size, config.seed, config.regions
        )
    is_built_in = config.augmentation == BUILT_IN
    return (FrozenVisibleModule if config.freeze_visible else CrossSpectralModule)(
        model,
        loss=create_from_config("loss", config.loss),
        losses=create_weighted_losses(config.losses),
        bank=config.bank,
        optimizer=config.optimizer,
        optimizer_class=get_optimizer_class(config.optimizer),
        scheduler=instantiate_scheduler(config.scheduler),
        augment=config.augment,
        augmentation=None if is_built_in else create_from_config("augmentation", config.augmentation),
        head=config.head,
        template=config.template,
        template_size=config.model.template_size,
        retain=config.retain if initial_models else None,
    )


def _check_monitors(job: Job, components: Sequence[object]) -> None:
    """Raise CrossfaceError before training if one of `components` monitors a metric that will never be logged."""
    for monitor in filter(None, (getattr(component, "monitor", None) for component in components)):
        if monitor.startswith("val/") and not (job.validation_protocols and job.config.trainer.has_validation):
            raise CrossfaceError(
                f"Monitoring {monitor} needs images whose split is val, and trainer.limit_val_batches other than 0."
            )
