"""`data=manifest`: a CSV file that lists the images, with an optional `protocols.csv` beside it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crossface.data.clips import FRAME
from crossface.data.problems import report_warning
from crossface.data.readers.columns import ROLES, SPLITS, standardize_columns
from crossface.data.readers.geometry_table import validate_geometry
from crossface.data.readers.locations import resolve_paths
from crossface.data.samples import COLUMN_DEFAULTS, GEOMETRY, Dataset, Protocol
from crossface.data.spectra import SPECTRA
from crossface.data.tables.parsing import (
    parse_choices,
    parse_paths,
    read_table,
    reject_case_variants,
    report_invalid_cells,
)
from crossface.data.tables.text import map_to_categories, normalize_cells, normalize_subjects, normalize_text
from crossface.errors import CrossfaceError
from crossface.plugins import register


@register("reader", "manifest")
def read_manifest(root: str | Path | None) -> Dataset:
    """Read `root/manifest.csv`, or `root` itself if it is a file, with any `protocols.csv` beside it.

    Raises:
        CrossfaceError: If `root` is None, the manifest does not exist, or a column or cell is invalid.
    """
    if root is None:
        raise CrossfaceError("data=manifest needs data.root=DIR, the directory that contains manifest.csv.")
    return build_dataset(*read_rows(root))


def read_rows(root: str | Path) -> tuple[Path, pd.DataFrame]:
    """Return the path and the validated rows of the manifest at `root`. It raises as `read_manifest` does."""
    file = Path(root).expanduser()
    file = file / "manifest.csv" if file.is_dir() else file
    if not file.is_file():
        raise CrossfaceError(f"There is no {file}. Set data.root to a manifest or its directory, or use data=folders.")

    table = read_table(file, required=["path", "spectrum"])
    paths = parse_paths(table["path"])
    is_hidden = np.array([path.startswith(".", path.rfind("/") + 1) or "/__MACOSX/" in f"/{path}" for path in paths])
    report_warning(f"{file}: hidden files are left out", paths[is_hidden])
    table = table.assign(path=resolve_paths(file.parent, paths))[~is_hidden]
    return file, validate_rows(file, standardize_columns(file, table))


def validate_rows(source: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Parse text cells into the sample table's values, and fill in the optional columns.

    Args:
        source: The file or directory that error messages name.
        table: Text cells, with at least the columns `path` and `spectrum`. Any `GEOMETRY` columns are floats.

    Returns:
        The parsed table. Under `crossface check`, rows without a valid path, spectrum or split are dropped.

    Raises:
        CrossfaceError: If a cell is invalid or a path is repeated, except under `crossface check`.
    """
    defaults: dict[str, Any] = {**dict.fromkeys(COLUMN_DEFAULTS, ""), **dict.fromkeys(GEOMETRY, np.nan)}
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    table = table.assign(
        spectrum=parse_choices(source, table["spectrum"], SPECTRA),
        split=parse_choices(source, table["split"], {"": "train", **SPLITS}),
        role=parse_choices(source, table["role"], {"": "", **ROLES}).fillna(""),
        subject=normalize_subjects(table["subject"]),
        condition=map_to_categories(table["condition"], lambda text: normalize_text(text).lower()).astype(str),
    )
    path = table["path"]
    empty = report_invalid_cells(source, path, path == "", "is empty")
    is_repeated = path.duplicated()
    if FRAME in table:  # a video may have a row for each face of each frame
        is_frame = table[FRAME] != ""
        is_repeated = is_repeated.mask(
            is_frame.groupby(path).transform("all"), table.duplicated(["path", FRAME, *GEOMETRY])
        )
    duplicated = report_invalid_cells(source, path, is_repeated & ~empty, "is listed twice")
    subjects: pd.Series = table["subject"].astype("category")  # each distinct id is searched once
    has_control = subjects.str.contains(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]")
    report_invalid_cells(source, table["subject"], has_control, "has a control character")
    reject_case_variants(source, table["subject"])
    return validate_geometry(source, table)[~(empty | duplicated)].dropna(subset=["spectrum", "split"])


def build_dataset(file: Path, table: pd.DataFrame, **dataset_fields: Any) -> Dataset:
    """Build a `Dataset` from the manifest `file`'s `table`, its `protocols.csv` if any, and `dataset_fields`."""
    protocols_file = file.with_name("protocols.csv")
    return Dataset(
        file.parent,
        table,
        _read_protocols(protocols_file, table["path"]) if protocols_file.is_file() else [],
        **dataset_fields,
    )


def _read_protocols(file: Path, manifest_paths: pd.Series) -> list[Protocol]:
    table = read_table(file, required=["protocol", "role", "path"])
    file_indices, paths = manifest_paths.factorize()  # a video's path stands for all its rows
    table = table.assign(
        protocol=normalize_cells(table["protocol"]),
        role=parse_choices(file, table["role"], ROLES),
        file=pd.Index(paths).get_indexer(pd.Index(resolve_paths(file.parent, parse_paths(table["path"])))),
    )
    unnamed = report_invalid_cells(file, table["protocol"], table["protocol"] == "", "is empty")
    table = table[~(unnamed | report_invalid_cells(file, table["path"], table["file"] < 0, "is not in the manifest"))]
    return [
        Protocol(
            rows["protocol"].iloc[0],
            np.flatnonzero(np.isin(file_indices, rows["file"][rows["role"] == "gallery"])),
            np.flatnonzero(np.isin(file_indices, rows["file"][rows["role"] == "probe"])),
        )
        for _, rows in table.groupby(table["protocol"].str.lower(), sort=False)
    ]
