"""`data=tufts`: the Tufts Face Database (Panetta et al., TPAMI 2020), as whole frames or as its owners' crops."""

from pathlib import Path

import numpy as np
from pydantic import validate_call

from crossface.data.readers import tree
from crossface.data.readers.published import compare_counts, count_samples
from crossface.data.samples import Dataset
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.plugins import register

# Each layout's paths, and an example of them. `E` is an expression, and `A` the pose sweep.
FRAMES = (
    r"(?:^|/)(?P<subject>\d+)/TD_(?P<camera>IR|RGB)_(?P<series>[EA])_(?P<shot>\d(?:_\d)?)\.\w+$",
    "TD_IR_E_Set1/1/TD_IR_E_1.jpg",
)
CROPS = (
    r"(?:^|/)(?P<camera>RGB|thermal)-faces?-128x128/(?P<subject>\d+)-TD-(?P<series>[EA])-(?P<shot>\d)\.\w+$",
    "thermal-face-128x128/1-TD-E-1.jpg",
)
EXPRESSIONS = {"1": "neutral", "2": "smile", "3": "eyes_closed", "4": "shocked", "5": "sunglasses"}
# The paper's lists are unpublished, so this split is ours. There is no 47, and 82 lacks a thermal image.
TEST_SUBJECTS = set(range(63, 114)) - {82}
PUBLISHED = {"train people": 62, "test people": 50, "visible images": 560, "infrared images": 559}
ROOT_CONTENTS = (
    "the unpacked TD_IR_E and TD_RGB_E sets, or TD_IR_RGB_CROPPED. Tufts University licenses them for research."
)


@register("reader", "tufts")
@validate_call
def read_tufts(root: Path | None, cropped: bool | None, train_on_pose: bool) -> Dataset:
    """Read the Tufts Face Database, with `TEST_SUBJECTS` as the test split.

    `conf/data/tufts.yaml` describes the arguments.

    Raises:
        CrossfaceError: If `root` is not a directory, or lacks expression images in either spectrum.
    """
    root = tree.resolve_root(root, "tufts", ROOT_CONTENTS)
    paths = tree.list_images(root, includes_videos=False)
    if cropped is None:
        cropped = not tree.parse_path_fields(paths, CROPS[0]).empty
    layout, example = CROPS if cropped else FRAMES
    fields = tree.parse_path_fields(paths, layout)
    subject_numbers, is_pose = fields["subject"].astype(int), fields["series"].str.upper() == "A"
    table = fields.assign(
        subject=subject_numbers.astype(str),
        spectrum=np.where(fields["camera"].str.upper() == "RGB", VISIBLE, THERMAL),
        split=np.where(subject_numbers.isin(TEST_SUBJECTS), "test", "train"),
        condition=fields["shot"].map(EXPRESSIONS).mask(is_pose, "pose"),
    ).dropna()
    table = tree.drop_duplicate_files(root, table, ["subject", "spectrum", "condition", "shot"])
    expressions = table[table["condition"] != "pose"]
    if expressions["spectrum"].nunique() < 2:
        raise tree.build_layout_error("Tufts", root, paths, f"{example} in both spectra")
    published = compare_counts("Tufts", count_samples(expressions), PUBLISHED)
    table = table[(table["condition"] != "pose") | (train_on_pose & (table["split"] == "train"))]
    return Dataset(
        root, table.drop(columns=["camera", "series", "shot"]), whole_frames=not cropped, published=published
    )
