"""Simulated faces, rendered in the visible and thermal spectra.

The two spectra share only geometry. Color and lighting are visible only, and the heat pattern is thermal only. Face
coordinates run from -1 to 1 across the frame, with y downwards.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Field = NDArray[Any]  # float32, a value for each pixel
Layers = list[tuple[str, Field]]  # (material, mask), from back to front

# Each trait of a subject is sampled uniformly from its range.
TRAIT_RANGES = {
    "width": (0.48, 0.58),
    "crown": (0.58, 0.74),
    "chin": (0.62, 0.80),
    "jaw": (1.5, 3.2),
    "hair": (0.04, 0.15),
    "hair_length": (-0.15, 0.45),
    "hairline": (-0.58, -0.3),
    "hair_slant": (-0.35, 0.35),
    "hair_arch": (-0.3, 1.0),
    "ear": (0.08, 0.17),
    "neck": (0.22, 0.38),
    "eye_gap": (0.22, 0.25),
    "eye_size": (0.07, 0.11),
    "brow_height": (0.09, 0.18),
    "brow_weight": (0.012, 0.042),
    "brow_slant": (-0.3, 0.35),
    "nose_length": (0.2, 0.32),
    "nose_width": (0.07, 0.14),
    "mouth_drop": (0.13, 0.21),
    "mouth_width": (0.13, 0.23),
    "lip": (0.025, 0.055),
    "crease": (0.0, 0.8),
    "moustache": (-2.5, 1.0),  # negative means absent
    "beard": (-2.5, 1.0),
    "skin_tone": (0.0, 1.0),
    "hair_tone": (0.0, 1.0),
}
EYE_LINE = -0.06
SHADES = {"neck": 0.8, "ear": 0.9, "crease": 0.75, "nose": 0.88, "nostril": 0.4}  # multipliers of the skin color
SHADES |= {"shadow": 0.6}
# Relative temperature of each material: 0 is ambient, and 1 is the warmest skin.
HEAT = {"hair": 0.42, "cloth": 0.3, "neck": 0.92, "ear": 0.7, "skin": 0.85, "crease": 0.98, "nose": 0.68}
HEAT |= {"nostril": 0.5, "brow": 0.62, "beard": 0.62, "lip": 0.95, "teeth": 0.7, "eye": 0.97, "iris": 0.85}
HEAT |= {"lens": 0.15, "frame": 0.25, "shadow": 0.6}


@dataclass(frozen=True)
class SyntheticSubject:
    """A simulated subject: scalar `traits`, and (6, 3) wave parameters for its outline, skin texture and veins."""

    traits: dict[str, float]
    outline: Field  # waves that distort the head and the hairline
    complexion: Field
    veins: Field

    @classmethod
    def sample(cls, rng: np.random.Generator) -> SyntheticSubject:
        """Sample a subject from `rng`."""
        traits = {name: rng.uniform(*span) for name, span in TRAIT_RANGES.items()}
        return cls(traits, _sample_waves(rng, 7), _sample_waves(rng, 14), _sample_waves(rng, 10))


@dataclass(frozen=True)
class Framing:
    """The similarity transform from face coordinates, as x + iy, to a square image with a side of `size` pixels."""

    scaled_rotation: complex
    shift: complex
    size: int

    @classmethod
    def sample(cls, rng: np.random.Generator, size: int) -> Framing:
        """Sample a small zoom, roll and shift from `rng`."""
        return cls(rng.uniform(0.88, 1.02) * np.exp(1j * rng.normal(0, 0.08)), complex(*rng.normal(0, 0.04, 2)), size)

    def compute_coordinates(self) -> tuple[Field, Field]:
        """Return the (size, size) x and y face coordinates of the pixels."""
        axis = (np.arange(self.size) + 0.5) * 2 / self.size - 1
        plane = ((axis + 1j * axis[:, None] - self.shift) / self.scaled_rotation).astype(np.complex64)
        return plane.real, plane.imag

    def convert_landmarks(self, points: NDArray[Any], rng: np.random.Generator) -> NDArray[np.float64]:
        """Return (n,) complex `points` as (n, 2) pixel coordinates, with Gaussian noise of 0.007 * `size`."""
        points = points * self.scaled_rotation + self.shift
        landmarks = (np.column_stack([points.real, points.imag]) + 1) * self.size / 2
        return np.asarray(landmarks + rng.normal(0, 0.007 * self.size, landmarks.shape))


def render_face(
    subject: SyntheticSubject, rng: np.random.Generator, *, size: int, thermal: bool, smile: float, glasses: bool
) -> tuple[Image.Image, NDArray[np.float64]]:
    """Render one frame of `subject` in a random, nearly frontal pose.

    Args:
        subject: The simulated subject.
        rng: The source of pose, lighting and noise.
        size: The side of the square image in pixels.
        thermal: Whether to render 16-bit thermal counts instead of 8-bit RGB.
        smile: The expression, from 0 (neutral) to 1.
        glasses: Whether the subject wears glasses.

    Returns:
        The image, and its (5, 2) landmarks in pixels, with Gaussian noise of 0.007 * `size`.
    """
    yaw, pitch = rng.normal(0, 0.055), rng.normal(0, 0.03)
    framing = Framing.sample(rng, size)
    x, y = framing.compute_coordinates()

    bend = 0.08 * evaluate_waves(subject.outline, x, y)
    layers = _draw_head(subject.traits, x * (1 + bend), y * (1 + bend), yaw)
    layers += draw_features(subject.traits, x - yaw, y - pitch, smile)
    layers += draw_glasses(subject.traits, x - yaw, y - pitch) if glasses else []
    image = render_layers(subject, layers, x, y, rng, thermal=thermal)

    points_x, points_y = get_landmarks(subject.traits, smile)
    return image, framing.convert_landmarks(points_x + complex(yaw, pitch) + 1j * points_y, rng)


def get_landmarks(traits: dict[str, float], smile: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the (5,) x and y face coordinates of the eyes, the nose tip and the mouth corners of a frontal face."""
    nose, corner = EYE_LINE + traits["nose_length"], traits["mouth_width"] * (1 + 0.2 * smile)
    mouth = nose + traits["mouth_drop"] - 0.04 * smile
    x = np.array([-traits["eye_gap"], traits["eye_gap"], 0, -corner, corner])
    return x, np.array([EYE_LINE, EYE_LINE, nose, mouth, mouth])


def render_layers(
    subject: SyntheticSubject, layers: Layers, x: Field, y: Field, rng: np.random.Generator, *, thermal: bool
) -> Image.Image:
    """Composite `layers` as 16-bit thermal counts or 8-bit RGB. `x` and `y` are each pixel's texture coordinates."""
    return Image.fromarray((_render_thermal if thermal else _render_visible)(subject, layers, x, y, rng))


def compute_soft_mask(signed_distance: Field, blur: float = 0.02) -> Field:
    """Return 1 where `signed_distance` is positive and 0 where it is negative, with a ramp of width `blur`."""
    return np.clip(signed_distance / blur + 0.5, 0, 1)


def draw_ellipse(x: Field, y: Field, width: float, height: float, blur: float = 0.02) -> Field:
    """Return the soft mask of the ellipse at the origin whose semi-axes are `width` and `height`."""
    return compute_soft_mask((1 - np.sqrt((x / width) ** 2 + (y / height) ** 2)) * min(width, height), blur)


def _draw_head(traits: dict[str, float], x: Field, y: Field, yaw: float) -> Layers:
    hair = draw_ellipse(
        x, np.minimum(y, 0), traits["width"] + traits["hair"], traits["crown"] + traits["hair"]
    ) * compute_soft_mask(traits["hair_length"] - y, 0.1)
    jaw = (np.abs(x - yaw * y) / traits["width"]) ** traits["jaw"] + (np.maximum(y, 0) / traits["chin"]) ** traits[
        "jaw"
    ]
    face = np.where(
        y < 0,
        draw_ellipse(x, y, traits["width"], traits["crown"]),
        compute_soft_mask((1 - jaw) * traits["width"] / traits["jaw"]),
    )
    hairline = traits["hairline"] + traits["hair_slant"] * (x - yaw) + traits["hair_arch"] * (x - yaw) ** 2
    return [
        ("hair", hair),
        ("neck", compute_soft_mask(traits["neck"] - np.abs(x)) * compute_soft_mask(y)),
        ("cloth", draw_ellipse(x, y - 1.45, 1.3, 0.6)),
        ("ear", draw_ellipse(np.abs(x + yaw / 2) - traits["width"], y - 0.04, traits["ear"] / 2, traits["ear"])),
        ("skin", face),
        draw_beard(traits, x, y, face),
        (
            "hair",
            draw_ellipse(x, y, traits["width"] + 0.02, traits["crown"] + 0.02) * compute_soft_mask(hairline - y, 0.04),
        ),
    ]


def draw_beard(traits: dict[str, float], x: Field, y: Field, face: Field) -> tuple[str, Field]:
    """Return the layer of the beard, within the mask `face`."""
    return "beard", face * compute_soft_mask(y - 0.52 + 1.2 * x**2, 0.12) * min(max(3 * traits["beard"], 0), 0.85)


def draw_features(traits: dict[str, float], x: Field, y: Field, smile: float) -> Layers:
    """Return the layers of the nose, mouth, brows and eyes at the frontal face coordinates `x` and `y`."""
    side = np.abs(x)
    eye_x, eye_y, nose_y = side - traits["eye_gap"], y - EYE_LINE, y - EYE_LINE - traits["nose_length"]
    mouth_width = traits["mouth_width"] * (1 + 0.2 * smile)
    mouth_y = nose_y - traits["mouth_drop"] + 0.04 * smile * (x / mouth_width) ** 2
    brow_y = eye_y + traits["brow_height"] + 0.02 * smile + traits["brow_slant"] * eye_x - 1.5 * eye_x**2
    eye = draw_ellipse(eye_x, eye_y, traits["eye_size"], traits["eye_size"] * (0.45 - 0.15 * smile))
    crease = draw_ellipse(side - traits["nose_width"] - 0.09 - 0.6 * (nose_y - 0.06), nose_y - 0.06, 0.02, 0.13, 0.04)
    return [
        ("crease", crease * min(traits["crease"] + 0.4 * smile, 1)),
        (
            "nose",
            draw_ellipse(x / (1 + 2 * np.clip(nose_y, -0.3, 0)), nose_y + 0.1, traits["nose_width"] * 1.3, 0.16, 0.05),
        ),
        ("nostril", draw_ellipse(side - 0.55 * traits["nose_width"], nose_y - 0.02, 0.03, 0.018)),
        (
            "beard",
            draw_ellipse(x, mouth_y + 0.07, mouth_width * 1.1, 0.04) * min(max(3 * traits["moustache"], 0), 0.9),
        ),
        ("lip", draw_ellipse(x, mouth_y, mouth_width, traits["lip"] + 0.03 * smile)),
        ("teeth", draw_ellipse(x, mouth_y, 0.8 * mouth_width, 0.004 + 0.03 * smile) * smile),
        ("brow", draw_ellipse(eye_x, brow_y, 0.13, traits["brow_weight"])),
        ("eye", eye),
        ("iris", eye * draw_ellipse(eye_x, eye_y, 0.04, 0.04)),
    ]


def draw_glasses(traits: dict[str, float], x: Field, y: Field) -> Layers:
    """Return the layers of the lenses and their frame at the frontal face coordinates `x` and `y`."""
    eye_x, eye_y = np.abs(x) - traits["eye_gap"], y - EYE_LINE
    lens, rim = draw_ellipse(eye_x, eye_y, 0.16, 0.11), draw_ellipse(eye_x, eye_y, 0.18, 0.13)
    bridge = compute_soft_mask(0.012 - np.abs(eye_y + 0.02)) * compute_soft_mask(traits["width"] - np.abs(x))
    return [("lens", lens), ("frame", np.maximum(rim, bridge) * (1 - lens))]


def _sample_waves(rng: np.random.Generator, frequency: float) -> Field:
    """Return (6, 3) plane waves as x frequency, y frequency and phase, whose mean is a smooth random pattern."""
    return np.column_stack([rng.normal(0, frequency, (6, 2)), rng.uniform(0, 2 * np.pi, 6)]).astype(np.float32)


def evaluate_waves(waves: Field, x: Field, y: Field) -> Field:
    """Return the mean of the (n, 3) plane `waves` at `x` and `y`, from -1 to 1."""
    return np.sin(np.stack([x, y, np.ones_like(x)], axis=-1) @ waves.T).mean(axis=-1)


def _render_visible(
    subject: SyntheticSubject, layers: Layers, x: Field, y: Field, rng: np.random.Generator
) -> NDArray[np.uint8]:
    tone, fair = subject.traits["skin_tone"], subject.traits["hair_tone"] ** 2
    skin = (1 - tone) * np.array([0.94, 0.78, 0.68]) + tone * np.array([0.48, 0.33, 0.25])
    hair = (1 - fair) * np.array([0.1, 0.08, 0.07]) + fair * np.array([0.55, 0.42, 0.25])
    colors = {"hair": hair, "brow": 0.8 * hair, "beard": hair, "iris": 0.7 * hair, "cloth": rng.uniform(0.2, 0.6, 3)}
    colors |= {"skin": skin, "lip": skin * [0.85, 0.58, 0.6], "frame": np.full(3, 0.1)}
    colors |= {material: skin * shade for material, shade in SHADES.items()}
    colors |= dict.fromkeys(["eye", "teeth"], np.full(3, 0.92))
    image: Field = np.full((3, *x.shape), rng.uniform(0.6, 0.8), dtype=np.float32)
    for material, mask in layers:
        if material != "lens":  # glass is transparent in visible light, and opaque in thermal infrared
            image += mask * (colors[material].astype(np.float32)[:, None, None] - image)
        if material == "skin":
            image *= 1 + 0.18 * mask * evaluate_waves(subject.complexion, x, y)
    light = rng.uniform(0.85, 1.1) + rng.normal(0, 0.12) * x + rng.normal(0, 0.06) * y
    image = image * light + rng.normal(0, 0.008, x.shape)
    return (255 * image.clip(0, 1)).astype(np.uint8).transpose(1, 2, 0)


def _render_thermal(
    subject: SyntheticSubject, layers: Layers, x: Field, y: Field, rng: np.random.Generator
) -> NDArray[np.uint16]:
    heat = np.zeros_like(x)
    for material, mask in layers:
        heat += mask * (HEAT[material] + rng.normal(0, 0.015) - heat)
    heat *= 1 + 0.3 * evaluate_waves(subject.veins, x, y) + 0.1 * evaluate_waves(_sample_waves(rng, 4), x, y)
    from scipy.ndimage import gaussian_filter  # slow to import

    heat = gaussian_filter(heat, 0.008 * len(heat))
    return (rng.uniform(21_000, 23_000) + 1_500 * (heat + rng.normal(0, 0.015, x.shape))).astype(np.uint16)
