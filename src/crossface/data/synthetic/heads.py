"""Simulated heads in three dimensions, which can turn and change their hair.

The skull, nose, hair and hood are solids whose horizontal sections are ellipses, so an orthographic ray meets each in
closed form. Head coordinates are the face coordinates of `synthetic`, with z towards the camera at a yaw of 0. The
frontal features are the texture of the skull and nose.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data.synthetic.faces import (
    EYE_LINE,
    TRAIT_RANGES,
    Field,
    Framing,
    Layers,
    SyntheticSubject,
    compute_soft_mask,
    draw_beard,
    draw_ellipse,
    draw_features,
    draw_glasses,
    evaluate_waves,
    get_landmarks,
    render_layers,
)

HAIR_TRAITS = ("hair", "hair_length", "hairline", "hair_slant", "hair_arch")
HEAD_DEPTH = 0.56  # the z of the face at the eye line
PIVOT_DEPTH = 0.25  # the z of the axis of yaw, which keeps the whole head in the frame
MIN_RADIUS = 1e-3


@dataclass(frozen=True)
class Hairstyle:
    """The values of `HAIR_TRAITS`, and whether a hood hides the hair, ears and outline. They also shape the hood."""

    traits: dict[str, float]
    has_hood: bool = False

    @classmethod
    def sample(
        cls, subject: SyntheticSubject, rng: np.random.Generator, *, change: float, has_hood: bool = False
    ) -> Hairstyle:
        """Sample a hairstyle between that of `subject` (`change` = 0) and an independent one (`change` = 1)."""
        traits = {
            name: (1 - change) * subject.traits[name] + change * rng.uniform(*TRAIT_RANGES[name])
            for name in HAIR_TRAITS
        }
        return cls(traits, has_hood)


class _Solid(NamedTuple):
    """At each y, the semi-axes in x and z of an elliptical section, and the z of its center."""

    width: Field
    depth: Field
    center: Field | float

    def compute_front(self, x: Field) -> Field:
        """Return the z of the front surface at `x`, or that of the center outside the solid."""
        return np.asarray(self.center + self.depth * np.sqrt(np.maximum(1 - (x / self.width) ** 2, 0)))


class _Surface(NamedTuple):
    """For each pixel: a solid's coverage, the nearest point's x and z, and the cosine of its viewing angle."""

    mask: Field
    x: Field
    z: Field
    cosine: Field


def render_head(
    subject: SyntheticSubject,
    rng: np.random.Generator,
    *,
    size: int,
    thermal: bool,
    smile: float,
    glasses: bool,
    yaw: float,
    hairstyle: Hairstyle,
) -> tuple[Image.Image, NDArray[np.float64]]:
    """Render one frame of `subject`, as `render_face` does, with a turned head and any hairstyle.

    Args:
        subject: The simulated subject.
        rng: The source of framing, lighting and noise.
        size: The side of the square image in pixels.
        thermal: Whether to render 16-bit thermal counts instead of 8-bit RGB.
        smile: The expression, from 0 (neutral) to 1.
        glasses: Whether the subject wears glasses.
        yaw: The turn towards the image's right, in degrees from -60 to 60.
        hairstyle: Replaces the subject's own hair traits.

    Returns:
        The image, and its (5, 2) landmarks in pixels, with Gaussian noise of 0.007 * `size`.
    """
    traits, framing = subject.traits | hairstyle.traits, Framing.sample(rng, size)
    cos, sin = math.cos(math.radians(yaw)), math.sin(math.radians(yaw))
    x, y = framing.compute_coordinates()
    x = x + PIVOT_DEPTH * sin

    skull_solid = _build_skull(subject, y)
    skull = _cast_rays(skull_solid, x, cos, sin)
    nose = _cast_rays(_build_nose(traits, skull_solid, y), x, cos, sin)
    is_nose = (nose.mask > 0) & ((skull.mask == 0) | (nose.z * cos - nose.x * sin > skull.z * cos - skull.x * sin))
    face = np.maximum(skull.mask, nose.mask * is_nose)
    texture_x, cosine = np.where(is_nose, nose.x, skull.x), np.where(is_nose, nose.cosine, skull.cosine)
    front = face * np.maximum(compute_soft_mask(skull.z - skull_solid.center, 0.1), is_nose)

    back_cover, front_cover = (_draw_hood if hairstyle.has_hood else _draw_hair)(traits, x, y, cos, sin, skull)
    far_ear, near_ear = (_draw_ear(traits, x, y, cos, sin, side * math.copysign(1, sin)) for side in (1, -1))
    neck = compute_soft_mask(traits["neck"] - np.abs(x + 0.1 * sin)) * compute_soft_mask(y)
    layers = [back_cover, ("neck", neck), ("cloth", draw_ellipse(x, y - 1.45, 1.3, 0.6))]
    layers += [] if hairstyle.has_hood else [("ear", far_ear)]
    layers += [("skin", face), draw_beard(traits, texture_x, y, front)]
    layers += [(material, mask * front) for material, mask in draw_features(traits, texture_x, y, smile)]
    layers += [("shadow", 0.7 * face * (1 - cosine) ** 2), front_cover]
    layers += [] if hairstyle.has_hood else [("ear", near_ear), ("shadow", 2 * near_ear * (1 - near_ear))]
    layers += _draw_turned_glasses(traits, x, y, cos, sin, skull) if glasses else []
    image = render_layers(subject, layers, x + face * (texture_x - x), y, rng, thermal=thermal)

    points_x, points_y = get_landmarks(traits, smile)
    skull_solid = _build_skull(subject, points_y)
    points_x = points_x.clip(-skull_solid.width, skull_solid.width)
    points_z = skull_solid.compute_front(points_x)
    points_z[2] = _build_nose(traits, skull_solid, points_y).compute_front(points_x)[2]
    return image, framing.convert_landmarks(points_x * cos + (points_z - PIVOT_DEPTH) * sin + 1j * points_y, rng)


def _compute_radius(height: Field, exponent: float = 2) -> Field:
    """Return the half-width of the unit superellipse at `height`, and `MIN_RADIUS` beyond it."""
    return np.asarray(np.maximum(np.maximum(1 - np.abs(height) ** exponent, 0) ** (1 / exponent), MIN_RADIUS))


def _build_skull(subject: SyntheticSubject, y: Field) -> _Solid:
    """The upper half is an ellipsoid. The jaw narrows towards the chin, which stays near the front."""
    traits = subject.traits
    radius = np.where(y < 0, _compute_radius(y / traits["crown"]), _compute_radius(y / traits["chin"], traits["jaw"]))
    bend = 0.08 * evaluate_waves(subject.outline, np.full_like(y, 0.5), y)
    center = np.where(y < 0, 0, 0.75 * HEAD_DEPTH * (1 - radius))
    return _Solid(traits["width"] * radius * (1 - bend), HEAD_DEPTH * radius, center)


def _build_nose(traits: dict[str, float], skull: _Solid, y: Field) -> _Solid:
    """A wedge on the skull's front that grows from above the eye line to the tip."""
    tip = EYE_LINE + traits["nose_length"]
    profile = np.interp(y, [EYE_LINE - 0.08, tip - 0.02, tip + 0.02, tip + 0.07], [MIN_RADIUS, 1, 1, MIN_RADIUS])
    profile = profile.astype(y.dtype)
    width, depth = traits["nose_width"] * np.sqrt(profile), (0.06 + 0.7 * traits["nose_length"]) * profile
    return _Solid(np.where(profile > 2 * MIN_RADIUS, width, MIN_RADIUS), depth, skull.center + skull.depth - 0.04)


def _cast_rays(solid: _Solid, x: Field, cos: float, sin: float) -> _Surface:
    """Intersect the rays at image coordinates `x` with `solid`, turned by the yaw whose cosine and sine are given."""
    radius = np.hypot(solid.width * cos, solid.depth * sin)  # of the silhouette
    offset = x - solid.center * sin
    across = (offset / radius).clip(-1, 1)  # the section is a unit circle in these coordinates
    towards = np.sqrt(1 - across**2)
    axis_x, axis_z = solid.width * cos / radius, solid.depth * sin / radius
    return _Surface(
        compute_soft_mask(radius - np.abs(offset)) * (solid.width > MIN_RADIUS),
        solid.width * (across * axis_x - towards * axis_z),
        solid.center + solid.depth * (across * axis_z + towards * axis_x),
        towards,
    )


def _cast_cover_rays(
    traits: dict[str, float], x: Field, y: Field, cos: float, sin: float, thickness: float
) -> _Surface:
    """Return the surface of a shell of `thickness` around the skull's upper half, which hangs straight below it."""
    radius = _compute_radius(np.minimum(y, 0) / (traits["crown"] + thickness))
    solid = _Solid((traits["width"] + thickness) * radius, (HEAD_DEPTH + thickness / 2) * radius, -thickness / 2)
    return _cast_rays(solid, x, cos, sin)


def _draw_hair(traits: dict[str, float], x: Field, y: Field, cos: float, sin: float, skull: _Surface) -> Layers:
    """Return the layer behind the head and the layer before it: the fringe, and the hair behind the ears."""
    shell = _cast_cover_rays(traits, x, y, cos, sin, traits["hair"]).mask
    shell = shell * compute_soft_mask(traits["hair_length"] - y, 0.1)
    hairline = traits["hairline"] + traits["hair_slant"] * skull.x + traits["hair_arch"] * skull.x**2
    fringe = compute_soft_mask(hairline - y, 0.04) * _cast_cover_rays(traits, x, y, cos, sin, 0.02).mask
    return [("hair", shell), ("hair", np.maximum(fringe, shell * compute_soft_mask(-0.03 - skull.z, 0.06)))]


def _draw_hood(traits: dict[str, float], x: Field, y: Field, cos: float, sin: float, skull: _Surface) -> Layers:
    """Return the layer behind the head and the layer before it, whose opening shows the face from brows to chin."""
    shell = _cast_cover_rays(traits, x, y, cos, sin, 0.08 + traits["hair"]).mask
    top, bottom = -0.22 + 0.45 * traits["hairline"], 0.68 + 0.1 * traits["hair_length"]
    width = 0.44 + 0.03 * traits["hair_arch"]
    opening = draw_ellipse(skull.x, y - (top + bottom) / 2, width, (bottom - top) / 2)
    opening = opening * compute_soft_mask(skull.z - 0.1) * skull.mask
    is_far_side = compute_soft_mask((x - HEAD_DEPTH * sin) * math.copysign(1, sin) + 0.05, 0.02) * (1 - skull.mask)
    is_nose_row = (y > EYE_LINE) & (y < EYE_LINE + traits["nose_length"] + 0.08)  # the nose may pass the far cheek
    return [("cloth", shell), ("cloth", shell * (1 - opening) * (1 - is_far_side * is_nose_row))]


def _draw_ear(traits: dict[str, float], x: Field, y: Field, cos: float, sin: float, side: float) -> Field:
    """Return the mask of the ear at x = `side` * width, which lies along the head and so widens as that turns."""
    width = traits["ear"] * math.hypot(0.35 * cos, 0.65 * sin)
    return draw_ellipse(x - side * (traits["width"] + 0.015) * cos + 0.04 * sin, y - 0.04, width, traits["ear"])


def _draw_turned_glasses(
    traits: dict[str, float], x: Field, y: Field, cos: float, sin: float, skull: _Surface
) -> Layers:
    """The lenses lie in a plane before the eyes, and the temples run along the skull to the ears."""
    plane_x = (x - HEAD_DEPTH * sin) / cos
    rim = traits["eye_gap"] + 0.18
    temple = compute_soft_mask(0.012 - np.abs(y - EYE_LINE + 0.02)) * skull.mask * compute_soft_mask(skull.z)
    return [
        ("frame", temple * compute_soft_mask(np.abs(plane_x) - rim)),
        *draw_glasses(traits | {"width": rim}, plane_x, y),
    ]
