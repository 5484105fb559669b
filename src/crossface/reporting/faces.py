"""The figures that show faces: retrieval results, doubtful identities and attention maps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle
from numpy.typing import NDArray
from PIL import Image

from crossface.evaluation.protocols import Comparison
from crossface.networks.embedding import convert_crops
from crossface.recognition.network_model import NetworkModel
from crossface.recognition.scorer import Scorer
from crossface.reporting.curves import GENUINE_COLOR, IMPOSTOR_COLOR
from crossface.reporting.page import Section
from crossface.reporting.plots import render_plot
from crossface.reporting.tables import Row, Table

PROBE_COUNT, TOP_K = 6, 10
SHOWN_MAP_COUNT, AVERAGED_MAP_COUNT = 5, 16  # of the probes, and of the gallery
MAX_TILE_SIZE = 96  # pixels
PITCH = 1.1, 1.3  # horizontal and vertical tile spacing, in tile sizes

Pixels = NDArray[np.uint8]


def build_retrieval_section(comparison: Comparison, scorer: Scorer) -> Section:
    """Show the `TOP_K` matches of `PROBE_COUNT` probes of `comparison`, with crops from `scorer`.

    The probes are evenly spaced in the order of their margin between the best genuine and the best impostor score.
    """
    probes, gallery, scores, same = comparison.probes, comparison.gallery, comparison.scores, comparison.is_genuine
    mated = np.flatnonzero(same.any(axis=1))
    best_mate, best_impostor = (scores.max(axis=1, where=mask, initial=-np.inf)[mated] for mask in (same, ~same))
    order = (best_impostor - best_mate).argsort(kind="stable")
    selected = order[np.unique(np.linspace(0, len(order) - 1, PROBE_COUNT).round().astype(int))]
    ranks, selected = comparison.drop_failures().identification.ranks[selected], mated[selected]
    top_columns = np.lexsort((same[selected], -scores[selected]))[:, :TOP_K]  # impostors win ties

    rows = np.c_[probes.index[selected], gallery.index.to_numpy()[top_columns]]
    names = np.c_[probes["subject"].to_numpy()[selected], gallery["subject"].to_numpy()[top_columns]]
    tiles = scorer.get_crops(scorer.models[0], rows.ravel())[rows.ravel()]
    is_mate = np.take_along_axis(same[selected], top_columns, axis=1)
    caption = (
        f"The top {top_columns.shape[1]} for {len(selected)} probes of protocol {comparison.name}, spread evenly from "
        "the clearest match to the worst. A solid green frame is the same person, and a dashed red one another."
    )
    table: list[Row] = [
        {"Probe": probes["path"].iloc[probe], "Subject": name[0], "Best match": name[1]}
        | {"Its score": round(float(scores[probe, top[0]]), 3), "Rank of the first mate": int(rank)}
        for probe, name, top, rank in zip(selected, names, top_columns, ranks, strict=True)
    ]
    plot = render_plot("retrieval", caption, _draw_strips, tiles, names, is_mate, size=(9, 1.02 * len(selected) + 0.2))
    return Section("Retrieval", [Table("retrieval", "The probes of the strips.", table)], [plot])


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
    titles, size = list(map(_describe_identity, entries)), (9, 1.1 * len(entries) + 0.2)
    plot = render_plot("doubtful_identities", caption, _draw_identities, tiles, titles, size=size)
    return Section("Identities", plots=[plot])


def build_attention_section(comparison: Comparison, scorer: Scorer, faces: bool) -> Section:
    """Show the attention maps of the first network in `scorer` on images of `comparison`.

    If `faces` is false, only the mean maps of the probes and of the gallery are drawn. The section is empty if there is
    no network or its attention is "none".
    """
    section = Section("Attention")
    model = next((model for model in scorer.models if isinstance(model, NetworkModel)), None)
    if model is None or model.network.spec.attention.name == "none":
        return section
    sides = [side.drop_duplicates("subject").index.to_numpy() for side in (comparison.probes, comparison.gallery)]
    subjects = [scorer.dataset.table["subject"].to_numpy(str)[rows] for rows in sides]
    sides = [rows[names.argsort()][:AVERAGED_MAP_COUNT] for rows, names in zip(sides, subjects, strict=True)]
    crops = [scorer.get_crops(model, rows)[rows] for rows in sides]
    gates = [compute_gate_strengths(model, batch) for batch in crops]
    shown_count = min(SHOWN_MAP_COUNT, *map(len, sides)) * faces
    caption = (
        "How much of the features the attention lets through at each position: the length of its output over that of "
        f"its input. The {'last column' if faces else 'map'} is the mean of {len(sides[0])} people."
    )
    if model.head and model.head.is_leveled:
        caption += " The template then levels the positions, so what counts is which channels pass."
    size = (9, 2.9) if faces else (4.4, 3.2)
    section.plots.append(render_plot("attention", caption, _draw_gates, crops, gates, shown_count, size=size))
    return section


def compute_gate_strengths(model: NetworkModel, crops: Pixels) -> NDArray[np.float32]:
    """Return the ratio of the attention's output norm to its input norm at each position, for any attention module.

    Args:
        model: A model of `method=mpa`, such as `RunResult.model`. Its first feature map is inspected.
        crops: (images, size, size, 3) uint8 crops, as `Model.crops` returns them.

    Returns:
        (images, height, width) ratios, at the resolution of the attention's output.
    """
    network = model.network.eval()
    with torch.no_grad():
        features = network.extract_features(convert_crops(crops, model.device))
        before = features.norm(dim=1, keepdim=True)
        after = network.attention(features).norm(dim=1, keepdim=True)
        before = torch.nn.functional.adaptive_avg_pool2d(before, after.shape[2:])
    return (after / before.clamp(min=1e-12))[:, 0].cpu().numpy()


def _draw_tiles(axes: Axes, tiles: Sequence[Pixels], column_count: int, pitch: tuple[float, float]) -> None:
    """Draw `tiles` as one image, with the tile of row r and column c at (c * pitch[0], r * pitch[1])."""
    side, row_count = min(MAX_TILE_SIZE, len(tiles[0])), len(tiles) // column_count
    sheet = Image.new("RGB", (round(side * pitch[0] * column_count), round(side * pitch[1] * row_count)), "white")
    for index, tile in enumerate(tiles):
        (image := Image.fromarray(tile)).thumbnail((side, side))
        left, top = side * pitch[0] * (index % column_count), side * pitch[1] * (index // column_count)
        sheet.paste(image, (round(left + (side - image.width) / 2), round(top)))
    axes.imshow(sheet, extent=(0, pitch[0] * column_count, pitch[1] * row_count, 0), interpolation="none")
    axes.set_axis_off()


def _draw_strips(axes: Axes, tiles: Sequence[Pixels], names: NDArray[np.str_], mates: NDArray[np.bool_]) -> None:
    _draw_tiles(axes, tiles, names.shape[1], PITCH)
    for (row, column), name in np.ndenumerate(names):
        left, top = column * PITCH[0], row * PITCH[1]
        label = name if len(name) <= 12 else f"{name[:5]}…{name[-6:]}"
        axes.text(left + 0.5, top + 1.05, label, ha="center", va="top", size=7, in_layout=False)
        if column:
            color, line_style = (GENUINE_COLOR, "-") if mates[row, column - 1] else (IMPOSTOR_COLOR, "--")
            axes.add_artist(Rectangle((left, top), 1, 1, fill=False, ec=color, ls=line_style, lw=2.2, clip_on=False))
    axes.text(0.5, -0.08, "Probe", ha="center")


def _describe_identity(entry: Mapping[str, Any]) -> str:
    notes = [f"identity_{entry['identity']}: {entry['image_count']:,} images"]
    if entry["split_doubt"] > 0:
        notes.append(f"may be the same person as identity_{entry['nearest']}")
    if entry["merge_doubt"] > 0:
        notes.append("may show several people")
    return "; ".join(notes)


def _draw_identities(axes: Axes, tiles: Sequence[Pixels], titles: Sequence[str]) -> None:
    _draw_tiles(axes, tiles, len(tiles) // len(titles), PITCH)
    for row, title in enumerate(titles):
        axes.text(0, row * PITCH[1] + 1.04, title, va="top", size=8, in_layout=False)


def _draw_gates(axes: Axes, crops: list[Pixels], gates: list[NDArray[np.float32]], shown_count: int) -> None:
    colormap = ScalarMappable(Normalize(*np.quantile(np.concatenate(gates), [0.01, 0.99])), colormaps["viridis"])
    tiles = []
    for faces, maps in zip(crops, gates, strict=True):
        heatmaps = [
            Image.fromarray(colormap.to_rgba(gate, bytes=True)[..., :3]) for gate in (*maps[:shown_count], maps.mean(0))
        ]
        *overlays, mean = (image.resize(faces.shape[1:3], Image.Resampling.NEAREST) for image in heatmaps)
        pairs = zip(map(Image.fromarray, faces), overlays, strict=False)
        tiles += [np.asarray(image) for image in (*(Image.blend(face, gate, 0.45) for face, gate in pairs), mean)]
    _draw_tiles(axes, tiles, shown_count + 1, (1.05, 1.05))
    for row, side in enumerate(("Probes", "Gallery")):
        axes.text(-0.05, 1.05 * row + 0.5, side, rotation=90, ha="right", va="center")
    axes.figure.colorbar(colormap, ax=axes, shrink=0.8)
