"""The clustering measurements of `benchmark.py`. Each memory measurement runs in its own process."""

import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
import torch.nn.functional as F
import yaml
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from timing import time_implementations

from crossface.clustering import FaissDBSCAN
from crossface.clustering.points import Points
from crossface.data.faces.alignment import CropConfig
from crossface.data.synthetic.faces import SyntheticSubject, render_face
from crossface.labeling.matching import match_by_vote, match_mutual_best
from crossface.labeling.pseudo_labels import ClusteringConfig, PseudoLabeler
from crossface.networks import ComponentSpec, EmbeddingNetwork, NetworkSpec
from crossface.recognition.network_model import NetworkModel
from crossface.training.embeddings import CPU, allocate_embeddings

EMBEDDING_SIZES, MATCHERS = (
    {"adaptive": 10_976, "paper": 21_952},
    {"adaptive": match_mutual_best, "paper": match_by_vote},
)
FRAME_COUNT, LARGE_FRAME_COUNT = 50, 300  # per subject and spectrum

Row = dict[str, Any]


def simulate_boundary_embeddings(count: int) -> np.ndarray:
    """Simulate `count` embeddings whose within-subject cosine distances are near an EPS of 0.6."""
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((count // FRAME_COUNT, EMBEDDING_SIZES["paper"]), dtype=np.float32)
    points = rng.standard_normal((count, EMBEDDING_SIZES["paper"]), dtype=np.float32)
    for point in points:
        point *= rng.uniform(0.9, 1.4)
        point += centers[rng.integers(len(centers))]
    return points


def embed_synthetic_faces(count: int, file: Path | None) -> np.ndarray:
    """Return the untrained network's centered embeddings of `count` simulated thermal faces, cached in `file`."""
    if file and file.exists() and len(cached := np.load(file, mmap_mode="r")) >= count:
        return np.array(cached[:count])
    torch.manual_seed(0)
    backbone, rng = (
        ComponentSpec(name="timm", options={"name": "efficientnet_b0.ra_in1k", "stage": 3}),
        np.random.default_rng(0),
    )
    network = EmbeddingNetwork(
        NetworkSpec(backbone=backbone, attention=ComponentSpec(name="mpa"), embedding_size=None), 224, "pretrained"
    )
    model, points = NetworkModel(network, CropConfig(size=224, margin=0.12, grey=False)), []
    for subject_index in range(count // FRAME_COUNT):
        render = partial(render_face, SyntheticSubject.sample(rng), rng, size=128, thermal=True)
        frames = [
            render(smile=rng.uniform(0.6, 1) * (n % 3 == 1), glasses=n % 6 == 2 and subject_index % 4 == 0)
            for n in range(FRAME_COUNT)
        ]
        points.append(
            model.embed([np.asarray(frame[0]) for frame in frames], "thermal", landmarks=[frame[1] for frame in frames])
        )
    embeddings = np.concatenate(points)
    embeddings -= embeddings.mean(0)
    if file:
        np.save(file, embeddings)
    return embeddings


def time_dbscan(counts: list[int], file: Path | None) -> Iterator[Row]:
    """Time FaissDBSCAN against scikit-learn for each of `counts`; `file` caches the network's embeddings."""
    for count in counts:
        for kind, eps in {"near EPS": 0.6, "the network's": 0.5}.items():
            points = simulate_boundary_embeddings(count) if kind == "near EPS" else embed_synthetic_faces(count, file)
            implementations = {"peer": DBSCAN(eps, min_samples=4, metric="cosine"), "ours": FaissDBSCAN(eps, 4)}
            seconds, labels = time_implementations(
                {name: partial(clusterer.fit_predict, points) for name, clusterer in implementations.items()}, 1
            )
            agreement = {"adjusted_rand": adjusted_rand_score(*labels.values())}
            yield {
                "embeddings": kind,
                "points": count,
                **seconds,
                "ratio": seconds["peer"] / seconds["ours"],
                **agreement,
            }


def simulate_two_spectra(
    count: int, frames: int, embedding_size: int, device: torch.device = CPU
) -> tuple[Points, np.ndarray, np.ndarray]:
    """Simulate `count` embeddings per spectrum in training's storage format, with their subjects and spectra.

    As for the network's, centered genuine cosines are near 0.5, and impostor cosines have a spread of about 0.1.
    """
    torch.manual_seed(0)
    spectra, subjects = np.divmod(np.random.default_rng(0).permutation(2 * count), count)
    subjects %= count // frames
    with device:
        identity_basis, nuisance_basis, offsets = (
            torch.randn(32, embedding_size),
            torch.randn(32, embedding_size),
            1.5 * torch.randn(2, embedding_size),
        )
        centers = 0.85 * F.normalize(torch.randn(count // frames, 32)) @ identity_basis + 0.55 * torch.randn(
            count // frames, embedding_size
        )
        embeddings = allocate_embeddings(2 * count, embedding_size, device)
        for start in range(0, 2 * count, 128):
            rows = slice(start, start + 128)
            noise = torch.randn(len(subjects[rows]), embedding_size).addmm_(
                torch.randn(len(subjects[rows]), 32), nuisance_basis, alpha=0.1
            )
            noise *= 0.6 + 0.4 * torch.rand(len(noise), 1)
            embeddings[rows] = F.normalize(noise.add_(centers[subjects[rows]]).add_(offsets[spectra[rows]]))
    return embeddings, subjects, np.array(["visible", "thermal"])[spectra]


def compute_crossface_labels(recipe: str, embeddings: Points, spectra: np.ndarray) -> np.ndarray:
    """Return the pseudo-labels that the clustering config and matcher of `recipe` give."""
    config = yaml.safe_load((files("crossface.conf") / "recipe" / f"{recipe}.yaml").read_text())["clustering"]
    return PseudoLabeler(ClusteringConfig(**config), spectra, "visible", MATCHERS[recipe])(embeddings).labels


def compute_dense_jaccard(points: torch.Tensor, neighbor_count: int = 30, expansion_count: int = 6) -> np.ndarray:
    """Compute Zhong et al.'s (2017) k-reciprocal distance with dense arrays, as unsupervised re-identification does."""
    cosines = (points @ points.T).numpy()
    ranks, indices = torch.from_numpy(cosines).topk(neighbor_count).indices.numpy(), np.arange(len(points))

    def find_reciprocal_neighbors(count: int) -> list[np.ndarray]:
        return [row[(ranks[row, :count] == index).any(1)] for index, row in enumerate(ranks[:, :count])]

    half_neighbors, weights = find_reciprocal_neighbors(neighbor_count // 2), np.zeros_like(cosines)
    for index, members in enumerate(find_reciprocal_neighbors(neighbor_count)):
        expansions = [
            half_neighbors[neighbor]
            for neighbor in members
            if 3 * np.isin(half_neighbors[neighbor], members).sum() > 2 * len(half_neighbors[neighbor])
        ]
        members = np.unique(np.concatenate([members, *expansions]))
        weights[index, members] = torch.from_numpy(2 * cosines[index, members]).softmax(0)
    del cosines
    weights = np.stack([weights[row].mean(0) for row in ranks[:, :expansion_count]])
    inverted_index, distances = [np.flatnonzero(column) for column in weights.T], np.empty_like(weights)
    for index in indices:
        intersection = np.zeros(len(points), np.float32)
        for neighbor in np.flatnonzero(weights[index]):
            intersection[inverted_index[neighbor]] += np.minimum(
                weights[index, neighbor], weights[inverted_index[neighbor], neighbor]
            )
        distances[index] = (1 - intersection / (2 - intersection)).clip(0)
    return distances


def compute_peer_labels(embeddings: torch.Tensor, spectra: np.ndarray) -> np.ndarray:
    """Cluster each spectrum separately. The peer's time excludes cross-spectral matching."""
    labels = np.empty(len(spectra), np.intp)
    for name in np.unique(spectra):
        distances = compute_dense_jaccard(embeddings[spectra == name])
        labels[spectra == name] = DBSCAN(0.6, min_samples=4, metric="precomputed").fit_predict(distances)
    return labels


def measure_labeling(compute_labels: Callable[..., np.ndarray], *shape: int) -> Row:
    """Return the seconds, the peak and added memory, and the thermal adjusted Rand index of `compute_labels`."""
    embeddings, subjects, spectra = simulate_two_spectra(*shape)
    process, done = psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def sample_memory() -> None:
        while not done.wait(0.01):
            rss_samples.append(process.memory_info().rss)

    threading.Thread(target=sample_memory).start()
    start = time.perf_counter()
    try:
        labels, seconds = compute_labels(embeddings, spectra), time.perf_counter() - start
    finally:
        done.set()
    rand_index = adjusted_rand_score(subjects[spectra == "thermal"], labels[spectra == "thermal"])
    return {
        "seconds": seconds,
        "gb": max(rss_samples) / 1e9,
        "added_gb": (max(rss_samples) - rss_samples[0]) / 1e9,
        "rand": rand_index,
    }


def measure_in_subprocess(compute_labels: Callable[..., np.ndarray], *shape: int) -> Row:
    """Run `measure_labeling` in a new process, so that earlier allocations do not affect its memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_labeling, compute_labels, *shape).result()


def time_refresh(images: int) -> Row:
    """Compare one pseudo-label refresh of `images` embeddings with dense Jaccard clustering."""
    implementations = {"peer": compute_peer_labels, "ours": partial(compute_crossface_labels, "adaptive")}
    peer, ours = (
        measure_in_subprocess(compute_labels, images // 2, 20, EMBEDDING_SIZES["adaptive"])
        for compute_labels in implementations.values()
    )
    row = {
        f"{name}_{key}": measurement[key]
        for key in ("seconds", "added_gb", "rand")
        for name, measurement in zip(implementations, (peer, ours), strict=True)
    }
    return {"images": images, **row, "ratio": peer["seconds"] / ours["seconds"]}


def time_scale(counts: list[int], peer_rate: float) -> Iterator[Row]:
    """Time both recipes at each of `counts`, relative to embedding at `peer_rate` images per second."""
    for recipe, embedding_size in EMBEDDING_SIZES.items():
        for count in counts:
            row = measure_in_subprocess(
                partial(compute_crossface_labels, recipe), count, LARGE_FRAME_COUNT, embedding_size
            )
            yield {"recipe": recipe, "images": count, **row, "share_of_peer": row["seconds"] * peer_rate / (2 * count)}
