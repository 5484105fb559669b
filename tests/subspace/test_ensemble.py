import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.preprocessing import normalize

from crossface.data.cache.crops import cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.data.readers.manifest import read_manifest
from crossface.subspace import CSDN, PSIFT, Cascade, PairedCCA, RandomSubspaces
from crossface.subspace.images import LazyImages

SMALL = {"count": 2, "patches": 3, "filters": ("csdn", "gist")}


@pytest.fixture(scope="module")
def data(faces):
    dataset = read_manifest(faces)
    rows = dataset.get_split_rows("train")
    images = cache_crops(dataset, rows, CropConfig(size=48, width=40, margin=0.1, grey=True))[rows][..., 0]
    return images, *(dataset.table[name].to_numpy(str)[rows] for name in ("subject", "spectrum"))


@pytest.mark.parametrize("learner", [Cascade(), PairedCCA()], ids=str)
def test_template_scores_are_the_mean_cosine_over_subspaces(data, learner):
    images, subjects, spectra = data
    ensemble = RandomSubspaces(learner, ("csdn",), ("psift",), count=3, patches=4)
    templates, descriptors = ensemble.fit_transform(*data), PSIFT().transform(CSDN().transform(images))
    cosines = []
    for patches in ensemble.subspaces_["csdn.psift"].patches.numpy():
        assert len(set(patches)) == 4
        features = descriptors[:, patches].reshape(len(images), -1)
        outputs = normalize(clone(learner).fit_transform(features, subjects, spectra=spectra))
        cosines.append(outputs @ outputs.T)
    np.testing.assert_allclose(templates @ templates.T, np.mean(cosines, axis=0), atol=1e-3)


def test_filters_and_descriptors_are_fused_by_the_sum_rule(data):
    def compute_scores(**parameters):
        templates = RandomSubspaces(**SMALL | parameters).fit_transform(*data)
        return templates @ templates.T

    channel_scores = [
        compute_scores(filters=(filter_name,), descriptors=(descriptor,))
        for filter_name in SMALL["filters"]
        for descriptor in ("psift", "hpog")
    ]
    np.testing.assert_allclose(compute_scores(), np.mean(channel_scores, axis=0), atol=1e-5)
    assert not np.allclose(compute_scores(), compute_scores(random_state=1), atol=1e-2)


def test_a_template_depends_on_its_image_alone(data):
    ensemble = RandomSubspaces(**SMALL, pedestal=32, mirror=True, cohort=True)
    templates, restored = ensemble.fit_transform(*data), pickle.loads(pickle.dumps(ensemble))
    np.testing.assert_allclose(restored.transform(data[0][5:6])[0], templates[5], atol=1e-5)
    assert 0 < np.linalg.norm(templates, axis=1).min() <= np.linalg.norm(templates, axis=1).max() < 1


def test_mirrored_images_count_as_separate_subjects(data):
    sizes = [RandomSubspaces(**SMALL, mirror=mirror).fit_transform(*data).shape[1] for mirror in (False, True)]
    assert sizes == [8 * (8 - 1), 8 * (16 - 1)]


def test_a_fit_from_moments_gives_the_same_scores(data, monkeypatch):
    images, subjects, spectra = data
    ensemble = RandomSubspaces(Cascade(components=20), **SMALL, mirror=True, cohort=True)
    expected, steps = ensemble.fit_transform(*data), []
    monkeypatch.setattr(RandomSubspaces, "_estimate_working_memory", lambda *_: (1, 0))
    ensemble.fit(LazyImages(images.shape, images.__getitem__), subjects, spectra, lambda: steps.append(None))
    templates = ensemble.transform(images)
    np.testing.assert_allclose(templates @ templates.T, expected @ expected.T, atol=1e-4)
    assert len(steps) == 8


def test_memory_stops_growing_with_the_image_count_for_the_cascade_only():
    def estimate_memory(learner, image_count):
        return RandomSubspaces(learner, mirror=True).estimate_memory(image_count, 112, 112, cell_count=600)

    assert estimate_memory(Cascade(), 50_000) == estimate_memory(Cascade(), 500_000) < 3e9
    assert estimate_memory(PairedCCA(), 500_000) > 9 * estimate_memory(PairedCCA(), 50_000)


def test_invalid_input_is_named(data):
    with pytest.raises(ValueError, match="some of csdn"):
        RandomSubspaces(filters=("dog",)).fit(*data)
    with pytest.raises(ValueError, match="99 patches cannot be drawn"):
        RandomSubspaces(patches=99).fit(*data)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        RandomSubspaces().fit(data[0][1:], *data[1:])
    with pytest.raises(ValueError, match=r"fitted to images of \(48, 40\)"):
        RandomSubspaces(**SMALL).fit(*data).transform(data[0][:, 1:])
    with pytest.raises(ValueError, match="needs the spectra"):
        RandomSubspaces(PairedCCA(), **SMALL).fit(*data).transform(data[0])
