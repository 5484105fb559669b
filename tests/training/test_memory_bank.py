import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from crossface.training.losses.functions import CosFaceLoss, SoftmaxLoss
from crossface.training.losses.memory_bank import BankConfig, MemoryBank

CONFIG = BankConfig(temperature=0.1, momentum=0.7, centre=False, enough=None)
LABELS = torch.tensor([2, 0, 2, 3])


@pytest.fixture
def bank():
    torch.manual_seed(0)
    bank = MemoryBank(CONFIG, SoftmaxLoss())
    bank.set_state(bank.compute_state(F.normalize(torch.randn(4, 6)), np.arange(4), np.zeros(4, dtype=int)))
    return bank


@pytest.mark.parametrize(("loss", "margin"), [(SoftmaxLoss(), 0), (CosFaceLoss(0.3), 0.3)])
def test_the_loss_is_its_papers_formula(bank, loss, margin):
    embeddings, total = F.normalize(torch.randn(4, 6)), 0
    for embedding, label in zip(embeddings, LABELS, strict=True):
        terms = [math.exp(centroid @ embedding / 0.1) for centroid in bank.centroids]
        terms[label] *= math.exp(-margin / 0.1)
        total -= math.log(terms[label] / sum(terms))
    with torch.autocast("cpu"):
        assert bank(embeddings, LABELS, loss).item() == pytest.approx(total / 4, rel=1e-5)


@pytest.mark.parametrize("size", [2, 12, 100])
def test_images_that_are_alike_enough_are_pulled_no_further_however_many_they_are(size):
    alike, labels = torch.tensor([0.4, 0.5]).repeat_interleave(size)[:, None], torch.arange(2).repeat_interleave(size)
    embeddings = torch.cat([alike.sqrt() * F.one_hot(labels), (1 - alike).sqrt() * torch.eye(2 * size)], dim=1)
    bank = MemoryBank(CONFIG.model_copy(update={"enough": 0.45}), SoftmaxLoss())
    bank.set_state(bank.compute_state(embeddings, labels.numpy(), np.zeros(2 * size, dtype=int)))
    bank(embeddings.requires_grad_(), labels, bank.loss).backward()
    assert torch.equal(embeddings.grad.any(dim=1), labels == 0)


def test_an_update_moves_the_batchs_centroids_alone(bank):
    embeddings, expected = F.normalize(torch.randn(4, 6)), bank.centroids.clone()
    for label in (0, 2, 3):
        expected[label] = F.normalize(0.7 * expected[label] + 0.3 * embeddings[label == LABELS].mean(0), dim=0)
    bank.update_centroids(embeddings, LABELS)
    torch.testing.assert_close(bank.centroids, expected)


def test_a_centred_bank_is_blind_to_each_spectrums_offset():
    torch.manual_seed(0)
    labels, spectra, points = np.arange(12) % 4 - 1, np.arange(12) // 6, torch.randn(12, 6)
    seen = []
    for embeddings in (points, points + 5 * torch.randn(2, 6)[spectra]):
        bank = MemoryBank(CONFIG.model_copy(update={"centre": True}), SoftmaxLoss())
        bank.set_state(bank.compute_state(embeddings, labels, spectra))
        seen.append((bank.centroids, bank.center_embeddings(embeddings, torch.from_numpy(spectra), torch.arange(12))))
    torch.testing.assert_close(*seen)


def test_a_bank_of_any_length_loads(bank):
    restored = MemoryBank(CONFIG, SoftmaxLoss())
    restored.load_state_dict(bank.state_dict())
    torch.testing.assert_close(restored.centroids, bank.centroids)
