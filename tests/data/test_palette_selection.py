import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from PIL import Image

from crossface import CrossfaceError
from crossface.data import load_dataset
from crossface.data.thermal import palettes


def get_colors(name):
    return palettes.get_candidate_palettes(name)[0].rgb


@pytest.fixture
def load_colorized(own_faces):
    """A function that saves the thermal images as JPEGs, in the given palettes in turn, and loads the dataset."""

    def load_with_palettes(*color_tables):
        table, rng = pd.read_csv(own_faces / "manifest.csv"), np.random.default_rng(0)
        for index, path in enumerate(table["path"][table["spectrum"] == "thermal"]):
            counts = np.asarray(Image.open(own_faces / path), float)
            levels = np.interp(counts, (counts.min(), counts.max()), (rng.uniform(0, 100), rng.uniform(150, 255)))
            colors = color_tables[index % len(color_tables)].round().astype(np.uint8)
            Image.fromarray(colors[levels.astype(int)]).save(own_faces / path, "JPEG", quality=85)
        return load_dataset("manifest", root=own_faces, detect=False)

    return load_with_palettes


def test_a_palette_between_two_known_ones_is_selected_once(load_colorized):
    assert load_colorized((get_colors("iron") + get_colors("inferno")) / 2).camera.palette in ("iron", "inferno")


@pytest.mark.parametrize("names", [["iron"], ["iron", "jet"], ["iron", "inferno"], ["hot", "jet"]])
def test_known_palettes_are_identified_in_each_image(load_colorized, names):
    assert load_colorized(*map(get_colors, names)).camera.palette == "auto"


def test_an_unknown_palette_that_some_images_fit_is_rejected(load_colorized):
    with pytest.raises(CrossfaceError, match=r"one camera fit different palettes.*color bar"):
        load_colorized(255 * colormaps["CMRmap"](np.arange(256))[:, :3])
