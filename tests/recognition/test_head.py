import numpy as np
import pytest
import torch
import torch.nn.functional as F

from crossface.recognition.heads.head import TemplateHead
from crossface.recognition.heads.head_fit import TemplateConfig, fit_head

SUBJECTS, SPECTRA = np.arange(40).repeat(8), np.tile(["visible", "thermal"], 160)


def generate_embeddings(seed):
    """Return (320, 6 positions * 10 channels) sums of a subject, a spectrum offset, rank-3 lighting and noise."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    points = rng.normal(size=(40, 60))[SUBJECTS] + 2 * fixed.normal(size=(2, 60))[np.arange(320) % 2]
    points += 2 * rng.normal(size=(320, 3)) @ fixed.normal(size=(3, 60)) + 0.3 * rng.normal(size=(320, 60))
    return torch.tensor(points).float()


def fit_test_head(embeddings, labels=SUBJECTS, spectra=SPECTRA, size=40, **changes):
    config = {"mirror": False, "level": False, "centre": True, "whitening": 3, "cohort": False} | changes
    return fit_head(embeddings, labels, spectra, 10, size, TemplateConfig(**config))


def compute_scores(head, embeddings):
    return head(embeddings[1::2], "thermal") @ head(embeddings[::2], "visible").T


def test_whitening_improves_rank1_on_unseen_subjects():
    def compute_rank1(head):
        return np.mean(SUBJECTS[::2][compute_scores(head, generate_embeddings(2)).argmax(1)] == SUBJECTS[1::2])

    assert (
        compute_rank1(fit_test_head(generate_embeddings(1)))
        > 0.9
        > 0.6
        > compute_rank1(fit_test_head(generate_embeddings(1), whitening=0))
    )


def test_full_rank_projection_without_whitening_preserves_scores():
    full_rank, centered = (
        fit_test_head(generate_embeddings(1), size=999, whitening=0),
        fit_test_head(generate_embeddings(1), size=None),
    )
    assert full_rank.size == centered.size == 60
    torch.testing.assert_close(
        compute_scores(full_rank, generate_embeddings(2)), compute_scores(centered, generate_embeddings(2))
    )


def test_the_cohort_shortens_a_template_by_the_spread_of_its_scores_against_the_training_images():
    plain, scaled = fit_test_head(generate_embeddings(1)), fit_test_head(generate_embeddings(1), cohort=True)
    training = torch.cat(
        [plain(generate_embeddings(1)[::2], "visible"), plain(generate_embeddings(1)[1::2], "thermal")]
    )
    templates = plain(generate_embeddings(2), "thermal")
    spread = (templates @ training.T).square().mean(1, keepdim=True)
    torch.testing.assert_close(scaled(generate_embeddings(2), "thermal"), templates / (1 + 40 * spread) ** 0.25)


@pytest.mark.parametrize("size", [None, 40])
def test_position_normalization_is_scale_invariant(size):
    head, gains = fit_test_head(generate_embeddings(1), size=size, level=True), torch.arange(1, 7).repeat_interleave(10)
    stored = TemplateHead.from_tensors(head.to_tensors())
    torch.testing.assert_close(
        stored(generate_embeddings(2) * gains, "thermal"), head(generate_embeddings(2), "thermal")
    )


def test_subject_weight_is_independent_of_frame_count():
    rows = np.r_[np.arange(320), np.tile(np.arange(8), 50)]
    heads = (
        fit_test_head(generate_embeddings(1), cohort=True),
        fit_test_head(generate_embeddings(1)[rows], SUBJECTS[rows], SPECTRA[rows], cohort=True),
    )
    torch.testing.assert_close(*(compute_scores(head, generate_embeddings(2)) for head in heads), atol=1e-3, rtol=0)


@pytest.mark.parametrize("labels", [np.arange(320), np.where(SPECTRA == "visible", SUBJECTS, -1)])
def test_singleton_labels_and_an_unlabeled_spectrum_give_unit_templates(labels):
    templates = fit_test_head(generate_embeddings(1), labels)(generate_embeddings(2), "thermal")
    torch.testing.assert_close(templates.norm(dim=1), torch.ones(320))


def test_unseen_spectrum_uses_the_infrared_mean():
    head = TemplateHead({"visible": torch.ones(3), "thermal": torch.arange(3.0)}, None)
    torch.testing.assert_close(head(torch.zeros(1, 3), "nir"), F.normalize(-torch.arange(3.0)[None]))
