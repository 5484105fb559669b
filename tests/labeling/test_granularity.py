from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from crossface.labeling import granularity
from crossface.labeling.granularity import build_hierarchy


@pytest.mark.parametrize("seed", range(5))
def test_levels_only_merge_clusters_of_the_previous_level(seed):
    levels = list(build_hierarchy(F.normalize(torch.randn(150, 12, generator=torch.Generator().manual_seed(seed)))))
    assert len(levels) > 5
    for (fine_radius, fine), (coarse_radius, coarse) in pairwise(levels):
        assert fine_radius < coarse_radius and 0 < coarse.max() < fine.max()
        assert len(set(zip(fine, coarse, strict=True))) == fine.max() + 1


def test_outlier_between_two_subjects_does_not_chain_them():
    angles = torch.tensor([0.0] * 9 + [0.5] + [1.3] * 9)
    *_, (_, coarsest) = build_hierarchy(torch.stack([angles.cos(), angles.sin()], dim=1))
    np.testing.assert_array_equal(coarsest, [0] * 10 + [1] * 9)


@pytest.mark.parametrize(
    ("margins", "expected"),
    [
        # By cluster count, the whitened and the unwhitened margin. 295 subjects in three views: both curves are flat.
        ({2655: (30, 30), 973: (51, 60), 606: (56, 69), 239: (54, 70), 85: (60, 83), 35: (57, 96), 20: (55, 110)}, 606),
        # Ten subjects with two expressions, and five with many frames: whitening prefers too fine a level.
        ({120: (15, 20), 20: (30, 60), 10: (22, 280), 4: (10, 150)}, 10),
        ({1000: (20, 20), 100: (40, 50), 5: (30, 410)}, 5),
    ],
)
def test_a_coarse_level_needs_more_than_a_margin_by_chance(monkeypatch, margins, expected):
    levels = [(0.0, np.arange(max(margins)) % count) for count in margins]
    monkeypatch.setattr(granularity, "build_hierarchy", lambda _: levels)
    monkeypatch.setattr(
        granularity, "compute_assignment_margin", lambda points, labels, _: margins[labels.max() + 1][int(points[0])]
    )
    whitened, unwhitened = (dict.fromkeys(("visible", "thermal"), torch.full((1,), index)) for index in range(2))
    assert granularity.select_granularity(whitened, unwhitened, "thermal")[1].max() + 1 == expected
