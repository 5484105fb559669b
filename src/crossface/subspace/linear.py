"""Base classes of the learners: affine maps that are fitted to features labeled by subject and spectrum."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from crossface.data.spectra import SPECTRA, VISIBLE

FLOAT_DTYPES = [np.float64, np.float32]
MIN_RESIDUAL_FRACTION = 1e-10  # with less of its squared norm outside the others' span, a vector is dependent


@dataclass(frozen=True)
class Groups:
    """The subject index and spectrum index of each row, both (rows,). A cell is one subject in one spectrum."""

    subjects: Tensor
    spectra: Tensor

    @classmethod
    def from_labels(cls, y: ArrayLike, spectra: ArrayLike | None) -> Self:
        """Encode the subjects `y` and the `spectra`, both (rows,). If `spectra` is None, there is one spectrum.

        Raises:
            ValueError: If the lengths differ, or `y` has fewer than 2 subjects.
        """
        check_consistent_length(y, spectra)
        subjects = np.unique(y, return_inverse=True)[1]
        if subjects.max() < 1:
            raise ValueError("Fitting needs at least 2 subjects in y, and got 1 class.")
        labels = 0 * subjects if spectra is None else column_or_1d(spectra)
        spectrum_indices = np.unique(labels, return_inverse=True)[1]
        return cls(torch.from_numpy(subjects), torch.from_numpy(spectrum_indices))

    @cached_property
    def cells(self) -> Tensor:
        """The flat cell index of each row, (rows,)."""
        return self.subjects * (self.spectra.max() + 1) + self.spectra

    @cached_property
    def counts(self) -> Tensor:
        """The row count of each cell, (subjects, spectra)."""
        shape = int(self.subjects.max()) + 1, int(self.spectra.max()) + 1
        return self.cells.bincount(minlength=shape[0] * shape[1]).view(shape)


def is_infrared(spectra: ArrayLike | None, row_count: int, required: bool = False) -> NDArray[np.bool_]:
    """Return whether each row is infrared, (row_count,).

    Args:
        spectra: One name for each row, or one for all; None is visible. A manifest's aliases for visible are accepted.
        row_count: The number of rows.
        required: Whether `spectra=None` is an error.

    Raises:
        ValueError: If `spectra` is None and `required`.
    """
    if spectra is None and required:
        raise ValueError("Each side has its own projection, so transform needs the spectra (got spectra=None).")
    names = np.strings.lower(np.asarray(VISIBLE if spectra is None else spectra).astype(str))
    return np.full(row_count, ~np.isin(names, [name for name, spectrum in SPECTRA.items() if spectrum == VISIBLE]))


def compute_principal_axes(rows: Tensor, max_count: int | None = None) -> tuple[Tensor, Tensor]:
    """Compute the exact leading principal axes, omitting those with no variance.

    Args:
        rows: (rows, features); they are not centered here.
        max_count: The maximum number of axes, or None for all.

    Returns:
        The eigenvalues of `rows.T @ rows` in descending order, (axes,), and the axes, (features, axes).
    """
    is_wide = rows.shape[1] > len(rows)
    eigenvalues, axes = compute_leading_eigenpairs(rows @ rows.T if is_wide else rows.T @ rows, max_count)
    return eigenvalues, rows.T @ (axes / eigenvalues.sqrt()) if is_wide else axes


def compute_leading_eigenpairs(gram: Tensor, max_count: int | None) -> tuple[Tensor, Tensor]:
    """Return at most `max_count` nonzero eigenvalues of `gram` in descending order, and their eigenvectors."""
    eigenvalues, axes = torch.linalg.eigh(gram)
    rank = int((eigenvalues > eigenvalues[-1] * 16 * torch.finfo(gram.dtype).eps).sum())
    count = max(min(rank, max_count or rank), 1)
    return eigenvalues[-count:].flip(0).clamp(min=torch.finfo(gram.dtype).tiny), axes[:, -count:].flip(1)


def compute_principal_span(rows: Tensor, max_count: int | None) -> Tensor:
    """Approximate the span of the leading principal axes, for a stage that is invariant to the choice of basis.

    This is randomized PCA with a seeded sketch and one power iteration, which is several times faster than exact PCA.

    Args:
        rows: Centered features, (rows, features).
        max_count: The maximum number of axes, or None for all.

    Returns:
        An orthonormal basis, (features, axes).
    """
    if max_count is not None and (buckets := assign_sketch_buckets(len(rows), rows.shape[1], max_count)) is not None:
        sketch = rows.new_zeros(max_count + 1, rows.shape[1]).index_add_(0, buckets, rows)[1:]  # centered rows sum to 0
        if (basis := orthonormalize_rows(sketch @ rows.T @ rows)) is not None:
            return basis
    return compute_principal_axes(rows, max_count)[1]


def assign_sketch_buckets(row_count: int, feature_count: int, max_count: int) -> Tensor | None:
    """Return each row's bucket, from 0 to `max_count`, for randomized PCA; or None if `max_count` reaches the rank."""
    if max_count >= min(row_count - 1, feature_count):
        return None
    return torch.randperm(row_count, generator=torch.Generator().manual_seed(0)) % (max_count + 1)


def orthonormalize_rows(rows: Tensor) -> Tensor | None:
    """Return an orthonormal basis of the span of `rows`, (features, rows), or None if they are linearly dependent."""
    span = rows.double()
    gram = span @ span.T
    factor, failed = torch.linalg.cholesky_ex(gram)
    if not failed and (factor.diag() ** 2 / gram.diag()).min() > MIN_RESIDUAL_FRACTION:
        return torch.linalg.solve_triangular(factor, span, upper=False).to(rows.dtype).T
    return None


class CenteredFeatures(Protocol):
    """The statistics that a `Stage` needs of labeled features with zero mean."""

    @property
    def groups(self) -> Groups:
        """The labels of the rows."""

    @property
    def cell_sums(self) -> Tensor:
        """The sum of each cell's rows, (subjects, spectra, features)."""

    def project(self, matrix: Tensor) -> CenteredFeatures:
        """Return the features times `matrix`, (features, outputs)."""

    def compute_sum_of_squares(self) -> float:
        """Return the sum of the squared values of all rows."""

    def compute_span(self, max_count: int | None) -> Tensor:
        """Return `compute_principal_span` of the rows."""

    def compute_scatter(self, centers: Tensor) -> Tensor:
        """Return the scatter about the subjects' (subjects, features) `centers`. All cells have equal weight."""


@dataclass(frozen=True)
class CenteredRows:
    """`CenteredFeatures` of (rows, features) `rows` that are held in memory."""

    rows: Tensor
    groups: Groups

    @cached_property
    def cell_sums(self) -> Tensor:
        sums = self.rows.new_zeros(*self.groups.counts.shape, self.rows.shape[1])
        return sums.flatten(0, 1).index_add_(0, self.groups.cells, self.rows).view_as(sums)

    def project(self, matrix: Tensor) -> CenteredRows:
        return CenteredRows(self.rows @ matrix, self.groups)

    def compute_sum_of_squares(self) -> float:
        return float(self.rows.square().sum(1).double().sum())

    def compute_span(self, max_count: int | None) -> Tensor:
        return compute_principal_span(self.rows, max_count)

    def compute_scatter(self, centers: Tensor) -> Tensor:
        counts = self.groups.counts
        weights = (counts.ravel()[self.groups.cells] * counts.count_nonzero()).to(self.rows.dtype).rsqrt()
        deviations = (self.rows - centers[self.groups.subjects]) * weights[:, None]
        return deviations.T @ deviations


class Learner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base class of the estimators whose `transform(X)` is `(X - mean_) @ weights_`, in the dtype of `X`."""

    mean_: NDArray[np.floating]
    weights_: NDArray[np.floating]

    @property
    def _n_features_out(self) -> int:
        return self.weights_.shape[-1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Stage(Learner):
    """A learner that applies the same projection to every spectrum."""

    def fit(self, X: ArrayLike, y: ArrayLike, spectra: ArrayLike | None = None) -> Self:
        """Fit `mean_` and `weights_`, and return this estimator.

        Args:
            X: Features, (rows, features).
            y: The subject of each row, (rows,).
            spectra: The spectrum name of each row, (rows,), or None if there is one spectrum.

        Raises:
            ValueError: If `X` is not finite, the lengths differ, or `y` has fewer than 2 subjects.
        """
        features, y = validate_data(self, X, y, dtype=FLOAT_DTYPES, ensure_min_samples=2)
        rows = torch.from_numpy(np.require(features, requirements=["C", "W"]))
        mean = rows.mean(0)
        return self.fit_centered(CenteredRows(rows - mean, Groups.from_labels(y, spectra)), mean)

    def fit_centered(self, centered: CenteredFeatures, mean: Tensor) -> Self:
        """Like `fit`, from the `centered` features and their (features,) `mean`."""
        self.n_features_in_ = len(mean)
        self.mean_, self.weights_ = mean.numpy(), self._compute_weights(centered).to(mean).numpy()
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.floating]:
        """Project `X`, (rows, features), to (rows, outputs). Raises `ValueError` for another feature count."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        centered = torch.from_numpy(features - self.mean_.astype(features.dtype))
        return (centered @ torch.tensor(self.weights_, dtype=centered.dtype)).numpy()

    def _compute_weights(self, centered: CenteredFeatures) -> Tensor:
        raise NotImplementedError
