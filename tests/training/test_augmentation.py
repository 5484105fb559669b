import pytest
import torch

from crossface.training.augmentation import AugmentConfig, augment_images, sample_parameters

OFF = dict.fromkeys(AugmentConfig.model_fields, 0)


def apply_augmentation(images, seed=0, **config):
    config = AugmentConfig(**OFF | config)
    return augment_images(images, config, sample_parameters(len(images), config, torch.Generator().manual_seed(seed)))


@pytest.fixture
def copies():
    return torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0)).repeat(16, 1, 1, 1)


def test_zero_turns_it_off(copies):
    assert torch.equal(apply_augmentation(copies), copies)


@pytest.mark.parametrize("kind", OFF)
def test_each_image_gets_its_own_seeded_change(copies, kind):
    images = apply_augmentation(copies, **{kind: 0.4})
    assert len(images.unique(dim=0)) > 1
    assert 0 <= images.min() <= images.max() <= 1
    with torch.autocast("cpu"):
        assert torch.equal(apply_augmentation(copies, **{kind: 0.4}), images)
    assert not torch.equal(apply_augmentation(copies, seed=1, **{kind: 0.4}), images)


def test_a_shift_is_a_share_of_the_side():
    images = torch.zeros(200, 3, 41, 41)
    images[:, :, 20, 20] = 1
    columns = apply_augmentation(images, shift=0.25)[:, 0].sum(1).argmax(1)
    assert (columns.min(), columns.max()) == (10, 30)
