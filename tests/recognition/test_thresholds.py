import numpy as np
import pandas as pd
import pytest

from crossface import CrossfaceError
from crossface.evaluation.pooling import pool_templates
from crossface.recognition.calibration.threshold_fit import fit_decisions, select_calibration_rows
from crossface.recognition.decisions.thresholds import compute_threshold
from crossface.recognition.model import Matcher
from crossface.recognition.templates import Templates, build_facts

FRAME_COUNT = 4


def generate_templates(seed, subject_count):
    """Return (subjects, spectra, frames, 64) unit vectors. Visible-visible impostors score the highest."""
    rng = np.random.default_rng(seed)
    templates = rng.normal(size=(subject_count, 1, 1, 64)) + 0.6 * rng.normal(size=(subject_count, 2, FRAME_COUNT, 64))
    templates[:, 0, :, 0] += 4
    return (templates / np.linalg.norm(templates, axis=3, keepdims=True)).astype(np.float32)


class UnitMatcher(Matcher):
    template_size, embed, get_fingerprint = 64, None, None


def fit_distributions(templates, mean_subject_count=0):
    subjects, spectra, _ = np.indices(templates.shape[:3]).reshape(3, -1)
    facts = build_facts(len(subjects), spectrum=np.array(["visible", "thermal"])[spectra], camera_features=0)
    fit_decisions(
        model := UnitMatcher(), Templates(templates.reshape(-1, 64), facts), subjects, None, mean_subject_count
    )
    return model.impostor_distributions


@pytest.fixture(scope="module")
def distributions():
    return fit_distributions(generate_templates(0, 300))


@pytest.mark.parametrize("probe", ["thermal", "visible"])
@pytest.mark.parametrize(
    ("far", "subject_count", "image_count"), [(0.01, 1, 1), (0.001, 1, 1), (0.05, 50, 1), (0.01, 10, 3), (0.1, 100, 4)]
)
def test_impostors_are_accepted_at_the_target_far(distributions, probe, far, subject_count, image_count):
    impostors, enrolled = (
        generate_templates(1, 1000)[:, int(probe == "thermal"), 0],
        generate_templates(2, 500)[:, 0, :image_count],
    )
    threshold = compute_threshold(distributions, far, probe, {("visible", image_count): subject_count})
    scores = (impostors @ enrolled.reshape(-1, 64).T).reshape(1000, -1, subject_count * image_count)
    assert far / 2 < np.mean(scores.max(axis=2) > threshold.score) < 2 * far


def test_threshold_rises_with_gallery_size_and_lower_far(distributions):
    cases = [(0.1, 1, 1), (0.05, 1, 1), (0.05, 1, 3), (0.05, 1, 9), (0.05, 20, 9)]
    scores = [
        compute_threshold(distributions, far, "thermal", {("visible", image_count): subject_count}).score
        for far, subject_count, image_count in cases
    ]
    assert scores == sorted(set(scores))


def test_too_few_subjects_give_no_threshold_and_the_required_count():
    few = compute_threshold(fit_distributions(generate_templates(0, 28)), 0.01, "thermal", {("visible", 1): 1})
    assert few.accepts(1.0) is None and "at least 29 labelled people" in few.basis
    enough = fit_distributions(generate_templates(0, 29))
    assert compute_threshold(enough, 0.01, "thermal", {("visible", 1): 1}).accepts(1.0)
    assert compute_threshold(enough, 0.01, "thermal", {("visible", 1): 2}).score is None


def test_uncalibrated_spectra_have_no_threshold(distributions):
    assert "nir against visible" in compute_threshold(distributions, 0.01, "nir", {("visible", 1): 1}).basis
    assert compute_threshold(distributions, 0.1, "thermal", {("visible", 1): 1, ("nir", 1): 1}).score is None
    assert fit_distributions(generate_templates(0, 1)) == []


@pytest.mark.parametrize("far", [0, 1, -0.1, float("nan")])
def test_far_outside_the_unit_interval_is_rejected(distributions, far):
    with pytest.raises(CrossfaceError, match="fraction"):
        compute_threshold(distributions, far, "thermal", {("visible", 1): 1})


def test_calibration_caps_the_frames_per_subject():
    table = pd.DataFrame({"subject": ["a"] * 500 + ["b", "", "c"], "spectrum": "thermal"})
    assert select_calibration_rows(table)["subject"].value_counts().to_dict() == {"a": 16, "b": 1, "c": 1}


@pytest.mark.parametrize(("is_probe_pooled", "is_gallery_pooled"), [(True, False), (False, True), (True, True)])
def test_pooled_impostors_are_accepted_at_the_target_far(distributions, is_probe_pooled, is_gallery_pooled):
    probes, gallery = (
        np.stack([pool_templates(frames if is_pooled else frames[:1]) for frames in templates])
        for is_pooled, templates in (
            (is_probe_pooled, generate_templates(1, 500)[:, 0]),
            (is_gallery_pooled, generate_templates(2, 500)[:, 0]),
        )
    )
    arguments = distributions, 0.01, "visible", {("visible", 1): 1}
    single = compute_threshold(*arguments)
    pooled = compute_threshold(*arguments, is_probe_pooled, ["visible"] * is_gallery_pooled)
    scores = probes @ gallery.T
    assert 0.007 < np.mean(scores > pooled.score) < 0.0125 < np.mean(scores > single.score)


def test_subjects_who_gave_the_means_do_not_lower_the_threshold():
    strangers, rates = generate_templates(100, 200)[:, 1], []
    for seed in range(20):
        templates = generate_templates(seed, 8)
        means = templates.mean(axis=(0, 2), keepdims=True)
        scores = (strangers[:100, 0] - means[0, 1]) @ (strangers[100:, 0] - means[0, 1]).T
        for mean_subject_count in (0, 8):
            distributions = fit_distributions(templates - means, mean_subject_count)
            rates.append(np.mean(scores > compute_threshold(distributions, 0.2, "thermal", {("thermal", 1): 1}).score))
    uncorrected, corrected = np.reshape(rates, (-1, 2)).mean(0)
    assert 0.1 < corrected < 0.3 < 0.4 < uncorrected
