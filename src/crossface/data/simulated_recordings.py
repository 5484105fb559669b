"""Synthetic faces in the directory layout of a two-camera recording session."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image
from pydantic import NonNegativeInt, PositiveInt, validate_call

from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.readers.demo import VISIT_LENGTH, DemoConfig, write_demo
from crossface.data.samples import GEOMETRY
from crossface.defaults import resolve_section
from crossface.errors import CrossfaceError
from crossface.validation import wrap_validation_errors

CLIP_COUNT = 2  # per subject and spectrum
MAX_YAW = 45  # degrees
CROP_MARGIN = 0.2  # at the default 0.12, the face checks refuse an occasional turned head that has no landmarks


def write_simulated_recordings(
    directory: str | Path, subject_count: int = 100, seed: int = 0, image_size: int = 128
) -> None:
    """Write synthetic faces with simulated thermal images, as `SPECTRUM/SUBJECT/CLIP_FRAME.png`.

    Each subject has two clips in `visible/` and two in `thermal/`. A clip is three aligned face crops: a frontal one
    and a turn to each side. Read them with `data=folders 'data.pattern={spectrum}/{subject}/{clip}_*'`.

    Args:
        directory: The output directory, which must be empty or missing.
        subject_count: The number of subjects, who are named `s000`, `s001` and so on.
        seed: Determines the faces. Two seeds share no face.
        image_size: The side of each image in pixels, from 32 to 1024.

    Raises:
        CrossfaceError: `directory` is not empty, or another argument is out of range.

    Example:
        >>> write_simulated_recordings("recordings", subject_count=20)
    """
    with wrap_validation_errors():
        config = _build_config(subject_count=subject_count, seed=seed, image_size=image_size)
    crop = resolve_section(CropConfig, "crop", {"size": image_size, "margin": CROP_MARGIN, "grey": False})
    directory = Path(directory).expanduser()
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise CrossfaceError(f"directory={directory} exists and is not an empty directory.")
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory) as temporary_directory:
        write_demo(source := Path(temporary_directory), config)
        table = pd.read_csv(source / "manifest.csv")
        table["subject_index"] = table.groupby("subject", sort=False).ngroup()
        for index, row in zip(table.groupby(["subject", "spectrum"]).cumcount(), table.to_dict("records"), strict=True):
            clip, frame = divmod(index, VISIT_LENGTH)
            file = directory / row["spectrum"] / f"s{row['subject_index']:03}" / f"clip{clip}_{frame}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            geometry = np.array([row.get(column, np.nan) for column in GEOMETRY])
            with Image.open(source / row["path"]) as image:
                Image.fromarray(crop_face(image, row["spectrum"], crop, geometry)).save(file, compress_level=1)


@validate_call
def _build_config(*, subject_count: PositiveInt, seed: NonNegativeInt, image_size: int) -> DemoConfig:
    return DemoConfig(
        train_people=subject_count,
        val_people=0,
        test_people=0,
        frames=CLIP_COUNT * VISIT_LENGTH,
        image_size=image_size,
        seed=seed,
        max_yaw=MAX_YAW,
    )
