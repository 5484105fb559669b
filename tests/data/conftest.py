import numpy as np
import pytest
from PIL import Image

from crossface.data.synthetic.faces import SyntheticSubject, render_face


@pytest.fixture(scope="session")
def draw():
    """A function that renders a simulated subject's face and its landmarks. Thermal faces have 8 bits."""

    def render_subject(subject, shot=0, *, thermal, size=64):
        options = {"size": size, "thermal": thermal, "smile": shot % 2 / 2, "glasses": False}
        image, points = render_face(
            SyntheticSubject.sample(np.random.default_rng(subject)), np.random.default_rng([subject, shot]), **options
        )
        if thermal:
            heat = np.asarray(image, float)
            image = Image.fromarray(((heat - heat.min()) * 255 / np.ptp(heat)).round().astype(np.uint8))
        return image, points

    return render_subject


@pytest.fixture(scope="session")
def frame():
    """A function that joins faces horizontally and pads them with their edge pixels, so that they start at (20, 10)."""

    def compose_frame(*faces):
        pixels = np.hstack([np.asarray(face) for face in faces])
        return Image.fromarray(np.pad(pixels, [(10, 22), (20, 44), (0, 0)][: pixels.ndim], "edge"))

    return compose_frame
