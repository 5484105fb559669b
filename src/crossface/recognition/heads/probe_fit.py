"""Fitting the linear probes that read a head's turn and its occlusion from a feature map."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.points import Indices, Points, View, iter_blocks, map_rows
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.recognition.heads.feature_maps import LinearProbe, MapLayout
from crossface.recognition.heads.frontalization import FRONTAL, compute_view_weights
from crossface.recognition.heads.frontalization_fit import add_ridge

MAX_SAMPLE_SIZE = 768  # images of each side, visible and infrared
TURNED_YAW = 20  # degrees, from which a head is turned
MIN_VIEW_FRACTION, MIN_VIEW_SIZE = 0.05, 4  # of frontal images, and of turned ones
# Without landmarks: the fraction of the variance of the asymmetries that two groups explain (0.75 for a uniform
# distribution), and the upper group's mean in units of the distance of a typical map from the mean map.
MIN_BIMODALITY, MIN_ASYMMETRY = 0.8, 0.6
RIDGE = 1.0
TRIMMED_FRACTION, TRIM_ROUND_COUNT = 0.15, 2  # of the training images, which may be occluded themselves
OCCLUSION_DEVIATIONS, MIN_OCCLUSION_FRACTION = 4.5, 0.42  # the boundary's distance from the median training image
OCCLUSION_SHARPNESS = 16


def fit_turn_probe(
    embeddings: Points, layout: MapLayout, spectra: NDArray[np.str_], yaws: NDArray[np.float64]
) -> LinearProbe | None:
    """Fit the turn that `compute_view_weights` takes to the first map of the (images, length) `embeddings`.

    Args:
        embeddings: Those of the training images.
        layout: Their layout.
        spectra: The spectrum of each image.
        yaws: The yaw of each image in degrees, from its landmarks; NaN where unknown. If most are unknown, the turn is
            the strongest direction in which maps differ from those of their mirror images.

    Returns:
        The probe, or None unless both sides have frontal and turned heads.
    """
    rows, has_yaws = np.random.default_rng(0).permutation(len(spectra)), np.isfinite(yaws)
    weights, biases = [], []
    for is_side in (spectra == VISIBLE, spectra != VISIBLE):
        uses_yaws = 2 * np.sum(is_side & has_yaws) >= is_side.sum()
        sample = rows[(is_side & has_yaws if uses_yaws else is_side)[rows]][:MAX_SAMPLE_SIZE]
        turns = torch.tensor(yaws[sample] / TURNED_YAW, dtype=torch.float32) if uses_yaws else None
        if len(sample) < 2 * MIN_VIEW_SIZE or (turns is not None and not _has_both_views(turns)):
            return None
        maps = map_rows(View(embeddings, rows=sample), lambda block: layout.select_map(block, 0).flatten(2))
        if turns is None and ((turns := _find_turns(maps)) is None or not _has_both_views(turns)):
            return None
        signs = torch.tensor([1.0, -1.0])[: maps.shape[1], None]  # mirroring negates the turn
        direction, bias = _fit_ridge((maps * signs).sum(1), turns.clamp(-2, 2), RIDGE)
        weights.append((signs * direction).flatten())
        biases.append(bias)
    if not has_yaws.all():  # an inferred direction has an arbitrary sign, and both sides show the same outline
        sign = (weights[0] @ weights[1]).sign() if 2 * has_yaws.sum() < len(yaws) else 1
        weights[1], biases[1] = sign * weights[1], sign * biases[1]
    return LinearProbe(torch.stack(weights), torch.stack(biases))


def assign_views(
    probe: LinearProbe | None, embeddings: Points, layout: MapLayout, spectra: NDArray[np.str_]
) -> Indices:
    """Return the view of each of the (images, length) `embeddings`. Without a `probe`, all are frontal."""
    views = np.full(len(spectra), FRONTAL)
    if probe is None:
        return views
    for rows, block in iter_blocks(embeddings):
        maps, is_visible = layout.select_map(block, 0), torch.from_numpy(spectra[rows] == VISIBLE)
        views[rows] = compute_view_weights(probe(maps, VISIBLE).where(is_visible, probe(maps, THERMAL))).argmax(1)
    return views


def fit_occlusion_probe(
    maps: Tensor, spectra: NDArray[np.str_], is_occluded: NDArray[np.bool_], row_count: int
) -> LinearProbe | None:
    """Fit the logit that hair and outline are hidden.

    Simulated occlusions give the direction. The training images that look most occluded are left out of the fit, or it
    would learn to tell real occlusions from simulated ones. The boundary is set just beyond the others' spread.

    Args:
        maps: (images, orientations, positions, channels) maps of the whole crop.
        spectra: The spectrum of each image.
        is_occluded: Whether each image has a simulated occlusion.
        row_count: The height of a map. The probe reads each row's mean.

    Returns:
        The probe, or None if a side lacks images of either kind.
    """
    grids = maps.unflatten(2, (row_count, -1))
    features, weights, biases = grids.mean((1, 3)).flatten(1), [], []
    for is_side in (spectra == VISIBLE, spectra != VISIBLE):
        plain, occluded = features[is_side & ~is_occluded], features[is_side & is_occluded]
        if min(len(plain), len(occluded)) < MIN_VIEW_SIZE:
            return None
        direction = occluded.mean(0) - plain.mean(0)
        sample = plain[:: -(-len(plain) // MAX_SAMPLE_SIZE)]
        for round_index in range(TRIM_ROUND_COUNT + 1):
            scores, limit = sample @ direction, sum(_locate_boundary(sample @ direction, occluded @ direction))
            # The last round takes back the trimmed images within the boundary, such as those with much hair.
            negatives = sample[
                scores <= (scores.quantile(1 - TRIMMED_FRACTION) if round_index < TRIM_ROUND_COUNT else limit)
            ]
            targets = torch.cat([torch.zeros(len(negatives)), torch.ones(len(occluded))])
            direction = _fit_ridge(torch.cat([negatives, occluded]), targets, RIDGE)[0]
        median, distance = _locate_boundary(plain @ direction, occluded @ direction)
        scale = OCCLUSION_SHARPNESS / distance.clamp(min=1e-12)
        row_weights = scale * direction.view(row_count, 1, -1) / (grids.shape[1] * grids.shape[3])
        weights.append(row_weights.expand(grids.shape[1:]).flatten())
        biases.append(-scale * (median + distance))
    return LinearProbe(torch.stack(weights), torch.stack(biases))


def _locate_boundary(plain_scores: Tensor, occluded_scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the median of `plain_scores`, and the distance from it at which an image counts as occluded."""
    lower, median, upper = plain_scores.quantile(torch.tensor([0.16, 0.5, 0.84]))
    spread, gap = (upper - lower) / 2, occluded_scores.median() - median
    return median, torch.maximum(OCCLUSION_DEVIATIONS * spread, MIN_OCCLUSION_FRACTION * gap)


def _has_both_views(turns: Tensor) -> bool:
    turned_count = int((turns.abs() > 1).sum())
    return min(turned_count, len(turns) - turned_count) >= max(MIN_VIEW_FRACTION * len(turns), MIN_VIEW_SIZE)


def _find_turns(maps: Tensor) -> Tensor | None:
    """Return the turns of (images, orientations, length) `maps`, if their asymmetries form two distinct groups."""
    if maps.shape[1] < 2:
        return None
    differences, means = (maps[:, 0] - maps[:, 1]) / 2, maps.mean(1)
    values, axes = torch.linalg.eigh(differences @ differences.T)
    asymmetries = axes[:, -1] * values[-1].sqrt() / (means - means.mean(0)).norm(dim=1).median().clamp(min=1e-12)
    magnitudes = asymmetries.abs().sort().values
    counts, sums = torch.arange(1, len(maps)), magnitudes.cumsum(0)[:-1]
    lower, upper = sums / counts, (magnitudes.sum() - sums) / counts.flip(0)
    explained, split = (counts * counts.flip(0) * (upper - lower) ** 2 / len(maps) ** 2).max(0)  # Otsu's method
    if not (explained >= MIN_BIMODALITY * magnitudes.var(correction=0) and upper[split] >= MIN_ASYMMETRY):
        return None
    return 2 * asymmetries / (lower[split] + upper[split])


def _fit_ridge(features: Tensor, targets: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Return the weights and the bias of a ridge regression from (samples, length) `features`, in its dual form."""
    centered = features - (mean := features.mean(0))
    weights = centered.T @ torch.linalg.solve(add_ridge(centered @ centered.T, ridge), targets - targets.mean())
    return weights, targets.mean() - mean @ weights
