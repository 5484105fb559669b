"""Compare the observed FAR of a model's thresholds with their target FAR.

The first form calibrates on random subsets of synthetic subjects, and measures the FAR on the rest. The second runs
`crossface calibrate` on the first manifest directory, and measures a target FAR of 1% on the test subjects of each.

    python experiments/false_accepts.py RUN
    python experiments/false_accepts.py RUN --cameras DIR [DIR ...] [--keep-statistics]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import crossface
from crossface.data.image_selection import ImageSelection, build_image_table
from crossface.data.readers.demo import read_demo
from crossface.data.samples import BOX, LANDMARKS
from crossface.pipelines.calibrate import calibrate_model
from crossface.recognition.model import Matcher
from crossface.recognition.scorer import Scorer
from crossface.recognition.thresholds import compute_threshold, fit_impostor_distributions

SUBJECT_COUNT, IMAGES_PER_SUBJECT, TRIAL_COUNT = 1200, 3, 30  # frames=6 gives three visible images per subject
CALIBRATION_SIZES = (30, 40, 100, 300)
# (enrolled subjects, images per subject, target FAR)
CASES = [(1, 1, 0.01), (1, 1, 0.001), (10, 3, 0.05), (10, 3, 0.01), (40, 1, 0.01), (40, 3, 0.05)]
CAMERA_SUBJECT_COUNT, CAMERA_FRAME_COUNT = 30, 3  # calibration subjects, and images per subject and spectrum


def run_trials(templates: np.ndarray, table: pd.DataFrame) -> pd.DataFrame:
    """Return the observed FAR divided by the target FAR, for each calibration size, trial and case."""
    subjects, visible = table["subject"].factorize()[0], (table["spectrum"] == "visible").to_numpy()
    scores = (templates[~visible] @ templates[visible].T).reshape(-1, SUBJECT_COUNT, IMAGES_PER_SUBJECT)
    scores[np.arange(len(scores)), subjects[~visible]] = -np.inf
    rows = []
    for count in CALIBRATION_SIZES:
        for seed in range(TRIAL_COUNT):
            calibration_subjects, held_out_subjects = np.split(
                np.random.default_rng(seed).permutation(SUBJECT_COUNT), [count]
            )
            distributions = fit_impostor_distributions(
                templates[np.isin(subjects, calibration_subjects)], table[np.isin(subjects, calibration_subjects)]
            )
            held_out = scores[np.isin(subjects[~visible], held_out_subjects)][::3, held_out_subjects[:600]]
            for enrolled_count, image_count, far in CASES:
                if (
                    threshold := compute_threshold(
                        distributions, far, "thermal", {("visible", image_count): enrolled_count}
                    ).score
                ) is not None:
                    accepted = (
                        (held_out[..., :image_count] > threshold)
                        .reshape(len(held_out), -1, enrolled_count * image_count)
                        .any(axis=2)
                    )
                    rows.append([count, enrolled_count, image_count, far, accepted.mean() / far])
    return pd.DataFrame(rows, columns=["calibration people", "enrolled", "images each", "stated", "ratio"])


def read_held_out_rows(directory: Path) -> pd.DataFrame:
    """Return a seeded sample of the images of the manifest's validation subjects, then of its test subjects."""
    table = build_image_table(ImageSelection([directory], cropped=True)).query("split != 'train'")
    table = table.sample(frac=1, random_state=0).groupby(["subject", "spectrum"]).head(CAMERA_FRAME_COUNT)
    return table.sort_values(["split", "subject"], ascending=False)


def measure_camera(model: Matcher, table: pd.DataFrame) -> dict[str, float]:
    """Return percentages over the thermal-visible pairs of `table`. The checked FAR counts only decided pairs."""
    templates, subjects = [], []
    for spectrum in ("thermal", "visible"):
        rows = table[table["spectrum"] == spectrum]
        geometry = {"boxes": rows[BOX], "landmarks": rows[LANDMARKS]}
        options = {name: values for name, values in geometry.items() if values.notna().all(axis=None)}
        templates.append(model.embed(rows["file"], spectrum, **options))
        subjects.append(rows["subject"].to_numpy(str))
    scores, threshold, is_genuine = model.compare(*templates), model.threshold(0.01), np.equal.outer(*subjects)
    decisions = np.array([threshold.accepts(score) for score in scores.flat], float).reshape(scores.shape)
    rates = {
        "FAR unchecked": (scores[~is_genuine] > threshold.score).mean(),
        "FAR": pd.Series(decisions[~is_genuine]).mean(),
        "no decision": np.isnan(decisions).mean(),
        "TAR unchecked": (scores[is_genuine] > threshold.score).mean(),
        "TAR": (decisions[is_genuine] == 1).mean(),
    }
    return {name: 100 * rate for name, rate in rates.items()}


def run_cameras(run: Path, directories: list[Path], keep_statistics: bool) -> pd.DataFrame:
    """Calibrate on the first of `directories`, and measure each. In the first, calibration subjects are excluded."""
    first, *others = map(read_held_out_rows, directories)
    is_calibration = first["subject"].isin(first["subject"].unique()[:CAMERA_SUBJECT_COUNT])
    with TemporaryDirectory() as name:
        rows = first[is_calibration].assign(path=first["file"].map(lambda file: Path(file).resolve()), split="val")
        rows = rows[["path", "spectrum", "subject", "split", *LANDMARKS, *BOX]].dropna(axis=1, how="all")
        rows.to_csv(manifest := Path(name, "manifest.csv"), index=False)
        result = calibrate_model(run, ImageSelection([manifest]), Path(name), keep_statistics=keep_statistics)
        model = crossface.load(result.model_file)
    tables = [first[~is_calibration], *(table.query("split == 'test'") for table in others)]
    return pd.DataFrame([measure_camera(model, table) for table in tables], [path.name for path in directories])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--cameras", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--keep-statistics", action="store_true", help="as for `crossface calibrate`")
    options = parser.parse_args()
    if options.cameras:
        print(run_cameras(options.run, options.cameras, options.keep_statistics).round(1).to_string())
        return
    dataset = read_demo(train_people=0, val_people=SUBJECT_COUNT, test_people=0, frames=6, image_size=128, seed=7)
    table = run_trials(
        Scorer(dataset, [crossface.load(options.run)]).compute_templates(dataset.get_split_rows("val")),
        dataset.table,
    )
    ratios = table.groupby(list(table.columns[:4]))["ratio"]
    summary = ratios.agg(["min", "median", "max"]).assign(
        within_2x=ratios.agg(lambda ratio: ratio.between(0.5, 2).sum())
    )
    print(f"The observed rate over the stated one, in {TRIAL_COUNT} trials", summary.round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
