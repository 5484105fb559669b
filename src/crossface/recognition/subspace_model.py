"""The `Model` implementation for a random-subspace ensemble. It runs on the CPU."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.data.faces.alignment import CropConfig
from crossface.data.spectra import VISIBLE
from crossface.recognition.model import Model
from crossface.recognition.templates import Vectors
from crossface.subspace import Cascade, PairedCCA, PairedPLS, RandomSubspaces
from crossface.subspace.config import BaselineConfig, CascadeConfig, SubspaceConfig
from crossface.subspace.ensemble import Subspaces
from crossface.subspace.linear import Learner
from crossface.validation import ConfigModel

# Method name -> (learner class, config key, config class).
METHODS: dict[str, tuple[type[Learner], str, type[ConfigModel]]] = {
    "cascade": (Cascade, "cascade", CascadeConfig),
    "rs_pls": (PairedPLS, "baseline", BaselineConfig),
    "rs_cca": (PairedCCA, "baseline", BaselineConfig),
}


class SubspaceModel(Model):
    """A random-subspace ensemble as a matcher. `ensemble` is unfitted after construction.

    Args:
        method: A key of `METHODS`.
        crop: How the inputs are cropped.
        config: Holds the `subspace` section and the section that `METHODS` names for `method`.
        seed: The ensemble's `random_state`.
    """

    def __init__(self, method: str, crop: CropConfig, config: dict[str, Any], seed: int = 0) -> None:
        learner, key, config_class = METHODS[method]
        self.method, self.crop = method, crop
        self.configs = {"subspace": SubspaceConfig(**config["subspace"]), key: config_class(**config[key])}
        self.ensemble = RandomSubspaces(
            learner(**dict(self.configs[key])), **dict(self.configs["subspace"]), random_state=seed
        )

    @property
    def template_size(self) -> int:
        return sum(
            len(subspaces.patches) * subspaces.weights.shape[3] for subspaces in self.ensemble.subspaces_.values()
        )

    @property
    def batch_size(self) -> int:
        return 128

    @property
    def mean_cohort_spread(self) -> float:
        cohort = self.ensemble.cohort_
        return 0.0 if cohort is None else float((cohort.T @ cohort).square().sum()) / len(cohort)

    @property
    def description(self) -> str:
        ensemble = self.ensemble
        filters, descriptors = (", ".join(names).upper() for names in (ensemble.filters, ensemble.descriptors))
        return f"{self.method}, {ensemble.count} subspaces for each of {filters} with {descriptors}"

    def embed_crops(self, crops: NDArray[np.uint8], spectrum: str) -> Vectors:
        """See `Model.embed_crops`. Only the first channel of `crops` is used."""
        return self.ensemble.transform(crops[..., 0], spectrum)

    def embed_uncentered(self, crops: NDArray[np.uint8], spectrum: str) -> Tensor:
        """See `Model.embed_uncentered`. A row concatenates the outputs of all subspaces."""
        return torch.cat([output.flatten(1) for output in self.ensemble.iter_outputs(crops[..., 0], spectrum)], dim=1)

    def recenter(self, means: Mapping[str, Tensor]) -> Self:
        """See `Model.recenter`. The infrared spectra share one offset, which their `means` shift by their average."""
        sides = [[mean for name, mean in means.items() if (name != VISIBLE) == infrared] for infrared in (False, True)]
        shifts = torch.stack([torch.stack(side or [torch.zeros(self.template_size)]).mean(0) for side in sides])
        header, tensors = self.serialize()
        names = [f"{name}.offsets" for name in self.ensemble.build_channels()]
        for name, shift in zip(names, shifts.split([tensors[name][0].numel() for name in names], dim=1), strict=True):
            tensors[name] = tensors[name] - shift.reshape(2, *tensors[name].shape[1:])
        model = self.deserialize(header | {"method": self.method}, tensors, self.crop)
        model.camera, model.training_data = self.camera, self.training_data
        return model

    def serialize(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """See `Model.serialize`. Tensors are named `<channel>.<field>`, and `cohort`."""
        fitted, cohort = self.ensemble.subspaces_, self.ensemble.cohort_
        tensors = {
            f"{name}.{part}": tensor for name, subspaces in fitted.items() for part, tensor in vars(subspaces).items()
        }
        header = {key: config.model_dump(mode="json") for key, config in self.configs.items()}
        return header, tensors | ({} if cohort is None else {"cohort": cohort})

    @classmethod
    def deserialize(cls, header: dict[str, Any], tensors: dict[str, Tensor], crop: CropConfig) -> Self:
        """Build a fitted model from `header`, `tensors` and `crop`, and embed a blank crop to check the shapes."""
        model = cls(header["method"], crop, header)
        ensemble = model.ensemble
        ensemble.image_shape_, ensemble.cohort_ = crop.shape, tensors["cohort"] if ensemble.cohort else None
        ensemble.subspaces_ = {
            name: Subspaces(*(tensors[f"{name}.{part}"] for part in ("patches", "weights", "offsets")))
            for name in ensemble.build_channels()
        }
        model.embed_crops(np.zeros((1, *crop.shape, 3), np.uint8), VISIBLE)
        return model
