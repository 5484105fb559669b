"""One palette for all the images of a dataset's camera, where `data.palette=auto` would give them different ones."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from crossface.data.decoding.images import ImageError, is_high_bit_depth
from crossface.data.problems import report_error
from crossface.data.samples import BOX, Dataset
from crossface.data.spectra import THERMAL
from crossface.data.thermal import palettes
from crossface.data.thermal.intensity import Camera, convert_to_rgb
from crossface.data.tracking.frame_sampling import decode_sample_image

log = logging.getLogger(__name__)

SAMPLE_COUNT = 48
MAX_GRAY_COUNT = 4  # sampling stops after this many grayscale images, if it has found no other
MAX_DISTANCE_RATIO = 4  # of the distance between two groups' colors to that within a group, if they are of one camera


def select_camera_palette(dataset: Dataset) -> Camera:
    """Return the camera of `dataset`, with a palette's name if images with the same colors fit different palettes.

    A manufacturer's palette may lie between two built-in ones, so that noise decides which an image fits. The pooled
    colors of a sample then decide for all. Images whose colors differ are of several cameras, and keep `auto`.

    Raises:
        CrossfaceError: If the pooled colors fit no built-in palette.
    """
    if dataset.camera.palette != palettes.AUTO:
        return dataset.camera
    groups: dict[str, dict[str, palettes.Colors]] = defaultdict(dict)
    for file, face, frame in _iter_color_samples(dataset):
        with suppress(ImageError):  # reported when the image is cropped
            fit = palettes.identify_palette(face, palettes.AUTO, frame)
            if len(colors := palettes.sample_colors(face)):
                groups[fit.palette.name if fit else palettes.LUMINANCE][file] = colors
    if len(groups) < 2:
        return dataset.camera
    largest, *others = sorted((list(group.values()) for group in groups.values()), key=len, reverse=True)
    if len(largest) < 2 or not all(_share_colors(largest, group) for group in others):
        return dataset.camera
    pooled = np.vstack([colors for group in [largest, *others] for colors in group])
    best = palettes.rank_palettes(pooled[::4], palettes.AUTO)[0]
    if best.error < palettes.MAX_FIT_ERROR:
        log.info("Reading all thermal images with data.palette=%s, which fits their pooled colors.", best.palette.name)
        return dataset.camera.apply_overrides(best.palette.name, None)
    report_error(
        "Thermal images of one camera fit different palettes",
        [f"{next(iter(group))} ({name})" for name, group in groups.items()],
        "Set data.palette to an image of the camera's color bar, or to `luminance`.",
    )
    return dataset.camera


def _share_colors(reference: list[palettes.Colors], group: list[palettes.Colors]) -> bool:
    """Return whether the images of `group` have the colors of those of `reference`, within the latter's noise.

    The groups may cover different parts of the palette, so their nearest quarters are compared.
    """
    from scipy.spatial import KDTree  # slow to import

    tree = KDTree(np.vstack(reference[::2]) @ palettes.RGB_TO_YCBCR)
    within, between = (tree.query(np.vstack(images) @ palettes.RGB_TO_YCBCR)[0] for images in (reference[1::2], group))
    is_near = np.percentile(between, 25) <= MAX_DISTANCE_RATIO * max(np.percentile(within, 25), 0.25)
    return bool(is_near and between.mean() < palettes.MAX_FIT_ERROR)


def _iter_color_samples(dataset: Dataset) -> Iterator[tuple[str, Image.Image, Image.Image]]:
    """Yield the file, the RGB face box (or whole image) and the frame of a seeded sample of false-color images."""
    table = dataset.table[dataset.table["spectrum"] == THERMAL]
    table = table.sample(min(len(table), SAMPLE_COUNT), random_state=0)
    gray_count = 0
    for index, (file, box) in enumerate(
        zip(dataset.resolve_paths(table["path"]), table[BOX].to_numpy(float), strict=True)
    ):
        if gray_count == index == MAX_GRAY_COUNT:
            return
        try:
            frame = decode_sample_image(Path(file))
        except ImageError:
            continue
        if is_high_bit_depth(frame) or frame.mode == "L":
            gray_count += 1
            continue
        x1, y1, x2, y2 = map(int, np.nan_to_num(box).clip(0, [*frame.size, *frame.size]))
        yield file, convert_to_rgb(frame, (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None), frame
