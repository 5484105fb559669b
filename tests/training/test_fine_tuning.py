import numpy as np
import pytest
import torch

import crossface
from crossface.evaluation.metrics import Verification
from crossface.recognition.heads.head_fit import PreviousStatistics, TemplateConfig, fit_head

CONFIG = TemplateConfig(mirror=False, level=False, centre=True, whitening=3, cohort=True)


def simulate_camera(seed, subject_count, infrared="thermal"):
    """Embeddings with a camera's own offsets and its own strong directions of noise, and their labels and spectra."""
    own, rng = np.random.default_rng(seed), np.random.default_rng([seed, subject_count])
    offsets, noise = own.normal(size=(2, 96)), own.normal(size=(3, 96))
    labels, bands = np.arange(subject_count).repeat(8), np.tile([0, 1], 4 * subject_count)
    points = rng.normal(size=(subject_count, 96))[labels] + offsets[bands] + 0.5 * rng.normal(size=(len(labels), 96))
    points += 1.5 * rng.normal(size=(len(labels), 3)) @ noise
    return torch.from_numpy(points).float(), labels, np.array(["visible", infrared])[bands]


def compute_eer(head, seed):
    points, labels, _ = simulate_camera(seed, 30)
    scores = head(points[1::2], "thermal") @ head(points[::2], "visible").T
    return Verification.from_scores(scores.numpy(), labels[1::2, None] == labels[::2]).compute_eer()


def test_a_retained_head_serves_both_cameras():
    first, plain = (fit_head(*simulate_camera(seed, 60), 8, 64, CONFIG) for seed in (0, 1))
    both = fit_head(*simulate_camera(1, 60), 8, 64, CONFIG, PreviousStatistics(first, 0.5))
    assert compute_eer(both, 0) < compute_eer(plain, 0) / 3 and compute_eer(both, 1) < compute_eer(first, 1) / 3


def test_the_same_images_change_nothing_and_no_spectrum_is_lost():
    first = fit_head(*simulate_camera(0, 60), 8, 64, CONFIG)
    again = fit_head(*simulate_camera(0, 60), 8, 64, CONFIG, PreviousStatistics(first, 0.5))
    points = simulate_camera(2, 5)[0]
    assert again(points, "thermal").numpy() == pytest.approx(first(points, "thermal").numpy(), abs=1e-4)
    other = fit_head(*simulate_camera(1, 60, "nir"), 8, 64, CONFIG, PreviousStatistics(first, 0.5))
    assert set(other.means) == {"visible", "thermal", "nir"} and other.means["thermal"].equal(first.means["thermal"])


def test_fine_tuning_stays_near_its_start_and_resumes(tiny_trained, run, tiny, results, scores):
    def measure_distance(directory):
        start, end = (
            torch.cat([part.flatten() for part in crossface.load(item).network.parameters()])
            for item in (tiny_trained, directory)
        )
        return (end - start).norm()

    tuning = [*tiny, f"weights={tiny_trained}", "optimizer.schedule=constant", "trainer.max_epochs=2"]
    retained = run("train", *tuning, "evaluation.before_training=true")
    plain = run("train", *tuning, "retain.network=0", "retain.template=0")
    initial_auc = results(tiny_trained)["protocols"]["all"]["auc"]
    assert results(retained)["before_training"]["all"]["auc"] == pytest.approx(initial_auc, abs=0.03)
    assert measure_distance(retained).item() == pytest.approx(0.25 * measure_distance(plain).item(), rel=1e-3)
    axes = [crossface.load(item).head.heads[0].projection.kept.tolist() for item in (tiny_trained, retained, plain)]
    assert axes[0] == axes[1] != axes[2]
    stopped = run("train", *tuning, "trainer.max_epochs=1")
    assert scores(run("train", f"resume={stopped}", "trainer.max_epochs=2", directory=stopped)) == scores(retained)


def test_a_template_of_another_size_is_fitted_again(tiny_trained, run, tiny, caplog):
    directory = run("train", *tiny, f"weights={tiny_trained}", "model.template_size=64")
    assert crossface.load(directory).template_size == 64 and "a new one replaces it" in caplog.text
