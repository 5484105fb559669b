"""The paper's baselines: PCA of each side, then PLS or CCA between a subject's visible and infrared rows."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.cross_decomposition import PLSSVD
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from crossface.data.spectra import VISIBLE
from crossface.subspace.linear import FLOAT_DTYPES, Groups, Learner, is_infrared

RIDGE = 1e-6  # relative to the largest variance, so that CCA does not amplify a zero-variance axis
_THREAD_POOLS = ThreadpoolController()


class _PairedLearner(Learner):
    """A learner with two sides, visible and all other spectra, on the first axis of `weights_` and `mean_`.

    A subject's rows are paired in order, and the shorter side repeats. Subjects with one side contribute only to its
    PCA. There are fewer outputs than paired subjects.
    """

    whiten: ClassVar[bool]

    def __init__(self, components: int | None = 70, outputs: int = 30) -> None:
        self.components, self.outputs = components, outputs

    def fit(self, X: ArrayLike, y: ArrayLike, spectra: ArrayLike | None = None) -> Self:
        """Fit the projection of each side, and return this estimator.

        Args:
            X: Features, (rows, features).
            y: The subject of each row, (rows,).
            spectra: The spectrum name of each row, (rows,). If None, each row is paired with its subject's next row.

        Raises:
            ValueError: If fewer than 2 subjects have rows on both sides, or `X` is not finite.
        """
        features, y = validate_data(self, X, y, dtype=FLOAT_DTYPES, ensure_min_samples=2)
        with _THREAD_POOLS.limit(limits=1, user_api="blas"):  # NumPy's and SciPy's thread pools contend
            return self._fit_projections(features, y, spectra)

    def _fit_projections(self, features: NDArray[np.floating], y: ArrayLike, spectra: ArrayLike | None) -> Self:
        subjects, self.two_sided_ = Groups.from_labels(y, spectra).subjects.numpy(), spectra is not None
        infrared = is_infrared(spectra, len(features))
        sides = [np.flatnonzero(side) for side in (~infrared, infrared if self.two_sided_ else ~infrared)]
        pairs = _pair_rows(subjects, sides)
        # With as many axes as rows, the sides would correlate perfectly by chance.
        max_count = max(min(len(np.unique(paired_rows)) for paired_rows in pairs) // 2, 1)
        outputs = min(self.outputs, len(np.unique(subjects[pairs[0]])) - 1)

        means, reductions = [], []
        for side, paired_rows in zip(sides, pairs, strict=True):
            component_count = min(self.components or max_count, max_count, len(side), features.shape[1])
            pca = PCA(component_count, random_state=0).fit(features[side])
            variances = pca.explained_variance_
            scales = (variances + RIDGE * (variances[0] or 1)) ** -0.5 if self.whiten else 1
            means.append(features[paired_rows].mean(0))
            reductions.append(pca.components_.T * scales)
        scores = [features[rows] @ reduction for rows, reduction in zip(pairs, reductions, strict=True)]
        pls = PLSSVD(min(outputs, *(side.shape[1] for side in scores)), scale=False).fit(*scores)
        self.mean_ = np.stack(means)
        self.weights_ = np.stack([reductions[0] @ pls.x_weights_, reductions[1] @ pls.y_weights_], dtype=features.dtype)
        return self

    def transform(self, X: ArrayLike, spectra: ArrayLike | None = None) -> NDArray[np.floating]:
        """Project `X`, (rows, features), to (rows, outputs). `spectra` has one name for each row, or one for all.

        Raises:
            ValueError: If `spectra` is None although it was given to `fit`.
        """
        check_is_fitted(self)
        features = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        side = is_infrared(spectra, len(features), required=self.two_sided_) & self.two_sided_
        visible, infrared = (features - self.mean_[:, None]) @ self.weights_
        return np.where(side[:, None], infrared, visible).astype(features.dtype)

    def fit_transform(self, X: ArrayLike, y: ArrayLike, spectra: ArrayLike | None = None) -> NDArray[np.floating]:
        """Return `fit(X, y, spectra).transform(X, spectra)`."""
        return self.fit(X, y, spectra).transform(X, spectra)


def _pair_rows(subjects: NDArray[np.intp], sides: list[NDArray[np.intp]]) -> list[NDArray[np.intp]]:
    """Return the row indices of the two sides of every pair, each (pairs,)."""
    counts = np.array([np.bincount(subjects[side], minlength=subjects.max() + 1) for side in sides])
    if (has_both_sides := counts.all(0)).sum() < 2:
        raise ValueError(
            f"PLS and CCA need at least 2 subjects with both {VISIBLE!r} rows and others (got {has_both_sides.sum()})."
        )
    pair_counts = counts.max(0) * has_both_sides
    pair_subjects = np.repeat(np.arange(len(pair_counts)), pair_counts)
    pair_offsets = np.arange(len(pair_subjects)) - (pair_counts.cumsum() - pair_counts)[pair_subjects]
    return [
        side[subjects[side].argsort(kind="stable")][
            (side_counts.cumsum() - side_counts)[pair_subjects] + (pair_offsets + shift) % side_counts[pair_subjects]
        ]
        for shift, (side, side_counts) in enumerate(zip(sides, counts, strict=True))
    ]


class PairedPLS(_PairedLearner):
    """Partial least squares: the directions of maximum covariance between visible and infrared rows.

    Args:
        components: The maximum number of principal components of each side; None is half its paired rows.
        outputs: The maximum number of directions.
    """

    whiten = False


class PairedCCA(_PairedLearner):
    """Canonical correlation analysis, computed as `PairedPLS` on whitened principal components.

    Args:
        components: The maximum number of principal components of each side; None is half its paired rows.
        outputs: The maximum number of directions.
    """

    whiten = True
