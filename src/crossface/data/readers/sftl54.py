"""`data=sftl54`: SF-TL54 (Kuzdeuov et al., SII 2022). It is open, and is downloaded on first use."""

import json
import logging
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import validate_call

from crossface.data import hub
from crossface.data.clips import build_clip_ids
from crossface.data.problems import report_error, report_warning
from crossface.data.readers import archives, tree
from crossface.data.readers.published import compare_counts, count_samples
from crossface.data.samples import BOX, GEOMETRY, LANDMARKS, Dataset, Protocol
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.data.tables.parsing import read_text
from crossface.errors import CrossfaceError
from crossface.plugins import register

log = logging.getLogger(__name__)

REPOSITORY, ARCHIVE = "issai/SFTL54", "sftl.zip"
# Stream 1 is thermal, and 3 the visible image that is registered to it. The two share the rest of their name.
LAYOUT = (
    r"^(?P<directory>(?:.*/)?(?P<kind>rgb|iron|gray)/(?P<split>train|val|test))/(?:images/)?"
    r"(?P<pair>(?P<subject>\d+)_(?P<trial>\d)_\d+_(?P<position>\d+)(?:_\d+){1,2})_[13]\.\w+$"
)
PUBLISHED = {"train people": 100, "val people": 10, "test people": 32, "visible images": 2556, "infrared images": 2556}
# The nine camera positions, as SpeakingFaces numbers them: where the face points in the image, and the camera's height.
POSES = {
    str(number): f"{direction}{height}"
    for number, (direction, height) in enumerate(
        product(["frontal", "facing_right", "facing_left"], ["", "_from_above", "_from_below"]), 1
    )
}
GALLERY_POSITION = "1"
PROBE_POSITIONS = {"frontal": ["1"], "tilted": ["2", "3"], "turned": ["4", "7"], "turned_tilted": ["5", "6", "8", "9"]}

Shapes = dict[str, Any]  # the points of each label
NoseLabel = Literal["nose_bridge", "nose_tip"]


@register("reader", "sftl54")
@validate_call
def read_sftl54(
    root: Path | None, pose_protocols: bool = False, clips: bool = False, nose_label: NoseLabel = "nose_tip"
) -> Dataset:
    """Read SF-TL54. Held-out galleries are visible images of trial 1, and probes are thermal images of trial 2.

    `conf/data/sftl54.yaml` describes the arguments. The defaults here apply to a stored config that lacks a key, and
    keep its sample table unchanged.

    Raises:
        CrossfaceError: If the download fails, the layout differs, or annotations are missing or corrupt.
    """
    if root is None:
        root = archives.extract_archive("sftl54", _download_archive)
    elif (root := root.expanduser()).is_file():
        root = archives.extract_archive("sftl54", root)
    root = tree.resolve_root(root, "sftl54", f"rgb/ and iron/, or {ARCHIVE} itself. Leave it out to download that.")
    paths = tree.list_images(root, includes_videos=False)
    fields = tree.parse_path_fields(paths, LAYOUT)
    fields = fields.assign(kind=fields["kind"].str.lower(), split=fields["split"].str.lower())
    thermal = "gray" if (fields["kind"] == "gray").any() else "iron"
    table = fields.assign(spectrum=fields["kind"].map({"rgb": VISIBLE, thermal: THERMAL})).dropna()
    if table["spectrum"].nunique() < 2:
        raise tree.build_layout_error(
            "SF-TL54", root, paths, "iron/train/images/1_1_1_1_1_1.png and rgb/train/1_1_1_1_1_3.png"
        )
    table = tree.drop_duplicate_files(root, table, ["spectrum", "pair"])
    published = compare_counts("SF-TL54", count_samples(table), PUBLISHED)

    directories = table["directory"][table["spectrum"] == THERMAL].unique()
    annotations = dict(item for directory in directories for item in _read_annotations(root / directory, nose_label))
    table = table.join(
        pd.DataFrame(annotations.values(), index=list(annotations), columns=GEOMETRY, dtype=float), on="pair"
    )
    is_annotated = table["box_x1"].notna()
    report_warning("Images whose name has no thermal annotation are left out", table["path"][~is_annotated])
    # There is no official protocol: the gallery is from one trial, and the probes from the other.
    is_scored = table["trial"] == np.where(table["spectrum"] == VISIBLE, "1", "2")
    table = table[is_annotated & (is_scored | (table["split"] == "train"))].reset_index(drop=True)
    if clips:
        table["clip"] = build_clip_ids(table[["subject", "trial", "spectrum"]])
    if pose_protocols:
        table["pose"] = table["position"].map(POSES).fillna("")
    protocols = [*_build_protocols(table, "test"), *_build_protocols(table, "val")] if pose_protocols else []
    return Dataset(root, table.drop(columns=["directory", "kind", "pair", "position"]), protocols, published=published)


def _build_protocols(table: pd.DataFrame, split: str) -> Iterator[Protocol]:
    """Yield `all`, then each protocol of `PROBE_POSITIONS` that has a genuine and an impostor pair in `split`."""
    if (rows := table[table["split"] == split]).empty:
        return
    gallery, probes = rows[rows["spectrum"] == VISIBLE], rows[rows["spectrum"] != VISIBLE]
    yield Protocol("all", gallery.index.to_numpy(), probes.index.to_numpy())
    gallery = gallery[gallery["position"] == GALLERY_POSITION]
    for name, positions in PROBE_POSITIONS.items():
        group = probes[probes["position"].isin(positions)]
        if group["subject"].isin(gallery["subject"]).any() and len({*gallery["subject"], *group["subject"]}) > 1:
            yield Protocol(name, gallery.index.to_numpy(), group.index.to_numpy())


def _download_archive(directory: Path) -> Path:
    log.info("Downloading SF-TL54 from the Hugging Face Hub's %s, once, to %s", REPOSITORY, directory)
    hint = "Download it elsewhere, and add data.root=FILE."
    return hub.download_file(REPOSITORY, ARCHIVE, hint, repo_type="dataset", local_dir=directory)


def _read_annotations(directory: Path, nose_label: NoseLabel) -> Iterator[tuple[str, list[float]]]:
    """Yield each pair's name and geometry, from `labels.jsonl` (the Hub's copy) or `json/` (the authors' copy)."""
    if (file := directory / "labels.jsonl").is_file():
        lines = enumerate(read_text(file).splitlines(), 1)
        records = {f"{file}, line {number}": ("", line) for number, line in lines if line.strip()}
    else:
        files = [
            json_file for json_file in sorted(directory.glob("json/*.json")) if not tree.is_ignored_name(json_file.name)
        ]
        records = {str(json_file): (json_file.name, read_text(json_file)) for json_file in files}
    if not records:
        raise CrossfaceError(f"{directory} has neither labels.jsonl nor json/. Unpack the whole of SF-TL54.")
    invalid_locations = []
    for location, (name, text) in records.items():
        try:
            record = json.loads(text)
            shapes = {shape["label"]: shape["points"] for shape in record["shapes"]} if name else record
            yield (
                (name or record["image"]).replace("\\", "/").rpartition("/")[2].rpartition("_")[0],
                _parse_shapes(shapes, nose_label),
            )
        except ValueError, KeyError, TypeError, AttributeError:
            invalid_locations.append(location)
    report_error("Annotations are damaged, or have no `face` box", invalid_locations, "Unpack or download them again.")


def _parse_shapes(shapes: Shapes, nose_label: NoseLabel) -> list[float]:
    """Return the `GEOMETRY` values of `shapes`. Eyes and corners are sorted; landmarks need both eyes, else NaN."""
    points = {
        label: np.reshape(coordinates, (-1, 2)).astype(float)
        for label, coordinates in shapes.items()
        if isinstance(coordinates, list) and coordinates
    }
    box = np.sort(points["face"], axis=0).reshape(len(BOX))
    if not (box[:2] < box[2:]).all():
        raise ValueError(f"The face box {box} has no area.")
    landmarks = np.full((len(LANDMARKS) // 2, 2), np.nan)
    if {"left_eye", "right_eye"} <= set(points):
        landmarks[:2] = sorted((points[eye].mean(axis=0) for eye in ("left_eye", "right_eye")), key=tuple)
        if (nose := points.get(nose_label)) is not None:  # the bridge ends at the tip; `nose_tip` is the nostril line
            landmarks[2] = nose[-1] if nose_label == "nose_bridge" else nose.mean(axis=0)
        lips = sorted(tuple(point) for label in points if label.startswith("lip") for point in points[label])
        if len(lips) > 1:
            landmarks[3:] = lips[0], lips[-1]
    return [*landmarks.ravel(), *box]
