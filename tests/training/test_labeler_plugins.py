import numpy as np
import pandas as pd
import pytest

import crossface
from crossface.data import load_dataset
from crossface.labeling.pseudo_labels import Labeling
from crossface.training import PseudoLabelCallback, build_labeler

pytestmark = [pytest.mark.usefixtures("documented_plugins"), pytest.mark.filterwarnings("ignore::UserWarning")]


def test_the_documented_labeler_trains_and_is_reported(run, small, results):
    directory = run("train", *small, "labeler=joint", "+labeler.count=8", "report.enabled=true")
    (epoch,) = results(directory)["epochs"]
    assert epoch["clusters"] == 8 and epoch["purity"] > 0.4 and (directory / "report.html").is_file()


def test_a_labeler_sees_no_subjects_and_its_state_is_resumed(run, small):
    seen = []

    @crossface.register("labeler", "counting")
    class CountingLabeler:
        call_count = 0

        def __call__(self, images, annotations):
            self.call_count += 1
            seen.append((self.call_count, set(images.spectra), annotations.subjects.max()))
            return np.where(np.arange(80) < 10, -1, np.arange(80) // 10 * 7)

        def state_dict(self):
            return {"call_count": self.call_count}

        def load_state_dict(self, state):
            self.call_count = state["call_count"]

    directory = run("train", *small, "labeler=counting")
    run("train", f"resume={directory}", "trainer.max_epochs=2")
    assert seen == [(count, {"visible", "thermal"}, -1) for count in (1, 2)]
    assert pd.read_csv(directory / "pseudo_labels.csv")["epoch_2"].tolist() == (np.arange(80) // 10 - 1).tolist()


@pytest.mark.parametrize("labels", [np.zeros(3, int), np.zeros(80)], ids=["too few", "floats"])
def test_invalid_labels_are_refused(labels, refusal, small):
    crossface.register("labeler", "invalid")(lambda: lambda images, annotations: labels)
    assert "an integer for each of 80 images" in refusal("train", *small, "labeler=invalid")


def test_a_stage_can_be_added_to_the_built_in_labeler(faces, build_module, fit_module):
    labeler = build_labeler(load_dataset("manifest", root=faces))
    labeler.stages.append(lambda images, annotations, labeling: Labeling(labeling.labels.clip(max=2)))
    fit_module(build_module(), [callback := PseudoLabelCallback(labeler)], limit_train_batches=0)
    assert callback.statistics["clusters"] == 3
