"""`contact_sheet.png`: a sample of the crops that a model receives."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from crossface.data import Dataset
from crossface.data.cache.crops import Crops
from crossface.runtime.files import write_atomically

SHEET_WIDTH, GAP, LINE_HEIGHT = 1400, 4, 16
STRIP_COUNT = 2  # for each split and spectrum


def write_contact_sheet(file: Path, dataset: Dataset, crops: Crops) -> None:
    """Write a sample of the `crops` of `dataset` to the PNG `file`, readable only by its owner.

    A subject has the same column in each spectrum, so that differences in framing are visible.
    """
    height, width, _ = crops.record.shape
    column_count = max(SHEET_WIDTH // (width + GAP), 2)
    strips = list(_iter_strips(dataset.table.iloc[crops.rows], column_count))
    strip_height = height + 2 * LINE_HEIGHT + 2 * GAP
    sheet = Image.new("RGB", (GAP + column_count * (width + GAP), GAP + len(strips) * strip_height), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(11)
    for strip_index, (heading, strip) in enumerate(strips):
        top = GAP + strip_index * strip_height
        draw.text((GAP, top), heading, "black", ImageFont.load_default(13))
        for column, path, pixels in zip(strip["column"], strip["path"], crops[strip.index.to_numpy()], strict=True):
            left = GAP + column * (width + GAP)
            sheet.paste(Image.fromarray(pixels), (left, top + LINE_HEIGHT))
            suffixes = (path[-length:] for length in range(width // 3, 0, -1))
            label = next(suffix for suffix in suffixes if font.getlength(suffix) <= width)
            draw.text((left, top + LINE_HEIGHT + height), label, "dimgray", font)
    with write_atomically(file) as temporary_file:
        sheet.save(temporary_file, "PNG")


def _iter_strips(table: pd.DataFrame, column_count: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield (heading, rows) for evenly spaced subjects, or unlabeled images. Subjects repeat if there are few."""
    max_count = STRIP_COUNT * column_count
    for split, rows in table.groupby("split", sort=False):
        groups, is_unlabeled = rows.groupby(["spectrum", "subject"])["path"], rows["subject"] == ""
        frame_index, size = groups.cumcount(), groups.transform("size")
        frame_index = frame_index.mask(is_unlabeled, frame_index * size.clip(upper=max_count) // size)
        keys = pd.MultiIndex.from_arrays([frame_index.mask(is_unlabeled, 0), rows["subject"], frame_index])
        order = keys.unique().sort_values()
        count = max(int(np.sum(order.get_level_values(0) == 0)), min(max_count, len(order)))
        cell_indices = order[np.linspace(0, count - 1, min(max_count, count)).astype(int)].get_indexer(keys)
        selected = rows.assign(strip=cell_indices // column_count, column=cell_indices % column_count)[
            cell_indices >= 0
        ]
        selected = selected.drop_duplicates(["spectrum", "strip", "column"])
        for (_, spectrum), strip in selected.groupby(["strip", "spectrum"]):
            yield f"{split}, {spectrum}", strip
