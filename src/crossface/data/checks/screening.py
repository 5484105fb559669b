"""Leaving out a dataset's few doubtful images, which the checks of their pixels reject, before it is used."""

import numpy as np

from crossface.data.cache.crops import cache_crops
from crossface.data.decoding.image_errors import DoubtfulImageError
from crossface.data.faces.alignment import CropConfig
from crossface.data.problems import collect_problems, report_warning
from crossface.data.samples import Dataset, Rows

MAX_DOUBTFUL_FRACTION = 0.02  # more of a spectrum's images indicate a fault in the data or its config


def drop_doubtful_rows(dataset: Dataset, rows: Rows, config: CropConfig) -> Dataset:
    """Crop `rows` into the cache, and return `dataset` with the doubtful ones in `left_out`, with a warning.

    A spectrum in which more than `MAX_DOUBTFUL_FRACTION` of `rows` are doubtful keeps them. `cache_crops` then reports
    them as errors, as it does any missing or unreadable image.

    Raises:
        CrossfaceError: If the disk is too full, or a split is left with no protocol.
    """
    with collect_problems():
        errors = cache_crops(dataset, rows := np.unique(rows), config).errors
    errors = {row: error for row, error in sorted(errors.items()) if isinstance(error, DoubtfulImageError)}
    doubtful = dataset.table.iloc[list(errors)].assign(reason=[error.args[0] for error in errors.values()])
    fractions = doubtful["spectrum"].value_counts() / dataset.table["spectrum"].iloc[rows].value_counts()
    if (doubtful := doubtful[doubtful["spectrum"].isin(fractions.index[fractions <= MAX_DOUBTFUL_FRACTION])]).empty:
        return dataset
    for reason, group in doubtful.groupby("reason"):
        hint = errors[group.index[0]].args[1]
        report_warning(f"{reason}, so these images are left out", dataset.resolve_paths(group["path"]), hint)
    return dataset.drop_rows(doubtful)
