"""The sample table and the evaluation protocols that every reader produces."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.data.clips import FRAME, check_clips
from crossface.data.problems import report_error, report_warning
from crossface.data.spectra import VISIBLE
from crossface.data.thermal.intensity import DEFAULT_CAMERA, Camera

LANDMARKS = [f"{point}_{xy}" for point in ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth") for xy in "xy"]
BOX = ["box_x1", "box_y1", "box_x2", "box_y2"]
GEOMETRY = LANDMARKS + BOX
BOX_TURN = "box_turn"  # an optional column, with a value where the box was detected; see `framing.py`
COLUMN_DEFAULTS = {"subject": "", "split": "train", "role": "", "condition": ""}
MAX_PAIR_COUNT = 100_000_000

Rows = NDArray[np.intp]


def create_empty_side() -> pd.DataFrame:
    """Return a table of no images, with the columns `path` and `subject`."""
    return pd.DataFrame(columns=["path", "subject"], dtype=str)


def append_rows(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `table` followed by `rows`, with their indices. An empty one affects neither columns nor dtypes."""
    return table if rows.empty else rows if table.empty else pd.concat([table, rows])


@dataclass(frozen=True, eq=False)
class Protocol:
    """An evaluation protocol, in which every probe is compared with every gallery image.

    Attributes:
        name: The protocol's key in the results.
        gallery: (gallery,) row indices of the sample table.
        probes: (probes,) row indices of the sample table.
        failed_gallery: The gallery's rows that `Dataset.drop_rows` removed: failures to enroll.
        failed_probes: The probes' rows that it removed: failures to acquire.
    """

    name: str
    gallery: Rows
    probes: Rows
    failed_gallery: pd.DataFrame = field(default_factory=create_empty_side)
    failed_probes: pd.DataFrame = field(default_factory=create_empty_side)


@dataclass
class Dataset:
    """A sample table with one row per image or video frame, and its protocols.

    Attributes:
        root: The directory to which `table["path"]` is relative.
        table: Requires `path` and `spectrum`. The manifest's other columns get their defaults.
        protocols: If `test` or `val` has none, it gets `all` and one protocol for each condition among its probes.
            A protocol whose probes have several spectra is joined by one protocol for each spectrum.
        whole_frames: Whether faces are detected when `data.detect` is unset.
        published: Counts to compare with the dataset's publication.
        camera: Palette and polarity of the thermal images.
        left_out: The rows that `drop_rows` removed, or None.
        failed_protocols: By split, the names of the protocols that `drop_rows` left with nothing to score.

    Raises:
        CrossfaceError: If a `test` or `val` image has no subject, a subject is in several splits, a protocol has an
            empty side or is not within `test` or `val`, or a condition named `all` covers only some probes.
    """

    root: Path
    table: pd.DataFrame
    protocols: list[Protocol] = field(default_factory=list)
    whole_frames: bool = False
    published: dict[str, tuple[int, int]] = field(default_factory=dict)  # name: (actual count, published count)
    camera: Camera = DEFAULT_CAMERA
    left_out: pd.DataFrame | None = None  # rows dropped from `table`, with a `reason` column
    failed_protocols: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        defaults: dict[str, Any] = {**COLUMN_DEFAULTS, **dict.fromkeys(GEOMETRY, np.nan)}
        table = self.table.assign(**{name: value for name, value in defaults.items() if name not in self.table})
        default_role = np.array(["probe", "gallery"], object)[table["spectrum"].isin([VISIBLE]).to_numpy(np.intp)]
        self.table = table.assign(role=table["role"].where(table["role"] != "", default_role)).reset_index(drop=True)
        self._check_subjects()
        check_clips(self.table)
        splits = [(protocol, self._get_protocol_split(protocol)) for protocol in self.protocols]
        for split in ("test", "val"):
            given = [protocol for protocol, protocol_split in splits if protocol_split == split]
            default = [] if given else self._build_condition_protocols(split)
            self.protocols = [*self.protocols, *default, *self._build_spectrum_protocols(given or default)]

    def resolve_paths(self, paths: Iterable[str]) -> list[str]:
        """Return the absolute path of each of `paths`, which are relative to `root`."""
        root = os.path.join(self.root.resolve(), "")  # noqa: PTH118
        return [  # `join` and pathlib take seconds for 500,000 paths, so only one that may be absolute is joined
            os.path.join(root, path) if path[:1] in "/\\" or path[1:2] == ":" else root + path  # noqa: PTH118
            for path in (paths.tolist() if isinstance(paths, pd.Series) else paths)
        ]

    def drop_rows(self, rows: pd.DataFrame) -> Dataset:
        """Return a reindexed copy without `rows`, which its protocols count as failures to acquire or to enroll.

        A protocol that loses all its genuine or all its impostor pairs moves to `failed_protocols`.

        Args:
            rows: A subset of `table` with its index and a `reason` column, which is appended to `left_out`.

        Raises:
            CrossfaceError: If that leaves a split with no protocol.
        """
        is_kept = ~self.table.index.isin(rows.index)
        new_indices = is_kept.cumsum() - 1
        protocols, scored_splits = [], set()
        failed_protocols = {split: list(names) for split, names in self.failed_protocols.items()}
        for protocol in self.protocols:
            if (split := self._get_protocol_split(protocol)) is None:
                continue
            sides = protocol.gallery, protocol.probes
            gallery, probes = (side[is_kept[side]] for side in sides)
            if self._has_both_pair_kinds(*sides) and not self._has_both_pair_kinds(gallery, probes):
                failed_protocols.setdefault(split, []).append(protocol.name)
                continue
            failures = [
                append_rows(earlier, self.table.iloc[side[~is_kept[side]]])
                for earlier, side in zip((protocol.failed_gallery, protocol.failed_probes), sides, strict=True)
            ]
            protocols.append(Protocol(protocol.name, new_indices[gallery], new_indices[probes], *failures))
            scored_splits.add(split)
        report_error(
            "Too few frames show one face to score any protocol of these splits",
            [split for split in failed_protocols if split not in scored_splits],
            "Give those frames boxes in a manifest; `crossface check` writes one to start from.",
        )
        report_warning("Protocols have too few frames left to be scored", chain(*failed_protocols.values()))
        left_out = rows if self.left_out is None else append_rows(self.left_out, rows)
        return replace(
            self,
            table=self.table[is_kept],
            protocols=protocols,
            left_out=left_out if len(left_out) else None,
            failed_protocols=failed_protocols,
        )

    def get_split_rows(self, split: str) -> Rows:
        """Return the (n,) indices of the rows in `split`: `train`, `val` or `test`."""
        return np.flatnonzero(self.table["split"] == split)

    def get_protocols(self, split: str) -> list[Protocol]:
        """Return the protocols of `split`, after checking that each can be scored.

        Raises:
            CrossfaceError: If a protocol has more pairs than the limit, an image on both sides, no genuine pair or no
                impostor pair.
        """
        protocols = [protocol for protocol in self.protocols if self._get_protocol_split(protocol) == split]
        subjects = self.table["subject"]
        for protocol in protocols:
            gallery, probes = set(subjects[protocol.gallery]), set(subjects[protocol.probes])
            if (pair_count := len(protocol.gallery) * len(protocol.probes)) > MAX_PAIR_COUNT:
                problem = (
                    f"has {pair_count:,} pairs, and the limit is {MAX_PAIR_COUNT:,}",
                    "Use fewer frames per subject.",
                )
            elif len(np.intersect1d(protocol.gallery, protocol.probes)):
                problem = "has an image in both its gallery and its probes", "Give each image one role."
            elif not gallery & probes:
                problem = "has no person in both its gallery and its probes", "Check the subjects."
            elif len(gallery | probes) < 2:
                problem = "has one subject, and so no impostors", "Add more subjects."
            else:
                continue
            report_error(f"A {split} protocol {problem[0]}", [protocol.name], problem[1])
        return protocols

    def compute_fingerprint(self) -> str:
        """Return the SHA-256 hex digest of the table's standard columns, which does not depend on `root`."""
        columns = ["path", "spectrum", *COLUMN_DEFAULTS, *GEOMETRY]
        columns += [FRAME] if FRAME in self.table and self.table[FRAME].notna().any() else []
        return hashlib.sha256(self.table[columns].to_csv(index=False, lineterminator="\n").encode()).hexdigest()

    def _get_protocol_split(self, protocol: Protocol) -> str | None:
        if not len(protocol.gallery) or not len(protocol.probes):
            report_error(
                "A protocol needs both gallery and probe images", [protocol.name], "Check the roles and spectra."
            )
            return None
        splits = set(self.table["split"][np.r_[protocol.gallery, protocol.probes]])
        if splits not in ({"test"}, {"val"}):
            description = f"A protocol uses images whose split is {' and '.join(sorted(splits))}"
            report_error(description, [protocol.name], "They must all be test, or all val.")
            return None
        return splits.pop()

    def _build_condition_protocols(self, split: str) -> list[Protocol]:
        rows = self.table[self.table["split"] == split]
        if rows.empty:
            return []
        gallery, probes = rows.index[rows["role"] == "gallery"].to_numpy(), rows[rows["role"] == "probe"]
        groups = {str(name): group for name, group in probes.groupby("condition") if name}
        if len(groups.pop("all", probes)) < len(probes):
            report_error("A condition clashes with the protocol that holds every probe", ["all"], "Rename it.")
        return [Protocol(name, gallery, group.index.to_numpy()) for name, group in {"all": probes, **groups}.items()]

    def _build_spectrum_protocols(self, protocols: list[Protocol]) -> list[Protocol]:
        """Split each of one split's `protocols` whose probes have several spectra, omitting parts that exist.

        The parts of `all` are named `nir` and `thermal`, and those of `glasses` are `glasses_nir` and so on.
        """
        by_name, parts = {protocol.name.lower(): protocol for protocol in protocols}, []
        for protocol in protocols:
            indices, spectra = self.table["spectrum"].iloc[protocol.probes].factorize(sort=True)
            for index, spectrum in enumerate(spectra if len(spectra) > 1 else ()):
                name = spectrum if protocol.name == "all" else f"{protocol.name}_{spectrum}"
                part = Protocol(name, protocol.gallery, protocol.probes[indices == index])
                while (existing := by_name.get(part.name.lower())) and not _has_same_rows(existing, part):
                    part = replace(part, name=f"{part.name}_only")
                if not existing and self._has_both_pair_kinds(part.gallery, part.probes):
                    by_name[part.name.lower()] = part
                    parts.append(part)
        return parts

    def _has_both_pair_kinds(self, gallery: Rows, probes: Rows) -> bool:
        gallery_subjects, probe_subjects = (
            set(self.table["subject"].iloc[side].unique()) for side in (gallery, probes)
        )
        return bool(gallery_subjects & probe_subjects) and len(gallery_subjects | probe_subjects) > 1

    def _check_subjects(self) -> None:
        table = self.table
        unlabeled_paths = table["path"][table["subject"].isin([""]) & ~table["split"].isin(["train"])]
        report_error("Test and val images need a subject, and these have none", unlabeled_paths)
        subject_splits = table[["subject", "split"]].drop_duplicates()
        subject_splits = subject_splits[subject_splits["subject"] != ""]
        shared = (
            subject_splits[subject_splits.duplicated("subject", keep=False)]
            .groupby("subject")["split"]
            .agg(" and ".join)
        )
        report_error(
            "Each person must be in one split, and these are not",
            (f"{subject} ({splits})" for subject, splits in shared.items()),
        )


def _has_same_rows(first: Protocol, second: Protocol) -> bool:
    return np.array_equal(first.gallery, second.gallery) and np.array_equal(first.probes, second.probes)
