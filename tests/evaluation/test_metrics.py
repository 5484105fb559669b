import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from crossface.evaluation.metrics import Identification, Verification


def test_verification_matches_a_worked_example():
    scores = Verification(genuine=np.array([5.0, 8, 9, 11]), impostor=np.arange(1.0, 11))
    assert scores.compute_auc() == pytest.approx((4.5 + 7.5 + 8.5 + 10) / 40)
    assert scores.compute_tar_at_far(0.1) == 1 / 4  # only 10 may pass, and the genuine 9 is tied with an impostor
    assert scores.compute_tar_at_far(0.25) == 2 / 4
    assert scores.compute_tar_at_far(0.3) == 3 / 4
    assert scores.compute_tar_at_far(0.09) is None
    assert scores.compute_eer() == pytest.approx((3 / 10 + 1 / 4) / 2)


def test_identification_matches_a_worked_example():
    scores = np.array([[9.0, 7, 7, 2], [1, 5, 5, 0], [4, 3, 2, 1]])
    is_genuine = np.array([[0, 1, 0, 1], [0, 1, 1, 0], [0, 0, 0, 0]], dtype=bool)
    identification = Identification.from_scores(scores, is_genuine)
    assert identification.compute_cmc(4) == [0.5, 0.5, 1, 1]
    assert identification.compute_mean_average_precision() == pytest.approx(((1 / 3 + 2 / 4) / 2 + 1) / 2)


def test_constant_scores_count_against_the_probe():
    scores, is_genuine = np.ones((20, 20)), np.eye(20, dtype=bool)
    verification = Verification.from_scores(scores, is_genuine)
    assert (verification.compute_auc(), verification.compute_eer(), verification.compute_tar_at_far(0.05)) == (
        0.5,
        0.5,
        0,
    )
    assert Identification.from_scores(scores, is_genuine).compute_cmc(20) == [0] * 19 + [1]


def test_a_far_is_not_lost_to_rounding():
    assert Verification(np.array([70.5]), np.arange(100.0)).compute_tar_at_far(0.29) == 1


@pytest.mark.parametrize("seed", range(50))
def test_agreement_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    is_genuine = rng.random(rng.integers(2, 30, size=2)) < rng.choice([0.01, 0.1, 0.8])
    is_genuine[0, :2] = True, False
    scores = (
        (rng.normal(size=is_genuine.shape) + rng.uniform(-1, 5) * is_genuine).round(rng.integers(4)).astype(np.float32)
    )

    verification = Verification.from_scores(scores, is_genuine)
    far, tar, _ = roc_curve(is_genuine.ravel(), scores.ravel(), drop_intermediate=False)
    assert verification.compute_auc() == pytest.approx(roc_auc_score(is_genuine.ravel(), scores.ravel()))
    closest = np.abs(far + tar - 1).round(12).argmin()
    assert verification.compute_eer() == pytest.approx((far[closest] + 1 - tar[closest]) / 2)
    for target in (0.001, 0.01, 0.05, 0.5):
        assert verification.compute_tar_at_far(target) == (
            tar[far <= target].max() if target * (~is_genuine).sum() >= 1 else None
        )
    for rate, accepted in zip(*verification.compute_roc(10), strict=True):
        assert accepted == tar[far <= rate].max()

    identification = Identification.from_scores(scores, is_genuine)
    mated = [(row, mates) for row, mates in zip(scores, is_genuine, strict=True) if mates.any()]
    assert identification.precisions == pytest.approx([average_precision_score(mates, row) for row, mates in mated])
    assert identification.ranks.tolist() == [1 + (row[~mates] >= row[mates].max()).sum() for row, mates in mated]


def test_a_nan_score_is_rejected():
    with pytest.raises(ValueError, match="finite"):
        Verification.from_scores(np.array([np.nan, 1]), np.array([True, False]))
