"""Time a default run on simulated video, by frame count, with and without the clip column. Run it on an idle machine.

Each training subject has three clips in each spectrum: a still face, a smile and a turn from side to side. A frame
blends two of a few renders, and gets a small warp, sensor noise and landmark noise. The held-out images are the same at
every frame count. A run of no epochs fills the crop cache first, so `train` is the time after cropping. Linux or macOS
only.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain, product
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from benchmark_growth import measure_command
from joblib import Parallel, delayed
from numpy.typing import NDArray

from crossface.data.readers.demo import HAIR_DRIFT, DemoConfig, write_demo
from crossface.data.samples import LANDMARKS
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.data.synthetic.faces import SyntheticSubject
from crossface.data.synthetic.heads import Hairstyle, render_head

IMAGE_SIZE, MAX_YAW = 96, 45
KEYFRAMES = {  # (yaw, smile)
    "baseline": [(-2, 0), (2, 0)],
    "expression": [(0, 0), (0, 0.5), (0, 1)],
    "pose": [(yaw, 0) for yaw in np.linspace(-MAX_YAW, MAX_YAW, 13)],
}
MAX_SHIFT, MAX_ROLL, LANDMARK_NOISE = 2, 2, 0.3  # pixels, degrees and pixels
PIXEL_NOISE = 0.01  # of a frame's range
CROP_ONLY = ["trainer.max_epochs=0", "evaluation.before_training=false", "report.enabled=false"]


def render_clip(
    subject: SyntheticSubject, spectrum: str, condition: str, frame_count: int, rng: np.random.Generator
) -> Iterator[tuple[NDArray[np.integer], NDArray[np.float64]]]:
    """Yield the pixels and the (5, 2) landmarks of each of `frame_count` frames."""
    hairstyle, seed = Hairstyle.sample(subject, rng, change=HAIR_DRIFT, has_hood=False), rng.integers(2**32)
    options = {"size": IMAGE_SIZE, "thermal": spectrum != VISIBLE, "glasses": False, "hairstyle": hairstyle}
    renders = [  # one seed gives every keyframe the same framing and light
        render_head(subject, np.random.default_rng(seed), yaw=yaw, smile=smile, **options)
        for yaw, smile in KEYFRAMES[condition]
    ]
    images, landmarks = np.array([image for image, _ in renders]), np.array([points for _, points in renders])
    dtype, images, phases = images.dtype, images.astype(np.float32), rng.uniform(0, 2 * np.pi, 3)
    noise = PIXEL_NOISE * np.ptp(images) * rng.standard_normal((2 * IMAGE_SIZE, *images.shape[2:]), np.float32)
    for position in np.linspace(0, len(images) - 1, frame_count):
        weight = float(position - (index := min(int(position), len(images) - 2)))
        pixels, points = ((1 - weight) * keys[index] + weight * keys[index + 1] for keys in (images, landmarks))
        motion = np.sin(phases + 2 * position)
        warp = cv2.getRotationMatrix2D((IMAGE_SIZE / 2, IMAGE_SIZE / 2), MAX_ROLL * motion[2], 1)
        warp[:, 2] += MAX_SHIFT * motion[:2]
        pixels = cv2.warpAffine(pixels, warp, (IMAGE_SIZE, IMAGE_SIZE), borderMode=cv2.BORDER_REPLICATE)
        pixels += noise[rng.permutation(len(noise))[:IMAGE_SIZE]]
        points = points @ warp[:, :2].T + warp[:, 2] + rng.normal(0, LANDMARK_NOISE, points.shape)
        yield pixels.clip(0, np.iinfo(dtype).max).astype(dtype), points


def write_subject(directory: Path, index: int, frame_count: int) -> list[list[object]]:
    """Write the clips of training subject `index`, of `frame_count` frames each, and return their manifest rows."""
    subject, name, rows = SyntheticSubject.sample(np.random.default_rng([1, index])), f"train{index:04}", []
    for clip_index, (spectrum, condition) in enumerate(product((VISIBLE, THERMAL), KEYFRAMES)):
        (directory / (clip := f"{name}/{spectrum}-{condition}")).mkdir(parents=True, exist_ok=True)
        frames = render_clip(subject, spectrum, condition, frame_count, np.random.default_rng([2, index, clip_index]))
        for number, (pixels, landmarks) in enumerate(frames):
            path = f"{clip}/{number:05}.png"
            cv2.imwrite(str(directory / path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)
            rows.append([path, spectrum, name, "train", condition, clip, *landmarks.ravel()])
    return rows


def write_video_set(directory: Path, subject_count: int, frame_count: int, held_out_count: int) -> None:
    """Write `clips.csv`, `no_clips.csv` and their images, with `held_out_count` subjects in each of val and test."""
    counts = {"train_people": 0, "val_people": held_out_count, "test_people": held_out_count}
    write_demo(directory, DemoConfig(**counts, frames=6, image_size=IMAGE_SIZE, seed=0, max_yaw=MAX_YAW))
    held_out = pd.read_csv(directory / "manifest.csv")
    rows = Parallel(-1)(delayed(write_subject)(directory, index, frame_count) for index in range(subject_count))
    columns = ["path", "spectrum", "subject", "split", "condition", "clip", *LANDMARKS]
    table = pd.concat([pd.DataFrame(chain.from_iterable(rows), columns=columns), held_out])
    table.to_csv(directory / "clips.csv", index=False, float_format="%.2f")
    table.drop(columns="clip").to_csv(directory / "no_clips.csv", index=False, float_format="%.2f")


def time_runs(data_root: Path, manifests: list[str], overrides: list[str]) -> Iterator[dict[str, object]]:
    """Yield a row for cropping, and one for a training run, on each of `manifests` under `data_root`."""
    with tempfile.TemporaryDirectory(dir=data_root) as temporary_directory:
        directory = Path(temporary_directory)
        for name in manifests:
            train = ["train", "data=manifest", f"data.root={data_root}/{name}.csv", "logger=none", *overrides]
            crop = [*train, *CROP_ONLY, f"hydra.run.dir={directory / name}-crop"]
            yield {"work": f"crop, {name}", **measure_command(crop, directory / "cache")}
            measurement = measure_command([*train, f"hydra.run.dir={directory / name}"], directory / "cache")
            results = json.loads((directory / name / "results.json").read_text())
            epoch, metrics = results["epochs"][-1], results["protocols"]["all"]
            yield {
                "work": f"train, {name}",
                **measurement,
                "selected": round(epoch["images_used"] / epoch["coverage"]),
                "identities": epoch["clusters"],
                "purity": epoch.get("purity"),
                "TAR at 1% FAR": metrics["tar_at_far"]["0.01"],
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", help="of crossface train, such as selection.frames_per_group=null")
    parser.add_argument("--subjects", type=int, default=295, help="for training")
    parser.add_argument("--held-out", type=int, default=40, help="subjects in each of val and test")
    parser.add_argument("--frames", type=int, nargs="+", default=[3, 283], help="in each of a subject's six clips")
    parser.add_argument("--manifests", nargs="+", choices=["clips", "no_clips"], default=["clips", "no_clips"])
    parser.add_argument("--keep", type=Path, help="a directory that caches the images between invocations")
    args, rows = parser.parse_intermixed_args(), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for frame_count in args.frames:
            data_root = (
                args.keep or Path(temporary_directory)
            ) / f"video-{args.subjects}-{args.held_out}-{frame_count}"
            if not (data_root / "no_clips.csv").exists():
                write_video_set(data_root, args.subjects, frame_count, args.held_out)
            for row in time_runs(data_root.absolute(), args.manifests, args.overrides):
                rows.append({"images": 2 * len(KEYFRAMES) * args.subjects * frame_count, **row})
                print(rows[-1], file=sys.stderr)
    print(pd.DataFrame(rows).round(3).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
