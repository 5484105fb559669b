"""Whitening, hidden factor analysis and LDA in sequence."""

import torch
from torch import Tensor

from crossface.subspace.factors import HiddenFactorAnalysis
from crossface.subspace.linear import CenteredFeatures, Stage
from crossface.subspace.scatter import Discriminant, PairWhitening


class Cascade(Stage):
    """One cascaded subspace of Chen and Ross, with its stages multiplied into one matrix.

    Args:
        components: The output size of the initial PCA, which runs with or without whitening; None keeps all axes.
        whitening: Whether to apply `PairWhitening`.
        shrinkage: The `shrinkage` of `PairWhitening`.
        hfa: Whether to apply `HiddenFactorAnalysis`.
        identity_factors: The maximum output size of HFA and of LDA.
        spectrum_factors: The maximum number of HFA's spectrum factors.
        lda: Whether to apply `Discriminant`.

    Attributes:
        stages_: The fitted stages that are enabled.
    """

    def __init__(
        self,
        components: int | None = 400,
        whitening: bool = True,
        shrinkage: float = 1.0,
        hfa: bool = True,
        identity_factors: int = 100,
        spectrum_factors: int = 3,
        lda: bool = True,
    ) -> None:
        self.components, self.whitening, self.shrinkage = components, whitening, shrinkage
        self.hfa, self.identity_factors, self.spectrum_factors = hfa, identity_factors, spectrum_factors
        self.lda = lda

    def _compute_weights(self, centered: CenteredFeatures) -> Tensor:
        optional_stages = [
            (self.whitening, PairWhitening(shrinkage=self.shrinkage)),
            (self.hfa, HiddenFactorAnalysis(self.identity_factors, self.spectrum_factors)),
            (self.lda, Discriminant(self.identity_factors)),
        ]
        self.stages_ = [stage for enabled, stage in optional_stages if enabled]
        matrices = []
        if self.components or self.whitening or not self.hfa:  # HFA alone needs no reduction
            matrices.append(centered.compute_span(self.components))
        for stage in self.stages_:
            centered = centered.project(matrices[-1]) if matrices else centered
            mean = torch.zeros_like(centered.cell_sums[0, 0])
            matrices.append(torch.from_numpy(stage.fit_centered(centered, mean).weights_))
        return torch.linalg.multi_dot(matrices) if len(matrices) > 1 else matrices[0]
