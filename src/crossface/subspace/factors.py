"""Hidden factor analysis (Gong et al., 2013), with a spectrum factor instead of the age factor."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from crossface.subspace.linear import CenteredFeatures, Stage, compute_principal_axes

MIN_NOISE_FRACTION = 1e-6  # a fraction of the feature variance; the factors can explain a tiny set completely


class HiddenFactorAnalysis(Stage):
    """Models a row as `mean_ + U x + V y + noise`, with one x for each subject and one y for each spectrum.

    x and y are standard normal, and the noise is isotropic. EM uses the exact joint posterior of every x and y.
    `transform` returns the identity component of Eq. 9, `U U' inverse(Sigma) (t - mean_)`, on U's normalized columns.

    Args:
        identity_factors: The maximum number of columns of U. The data limit it to the subject count minus 1.
        spectrum_factors: The maximum number of columns of V. The data limit it to the spectrum count.
        max_iter: The maximum number of EM iterations.
        tol: EM stops when the log-likelihood increases by less than `tol` per element of `X`.

    Attributes:
        identity_basis_: U, (features, identity factors).
        spectrum_basis_: V, (features, spectrum factors).
        noise_variance_: The variance of the noise.
        loglike_: The log-likelihood of the initial model and after each iteration.
        n_iter_: The number of iterations that ran.
    """

    def __init__(
        self, identity_factors: int = 100, spectrum_factors: int = 3, max_iter: int = 20, tol: float = 1e-5
    ) -> None:
        self.identity_factors, self.spectrum_factors = identity_factors, spectrum_factors
        self.max_iter, self.tol = max_iter, tol

    def inverse_transform(self, X: ArrayLike) -> NDArray[np.floating]:
        """Map `X`, (rows, outputs), to `mean_ + U x`, (rows, features): the features without spectrum and noise."""
        axes = torch.nn.functional.normalize(torch.tensor(self.identity_basis_), dim=0, eps=1e-300)
        return self.mean_ + np.asarray(X) @ axes.numpy().T

    def _compute_weights(self, centered: CenteredFeatures) -> Tensor:
        if self.identity_factors < 1 or self.spectrum_factors < 0:
            raise ValueError(
                "identity_factors must be at least 1, and spectrum_factors at least 0 "
                f"(got {self.identity_factors} and {self.spectrum_factors})."
            )
        counts, sums = centered.groups.counts.double(), centered.cell_sums.double()
        statistics = _Statistics(counts, sums.sum(1), sums.sum(0), centered.compute_sum_of_squares())
        model = _initialize_model(statistics, self.identity_factors, self.spectrum_factors)
        posterior = _run_e_step(statistics, model)
        self.loglike_ = [posterior.loglike]
        for _ in range(self.max_iter):
            model = _run_m_step(statistics, posterior)
            posterior = _run_e_step(statistics, model)
            self.loglike_.append(posterior.loglike)
            if self.loglike_[-1] - self.loglike_[-2] < self.tol * statistics.value_count:
                break
        self.n_iter_, self.noise_variance_ = len(self.loglike_) - 1, model.noise_variance
        self.identity_basis_, self.spectrum_basis_ = model.identity.numpy(), model.spectrum.numpy()

        bases = torch.cat([model.identity, model.spectrum], dim=1)  # inverse(Sigma) W = W inverse(W'W + noise)
        gram = bases.T @ bases + model.noise_variance * torch.eye(bases.shape[1]).double()
        factors = torch.linalg.solve(gram, bases.T).T
        return factors[:, : model.identity.shape[1]] * model.identity.norm(dim=0)


@dataclass(frozen=True)
class _Statistics:
    """The sufficient statistics of the centered rows."""

    counts: Tensor  # (subjects, spectra)
    subject_sums: Tensor  # (subjects, features) sums
    spectrum_sums: Tensor  # (spectra, features) sums
    sum_of_squares: float

    @property
    def value_count(self) -> float:
        return float(self.counts.sum()) * self.subject_sums.shape[1]


@dataclass(frozen=True)
class _Model:
    identity: Tensor  # U, with orthogonal columns, which makes each subject's block of the precision diagonal
    spectrum: Tensor  # V
    noise_variance: float


@dataclass(frozen=True)
class _Posterior:
    """Expected sums over the rows, for z = [x; y] and the centered row r."""

    zz: Tensor
    zr: Tensor
    identity_factors: int
    loglike: float


def _initialize_model(statistics: _Statistics, identity_factors: int, spectrum_factors: int) -> _Model:
    """Run probabilistic PCA on the subject means minus the spectrum means; nearly optimal for equal counts."""
    spectrum_means = statistics.spectrum_sums / statistics.counts.sum(0)[:, None]
    subject_means = (statistics.subject_sums - statistics.counts @ spectrum_means) / statistics.counts.sum(1)[:, None]
    eigenvalues, axes = compute_principal_axes(subject_means, min(identity_factors, len(subject_means) - 1))
    row_counts, variances = statistics.counts.sum(1), eigenvalues / len(subject_means)
    identity_squares = row_counts @ (subject_means @ axes).square().sum(1)
    explained = float((statistics.spectrum_sums * spectrum_means).sum() + identity_squares)
    unexplained = max(statistics.sum_of_squares - explained, statistics.sum_of_squares / 100, 1e-30)
    noise_variance = unexplained / (statistics.value_count - len(subject_means) * len(eigenvalues) or 1)
    identity = axes * (variances - noise_variance / row_counts.mean()).clamp(min=variances / 100).sqrt()
    eigenvalues, axes = compute_principal_axes(spectrum_means)
    return _Model(identity, (axes * (eigenvalues / len(spectrum_means)).sqrt())[:, :spectrum_factors], noise_variance)


def _run_e_step(statistics: _Statistics, model: _Model) -> _Posterior:
    """Compute the posterior, eliminating the subjects' blocks of the joint precision by a Schur complement.

    Einsum indices: i is a subject, k and l are spectra, a and b identity factors, and c and d spectrum factors.
    """
    n, u, v, noise = statistics.counts, model.identity, model.spectrum, model.noise_variance
    spectrum_count, factor_count = n.shape[1], v.shape[1]
    conditional_variance = 1 / (1 + n.sum(1)[:, None] * u.square().sum(0) / noise)  # of each x, if every y were known
    coupling = u.T @ v / noise
    information_x, information_y = statistics.subject_sums @ u / noise, statistics.spectrum_sums @ v / noise
    count_products = n[:, :, None] * n[:, None]
    weighted_products = torch.einsum("ikl,ia->kla", count_products, conditional_variance)

    spectrum_blocks = n.sum(0)[:, None, None] * (v.T @ v / noise)
    precision = torch.eye(spectrum_count * factor_count).double() + torch.block_diag(*spectrum_blocks)
    schur = precision - torch.einsum("ac,kla,ad->kcld", coupling, weighted_products, coupling).reshape(precision.shape)
    cov_y = torch.linalg.inv(schur).reshape(spectrum_count, factor_count, spectrum_count, factor_count)
    y = torch.einsum("kcld,ld->kc", cov_y, information_y - n.T @ (conditional_variance * information_x) @ coupling)
    x = conditional_variance * (information_x - n @ y @ coupling.T)

    weighted = n.sum(1)[:, None] * conditional_variance
    propagated_covariance = torch.einsum("ac,kcld,bd->klab", coupling, cov_y, coupling)
    xx = (n.sum(1)[:, None] * x).T @ x + weighted.sum(0).diag()
    gains = torch.einsum("ikla,ib->klab", count_products[..., None] * weighted[:, None, None], conditional_variance)
    xx += (propagated_covariance * gains).sum((0, 1))
    xy = x.T @ n @ y - torch.einsum("kla,ac,kcld->ad", weighted_products, coupling, cov_y)
    yy = (n.sum(0)[:, None] * y).T @ y + torch.einsum("k,kckd->cd", n.sum(0), cov_y)

    mahalanobis = statistics.sum_of_squares / noise - (information_x * x).sum() - (information_y * y).sum()
    noise_normalizer = statistics.value_count * math.log(2 * math.pi * noise)
    log_normalizer = noise_normalizer - conditional_variance.log().sum() + schur.logdet()
    return _Posterior(
        zz=torch.cat([torch.cat([xx, xy], dim=1), torch.cat([xy.T, yy], dim=1)]),
        zr=torch.cat([x.T @ statistics.subject_sums, y.T @ statistics.spectrum_sums]),
        identity_factors=u.shape[1],
        loglike=-0.5 * float(mahalanobis + log_normalizer),
    )


def _run_m_step(statistics: _Statistics, posterior: _Posterior) -> _Model:
    bases, factor_count = torch.linalg.solve(posterior.zz, posterior.zr), posterior.identity_factors
    identity, total = bases[:factor_count], statistics.sum_of_squares
    rotation = torch.linalg.eigh(identity @ identity.T)[1].flip(1)  # leaves the likelihood unchanged
    unexplained = max(total - float((bases * posterior.zr).sum()), MIN_NOISE_FRACTION * total, 1e-30)
    return _Model(identity.T @ rotation, bases[factor_count:].T, unexplained / statistics.value_count)
