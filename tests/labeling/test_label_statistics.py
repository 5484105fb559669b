import numpy as np
import pytest

from crossface.labeling.label_statistics import compute_label_outcomes, compute_label_statistics
from crossface.labeling.pseudo_labels import Labeling

# Clusters 0 and 2 are linked correctly, 1 and 3 incorrectly, and 4 is in no link.
CLUSTERS = np.array([0, 0, 0, 1, 1, 2, 2, 3, 4, -1])
SUBJECTS = np.array([7, 7, 8, 8, 8, 7, 7, 9, 9, 9])
LABELS = np.array([0, 0, 0, 1, 1, 0, 0, 1, -1, -1])
LABELING = Labeling(LABELS, clusters=CLUSTERS, links=np.array([[0, 1], [2, 3]]))
UNLABELED = np.full(10, -1)


def test_outcomes_are_the_fractions_of_correct_incorrect_and_noise_images():
    assert compute_label_outcomes(np.where(LABELS == 1, -1, LABELS), SUBJECTS) == (0.4, 0.1, 0.5)


def test_a_worked_example():
    statistics = compute_label_statistics(LABELING, np.array([5, 5, 5, 2, 2, 5, -1, 2, 0, 0]), SUBJECTS)
    expected = {"clusters": 2, "links": 2, "coverage": 0.8, "stability": 1, "purity": 6 / 8, "link_precision": 0.5}
    assert {key: statistics[key] for key in expected} == pytest.approx(expected)


def test_statistics_without_reference_labels_are_omitted():
    assert not {"stability", "purity", "link_precision"} & set(compute_label_statistics(LABELING, UNLABELED, UNLABELED))


def test_only_images_with_a_subject_are_scored():
    statistics = compute_label_statistics(LABELING, UNLABELED, np.where(LABELS == 0, SUBJECTS, -1))
    assert (statistics["purity"], statistics["link_precision"]) == (4 / 5, 1)
