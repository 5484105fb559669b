"""Fit the network of `crossface.data.faces.face_scores` to the training splits of manifests and to synthetic faces.

    python experiments/fit_face_scores.py MANIFEST... --output src/crossface/data/faces/face_scores.npz

Each row needs landmarks or a box. The labels come from how a window is sampled around them.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from crossface.data import load_dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.faces.face_scores import LAYERS, WINDOW_MARGIN, normalize_contrast
from crossface.data.synthetic.faces import SyntheticSubject, render_face

SOURCE = CropConfig(size=128, margin=0.5, grey=True)
FACE_SIDE = SOURCE.size / (1 + 2 * SOURCE.margin)
WINDOW_PIXELS, BATCH_SIZE, TEXTURE_COUNT = 64, 128, 4000
GRID = np.linspace(-0.5, 0.5, WINDOW_PIXELS, dtype=np.float32)


def load_faces(manifests: list[str], synthetic_count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the gray `SOURCE` crops of the training rows of `manifests`, and of `synthetic_count` rendered faces."""
    faces = []
    for manifest in manifests:
        dataset = load_dataset("manifest", root=manifest)
        rows = dataset.get_split_rows("train")
        is_visible = (dataset.table["spectrum"] == "visible").to_numpy()[rows]
        rows = np.r_[rows, rows[is_visible]]  # these count twice, as they are not simulated
        faces += list(cache_crops(dataset, rows, SOURCE)[rows][..., 0].copy())
    for index in range(synthetic_count):
        thermal, glasses = bool(index % 2), rng.random() < 0.25
        subject = SyntheticSubject.sample(rng)
        image, points = render_face(subject, rng, size=80, thermal=thermal, smile=rng.random(), glasses=glasses)
        geometry = np.r_[points.ravel(), np.full(4, np.nan)]
        faces.append(crop_face(image, "thermal" if thermal else "visible", SOURCE, geometry)[..., 0].copy())
    return faces


def sample_texture(rng: np.random.Generator, side: int = WINDOW_PIXELS) -> np.ndarray:
    """Return a float32 image without a face: smooth noise, under random rectangles, ellipses and lines."""
    pixels = cv2.resize(rng.uniform(0, 255, rng.integers(2, 24, 2)).astype("f4"), (side, side), interpolation=2)
    pixels = 128 + (pixels - 128) * rng.random()
    for _ in range(rng.integers(25) * rng.integers(2)):
        start, size, level = rng.integers(side, size=2), rng.exponential(side / 6, 2).astype(int), rng.uniform(0, 255)
        if (shape := rng.integers(3)) == 0:
            cv2.rectangle(pixels, (start - size).tolist(), (start + size).tolist(), level, -1)
        elif shape == 1:
            cv2.ellipse(pixels, start.tolist(), size.tolist(), rng.uniform(0, 180), 0, 360, level, -1)
        else:
            cv2.line(pixels, start.tolist(), rng.integers(side, size=2).tolist(), level, int(rng.integers(1, 4)))
    return pixels


def sample_window(face: np.ndarray, side: float, offset: complex, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Cut a window from a `SOURCE` crop, with a random roll, aspect ratio, and yaw and pitch of an ellipsoidal head.

    `side` and the center's `offset` are in units of the face's side. Returns the pixels and the background's mask.
    """
    step, stretch = side * np.exp(1j * rng.normal(0, 0.14)), np.exp(rng.normal(0.03, 0.1))
    position = (offset + step * (GRID / stretch + 1j * stretch * GRID[:, None])).astype(np.complex64)
    x, y = position.real, position.imag - 0.1
    depth = 0.4 * np.exp(-5 * x * x - 3 * y * y) + 0.15 * np.exp(-70 * x * x - 40 * y * y) - 0.1
    yaw, pitch = rng.normal(0, 0.3, 2).clip(-0.6, 0.6).tolist()
    x, y = position.real - yaw * depth, position.imag - pitch * depth
    face = cv2.GaussianBlur(face, (0, 0), 0.35 * side) if side > 1.6 else face
    columns, rows = x * FACE_SIDE + SOURCE.size / 2, y * FACE_SIDE + SOURCE.size / 2
    pixels = cv2.remap(face, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    radius = np.hypot(x / rng.uniform(0.4, 0.7), y / rng.uniform(0.5, 0.9))
    return pixels.astype("f4"), (radius * 10 - 10).clip(0, 1)


def degrade_window(pixels: np.ndarray, textures: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Apply a random mirror, gamma, polarity, shading, blur, contrast and noise, and normalize the result."""
    pixels = 255 * (pixels[:, :: rng.choice([-1, 1])].clip(0, 255) / 255) ** float(np.exp(rng.normal(0, 0.4)))
    pixels = 255 - pixels if rng.random() < 0.2 else pixels
    pixels += rng.uniform(0, 0.6) ** 2 * (textures[rng.integers(len(textures))] - pixels)
    pixels = cv2.GaussianBlur(pixels, (0, 0), 0.2 + rng.exponential(0.4)) * rng.uniform(0.15, 1)
    return normalize_contrast(pixels + rng.exponential(1) * rng.standard_normal(pixels.shape, "f4"))


def sample_example(
    faces: list[np.ndarray], textures: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, tuple[float, float]]:
    """Return a normalized window, and its presence and framing targets. NaN is an undefined target."""
    face, texture = faces[rng.integers(len(faces))], textures[rng.integers(len(textures))]
    kind, jitter, direction = rng.random(), complex(*rng.normal(size=2)), np.exp(2j * np.pi * rng.random())
    if kind < 0.17:  # framed as face boxes are
        side, offset, targets = (1 + 2 * WINDOW_MARGIN) * np.exp(rng.normal(0, 0.11)), 0.04 * jitter, (1, 1)
    elif kind < 0.45:  # a tight crop
        side = rng.uniform(0.55, 1)
        offset, targets = 0.09 * side * jitter + 0.1j, (1, 0 if side < 0.8 else np.nan)
    elif kind < 0.62:  # a portrait
        side = rng.uniform(1, 2)
        offset, targets = 0.08 * side * jitter, (1, 0 if side > 1.8 else np.nan)
    elif kind < 0.71:  # off center
        side, offset, targets = np.exp(rng.normal(0.15, 0.25)), rng.uniform(0.2, 0.45) * direction, (np.nan, 0)
    elif kind < 0.78:  # a small face in a frame
        side = rng.uniform(2.7, 5)
        offset, targets = 0.1 * side * jitter, (0, 0)
    elif kind < 0.87:  # a part of a face
        side, offset, targets = rng.uniform(0.1, 0.38), rng.uniform(0, 0.7) * direction, (0, 0)
    elif kind < 0.94:  # its surroundings
        side, offset, targets = rng.uniform(0.3, 1.2), rng.uniform(0.6, 1) * direction, (0, 0)
    else:
        return degrade_window(texture, textures, rng), (0, 0)
    pixels, is_background = sample_window(face, side, offset, rng)
    if rng.random() < 0.4:
        pixels += is_background * (texture - pixels)
    return degrade_window(pixels, textures, rng), targets


def build_network() -> nn.Sequential:
    """Return `LAYERS`, with batch normalization and a ReLU after all but the last."""
    modules, input_channels = [], 1
    for side, stride, channels in LAYERS:
        modules += [nn.Conv2d(input_channels, channels, side, stride), nn.BatchNorm2d(channels), nn.ReLU()]
        input_channels = channels
    return nn.Sequential(*modules[:-2]).to(memory_format=torch.channels_last)


def fit_network(windows: np.ndarray, targets: np.ndarray, step_count: int, rng: np.random.Generator) -> nn.Sequential:
    """Fit the network. Half of each batch is rotated by one to three quarter turns, and so becomes negatives."""
    network = build_network()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=step_count, pct_start=0.15)
    for _ in range(step_count):
        batch = rng.integers(len(windows), size=BATCH_SIZE)
        pixels, expected = windows[batch].astype("f4"), targets[batch]
        for turns, part in enumerate(np.array_split(np.arange(BATCH_SIZE // 2), 3), 1):
            pixels[part], expected[part] = np.rot90(pixels[part], turns, (1, 2)), 0
        logits, is_defined = network(torch.from_numpy(pixels)[:, None]).flatten(1), ~np.isnan(expected)
        loss = nn.functional.binary_cross_entropy_with_logits(logits[is_defined], torch.tensor(expected[is_defined]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    return network.eval()


def save_weights(network: nn.Sequential, file: Path) -> None:
    """Fold the batch normalization into the convolutions, and save them as `score_windows` reads them."""
    convolutions, arrays = list(map(nn.utils.fuse_conv_bn_eval, network[:-1:3], network[1::3], strict=True)), {}
    for index, convolution in enumerate([*convolutions, network[-1]]):
        arrays[f"weight_{index}"] = convolution.weight.detach().permute(2, 3, 1, 0).flatten(0, 2).half().numpy()
        arrays[f"bias_{index}"] = convolution.bias.detach().half().numpy()
    np.savez(file, **arrays)


def main() -> None:
    """Sample the windows, fit the network and save its weights."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", nargs="*")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--windows", type=int, default=150_000)
    parser.add_argument("--synthetic", type=int, default=400)
    parser.add_argument("--steps", type=int, default=8000)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    torch.manual_seed(0)
    faces = load_faces(arguments.manifests, arguments.synthetic, rng)
    textures = [sample_texture(rng) for _ in range(TEXTURE_COUNT)]
    windows, targets = zip(*(sample_example(faces, textures, rng) for _ in range(arguments.windows)), strict=True)
    network = fit_network(np.array(windows, np.float16), np.array(targets, "f4"), arguments.steps, rng)
    save_weights(network, arguments.output)


if __name__ == "__main__":
    main()
