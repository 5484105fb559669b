"""Application of trained models to a dataset's rows: crops, templates and protocol scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from crossface.data import Dataset, Protocol
from crossface.data.cache.crops import Crops, cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.data.samples import Rows
from crossface.evaluation.protocols import Comparison, Matrix, Pooling, compare_protocols, embed_rows, get_protocol_rows
from crossface.evaluation.units import Unit
from crossface.recognition.calibration.threshold_fit import MAX_CROP_COUNT, calibrate_decisions
from crossface.recognition.fusion import Fusion
from crossface.recognition.model import Model, compute_scores
from crossface.recognition.templates import Templates


@dataclass
class Scorer:
    """Scores a dataset with one model or a fusion. It caches templates, so create a new one after a model changes.

    Attributes:
        dataset: The dataset whose rows are scored.
        models: The models; several are fused.
        shares: Fusion weights, one per model; equal by default.
        crop_cache: Cached crops by crop config.
        last_result: The most recently embedded rows and their templates.
    """

    dataset: Dataset
    models: list[Model]
    shares: list[float] | None = None
    crop_cache: dict[CropConfig, Crops] = field(default_factory=dict)
    last_result: tuple[Rows, Matrix] | None = None

    def get_crops(self, model: Model, rows: Rows) -> Crops:
        """Return crops for `model` that include the dataset's `rows`, computing them if they are not cached."""
        if model.crop not in self.crop_cache or not np.isin(rows, self.crop_cache[model.crop].rows).all():
            self.crop_cache = self.crop_cache | {model.crop: cache_crops(self.dataset, rows, model.crop)}
        return self.crop_cache[model.crop]

    def compute_templates(self, rows: Rows) -> Matrix:
        """Return the (rows, template_size) templates of the dataset's `rows`, which must be ascending."""
        if self.last_result is not None and np.isin(rows, self.last_result[0]).all():
            return self.last_result[1][self.last_result[0].searchsorted(rows)]
        parts = [
            embed_rows(model, self.dataset, self.get_crops(model, rows), rows, "Evaluating") for model in self.models
        ]
        self.last_result = rows, Fusion(self.models, self.shares).concatenate(parts)
        return self.last_result[1]

    def calibrate_decisions(self, rows: Rows) -> None:
        """Fit the decisions of the only model to the dataset's labeled `rows`, which must be ascending."""
        (model,), table, vectors = self.models, self.dataset.table.iloc[rows], self.compute_templates(rows)
        crops = self.get_crops(model, rows)
        batches = np.array_split(np.arange(len(rows)), len(rows) // model.batch_size + 1)
        facts = [model.compute_facts(crops[rows[batch]], table["spectrum"].iloc[batch]) for batch in batches]
        sample = np.sort(np.random.default_rng(0).permutation(len(rows))[:MAX_CROP_COUNT])
        sampled_crops = dict(zip(sample.tolist(), crops[rows[sample]], strict=True))
        calibrate_decisions(model, Templates(vectors, np.concatenate(facts)), table["subject"], sampled_crops)

    def compare(self, protocols: Sequence[Protocol], pooling: Pooling, unit: Unit = "image") -> Iterator[Comparison]:
        """Return an iterator with one comparison for each of `protocols`; see `compare_protocols`."""
        templates = self.compute_templates(get_protocol_rows(protocols))
        return compare_protocols(compute_scores, templates, self.dataset, protocols, pooling, unit)
