"""`freeze_visible=true`: a copy of the network learns to map infrared images to the frozen visible templates."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from crossface.clustering.clusters import compute_label_means
from crossface.clustering.dbscan import NOISE
from crossface.clustering.points import Indices, View
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.defaults import resolve_section
from crossface.errors import CrossfaceError
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.networks.embedding import EmbeddingNetwork
from crossface.recognition.heads.base import Head
from crossface.recognition.network_model import NetworkModel
from crossface.training.datamodule import Batch
from crossface.training.interpolation import RetainConfig
from crossface.training.losses.memory_bank import BankConfig, BankState
from crossface.training.module import CrossSpectralModule

NO_FITTED_STEPS = {"level": False, "centre": False, "cca": False, "views": False}


class FrozenVisibleModule(CrossSpectralModule):
    """Trains the infrared side of `model`. Its visible templates stay bit-identical, so its galleries stay valid.

    The template head is kept, and the loss is computed on its output: each infrared template is pulled towards the
    mean visible template of its identity.

    Args:
        model: The model to start from. If it has a `visible_network` already, training continues its infrared one.
        **options: Those of `CrossSpectralModule`, less `head`, `template`, `template_size` and `retain.template`.
    """

    def __init__(self, model: NetworkModel, **options: Any) -> None:
        infrared_model = deepcopy(model.select_spectrum(THERMAL))
        template = NO_FITTED_STEPS | {"mirror": model.mirror}
        if (retain := options.get("retain")) is not None:
            options["retain"] = RetainConfig(network=resolve_section(RetainConfig, "retain", retain).network)
        bank = resolve_section(BankConfig, "bank", options.get("bank")).model_copy(update={"frontalize": False})
        options.update(bank=bank, head=None, template=template, template_size=None)
        super().__init__(infrared_model, **options)
        self.uses_views = self.uses_cca = True  # in labeling
        self.visible_model = model.select_spectrum(VISIBLE)  # no submodule, so it is never optimized or checkpointed
        self.model = self._assemble_model(self.interpolation.network)
        self.add_training_records(model.training_data)

    def embed_batch(self, images: Tensor) -> Tensor:
        """Return the input of the template head for infrared `images`."""
        return self._assemble_model(self.network).embed_views(images)

    def compute_bank_inputs(self, embeddings: Tensor, spectrum_indices: Tensor) -> Tensor:
        """Return the unit templates of `embeddings`."""
        if self.visible_model.head is None:
            return embeddings
        names, indices, embeddings = np.unique(self.datamodule.spectrum_names), spectrum_indices.cpu(), embeddings.cpu()
        groups = {str(names[index]): (indices == index).nonzero()[:, 0] for index in indices.unique().tolist()}
        templates = torch.cat([self._apply_head(embeddings[rows], name) for name, rows in groups.items()])
        return templates[torch.cat(list(groups.values())).argsort()].to(self.device)

    def select_trained_images(self, labels: Indices) -> Indices:
        """Return the indices of the infrared images whose identity has a visible image."""
        is_visible = self.datamodule.spectrum_names == VISIBLE
        return np.flatnonzero(~is_visible & (labels != NOISE) & np.isin(labels, labels[is_visible]))

    def compute_bank_state(self, images: EmbeddedImages, labels: Indices) -> BankState:
        """Return a bank of the visible templates alone. An identity without visible images has a zero centroid.

        With `bank.centre`, all spectra lose the visible mean: no later step would remove an offset between them.
        """
        if not len(self.select_trained_images(labels)):
            raise CrossfaceError("freeze_visible=true needs identities with both visible and infrared training images.")
        rows = np.flatnonzero((self.datamodule.spectrum_names == VISIBLE) & (labels != NOISE))
        templates = View(images.embeddings, lambda block: self._apply_head(block, VISIBLE), rows=rows)
        identities, compact_labels = np.unique(labels[rows], return_inverse=True)
        means = compute_label_means(templates, compact_labels)
        visible_mean = means.mean(0, keepdim=True) * self.bank.config.centre
        centroids = means.new_zeros(int(labels.max()) + 1, means.shape[1])
        centroids[torch.from_numpy(identities)] = F.normalize(means - visible_mean)
        spectrum_means = visible_mean.repeat(int(self.datamodule.spectrum_indices.max()) + 1, 1)
        return BankState(centroids, spectrum_means, torch.from_numpy(labels[rows]).bincount(minlength=len(centroids)))

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        """Leave the centroids unchanged: infrared images must not move their own targets."""

    def _apply_head(self, embeddings: Tensor, spectrum: str) -> Tensor:
        head = self.visible_model.head
        with torch.autocast(embeddings.device.type, enabled=False):
            return F.normalize(head(embeddings, spectrum)) if head else embeddings

    def _assemble_model(self, network: EmbeddingNetwork, head: Head | None = None) -> NetworkModel:
        model = super()._assemble_model(network, self.visible_model.head)
        model.visible_network = self.visible_model.network
        return model
