"""`data=carl`: the Carl database (Espinosa-Duro et al.), on which Chen and Ross test with five images a side."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, validate_call

from crossface.data.readers import tree
from crossface.data.readers.published import compare_counts, count_samples
from crossface.data.samples import Dataset
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.plugins import register

# C is the visible camera and B the thermal one. NA, IR and AR are the illumination, not the sensor.
LAYOUT = r"(?:^|/)(?P<subject>\d\d)S(?P<session>[1-4])(?P<camera>[CB])(?P<illumination>NA|IR|AR)(?P<shot>[1-5])\.\w+$"
PUBLISHED = {"people": 41, "visible images": 2460, "infrared images": 2460}

Session = Annotated[int, Field(ge=1, le=4)]


@register("reader", "carl")
@validate_call
def read_carl(
    *,
    root: Path | None,
    train_people: NonNegativeInt,
    gallery_session: Session,
    probe_session: Session,
    illumination: Literal["NA", "IR", "AR"],
) -> Dataset:
    """Read the Carl database as uncropped frames.

    `conf/data/carl.yaml` describes the arguments.

    Raises:
        CrossfaceError: If `root` is not a directory, or lacks either spectrum in Carl's layout.
    """
    root = tree.resolve_root(root, "carl", "the subject directories, 01 to 41. Its authors license the database.")
    paths = tree.list_images(root, includes_videos=False)
    fields = tree.parse_path_fields(paths, LAYOUT)
    table = fields.assign(
        spectrum=np.where(fields["camera"].str.upper() == "C", VISIBLE, THERMAL),
        split=np.where(fields["subject"].astype(int) <= train_people, "train", "test"),
        illumination=fields["illumination"].str.upper(),
    )
    if table["spectrum"].nunique() < 2:
        raise tree.build_layout_error(
            "Carl", root, paths, "01/session_1/classic/01S1CNA1.bmp and thermal_bmp/01S1BNA1.bmp"
        )
    table = tree.drop_duplicate_files(root, table, ["subject", "spectrum", "session", "illumination", "shot"])
    published = compare_counts("Carl", count_samples(table), PUBLISHED)
    session = np.where(table["spectrum"] == VISIBLE, gallery_session, probe_session)
    is_scored = (table["session"].astype(int) == session) & (table["illumination"] == illumination)
    table = table[is_scored | (table["split"] == "train")].drop(columns=["camera", "shot"])
    return Dataset(root, table, whole_frames=True, published=published)
