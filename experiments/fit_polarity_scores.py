"""Fit the perceptron of `polarity_scores.py` to the training splits of manifests and to synthetic faces.

    python experiments/fit_polarity_scores.py MANIFEST... --output src/crossface/data/thermal/polarity_scores.npz

Each row needs landmarks or a box, and the thermal images must be white-hot. Their negatives are the black-hot examples.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from crossface.data import load_dataset
from crossface.data.decoding.images import decode_image
from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.samples import GEOMETRY
from crossface.data.synthetic.faces import SyntheticSubject, render_face
from crossface.data.thermal.intensity import Camera
from crossface.data.thermal.polarity_scores import (
    BLACK_HOT,
    INPUT_SIDE,
    LAYER_SIZES,
    PHOTOGRAPH,
    WHITE_HOT,
    compute_features,
)

SOURCE, CAMERA = CropConfig(size=80, margin=0.3, grey=True, alignment="pose"), Camera(black_hot=False)
FACE_SIDE, WINDOW_SIDE, BATCH_SIZE = SOURCE.size / (1 + 2 * SOURCE.margin), 2 * INPUT_SIDE, 256
Y, X = np.mgrid[-1 : 1 : SOURCE.size * 1j, -1 : 1 : SOURCE.size * 1j].astype("f4")

type Faces = list[tuple[np.ndarray, bool]]  # each `SOURCE` crop in [0, 1], and whether it is thermal


def load_faces(manifest: str) -> Faces:
    """Return the visible and thermal faces of the training split of `manifest`."""
    dataset, faces = load_dataset("manifest", root=manifest), []
    rows = dataset.table.query("split == 'train' and spectrum != 'nir'")
    columns = dataset.resolve_paths(rows["path"]), rows["spectrum"], rows[GEOMETRY].to_numpy(float)
    for file, spectrum, geometry in zip(*columns, strict=True):
        crop = crop_face(decode_image(Path(file), spectrum), spectrum, SOURCE, geometry, CAMERA)
        faces.append((crop[..., 0] / np.float32(255), spectrum == "thermal"))
    return faces


def render_faces(count: int, rng: np.random.Generator) -> Faces:
    """Return `count` synthetic faces, of which a third are visible."""
    faces = []
    for index in range(count):
        subject, is_thermal = SyntheticSubject.sample(rng), bool(index % 3)
        image, points = render_face(
            subject, rng, size=64, thermal=is_thermal, smile=rng.random(), glasses=rng.random() < 0.3
        )
        geometry = np.r_[points.ravel(), np.full(4, np.nan)]
        crop = crop_face(image, "thermal" if is_thermal else "visible", SOURCE, geometry, CAMERA)
        faces.append((crop[..., 0] / np.float32(255), is_thermal))
    return faces


def sample_texture(side: int, max_cell_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a (side, side) image of smooth noise."""
    return cv2.resize(rng.random(rng.integers(1, max_cell_count, 2), "f4"), (side, side))


def sample_window(face: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cut a window from `face`, from skin alone to a small face in a frame, with a random background and tone curve."""
    face = face ** float(np.exp(rng.normal(0, 0.4)))
    if rng.random() < 0.25:  # a background that may be hotter than the face
        radius = np.hypot(X / rng.uniform(0.5, 0.8), Y / rng.uniform(0.6, 1))
        is_background = (
            (8 * radius - 7).clip(0, 1) if rng.random() < 0.5 else (2 - 10 * face).clip(0, 1) * (radius > 0.7)
        )
        face = face + is_background * (rng.uniform(0, 2.5) * sample_texture(SOURCE.size, 4, rng) - face)
    side = rng.uniform(0.45, 1.7) if rng.random() < 0.85 else rng.uniform(1.7, 4)
    angle = rng.normal(0, 0.15) + (rng.random() < 0.1) * rng.integers(4) * np.pi / 2
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation * np.exp(rng.normal(0, 0.12, 2)) * [rng.choice([-1, 1]), 1] * side * FACE_SIDE / WINDOW_SIDE
    center = SOURCE.size / 2 + FACE_SIDE * (rng.normal(0, 0.08, 2) * side + [0, 0.1 * (side < 1)])
    affine = np.c_[linear, center - linear.sum(axis=1) * WINDOW_SIDE / 2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    window = cv2.warpAffine(face, affine, (WINDOW_SIDE, WINDOW_SIDE), None, flags, cv2.BORDER_REPLICATE)
    return window + np.float32(rng.exponential(0.015)) * rng.standard_normal(window.shape, "f4")


def sample_examples(sources: list[Faces], count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return (count, features) inputs and their labels. Each of `sources` is equally likely."""
    features, labels = np.empty((count, INPUT_SIDE**2), "f4"), np.full(count, WHITE_HOT)
    for index in range(count):
        faces = sources[rng.integers(len(sources))]
        face, is_thermal = faces[rng.integers(len(faces))]
        if rng.random() < 0.04:  # an image without a face is left to the face checks
            window = sample_texture(WINDOW_SIDE, rng.choice([4, WINDOW_SIDE]), rng)
        else:
            labels[index] = rng.choice([WHITE_HOT, BLACK_HOT]) if is_thermal else PHOTOGRAPH
            window = sample_window(face, rng) * (-1 if labels[index] == BLACK_HOT else 1)
        features[index] = compute_features(window.astype("f4"))
    return features, labels


def fit_network(features: np.ndarray, labels: np.ndarray, step_count: int, rng: np.random.Generator) -> nn.Sequential:
    """Fit `LAYER_SIZES`, with a ReLU after all but the last."""
    layers = [nn.Linear(*sizes) for sizes in pairwise((features.shape[1], *LAYER_SIZES))]
    network = nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())))[:-1]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.2, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=step_count, pct_start=0.1)
    for _ in range(step_count):
        batch = rng.integers(len(features), size=BATCH_SIZE)
        loss = nn.functional.cross_entropy(network(torch.from_numpy(features[batch])), torch.from_numpy(labels[batch]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    return network


def main() -> None:
    """Sample the windows, fit the network and save its weights."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", nargs="*")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--windows", type=int, default=200_000)
    parser.add_argument("--synthetic", type=int, default=600)
    parser.add_argument("--steps", type=int, default=12_000)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    torch.manual_seed(0)
    sources = [*map(load_faces, arguments.manifests), render_faces(arguments.synthetic, rng)]
    network, arrays = fit_network(*sample_examples(sources, arguments.windows, rng), arguments.steps, rng), {}
    for index, layer in enumerate(network[::2]):
        arrays[f"weight_{index}"] = layer.weight.detach().T.half().numpy()
        arrays[f"bias_{index}"] = layer.bias.detach().half().numpy()
    np.savez(arguments.output, **arrays)


if __name__ == "__main__":
    main()
