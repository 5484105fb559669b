"""Measure the FAR of a model's decisions against the stated one, for ordinary and for unusual pairs.

Each trial calibrates on 30 random validation and test subjects of the first DIR, and decides the pairs of the others:
as they are, within each value of a manifest column, with the same disguise on both sides, pooled as videos are, and in
a gallery. Each further DIR stands for another studio or camera. Without DIR, the subjects are synthetic.

    python experiments/false_accepts.py RUN [--cameras DIR [DIR ...]] [--by COLUMN ...]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from disguises import DISGUISES

import crossface
from crossface.data.decoding.images import decode_image
from crossface.data.faces.alignment import crop_face
from crossface.data.readers.demo import read_demo
from crossface.data.readers.manifest import read_manifest
from crossface.data.samples import GEOMETRY, LANDMARKS
from crossface.evaluation.pooling import pool_templates
from crossface.recognition.calibration.cohort_fit import PerturbedTemplates, embed_perturbed_copies
from crossface.recognition.calibration.threshold_fit import fit_decisions
from crossface.recognition.model import Model
from crossface.recognition.templates import Templates
from crossface.runtime.hardware import configure_allocator

FAR, CALIBRATION_SUBJECT_COUNT, SAMPLED_IMAGE_COUNT = 0.01, 30, 3  # the last for each disguised subject and spectrum
GALLERY_FAR, GALLERY_SIZE = 0.05, 5
SPECTRUM_PAIRS = [("thermal", "visible"), ("visible", "visible"), ("thermal", "thermal")]


class Images(NamedTuple):
    table: pd.DataFrame
    templates: Templates

    def select_rows(self, is_selected: pd.Series) -> Images:
        return Images(self.table[is_selected].reset_index(drop=True), self.templates[is_selected.to_numpy()])


def read_held_out_rows(directory: Path) -> pd.DataFrame:
    dataset = read_manifest(directory)
    table = dataset.table[dataset.table["split"] != "train"]
    return table.assign(file=dataset.resolve_paths(table["path"])).sort_values("spectrum", ignore_index=True)


def sample_rows(table: pd.DataFrame) -> pd.DataFrame:
    sample = table.sample(frac=1, random_state=0).groupby(["subject", "spectrum"]).head(SAMPLED_IMAGE_COUNT)
    return sample.sort_index().reset_index(drop=True)


def crop_rows(model: Model, table: pd.DataFrame, disguise: str | None = None) -> np.ndarray:
    """Crop without the face checks, which would refuse some of the disguised faces."""
    crops, rng = [], np.random.default_rng(0)
    for file, spectrum, geometry in zip(table["file"], table["spectrum"], table[GEOMETRY].to_numpy(float), strict=True):
        image, is_thermal = decode_image(Path(file), spectrum), spectrum != "visible"
        if disguise:
            image = DISGUISES[disguise](image.convert("RGB"), geometry[: len(LANDMARKS)].reshape(5, 2), is_thermal, rng)
            image = image.convert("L" if is_thermal else "RGB")
        crops.append(crop_face(image, spectrum, model.crop, geometry))
    return np.stack(crops)


def embed_rows(model: Model, table: pd.DataFrame, crops: np.ndarray) -> Images:
    return Images(table, model.compute_templates(crops, table["spectrum"]))


def pool_subjects(images: Images) -> Images:
    """Return one template for each subject and spectrum, as a video of their images would give."""
    groups = [rows.index.to_numpy() for _, rows in images.table.groupby(["spectrum", "subject"])]
    first_rows = [rows[0] for rows in groups]
    (facts := images.templates.facts[first_rows])["frame_count"] = list(map(len, groups))
    vectors = np.stack([pool_templates(np.asarray(images.templates[rows])) for rows in groups])
    return Images(images.table.iloc[first_rows].reset_index(drop=True), Templates(vectors, facts))


def list_kinds(model: Model, own: Images, others: list[Path], columns: list[str]) -> dict[str, tuple[Images, Images]]:
    """Return the probes and the references of each kind of pair."""
    kinds = {"all": (own, own), "video and image": (videos := pool_subjects(own), own), "two videos": (videos, videos)}
    for column in columns:
        for value in sorted(set(own.table[column])):
            kinds[f"{column}={value}"] = (own.select_rows(own.table[column] == value),) * 2
    sample = sample_rows(own.table)
    for name in DISGUISES if sample[LANDMARKS].notna().all(axis=None) else ():
        kinds[name] = (embed_rows(model, sample, crop_rows(model, sample, name)),) * 2
    for directory in others:
        sample = sample_rows(read_held_out_rows(directory))
        kinds[directory.name] = (embed_rows(model, sample, crop_rows(model, sample)),) * 2
    return kinds


def iter_trials(model: Model, own: Images, crops: np.ndarray, trial_count: int) -> Iterator[pd.Series]:
    """Calibrate `model` anew for each trial, and yield whether each row of `own` was used for it."""
    copies = embed_perturbed_copies(model, dict(enumerate(crops)), own.templates.spectra)
    for seed in range(trial_count):
        subjects = np.random.default_rng(seed).permutation(own.table["subject"].unique())[:CALIBRATION_SUBJECT_COUNT]
        rows = np.flatnonzero(is_used := own.table["subject"].isin(subjects))
        is_kept = np.isin(copies.rows, rows)
        kept = PerturbedTemplates(
            copies.vectors[is_kept], rows.searchsorted(copies.rows[is_kept]), copies.kinds[is_kept]
        )
        fit_decisions(model, own.templates[rows], own.table["subject"].iloc[rows].factorize()[0], kept)
        yield is_used


def select_sides(sides: tuple[Images, Images], spectra: tuple[str, str]) -> tuple[Images, Images, np.ndarray]:
    """Return the `sides` in `spectra`, and whether each of their pairs is genuine."""
    first, second = (
        side.select_rows(side.table["spectrum"] == name) for side, name in zip(sides, spectra, strict=True)
    )
    return first, second, np.equal.outer(*(side.table["subject"].to_numpy(str) for side in (first, second)))


def count_pairs(model: Model, first: Images, second: Images, is_genuine: np.ndarray, plain_score: float) -> np.ndarray:
    """Count all pairs, those above `plain_score`, the decided and the accepted: of impostors, and of genuine pairs."""
    result = model.verify(first.templates, second.templates, FAR)
    is_same_image = np.equal.outer(*(side.table["file"].to_numpy(str) for side in (first, second)))
    outcomes = np.ones_like(is_genuine), result.scores > plain_score, result.decided, result.accepted
    return np.array(
        [[outcome[mask].sum() for outcome in outcomes] for mask in (~is_genuine, is_genuine & ~is_same_image)]
    )


def count_searches(model: Model, probes: Images, references: Images) -> np.ndarray:
    """Enroll `GALLERY_SIZE` subjects, and count the searches of strangers and of those subjects, as `count_pairs`."""
    enrolled = references.select_rows(
        references.table["subject"].isin(references.table["subject"].unique()[:GALLERY_SIZE])
    )
    with TemporaryDirectory() as directory:
        gallery = crossface.open_gallery(Path(directory, "gallery.db"), model)
        gallery.add(enrolled.templates, enrolled.table["subject"])
        results = gallery.search_with_thresholds(probes.templates, top=1, far=GALLERY_FAR)
    counts = np.zeros((2, 4))
    for ((best,), _), subject in zip(results, probes.table["subject"], strict=True):
        is_enrolled = subject in set(enrolled.table["subject"])
        is_accepted = bool(best.accepted) and (best.subject == subject or not is_enrolled)
        counts[int(is_enrolled)] += [1, np.nan, best.accepted is not None, is_accepted]
    return counts


def measure_rates(model: Model, directories: list[Path], columns: list[str], trial_count: int) -> pd.DataFrame:
    """Return percentages over all trials. The plain threshold is the calibration scores' percentile, with no margin."""
    crops = crop_rows(model, table := read_held_out_rows(directories[0]))
    kinds = list_kinds(model, own := embed_rows(model, table, crops), directories[1:], columns)
    counts = defaultdict(lambda: np.zeros((2, 4)))
    for is_used in iter_trials(model, own, crops, trial_count):
        calibration = own.select_rows(is_used)
        for spectra in SPECTRUM_PAIRS:
            first, second, is_genuine = select_sides((calibration, calibration), spectra)
            plain_score = np.quantile(model.compare(first.templates, second.templates)[~is_genuine], 1 - FAR)
            for name, sides in kinds.items():
                sides = [side.select_rows(~side.table["subject"].isin(calibration.table["subject"])) for side in sides]
                first, second, is_genuine = select_sides(sides, spectra)
                counts[*spectra, name] += count_pairs(model, first, second, is_genuine, plain_score)
                if spectra == SPECTRUM_PAIRS[0] and name in ("all", "sunglasses", "mask"):
                    counts[*spectra, f"gallery at {GALLERY_FAR:.0%}, {name}"] += count_searches(model, first, second)
    rows = {}
    with np.errstate(invalid="ignore"):
        for key, (impostor, genuine) in counts.items():
            rows[key] = {
                "plain FAR": impostor[1] / impostor[0],
                "FAR of the decided": impostor[3] / impostor[2],
                "decided": impostor[2] / impostor[0],
                "plain TAR": genuine[1] / genuine[0],
                "TAR": genuine[3] / genuine[0],
            }
    return 100 * pd.DataFrame(rows).T.dropna(subset="decided").rename_axis(["probe", "reference", "pairs"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--cameras", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--by", nargs="+", default=[], metavar="COLUMN")
    parser.add_argument("--trials", type=int, default=30)
    options = parser.parse_args()
    configure_allocator()
    directories = options.cameras or [
        read_demo(train_people=0, val_people=80, test_people=0, frames=6, image_size=128, seed=7).root
    ]
    print(measure_rates(crossface.load(options.run), directories, options.by, options.trials).round(1).to_string())


if __name__ == "__main__":
    main()
