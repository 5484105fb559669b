import numpy as np
import pytest

from crossface.data.faces.geometry import normalize_geometry
from crossface.data.synthetic.faces import SyntheticSubject
from crossface.data.synthetic.heads import Hairstyle, render_head


def render_seeded_head(seed, yaw, *, change=0, has_hood=False, thermal=False):
    """Return pixels and landmarks. The subject, framing, lighting and noise depend on `seed` alone."""
    rng = np.random.default_rng(seed)
    subject = SyntheticSubject.sample(rng)
    hairstyle = Hairstyle.sample(subject, rng, change=change, has_hood=has_hood)
    options = {"size": 96, "thermal": thermal, "smile": 0, "glasses": False}
    image, landmarks = render_head(subject, rng, yaw=yaw, hairstyle=hairstyle, **options)
    return np.asarray(image, float), landmarks


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("yaw", [-45, 30])
def test_a_turn_foreshortens_the_eyes_and_moves_the_nose_ahead(seed, yaw):
    frontal, turned = (render_seeded_head(seed, angle)[1] @ [1, 1j] for angle in (0, yaw))
    eye_axis = frontal[1] - frontal[0]
    assert abs(turned[1] - turned[0]) / abs(eye_axis) == pytest.approx(np.cos(np.radians(yaw)), abs=0.04)
    shifts = ((turned - frontal) / eye_axis).real * np.sign(yaw)
    assert shifts[2] > shifts[:2].mean() + 0.15 > 0.3
    normalize_geometry([*np.column_stack([turned.real, turned.imag]).ravel(), *[np.nan] * 4])


@pytest.mark.parametrize("yaw", [-45, -20, 0, 45])
def test_the_near_eye_is_drawn_at_its_landmark(yaw):
    for seed in range(5):
        pixels, landmarks = render_seeded_head(seed, yaw)
        x, y = landmarks[int(yaw < 0)].astype(int)
        patch = pixels[y - 2 : y + 3, x - 4 : x + 5]
        assert (patch[..., 2] > 0.95 * patch[..., 0]).any()  # the white of the eye; skin and iris are reddish


@pytest.mark.parametrize("thermal", [False, True])
@pytest.mark.parametrize("has_hood", [False, True])
def test_changed_hair_leaves_the_inner_face_as_it_is(thermal, has_hood):
    before, landmarks = render_seeded_head(0, 0, thermal=thermal)
    after, same_landmarks = render_seeded_head(0, 0, change=1, has_hood=has_hood, thermal=thermal)
    (x1, y1), (x2, y2) = landmarks.min(axis=0).astype(int), landmarks.max(axis=0).astype(int)
    inner = np.s_[y1:y2, x1:x2]
    assert np.corrcoef(before[inner].ravel(), after[inner].ravel())[0, 1] > 0.9
    assert (np.abs(after - before) > 0.15 * np.ptp(before)).mean() > (0.1 if has_hood else 0.02)
    np.testing.assert_allclose(landmarks, same_landmarks, atol=3)
