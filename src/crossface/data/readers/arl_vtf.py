"""`data=arl_vtf`: the ARL Visible-Thermal Face dataset (Poster et al., WACV 2021) and its protocols."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveInt, validate_call

from crossface.data.clips import build_clip_ids
from crossface.data.decoding.images import ImageError
from crossface.data.faces.geometry import normalize_geometry
from crossface.data.problems import report_warning
from crossface.data.readers.geometry_table import validate_geometry
from crossface.data.readers.published import compare_counts
from crossface.data.samples import BOX, GEOMETRY, LANDMARKS, Dataset, Protocol
from crossface.data.spectra import VISIBLE
from crossface.data.tables.parsing import normalize_column_name, parse_paths, read_long_table, read_text
from crossface.data.tables.text import map_to_categories
from crossface.errors import CrossfaceError, format_examples
from crossface.plugins import register

BOX_COLUMNS = dict(zip(BOX, ["top_leftx", "top_lefty", "bottom_rightx", "bottom_righty"], strict=True))
PUBLISHED = {
    "development people": 295,
    "test people": 100,
    **{"G_VB0-": 600, "G_VB0+": 600},
    **{"P_TB0": 350, "P_TB-": 150, "P_TB+": 150, "P_TE0": 1750, "P_TE-": 750},
}
HOW_TO_OBTAIN = """\
ARL-VTF is licensed: ask its authors at the DEVCOM Army Research Laboratory for it (Poster et al., WACV 2021,
arXiv:2101.02637), then add data.root=DIR, the directory that contains metadata.csv, images/ and splits/.
Meanwhile `crossface train` (or `make demo`) trains on synthetic faces, and data=manifest on your own images."""


@register("reader", "arl_vtf")
@validate_call
def read_arl_vtf(
    *,
    root: Path | None,
    fold: NonNegativeInt,
    hold_out_validation: bool,
    frames_per_person: PositiveInt | None,
    validation_frames: PositiveInt,
    visible_camera: str,
    thermal_camera: str,
    conditions: list[str],
    landmarks: dict[str, str],
    pose_protocols: bool = False,
    clips: bool = False,
) -> Dataset:
    """Read ARL-VTF, with one test protocol for each gallery and probe set. Missing images are dropped with a warning.

    `conf/data/arl_vtf.yaml` describes the arguments.

    Raises:
        CrossfaceError: If a required file or column is missing, a list does not match the metadata, or a camera or
            condition does not occur.
    """
    if root is None or not (file := root.expanduser() / "metadata.csv").is_file():
        cause = "No data.root was given." if root is None else f"There is no metadata.csv in {root}."
        raise CrossfaceError(f"{cause}\n{HOW_TO_OBTAIN}")
    root = file.parent
    table = _read_metadata(file, landmarks)
    table["spectrum"] = map_to_categories(
        table["camera"], lambda name: "thermal" if name == thermal_camera.upper() else VISIBLE
    )
    galleries, probes = _read_test_sets(root / "splits" / "test", table, pose_protocols)
    test = table.loc[np.unique(np.concatenate([*galleries.values(), *probes.values()]))].assign(split="test")

    train_subjects, val_subjects = (
        _read_entries(root / "splits" / "dev" / f"{name}{fold}.txt") for name in ("train", "val")
    )
    dev = table[table["subject"].isin(train_subjects + val_subjects)]
    for key, column, expected in [
        ("visible_camera", "camera", [visible_camera.upper()]),
        ("thermal_camera", "camera", [thermal_camera.upper()]),
        ("conditions", "condition", [condition.lower() for condition in conditions]),
    ]:
        if not set(expected) <= set(available := sorted(dev[column].unique())):
            raise CrossfaceError(
                f"data.{key} asks for {format_examples(expected)}, but the development subjects have {available}."
            )
    has_camera = dev["camera"].isin([visible_camera.upper(), thermal_camera.upper()])
    dev = dev[has_camera & dev["condition"].isin([condition.lower() for condition in conditions])]

    counts = {"development people": dev["subject"].nunique(), "test people": test["subject"].nunique()}
    counts |= {name: len(rows) for name, rows in (galleries | probes).items()}
    published = compare_counts("ARL-VTF", counts, PUBLISHED)

    dev, test = _drop_missing_files(root, dev, "development"), _drop_missing_files(root, test, "test")
    held_out = dev["subject"].isin(val_subjects if hold_out_validation else [])
    train = _subsample_frames(dev[~held_out], frames_per_person).assign(split="train")
    val = dev[held_out & ((dev["spectrum"] != VISIBLE) | (dev["condition"] == "baseline"))]
    samples = pd.concat([train, _subsample_frames(val, validation_frames).assign(split="val"), test])
    protocols = [
        Protocol(
            f"{gallery}.{probe}",
            np.flatnonzero(samples.index.isin(gallery_rows)),
            np.flatnonzero(samples.index.isin(probe_rows)),
        )
        for probe, probe_rows in probes.items()
        for gallery, gallery_rows in galleries.items()
    ]
    samples = samples.astype(dict.fromkeys(["subject", "camera", "condition", "eyewear", "spectrum"], str))
    samples = samples.set_index("line").assign(**{name: np.nan for name in GEOMETRY if name not in samples})
    samples = validate_geometry(file, _drop_hidden_landmarks(samples))
    if clips:
        samples["clip"] = build_clip_ids(samples[["subject", "condition", "eyewear", "camera"]])
    return Dataset(root, samples, protocols, published=published)


def _read_metadata(file: Path, landmarks: dict[str, str]) -> pd.DataFrame:
    """Read `file` with the sample table's column names, indexed by the zero-based row numbers of the test lists."""
    if unknown := set(landmarks) - set(LANDMARKS):
        raise CrossfaceError(
            f"data.landmarks has no key {format_examples(sorted(unknown))}. Its keys are {', '.join(LANDMARKS)}."
        )
    sources = BOX_COLUMNS | {name: normalize_column_name(column) for name, column in landmarks.items()}
    coordinates = list(sources.values())
    raw = read_long_table(file, [["camera", "condition", "subid", "filepath", *coordinates]], coordinates)
    table = pd.DataFrame(
        {
            "path": raw["filepath"],
            "subject": raw["subid"],
            "camera": map_to_categories(raw["camera"], str.upper),
            "condition": map_to_categories(raw["condition"], str.lower),
            "eyewear": raw.get("eyewear", ""),
            **{name: raw[column].astype(float) for name, column in sources.items()},
        },
        copy=False,
    )
    return table.reset_index(names="line")


def _read_entries(file: Path) -> list[str]:
    return read_text(file).split()


def _read_test_sets(
    directory: Path, table: pd.DataFrame, includes_pose: bool
) -> tuple[dict[str, pd.Index], dict[str, pd.Index]]:
    """Return the paper's two galleries and five probe sets, then any pose sets, as row numbers of the metadata."""

    def read_row_indices(name: str, spectrum: str) -> pd.Index:
        file = directory / f"{name}.txt"
        entries = _read_entries(file)
        if invalid_entries := [entry for entry in entries if not entry.isdecimal() or int(entry) >= len(table)]:
            raise CrossfaceError(
                f"{file} must hold row numbers of metadata.csv, below {len(table)}: {format_examples(invalid_entries)}."
            )
        rows = pd.Index(sorted({int(entry) for entry in entries}), dtype=int)
        if (table["spectrum"][rows] != spectrum).any():
            raise CrossfaceError(
                f"{file} points at images that are not {spectrum}. Check data.thermal_camera, and use the "
                "release's own metadata.csv: sorting or filtering it changes the row numbers."
            )
        return rows

    without_glasses, with_glasses = (
        read_row_indices(f"probes_{code}_baseline", "thermal") for code in ("0010", "0011")
    )
    glasses_owners = table["subject"][without_glasses.symmetric_difference(with_glasses)]

    def split_by_glasses(name: str, rows: pd.Index) -> dict[str, pd.Index]:
        owns_glasses = table["subject"][rows].isin(glasses_owners).to_numpy()
        return {f"{name}0": rows[~owns_glasses], f"{name}-": rows[owns_glasses]}

    galleries = {
        "G_VB0-": read_row_indices("gallery_0010", VISIBLE),
        "G_VB0+": read_row_indices("gallery_0011", VISIBLE),
    }
    probes = {
        "P_TB0": without_glasses.intersection(with_glasses),
        "P_TB-": without_glasses.difference(with_glasses),
        "P_TB+": with_glasses.difference(without_glasses),
        **split_by_glasses("P_TE", read_row_indices("probes_0010_expression", "thermal")),
    }
    if includes_pose and not (file := directory / "probes_0010_pose.txt").is_file():
        report_warning("The pose protocols are left out, as their list is missing", [str(file)])
    elif includes_pose:
        pose_sets = split_by_glasses("P_TP", pose := read_row_indices("probes_0010_pose", "thermal"))
        if (directory / "probes_0011_pose.txt").is_file():
            pose_sets["P_TP+"] = read_row_indices("probes_0011_pose", "thermal").difference(pose)
        probes |= {name: rows for name, rows in pose_sets.items() if len(rows)}
    return galleries, probes


def _drop_hidden_landmarks(samples: pd.DataFrame) -> pd.DataFrame:
    """Remove the landmarks of pose frames on which they are unusable, as with a hidden eye, so that the box is used."""
    has_landmarks, has_box = samples[LANDMARKS].notna().any(axis=1), samples[BOX].notna().all(axis=1)
    candidates = samples.loc[(samples["condition"] == "pose") & has_landmarks & has_box, GEOMETRY]
    lines = []
    for line, geometry in zip(candidates.index, candidates.to_numpy().tolist(), strict=True):
        try:
            normalize_geometry(geometry)
        except ImageError:
            lines.append(line)
    is_hidden = samples.index.isin(lines)
    report_warning("Pose frames with missing or unusable landmarks are cut by their box", samples["path"][is_hidden])
    return samples.assign(**{name: samples[name].mask(is_hidden) for name in LANDMARKS})


def _drop_missing_files(root: Path, table: pd.DataFrame, split_name: str) -> pd.DataFrame:
    """Drop the rows whose image does not exist: the release lists some frames that it does not contain."""
    table = table.assign(path="images/" + parse_paths(table["path"]))
    present = np.array([os.path.exists(f"{root}/{path}") for path in table["path"].tolist()], bool)  # noqa: PTH110
    if not present.any():
        raise CrossfaceError(f"None of the {split_name} images is in {root / 'images'}. Unpack them there.")
    report_warning(f"Missing {split_name} images are left out", table["path"][~present])
    return table[present]


def _subsample_frames(table: pd.DataFrame, max_frame_count: int | None) -> pd.DataFrame:
    """Keep at most `max_frame_count` evenly spaced frames per subject and spectrum."""
    if max_frame_count is None:
        return table
    groups = table.groupby(["subject", "spectrum"])["path"]
    return table[groups.cumcount() * max_frame_count % groups.transform("size") < max_frame_count]
