"""`data=pcso`: the Pinellas County Sheriff's Office set. It is private and has no known layout, so it is a manifest."""

import re
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, validate_call

from crossface.data.readers.manifest import build_dataset, read_rows
from crossface.data.readers.published import compare_counts, count_samples
from crossface.data.samples import Dataset
from crossface.data.tables.parsing import report_invalid_cells
from crossface.errors import CrossfaceError
from crossface.plugins import register

PUBLISHED = {"people": 1003, "visible images": 2006, "infrared images": 1003}


@register("reader", "pcso")
@validate_call
def read_pcso(root: str | Path | None, train_people: NonNegativeInt) -> Dataset:
    """Read a manifest of PCSO, and split it by subject unless it has `val` or `test` rows.

    `conf/data/pcso.yaml` describes the arguments.

    Raises:
        CrossfaceError: If the manifest is missing or invalid, a row has no subject, or no test subject remains.
    """
    if root is None:
        raise CrossfaceError(
            "data=pcso needs data.root=DIR, a directory whose manifest.csv lists each image's path, spectrum and "
            "subject. PCSO is private. To try the method without it, use method=cascade."
        )
    file, table = read_rows(root)
    if (table["split"] == "train").all():
        report_invalid_cells(
            file, table["path"], table["subject"] == "", "has no subject, and PCSO is split by subject"
        )
        subjects = sorted(set(table["subject"]), key=_get_natural_sort_key)
        if len(subjects) <= train_people:
            raise CrossfaceError(
                f"{file} names {len(subjects):,} subjects, so data.train_people={train_people} leaves none to test. "
                "Lower it, or fill in a split column."
            )
        table = table.assign(split=np.where(table["subject"].isin(subjects[:train_people]), "train", "test"))

    return build_dataset(file, table, published=compare_counts("PCSO", count_samples(table), PUBLISHED))


def _get_natural_sort_key(subject: str) -> tuple[str, str]:
    """Return a key that sorts `s9` before `s10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(64), subject.lower()), subject
