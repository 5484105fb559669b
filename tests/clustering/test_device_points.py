"""The clustering code of a GPU, run on the CPU. `SimulatedCuda` enforces CUDA's rules for mixing devices."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_distances
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from crossface.clustering import dense_search, products
from crossface.clustering.dbscan import run_dense_dbscan
from crossface.clustering.points import DevicePoints
from crossface.defaults import resolve_section
from crossface.labeling.annotations import Annotations
from crossface.labeling.cluster_stage import ClusterStage
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.labeling.labels import Labeler
from crossface.labeling.matching import match_by_vote, match_hungarian, match_mutual_best
from crossface.labeling.pseudo_labels import ClusteringConfig
from crossface.labeling.stages import merge_identities
from crossface.recognition.heads.feature_maps import MapLayout
from crossface.training.device_storage import DeviceEmbeddedImages

CUDA = torch.device("cuda", 0)


class CudaTensor(Tensor):
    """A CPU tensor that reports a CUDA device."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_cpu = CUDA, True, False

    def numpy(self):
        raise TypeError("A CUDA tensor has no NumPy view.")


class SimulatedCuda(TorchFunctionMode):
    """Returns `CudaTensor`s where torch would return CUDA tensors, and rejects operands on different devices."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (Tensor.cpu, Tensor.to):
            return args[0].as_subclass(CudaTensor if args[1:] == (CUDA,) else Tensor)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        is_cuda = kwargs.pop("device", None) == CUDA or any(isinstance(tensor, CudaTensor) for tensor in tensors)
        if function in (Tensor.__getitem__, Tensor.__setitem__):  # a CUDA tensor accepts indices on the CPU
            tensors = [tensor for tensor in (args[0], *args[2:]) if isinstance(tensor, Tensor)]
        assert not is_cuda or all(isinstance(tensor, CudaTensor) or not tensor.ndim for tensor in tensors), function
        if dtype := kwargs.pop("out_dtype", None):
            args = [tensor.to(dtype) for tensor in args]
        result = function(*args, **kwargs)
        return tree_map_only(Tensor, lambda tensor: tensor.as_subclass(CudaTensor), result) if is_cuda else result


@pytest.mark.parametrize("seed", range(12))
def test_dense_dbscan_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(12, 20))[rng.integers(12, size=300)]
    points += rng.uniform(0.6, 1.4, (300, 1)) * rng.normal(size=points.shape)
    distances = np.unique((matrix := cosine_distances(points)).round(9))
    index = int(len(distances) * rng.uniform(0.003, 0.06))
    index += np.diff(distances[index : index + 20]).argmax()  # in a gap wider than float32 rounding
    eps, min_samples = distances[index : index + 2].mean(), int(rng.integers(1, 7))
    vectors = F.normalize(torch.from_numpy(points).float())

    labels, core_indices = run_dense_dbscan(vectors, eps, min_samples)
    expected = DBSCAN(eps, min_samples=min_samples, metric="cosine").fit(points)
    np.testing.assert_array_equal(labels, expected.labels_)
    np.testing.assert_array_equal(core_indices, expected.core_sample_indices_)
    max_cosines = dense_search.DenseSearch(vectors).estimate_max_cosines()
    np.testing.assert_allclose(max_cosines, 1 - np.sort(matrix)[:, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("eps", "match", "has_clips"),
    [
        (None, match_mutual_best, False),
        (None, match_mutual_best, True),
        (0.6, match_by_vote, False),
        (0.6, match_hungarian, False),
    ],
)
def test_labels_on_a_gpu_are_those_of_the_cpu(eps, match, has_clips, monkeypatch):
    monkeypatch.setattr(products, "has_fast_bfloat16", lambda device: False)
    generator, subjects = torch.Generator().manual_seed(0), np.arange(120) // 12
    centers, noise = (torch.randn(count, 1100, generator=generator) for count in (10, 120))
    embeddings, spectra = F.normalize(centers[subjects] + 0.7 * noise), np.tile(["visible", "thermal"], 60)
    clips = np.arange(120) // 6 * 2 + (spectra == "visible") if has_clips else np.full(120, -1)
    config = resolve_section(ClusteringConfig, "clustering", {"eps": eps, "min_samples": 2})

    def compute_labels(points):
        labeler = Labeler(
            Annotations.from_spectra(spectra, clips=clips), [ClusterStage(config, match), merge_identities]
        )
        return labeler(EmbeddedImages(points, MapLayout([(1, 1, 1100)], False), spectra, np.zeros(120))).labels

    expected = compute_labels(embeddings)
    with SimulatedCuda():
        actual = compute_labels(DevicePoints(embeddings.to(CUDA)))
    np.testing.assert_array_equal(actual, expected)
    assert adjusted_rand_score(subjects, actual) == 1


@pytest.mark.parametrize("max_yaw", [0, 40])
def test_embedded_images_on_a_gpu_give_the_tensors_of_the_cpu(max_yaw):
    layout, labels = MapLayout([(2, 2, 4), (4, 4, 2)], level=True), np.arange(60) // 6
    embeddings = torch.randn(60, 2 * sum(layout.sizes), generator=torch.Generator().manual_seed(0))
    arguments = layout, np.tile(["visible", "thermal"], 30), np.tile([0.0, max_yaw, -max_yaw], 20)

    def compute_tensors(images):
        return [images.points[:], *images.compute_cell_means(labels).maps]

    expected = compute_tensors(images := EmbeddedImages(embeddings, *arguments))
    assert bool(images.turn_probe) == bool(max_yaw)
    with SimulatedCuda():
        actual = compute_tensors(DeviceEmbeddedImages(DevicePoints(embeddings.to(CUDA)), *arguments))
    assert not any(tensor.is_cuda for tensor in actual)
    torch.testing.assert_close(actual, expected)
