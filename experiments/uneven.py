"""Train on synthetic datasets with the imbalances of real ones. All share the same held-out subjects.

python experiments/uneven.py --out runs/uneven --jobs 2 -- recipe=frontal crop.size=80
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from study import build_study_parser, get_tar_percent, run_experiments

from crossface.data.readers.demo import CONDITIONS, read_demo
from crossface.data.samples import LANDMARKS
from crossface.data.spectra import VISIBLE
from crossface.data.synthetic.faces import SyntheticSubject, render_face

IMAGE_SIZE = 96
HELD_OUT = 40


@dataclass(frozen=True)
class Case:
    """The image counts of one imbalanced training set."""

    shot_counts: list[tuple[int, int]]  # (visible, thermal) for each subject
    frames_per_shot: int = 1  # near-duplicate frames


CASES = {
    "2 frames a person": Case([(2, 2)] * 50),
    "2 to 300 frames a person": Case([(round(frames),) * 2 for frames in np.geomspace(2, 300, 16)]),
    "video, 3 runs of 10 frames": Case([(3, 3)] * 25, frames_per_shot=10),
    "a fifth in one spectrum only": Case([(6, 6)] * 40 + [(6, 0), (0, 6)] * 5),
    "five times more visible": Case([(15, 3)] * 40),
    "five times more thermal": Case([(3, 15)] * 40),
    "10 people": Case([(6, 6)] * 10),
    "500 people": Case([(3, 3)] * 500),
}


def write_case(case: Case, directory: Path, seed: int) -> None:
    """Render the training images of `case` into `directory`, with a manifest that adds the held-out subjects."""
    directory.mkdir(parents=True, exist_ok=True)
    rng, rows = np.random.default_rng([seed, len(case.shot_counts), case.frames_per_shot]), []
    for index, shot_counts in enumerate(case.shot_counts):
        appearance = SyntheticSubject.sample(rng)
        for spectrum, count in zip((VISIBLE, "thermal"), shot_counts, strict=True):
            for shot in range(count):
                smile = rng.uniform(0.6, 1) * (CONDITIONS[shot % len(CONDITIONS)] != "baseline")
                image, landmarks = render_face(
                    appearance, rng, size=IMAGE_SIZE, thermal=spectrum != VISIBLE, smile=smile, glasses=False
                )
                for frame in range(case.frames_per_shot):
                    path = f"{index}-{spectrum}-{shot}-{frame}.png"
                    (_add_sensor_noise(image, rng) if frame else image).save(directory / path, compress_level=1)
                    jitter = rng.normal(0, 0.2, landmarks.size) if frame else 0
                    rows.append([path, spectrum, f"train{index}", "train", *(landmarks.ravel() + jitter)])
    held_out = read_demo(train_people=0, val_people=0, test_people=HELD_OUT, frames=6, image_size=IMAGE_SIZE, seed=seed)
    test_rows = held_out.table.assign(path=[held_out.root / path for path in held_out.table["path"]])
    training = pd.DataFrame(rows, columns=["path", "spectrum", "subject", "split", *LANDMARKS])
    pd.concat([training, test_rows[[*training.columns, "condition"]]]).to_csv(directory / "manifest.csv", index=False)


def _add_sensor_noise(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return a copy of `image` with Gaussian noise of 0.5% of its range."""
    pixels = np.asarray(image)
    noisy = pixels + rng.normal(0, 0.005 * np.ptp(pixels), pixels.shape)
    return Image.fromarray(noisy.clip(0, np.iinfo(pixels.dtype).max).round().astype(pixels.dtype))


def main() -> None:
    parser = build_study_parser(__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--faces", type=int, default=0, help="the seed of the faces")
    args, runs = parser.parse_intermixed_args(), {}
    for index, case in enumerate(CASES.values()):
        data_root = args.out / f"faces{args.faces}" / str(index)
        if not (data_root / "manifest.csv").is_file():
            write_case(case, data_root, args.faces)
        runs[args.out / f"run{index}"] = ["data=manifest", f"data.root={data_root}", *args.overrides]

    rows = {}
    for (name, case), results in zip(CASES.items(), run_experiments(runs, args.jobs).values(), strict=True):
        last_epoch = results["epochs"][-1]
        rows[name] = {
            "before training": get_tar_percent(results["before_training"]["all"]),
            "trained": get_tar_percent(results["protocols"]["all"]),
            "people in both spectra": sum(map(all, case.shot_counts)),
            **{key: last_epoch.get(key) for key in ("clusters", "coverage", "purity")},
        }
    print("TAR at 1% FAR on held-out people, in percent", pd.DataFrame(rows).T.round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
