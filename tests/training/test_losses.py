import math

import pytest
import torch
import torch.nn.functional as F

from crossface.training.losses.functions import ArcFaceLoss, CrossSpectralTripletLoss, SoftmaxLoss


def sample_batch(seed):
    generator = torch.Generator().manual_seed(seed)
    embeddings, centroids = (F.normalize(torch.randn(count, 3, generator=generator)) for count in (12, 5))
    labels, spectra = (torch.randint(count, (12,), generator=generator) for count in (5, 3))
    return embeddings.requires_grad_(), labels, centroids, spectra


@pytest.mark.parametrize("seed", range(5))
def test_arcface_is_its_papers_formula(seed):
    embeddings, labels, centroids, _ = sample_batch(seed)
    expected = 0
    for cosines, label in zip((embeddings @ centroids.T).tolist(), labels, strict=True):
        angle = math.acos(cosines[label]) + 0.5
        cosines[label] = math.cos(angle) if angle <= math.pi else cosines[label] + math.cos(0.5) - 1
        expected -= math.log(math.exp(cosines[label] / 0.1) / sum(math.exp(cosine / 0.1) for cosine in cosines))
    assert ArcFaceLoss(0.5)(embeddings, labels, centroids, 0.1).item() == pytest.approx(expected / 12, rel=1e-4)


def test_arcface_increases_with_the_angle_and_has_a_finite_gradient_at_both_ends():
    angles = torch.linspace(0, math.pi, 50)
    embeddings = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1).requires_grad_()
    centroids, label = torch.eye(3)[[0, 2]], torch.tensor([0])
    losses = torch.stack([ArcFaceLoss(0.5)(embedding[None], label, centroids, 1.0) for embedding in embeddings])
    losses.sum().backward()
    assert (losses.diff() > 0).all() and embeddings.grad.isfinite().all()


@pytest.mark.parametrize("seed", range(5))
def test_the_triplet_loss_takes_the_hardest_pairs_across_spectra(seed):
    embeddings, labels, centroids, spectra = sample_batch(seed)
    cosines, hinges = (embeddings @ embeddings.T).tolist(), []
    for anchor in range(12):
        others = [other for other in range(12) if spectra[other] != spectra[anchor]]
        positives = [cosines[anchor][other] for other in others if labels[other] == labels[anchor]]
        negatives = [cosines[anchor][other] for other in others if labels[other] != labels[anchor]]
        if positives and negatives:
            hinges.append(max(max(negatives) - min(positives) + 0.3, 0))
    expected = sum(hinges) / len(hinges) / 0.1 + 0.5 * SoftmaxLoss()(embeddings, labels, centroids, 0.1).item()
    loss = CrossSpectralTripletLoss(0.3, 0.5)(embeddings, labels, centroids, 0.1, spectra)
    assert loss.item() == pytest.approx(expected, rel=1e-5)


def test_a_batch_of_one_spectrum_has_no_triplet_loss():
    embeddings, labels, centroids, spectra = sample_batch(0)
    loss = CrossSpectralTripletLoss(0.3, 0)(embeddings, labels, centroids, 0.1, 0 * spectra)
    loss.backward()
    assert loss == 0 and not embeddings.grad.any()
