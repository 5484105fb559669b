"""`method=cascade`, `rs_pls` and `rs_cca`: one fit, to the subjects or to a network's pseudo-labels."""

import logging
import time
from typing import cast

import numpy as np
import pandas as pd

from crossface.clustering.dbscan import NOISE
from crossface.data.cache.crops import Crops, cache_crops
from crossface.data.faces.head_pose import estimate_yaws
from crossface.data.samples import Rows
from crossface.data.spectra import is_cross_spectral
from crossface.errors import CrossfaceError
from crossface.labeling.annotations import encode_training_subjects
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.labeling.label_statistics import compute_label_statistics
from crossface.labeling.labels import build_labeler, write_labels
from crossface.labeling.pseudo_labels import MIN_IDENTITY_COUNT, Labeling
from crossface.pipelines.job import Job
from crossface.recognition.heads.feature_maps import MapLayout
from crossface.recognition.network_model import NetworkModel
from crossface.recognition.subspace_model import SubspaceModel
from crossface.recognition.training_data import record_training_data
from crossface.runtime.hardware import require_memory
from crossface.runtime.progress import create_progress_bar
from crossface.subspace.images import LazyImages
from crossface.training.embeddings import embed_images
from crossface.training.loggers.factory import log_values

log = logging.getLogger(__name__)


def fit_subspaces(job: Job) -> tuple[SubspaceModel, Crops]:
    """Fit the subspace method of `job`, and return the model and the crops of all used rows.

    Raises:
        CrossfaceError: The patches do not fit the crop, the fit exceeds the memory, or too few subjects are paired.
    """
    config, dataset, rows = job.config, job.dataset, job.dataset.get_split_rows("train")
    model = SubspaceModel(config.method, config.crop, config.model_dump(), config.seed)
    ensemble = model.ensemble
    _require_fit_memory(model, len(rows), 0)  # a lower bound, before labeling crops and embeds the images

    labeling = _label_images(job, rows)
    is_labeled = labeling.labels != NOISE
    labels, spectra = labeling.labels[is_labeled], dataset.table["spectrum"].iloc[rows[is_labeled]].to_numpy(str)
    paired_count = int(is_cross_spectral(pd.DataFrame({"spectrum": spectra, "label": labels}), "label").sum())
    if paired_count < MIN_IDENTITY_COUNT:
        raise CrossfaceError(
            f"method={config.method} needs at least {MIN_IDENTITY_COUNT} training people with both visible and "
            f"infrared images, and the data has {paired_count}. Give a person the same subject in every spectrum."
        )
    _require_fit_memory(model, len(labels), labeling.identity_count * len(np.unique(spectra)))
    crops = job.cache_training_crops(rows[is_labeled], model.crop)
    labeled_rows = rows[is_labeled]
    images = LazyImages((len(labels), *model.crop.shape), lambda indices: crops[labeled_rows[indices]][..., 0])

    counts = len(labels), len(rows), labeling.identity_count
    log.info("Fitting to %d of %d images, of %d identities, in %s", *counts, job.run_directory)
    start, subspace_count = time.perf_counter(), len(ensemble.build_channels()) * ensemble.count
    with create_progress_bar(
        "Fitting", subspace_count, "subspaces", config.trainer.enable_progress_bar
    ) as progress_bar:
        ensemble.fit(images, labels, spectra, progress_bar.update)
    model.training_data = [record_training_data(dataset, crops)]
    record = compute_label_statistics(labeling, np.full(len(rows), NOISE), encode_training_subjects(dataset))
    record["seconds"] = time.perf_counter() - start
    if job.validation_protocols and config.trainer.has_validation:
        comparisons = job.compare_protocols(job.create_scorer([model], crops), job.validation_protocols)
        record["val"] = next(comparisons).compute_metrics()
    job.recorder.add(fit=record, device="cpu")
    log_values(job.logger, {"fit": record})
    return model, crops


def _require_fit_memory(model: SubspaceModel, image_count: int, cell_count: int) -> None:
    try:
        required_bytes = model.ensemble.estimate_memory(image_count, *model.crop.shape, cell_count)
    except ValueError as error:
        raise CrossfaceError(f"{error} Change crop.size, or subspace.patch_size, stride or patches.") from error
    require_memory(required_bytes, f"Fitting to {image_count:,} images", "subspace.count or subspace.patches")


def _label_images(job: Job, rows: Rows) -> Labeling:
    """Return the subjects or, with `mode=unsupervised`, the labels of the next epoch of the network of `weights=`."""
    config = job.config
    labeler = build_labeler(
        job.dataset, config.mode, config.clustering, config.clusterer, config.matcher, config.labeler
    )
    if config.mode == "supervised":
        if blank_count := int(np.sum(labeler.annotations.subjects == NOISE)):
            log.warning("Training images without a subject are left out (%d).", blank_count)
        return Labeling(labeler.annotations.subjects)
    network = cast(NetworkModel, job.initial_models[0])
    crops, spectra = cache_crops(job.dataset, rows, network.crop), job.dataset.table["spectrum"].to_numpy(str)[rows]
    embeddings = embed_images(network, crops, rows, spectra, "Labeling")
    layout = MapLayout(network.network.map_shapes, True)
    images = EmbeddedImages(embeddings, layout, spectra, estimate_yaws(job.dataset.table.iloc[rows]))
    labeling = labeler(images)
    if labeling.identity_count < MIN_IDENTITY_COUNT:
        raise CrossfaceError(
            f"The network of weights= links {labeling.identity_count} identities across the spectra, and fitting "
            f"needs {MIN_IDENTITY_COUNT}. Train it on this data first, or lower clustering.min_samples."
        )
    write_labels(job.run_directory, job.dataset, [labeling.labels])
    return labeling
