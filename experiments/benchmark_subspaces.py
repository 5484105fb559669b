"""Benchmark the subspace methods against OpenCV and scikit-learn. Run it on an idle machine.

The faces are synthetic, with simulated thermal images, in PCSO's counts: 1,003 subjects with two visible images and
one thermal, of whom 667 train. Each implementation's fastest round is reported.

    python experiments/benchmark_subspaces.py
"""

import argparse
import json
import os
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from crossface.data import Dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.data.readers.demo import read_demo
from crossface.data.readers.pcso import read_pcso
from crossface.subspace import CSDN, HPOG, PSIFT, Cascade

CROP = CropConfig(size=160, width=125, margin=0.12, grey=True)
TRAIN_SUBJECT_COUNT = 667
SIFT_WINDOW_SCALE = 6  # side of OpenCV's descriptor window, in keypoint sizes


def build_pcso_sized_dataset(manifest: Path) -> Dataset:
    """Write `manifest` for a synthetic dataset with PCSO's counts, and read it as `data=pcso`."""
    faces = read_demo(train_people=1003, val_people=0, test_people=0, frames=2, image_size=160, seed=0)
    table = faces.table[~faces.table["path"].str.endswith("thermal001.png")].drop(columns=["split", "condition"])
    table.assign(path=[faces.root / path for path in table["path"]]).to_csv(manifest, index=False)
    return read_pcso(manifest, TRAIN_SUBJECT_COUNT)


def time_fastest(rounds: int, *functions: Callable[[], object]) -> float:
    """Return the minimum seconds of any of `functions` over `rounds` calls each."""
    return min(min(timeit.repeat(function, number=1, repeat=rounds)) for function in functions)


def build_opencv_extractors(images: np.ndarray, psift: PSIFT) -> list[Callable[[], object]]:
    """Return two minimal upright SIFT extractors on the grid of `psift`: OpenCV's threads, and one image per thread."""
    levels = []
    for level in psift.get_grid(*images.shape[1:]).levels:
        size = level.shape[::-1]
        centers = (PSIFT(psift.patch, psift.stride, 1).get_grid(*size[::-1]).centers.numpy() + 0.5) * size
        levels.append((size, [cv2.KeyPoint(x, y, psift.patch / SIFT_WINDOW_SCALE, 0) for x, y in centers.tolist()]))

    def extract_descriptors(image: np.ndarray) -> np.ndarray:
        sift = cv2.SIFT_create(nOctaveLayers=1)
        return np.concatenate([sift.compute(cv2.resize(image, size), points)[1] for size, points in levels])

    def extract_in_thread_pool() -> list[np.ndarray]:
        cv2.setNumThreads(1)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            descriptors = list(pool.map(extract_descriptors, images))
        cv2.setNumThreads(-1)
        return descriptors

    assert len(extract_descriptors(images[0])) == psift.transform(images[:1]).shape[1]
    return [lambda: list(map(extract_descriptors, images)), extract_in_thread_pool]


def time_descriptors(images: np.ndarray, rounds: int) -> pd.DataFrame:
    """Time PSIFT and HPOG against OpenCV's SIFT, in milliseconds per image."""
    rows = []
    for count in (1, 16, 512):
        repeats = rounds * (1 if count > 16 else 10)
        peer_seconds = time_fastest(repeats, *build_opencv_extractors(images[:count], PSIFT()))
        for descriptor in (PSIFT(), HPOG()):
            crossface_seconds = time_fastest(repeats, partial(descriptor.transform, images[:count]))
            times = {
                "OpenCV SIFT": 1000 * peer_seconds / count,
                "ours": 1000 * crossface_seconds / count,
                "ratio": peer_seconds / crossface_seconds,
            }
            rows.append({"images": count, "descriptor": type(descriptor).__name__, **times})
    return pd.DataFrame(rows)


def time_fitting(images: np.ndarray, table: pd.DataFrame, rounds: int) -> pd.DataFrame:
    """Time fitting one subspace of 12 PSIFT patches. The peer uses all cores or one, whichever is faster."""
    patches = np.random.default_rng(0).choice(len(PSIFT().get_grid(*CROP.shape).cells), 12, replace=False)
    features = PSIFT().transform(CSDN().transform(images), patches).reshape(len(images), -1)
    subjects, spectra, rows = table["subject"].factorize()[0], table["spectrum"].to_numpy(str), []
    for count in (50, 200, TRAIN_SUBJECT_COUNT):
        is_selected = subjects < count
        components = min(Cascade().components, is_selected.sum() - 1)
        factors = min(100, count - 1) + 3
        peer = make_pipeline(PCA(components), FactorAnalysis(factors), LinearDiscriminantAnalysis())
        fit = partial(peer.fit, features[is_selected], subjects[is_selected])
        seconds = {
            "scikit-learn": time_fastest(rounds, fit, threadpool_limits.wrap(1, "blas")(fit)),
            "ours": time_fastest(
                rounds,
                partial(Cascade(components).fit, features[is_selected], subjects[is_selected], spectra[is_selected]),
            ),
        }
        rows.append({"people": count, **seconds, "ratio": seconds["scikit-learn"] / seconds["ours"]})
    return pd.DataFrame(rows)


def time_command(manifest: Path, recipe: str) -> dict[str, object]:
    """Time a complete `+experiment=pcso_cascade` run with `recipe`, from an empty crop cache."""
    program, directory = Path(sys.executable).with_name("crossface"), manifest.with_name(recipe)
    overrides = [
        f"data.root={manifest}",
        f"recipe={recipe}",
        "logger=none",
        "report.enabled=false",
        f"hydra.run.dir={directory}",
    ]
    command, start = [program, "train", "+experiment=pcso_cascade", *overrides], time.perf_counter()
    process = os.posix_spawn(program, command, os.environ | {"CROSSFACE_CACHE": f"{directory}-cache"})
    _, status, usage = os.wait4(process, 0)
    if status:
        raise SystemExit(f"recipe={recipe} failed.")
    fit = json.loads((directory / "results.json").read_text())["fit"]["seconds"]
    return {"recipe": recipe, "fit": fit, "command": time.perf_counter() - start, "peak GB": usage.ru_maxrss / 976_562}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--recipes", nargs="*", default=["paper", "adaptive"], help="for the whole command")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        dataset = build_pcso_sized_dataset(manifest := Path(directory, "manifest.csv"))
        rows = dataset.get_split_rows("train")
        images = cache_crops(dataset, rows, CROP)[rows][..., 0].copy()
        tables = {
            "Dense descriptors, in ms an image": time_descriptors(images, args.rounds),
            "Fitting one subspace, in seconds": time_fitting(images, dataset.table.iloc[rows], args.rounds),
            "All 120 subspaces, in seconds": pd.DataFrame(time_command(manifest, recipe) for recipe in args.recipes),
        }
    for title, table in tables.items():
        print(title, table.round(3).to_string(index=False), sep="\n")


if __name__ == "__main__":
    main()
