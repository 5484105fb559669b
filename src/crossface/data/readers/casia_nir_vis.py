"""`data=casia_nir_vis`: CASIA NIR-VIS 2.0 (Li et al., CVPR Workshops 2013), in any of its eleven folds."""

from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import validate_call

from crossface.data.problems import report_error, report_warning
from crossface.data.readers import tree
from crossface.data.readers.published import compare_counts, count_samples
from crossface.data.samples import Dataset
from crossface.data.spectra import NIR, VISIBLE
from crossface.data.tables.parsing import parse_paths, read_text
from crossface.errors import CrossfaceError
from crossface.plugins import register

LAYOUT = r"^(?P<session>s[1-4])/(?P<band>VIS|NIR)(?P<crop>_128x128)?/(?P<subject>\d+)/(?P<shot>\d+)\.\w+$"
LISTS = {
    "vis_train": (VISIBLE, "train"),
    "nir_train": (NIR, "train"),
    "vis_gallery": (VISIBLE, "test"),
    "nir_probe": (NIR, "test"),
}
PUBLISHED = {"train people": 357, "test people": 358, "gallery images": 358}
ROOT_CONTENTS = (
    "protocols/ and s1/ to s4/. The Institute of Automation of the Chinese Academy of Sciences licenses them."
)


@register("reader", "casia_nir_vis")
@validate_call
def read_casia_nir_vis(
    root: Path | None, fold: Literal[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, "dev"], cropped: bool | None
) -> Dataset:
    """Read one fold of CASIA NIR-VIS 2.0. Listed images that are missing are dropped with a warning.

    `conf/data/casia_nir_vis.yaml` describes the arguments.

    Raises:
        CrossfaceError: If a list is missing or invalid, or no image matches the layout.
    """
    root = tree.resolve_root(root, "casia_nir_vis", ROOT_CONTENTS)
    listed = pd.concat([_read_list(root, name, fold) for name in LISTS], ignore_index=True)
    paths = tree.list_images(root, includes_videos=False)
    fields = tree.parse_path_fields(paths, LAYOUT)
    cropped = bool((fields["crop"] != "").any()) if cropped is None else cropped
    fields = fields[(fields["crop"] != "") == cropped]
    if fields.empty:
        raise tree.build_layout_error("CASIA NIR-VIS 2.0", root, paths, f"s1/NIR{'_128x128' * cropped}/00001/001.bmp")

    files = listed["image"].map(dict(zip(_get_image_keys(fields), fields["path"], strict=True)))
    report_warning("Listed images are missing, and are left out", listed["path"][files.isna()])
    table = listed.assign(path=files).dropna()
    counts = count_samples(table) | {"gallery images": int((table["list"] == "vis_gallery").sum())}
    published = compare_counts("CASIA NIR-VIS 2.0", counts, {} if fold == "dev" else PUBLISHED)
    table = table[["path", "spectrum", "subject", "split", "session"]]
    return Dataset(root, table, whole_frames=not cropped, published=published)


def _read_list(root: Path, name: str, fold: object) -> pd.DataFrame:
    file = root / "protocols" / f"{name}_{fold}.txt"
    if not file.is_file():
        raise CrossfaceError(f"There is no {file}. Set data.root to the directory that contains {ROOT_CONTENTS}")
    entries = parse_paths(pd.Series(read_text(file).split(), dtype=str))
    table = tree.parse_path_fields(entries, LAYOUT)
    report_error(f"{file} must list paths such as s1\\NIR\\00001\\001.bmp", entries[~entries.isin(table["path"])])
    spectrum, split = LISTS[name]
    return table.assign(image=_get_image_keys(table), list=name, spectrum=spectrum, split=split).drop_duplicates(
        "image"
    )


def _get_image_keys(table: pd.DataFrame) -> pd.Series:
    """Return a key that a frame and its crop share, even if one is a JPEG and the other a BMP."""
    return (table["session"] + table["band"] + table["subject"] + "/" + table["shot"]).str.lower()
