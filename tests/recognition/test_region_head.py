"""The head's parts, on simulated maps: a turn shifts the columns, and infrared mixes the channels."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from crossface.defaults import resolve_section
from crossface.errors import CrossfaceError
from crossface.labeling.view_joining import join_views
from crossface.recognition.heads.feature_maps import MapLayout
from crossface.recognition.heads.frontalization_fit import CellMeans
from crossface.recognition.heads.head_fit import TemplateConfig
from crossface.recognition.heads.probe_fit import assign_views, fit_turn_probe
from crossface.recognition.heads.region_head import RegionHead
from crossface.recognition.heads.region_head_fit import LabeledEmbeddings, fit_region_head, split_template_size

SHAPE = (4, 6, 8)
LAYOUT = MapLayout([SHAPE, SHAPE], level=True)
YAWS = np.array([0.0, 40, -40])


def simulate_images(subject_count, seed, views=(0, 1, 2), is_covered=False, mixing_strength=1.0):
    """Return two frames of each subject, spectrum and view, with each image's view."""
    shared, rng = np.random.default_rng(0), np.random.default_rng(seed)
    mixing = np.eye(8) + mixing_strength * (np.linalg.qr(shared.normal(size=(8, 8))).Q - np.eye(8))
    outline, cover = shared.normal(size=(2, 2, *SHAPE))
    outline, cover = outline + outline[:, :, ::-1], 3 * (cover[0] + cover[0, :, ::-1])
    faces = rng.normal(size=(subject_count, 2, *SHAPE)).cumsum(3) / 2
    grid = np.array(np.meshgrid(range(subject_count), [0, 1], views, [0, 1], indexing="ij")).reshape(4, -1)
    embeddings = []
    for subject, is_infrared, view, _ in grid.T:
        maps = np.roll(2 * outline + faces[subject], [0, 1, -1][view], axis=2) + 0.2 * rng.normal(size=outline.shape)
        if is_covered:
            maps[0] = cover + rng.normal(size=SHAPE)
        maps = maps @ mixing if is_infrared else maps
        embeddings.append(np.r_[maps.ravel(), maps[:, :, ::-1].ravel()])
    spectra = np.where(grid[1], "thermal", "visible")
    return LabeledEmbeddings(torch.tensor(np.array(embeddings), dtype=torch.float32), grid[0], spectra), grid[2]


def fit_simulated_head(views=(0, 1, 2), previous=None, **keys):
    images, image_views = simulate_images(24, 1, views)
    config = resolve_section(TemplateConfig, "template", keys)
    probe = fit_turn_probe(images.embeddings, LAYOUT, images.spectra, YAWS[image_views]) if config.views else None
    occluded = simulate_images(24, 1, (0,), is_covered=True)[0] if config.occlusion else None
    return fit_region_head(images, occluded, LAYOUT, [False, True], probe, 132, config, previous)


def compute_test_scores(head, probe_view, **options):
    gallery, probes = simulate_images(20, 2, (0,))[0], simulate_images(20, 2, (probe_view,), **options)[0]
    return head(probes.embeddings[2::4], "thermal") @ head(gallery.embeddings[::4], "visible").T


def compute_margin(scores):
    """Return the mean genuine score's distance from the impostors', in their standard deviations."""
    impostors = scores[~torch.eye(len(scores), dtype=torch.bool)]
    return float((scores.diagonal().mean() - impostors.mean()) / impostors.std())


@pytest.fixture(scope="module")
def head():
    return fit_simulated_head()


def test_turned_infrared_probes_match_frontal_visible_images(head):
    for view in (0, 1, 2):
        assert compute_test_scores(head, view).argmax(1).tolist() == list(range(20))
    margin = compute_margin(compute_test_scores(head, 1))
    assert margin > compute_margin(compute_test_scores(fit_simulated_head(views=(0,)), 1)) + 1
    assert margin > compute_margin(compute_test_scores(fit_simulated_head(cca=False), 1)) + 1


def test_a_covered_face_is_matched_by_its_inner_map(head):
    images = simulate_images(20, 2, (0,), is_covered=True)[0]
    outer_values = head(images.embeddings[2::4], "thermal")[:, : head.heads[0].size]
    assert outer_values.abs().max() < 1e-2
    margins = [
        compute_margin(compute_test_scores(item, 0, is_covered=True))
        for item in (head, replace(head, occlusion_probe=None))
    ]
    assert margins[0] > margins[1] + 0.5


def test_images_whose_inner_map_is_unfamiliar_too_are_not_occluded(head):
    embeddings = simulate_images(20, 2, (0,), is_covered=True)[0].embeddings[2::4].unflatten(1, (2, 2, -1)).clone()
    embeddings[:, :, 1] *= -1
    assert head(embeddings.flatten(1), "thermal")[:, -1].abs().max() < 1e-3


def test_familiarity_is_judged_by_an_inner_map_wherever_it_stands(head):
    embeddings = simulate_images(20, 2, (0,), is_covered=True)[0].embeddings[2::4].unflatten(1, (2, 2, -1))
    order = [0, 1, 0]  # a further window, which shows the cover
    extended = replace(
        head,
        layout=MapLayout([SHAPE] * 3, level=True),
        frontalizers=[head.frontalizers[index] for index in order],
        heads=[head.heads[index] for index in order],
        is_inner=head.is_inner[order],
    )
    expected = head(embeddings.flatten(1), "thermal")[:, -1]
    torch.testing.assert_close(extended(embeddings[:, :, order].flatten(1), "thermal")[:, -1], expected)


def test_the_penalty_lowers_the_scores_of_one_view_alone():
    head = fit_simulated_head(view_penalty=2.5)
    for view, expected in ((0, head.penalty), (1, 0)):
        difference = compute_test_scores(replace(head, penalty=0), view) - (1 + head.penalty) * compute_test_scores(
            head, view
        )
        assert float(difference.median()) == pytest.approx(expected, abs=0.02 * head.penalty)
    assert head.penalty > 0 == fit_simulated_head(views=(0,)).penalty


def test_the_default_penalty_gives_one_view_the_false_accept_rate_of_two(head):
    images, views = simulate_images(80, 6)
    is_visible = images.spectra == "visible"
    scores = (
        head(images.embeddings[~is_visible], "thermal") @ head(images.embeddings[is_visible], "visible").T
    ).numpy()
    is_impostor, is_same_view = (
        np.equal.outer(values[~is_visible], values[is_visible]) for values in (images.labels, views)
    )
    is_impostor = ~is_impostor
    is_accepted = scores > np.quantile(scores[is_impostor], 0.99)
    for is_kind in (is_same_view, ~is_same_view):
        assert 0.005 < is_accepted[is_impostor & is_kind].mean() < 0.02
        assert is_accepted[~is_impostor & is_kind].mean() > is_accepted[~is_impostor].mean() - 0.15


@pytest.mark.parametrize("spectrum", ["visible", "thermal", "nir"])
def test_a_template_is_bounded_stored_whole_and_independent_of_its_batch(head, spectrum):
    embeddings = torch.randn(9, 4 * np.prod(SHAPE), generator=torch.Generator().manual_seed(0))
    templates = head(embeddings, spectrum)
    assert templates.shape == (9, 132)
    assert templates.norm(dim=1).max() <= 1 + 1e-6
    torch.testing.assert_close(head(embeddings[3:4], spectrum), templates[3:4])
    assert torch.equal(RegionHead.from_tensors(head.to_tensors(), LAYOUT.shapes)(embeddings, spectrum), templates)


def test_fine_tuning_on_turned_heads_keeps_the_frontal_statistics():
    frontal = fit_simulated_head(views=(0,))
    tuned = fit_simulated_head(previous=(frontal, 0.5))
    assert torch.equal(tuned.frontalizers[0].channels, frontal.frontalizers[0].channels)
    assert compute_margin(compute_test_scores(tuned, 1)) > compute_margin(compute_test_scores(frontal, 1)) + 1


@pytest.mark.parametrize("has_landmarks", [True, False])
def test_views_are_found_with_and_without_landmarks(has_landmarks):
    images, views = simulate_images(12, 4, mixing_strength=0.3)
    probe = fit_turn_probe(images.embeddings, LAYOUT, images.spectra, np.where(has_landmarks, YAWS[views], np.nan))
    found = assign_views(probe, images.embeddings, LAYOUT, images.spectra)
    assert found.tolist() in (views.tolist(), *[((3 - views) % 3).tolist()] * (not has_landmarks))
    frontal = simulate_images(36, 4, (0,))[0]
    assert not fit_turn_probe(frontal.embeddings, LAYOUT, frontal.spectra, np.full(144, 0 if has_landmarks else np.nan))


@pytest.mark.parametrize("seed", range(3))
def test_the_views_of_a_subject_are_joined(seed):
    images, views = simulate_images(16, seed)
    labels = np.random.default_rng(seed).permutation(48)[3 * images.labels + views]
    joined = join_views(CellMeans.from_embeddings(images.embeddings, LAYOUT, labels, images.spectra, views))[labels]
    assert joined.min() == 0
    assert len(set(joined)) == len(set(zip(joined, images.labels, strict=True))) == 16


def test_subjects_who_have_all_views_stay_apart():
    images, views = simulate_images(12, 5)
    labels = np.where((images.labels == 0) & (views == 2), 12, images.labels)
    joined = join_views(CellMeans.from_embeddings(images.embeddings, LAYOUT, labels, images.spectra, views))
    assert joined.tolist() == [*range(12), 0]


def test_the_template_size_is_shared_between_the_maps():
    assert split_template_size(15, 3) == [4, 4, 3]
    with pytest.raises(CrossfaceError, match=r"model\.template_size must be at least 7"):
        split_template_size(6, 3)
