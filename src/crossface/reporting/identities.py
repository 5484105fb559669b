"""The section that shows the most doubtful identities of a run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from crossface.recognition.scorer import Scorer
from crossface.reporting.faces import Pixels, draw_tiles
from crossface.reporting.pages.page import Section
from crossface.reporting.plots import render_plot

IDENTITIES = "doubtful_identities"
PITCH = 1.05, 1.3  # horizontal and vertical tile spacing, in tile sizes


def build_identity_section(identities: Mapping[str, Any], scorer: Scorer) -> Section:
    """Draw a strip of both spectra for each entry of `identities["most_doubtful"]`, with crops from `scorer`."""
    entries, model = identities["most_doubtful"], scorer.models[0]
    sides = [entry[key] for entry in entries for key in ("visible_rows", "infrared_rows")]
    crops, width = scorer.get_crops(model, np.array([row for side in sides for row in side])), max(map(len, sides))
    blank = np.full((*model.crop.shape, 3), 255, np.uint8)
    tiles = [tile for side in sides for tile in [*crops[np.array(side, np.intp)], *[blank] * (width - len(side))]]
    caption = (
        f"The {len(entries)} most doubtful of the {identities['count']:,} identities that training found: visible "
        "images on the left, and infrared ones on the right. To correct them, edit the subjects in identities.csv and "
        "train on that manifest with mode=semi_supervised."
    )
    titles = list(map(_describe_identity, entries))
    plot = render_plot(IDENTITIES, caption, _draw_identities, tiles, titles, size=(9, 1.1 * len(entries) + 0.2))
    return Section("Identities", plots=[plot])


def _describe_identity(entry: Mapping[str, Any]) -> str:
    notes = [f"identity_{entry['identity']}: {entry['image_count']:,} images"]
    if entry["split_doubt"] > 0:
        notes.append(f"may be the same person as identity_{entry['nearest']}")
    if entry["merge_doubt"] > 0:
        notes.append("may show several people")
    return "; ".join(notes)


def _draw_identities(axes: Axes, tiles: Sequence[Pixels], titles: Sequence[str]) -> None:
    draw_tiles(axes, tiles, len(tiles) // len(titles), PITCH)
    for row, title in enumerate(titles):
        axes.text(0, row * PITCH[1] + 1.04, title, va="top", size=8, in_layout=False)
