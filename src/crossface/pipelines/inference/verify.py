"""Compare one visible image file with one infrared image file."""

from pathlib import Path

import pandas as pd

from crossface.data.decoding.grids import is_table
from crossface.data.image_selection import ImageSelection, build_image_table
from crossface.data.spectra import THERMAL, VISIBLE, parse_spectrum
from crossface.errors import CrossfaceError
from crossface.pipelines.inference.face_reader import FaceReader
from crossface.recognition.decisions.policy import Verification


def verify_pair(
    reader: FaceReader,
    visible_file: Path,
    probe_file: Path,
    spectrum: str = THERMAL,
    cropped: bool = False,
    far: float | None = None,
    threshold: float | None = None,
) -> Verification:
    """Score a pair of images or videos, each of which shows one face or a dominant one.

    Args:
        reader: Reads the images. Its model scores and decides them.
        visible_file: The visible image.
        probe_file: The image to compare with it.
        spectrum: The spectrum of `probe_file`.
        cropped: The images are face crops, so no face is detected.
        far: See `Matcher.verify`.
        threshold: Likewise.

    Returns:
        The (1, 1) score and decision.

    Raises:
        CrossfaceError: A path is not a usable image file, or `spectrum` is unknown.
    """
    tables = []
    for file, file_spectrum in ((visible_file, VISIBLE), (probe_file, spectrum)):
        if file.is_dir() or (file.is_file() and is_table(file)):
            raise CrossfaceError(f"Verification compares two image files, but {file} is a directory or a manifest.")
        tables.append(build_image_table(ImageSelection([file], parse_spectrum(file_spectrum), cropped=cropped)))
    templates = reader.embed_table(pd.concat(tables, ignore_index=True))
    reader.check_failures()
    return reader.model.verify(templates[1], templates[0], far, threshold)
