"""Benchmark indexing and the crop cache against plain scripts, on synthetic data. Run it on an idle machine.

Indexing reads a table in ARL-VTF's layout. Its peer is pandas' `read_csv` and an existence check of each selected file,
with no cell validation. The cache is built from 640 x 512 frames with boxes. Its peer is a Pillow loop that opens,
crops, resizes and normalizes each image, and converts false color to luminance.
"""

import argparse
import logging
import os
import tempfile
import time
from collections.abc import Callable
from importlib.resources import files
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image
from timing import time_implementations

from crossface.data import Dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.data.loading import load_dataset
from crossface.data.samples import BOX
from crossface.data.synthetic.faces import SyntheticSubject, render_face
from crossface.data.thermal import palettes
from crossface.data.thermal.intensity import normalize_intensity
from crossface.data.whole_frames import add_face_boxes

CROP = CropConfig(size=112, margin=0, grey=True)
FRAME, CORNERS = (640, 512), (190, 120, 446, 376)
CAMERAS, CONDITIONS = ["BAS_RGB2", "FLIR_USB", "MONO1", "MONO2"], ["baseline", "expression", "pose"]


def time_call(function: Callable[..., object], *arguments: object) -> float:
    """Return the seconds that `function(*arguments)` takes."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def write_arl(root: Path, row_count: int) -> None:
    """Write an ARL-VTF layout of 395 subjects under `root`. Only the selected images exist, as empty files."""
    rng = np.random.default_rng(0)
    subjects = [f"SUBJ{rng.bytes(16).hex()}" for _ in range(395)]
    combinations = product(subjects, CONDITIONS, CAMERAS, range(max(-(-row_count // (395 * 12)), 3)))
    table = pd.DataFrame(combinations, columns=["subid", "condition", "camera", "timestamp"])
    table["filepath"] = [
        f"dev/{subject}/{condition}/{camera}_{timestamp}.png"
        for subject, condition, camera, timestamp in table.to_numpy()
    ]
    for name, start in {"top_leftX": 0, "top_leftY": 0, "bottom_rightX": 300, "bottom_rightY": 300}.items():
        table[name] = rng.uniform(start, start + 100, len(table)).round(2)
    table.to_csv(root / "metadata.csv")
    for path in select_training_rows(table)["filepath"]:
        (root / "images" / path).parent.mkdir(parents=True, exist_ok=True)
        (root / "images" / path).touch()

    test = table[table["subid"].isin(subjects[295:])]
    visible, thermal, expression = (
        test[(test["camera"] == CAMERAS[camera]) & (test["condition"] == CONDITIONS[condition])]
        for camera, condition in [(0, 0), (1, 0), (1, 1)]
    )
    glasses = thermal["subid"].isin(subjects[365:])
    lists = {"dev/train0": subjects[:250], "dev/val0": subjects[250:295]}
    for index, code in enumerate(["0010", "0011"]):
        lists[f"test/gallery_{code}"] = visible.index[visible["timestamp"] < 3]
        lists[f"test/probes_{code}_baseline"] = thermal.index[thermal["timestamp"] == glasses * index]
    lists["test/probes_0010_expression"] = expression.index[expression["timestamp"] < 3]
    for name, entries in lists.items():
        (root / "splits" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "splits" / f"{name}.txt").write_text("\n".join(map(str, entries)))


def select_training_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `table` with the default cameras and conditions."""
    return table[table["camera"].isin(CAMERAS[:2]) & table["condition"].isin(CONDITIONS[:2])]


def time_indexing(root: Path, row_count: int) -> dict[str, object]:
    """Time `load_dataset` against pandas on about `row_count` metadata rows."""

    def index_with_pandas() -> list[bool]:
        return [
            (root / "images" / path).is_file()
            for path in select_training_rows(pd.read_csv(root / "metadata.csv"))["filepath"]
        ]

    write_arl(root, row_count)
    config = yaml.safe_load((files("crossface.conf") / "data" / "arl_vtf.yaml").read_text()) | {"root": root}
    seconds, _ = time_implementations({"peer": index_with_pandas, "ours": lambda: load_dataset(config)})
    return {"work": "index", "size": row_count, **seconds}


def write_frames(root: Path, count: int) -> Dataset:
    """Write `count` frames, cycling through visible PNG, 16-bit PNG and iron JPEG. All but 60 are hard links."""
    rng, iron, rows = np.random.default_rng(0), palettes.get_candidate_palettes("iron")[0].rgb.astype(np.uint8), []
    for index in range(count):
        kind = index % 3
        file = root / f"{index}.{'jpg' if kind == 2 else 'png'}"
        if index < 60:
            face = np.asarray(
                render_face(SyntheticSubject.sample(rng), rng, size=256, thermal=kind > 0, smile=0, glasses=False)[0]
            )
            padding = [(CORNERS[1], FRAME[1] - CORNERS[3]), (CORNERS[0], FRAME[0] - CORNERS[2]), (0, 0)]
            pixels = np.pad(face, padding[: face.ndim], "edge")
            Image.fromarray(iron[normalize_intensity(pixels.astype(np.float32))] if kind == 2 else pixels).save(file)
        else:
            file.hardlink_to(file.with_stem(str(index % 60)))
        rows.append([file.name, "thermal" if kind else "visible", *CORNERS])
    return Dataset(root, pd.DataFrame(rows, columns=["path", "spectrum", *BOX]))


def write_pillow_crops(dataset: Dataset) -> None:
    """Crop `dataset` with a plain Pillow loop: the peer of `cache_crops`."""
    with (dataset.root / "crops").open("wb") as stream:
        for path, spectrum in dataset.table[["path", "spectrum"]].to_numpy():
            face = Image.open(dataset.root / path).crop(CORNERS).convert("F")
            intensities = np.asarray(face.resize(CROP.shape, Image.Resampling.BILINEAR))
            low, high = (0, 255) if spectrum == "visible" else np.percentile(intensities, [1, 99])
            stream.write(((intensities - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8).tobytes())


def time_cache(root: Path, count: int, detector: Path | None) -> list[dict[str, object]]:
    """Time a cold and a warm crop cache of `count` frames, and face detection if `detector` is given."""
    dataset = write_frames(root, count)
    peer_seconds, call = (
        time_call(write_pillow_crops, dataset),
        (cache_crops, dataset, dataset.get_split_rows("train"), CROP),
    )
    rows = [
        {"work": task, "size": count, "peer": peer_seconds, "ours": time_call(*call)} for task in ("crop", "crop again")
    ]
    if detector:
        unannotated = Dataset(root, dataset.table[["path", "spectrum"]].head(count // 10))
        rows.append(
            {"work": "find faces", "size": count // 10, "ours": time_call(add_face_boxes, unannotated, detector)}
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="*", default=[50_000, 500_000], help="sizes of the table")
    parser.add_argument("--frames", type=int, nargs="*", default=[600, 6_000], help="sizes of the cache")
    parser.add_argument("--detector", type=Path, help="YuNet's file, to time finding the faces in a tenth of them")
    args, rows = parser.parse_args(), []
    logging.disable()  # the counts are not the published ones
    with tempfile.TemporaryDirectory() as directory:
        os.environ["CROSSFACE_CACHE"] = f"{directory}/cache"
        rows += [time_indexing(Path(tempfile.mkdtemp(dir=directory)), size) for size in args.rows]
        for size in args.frames:
            rows += time_cache(Path(tempfile.mkdtemp(dir=directory)), size, args.detector)
    table = pd.DataFrame(rows)
    print("Seconds", table.assign(ratio=table["peer"] / table["ours"]).round(2).to_string(index=False), sep="\n")


if __name__ == "__main__":
    main()
