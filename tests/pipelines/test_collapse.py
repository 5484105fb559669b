import numpy as np
import pytest
from lightning.pytorch import Callback

import crossface
from crossface import CrossfaceError, plugins
from crossface.pipelines.collapse import reject_collapse


def build_metrics(tar):
    return {"tar_at_far": {"0.01": tar, "0.05": 1.0}}


def build_results(tars, identity_counts=None, kept_epoch=None, **initial_tars):
    epochs = [
        {"epoch": epoch, "clusters": count, "kept_labels": epoch == kept_epoch, "val": build_metrics(tar)}
        for epoch, (tar, count) in enumerate(zip(tars, identity_counts or [50] * len(tars), strict=True), 1)
    ]
    epochs = [epoch | {"images_used": 1000} for epoch in epochs]
    initial = {key: build_metrics(tar) for key, tar in initial_tars.items()}
    return {"epochs": epochs, "validation": {"all": build_metrics(tars[-1])}, "initial_validation": initial}


@pytest.mark.parametrize(
    ("results", "subject_count", "message"),
    [
        (build_results([0.3, 0.091], weights=0.707), 10, "is 9.1%, and was 70.7% for the model of weights="),
        (build_results([0.1, 0.042], before_training=0.224), 10, "was 22.4% before training"),
        (build_results([0.2, 0.45, 0.1], before_training=0.1), 10, "was 45.0% after epoch 2"),
        (build_results([0.9, 0.9], [50, 20]), 2, "identities fell from 50 to 20"),
        (build_results([0.9, 0.9], kept_epoch=2), 0, r"last epoch \(2\)"),
    ],
)
def test_a_collapse_is_refused(results, subject_count, message):
    with pytest.raises(CrossfaceError, match=message):
        reject_collapse(results, subject_count, has_eps=True)


@pytest.mark.parametrize(
    ("results", "subject_count", "has_eps"),
    [
        (build_results([0.68, 0.36], before_training=0.25), 10, True),
        (build_results([0.08, 0.01], before_training=0.06), 10, True),
        (build_results([0.9, 0.9], [50, 20], kept_epoch=2), 10, True),
        (build_results([0.9, 0.1], weights=0.9), 2, True),
        (build_results([0.9, 0.9, 0.9], [170, 170, 56], kept_epoch=2), 0, False),
    ],
    ids=["noisy_epochs", "small_drop", "validation_holds", "too_few_subjects", "coarser_granularity"],
)
def test_ordinary_variation_is_no_collapse(results, subject_count, has_eps):
    assert reject_collapse(results, subject_count, has_eps) is None


def build_unvalidated_results(identity_counts, image_counts=(3000, 3000)):
    epochs = [
        {"epoch": epoch, "clusters": count, "images_used": image_count, "kept_labels": False}
        for epoch, (count, image_count) in enumerate(zip(identity_counts, image_counts, strict=True), 1)
    ]
    return {"epochs": epochs}


@pytest.mark.parametrize("counts", [(500, 2), (500, 40), (100, 10), (8, 2)])
def test_merged_subjects_are_a_collapse_without_validation_or_eps(counts):
    with pytest.raises(CrossfaceError, match="fell from {} to {}".format(*counts)):
        reject_collapse(build_unvalidated_results(counts), 0, has_eps=False)


def test_lost_subjects_are_a_collapse_without_validation_or_eps():
    with pytest.raises(CrossfaceError, match="labeled images from 3,000 to 700"):
        reject_collapse(build_unvalidated_results((500, 100), (3000, 700)), 0, has_eps=False)


@pytest.mark.parametrize("counts", [(289, 100), (178, 56), (289, 56), (12, 4), (3, 2)])
def test_joined_views_are_no_collapse(counts):
    assert reject_collapse(build_unvalidated_results(counts, (3000, 2400)), 0, has_eps=False) is None


class CollapsingClusterer(Callback):
    """Finds 8 clusters until the first training step, and then 2."""

    count = 8

    def on_train_batch_start(self, *_):
        self.count = 2

    def fit_predict(self, points):
        return np.arange(len(points)) * self.count // len(points)


def test_a_collapsed_run_saves_no_model_unless_it_is_resumed_for_study(run, small, results, tmp_path, monkeypatch):
    for kind in ("clusterer", "matcher"):
        monkeypatch.setitem(plugins._factories, kind, dict(plugins._factories[kind]))
    clusterer = CollapsingClusterer()
    crossface.register("clusterer", "collapsing")(lambda: clusterer)
    crossface.register("matcher", "in_order")(lambda visible, infrared: (range(visible.count), range(visible.count)))
    overrides = [*small, "clusterer=collapsing", "matcher=in_order", "trainer.max_epochs=2", "report.enabled=false"]
    with pytest.raises(CrossfaceError, match=r"Training collapsed.*identities fell from 8 to 2"):
        crossface.train(crossface.load_config([*overrides, "evaluation.before_training=true"]), tmp_path, [clusterer])
    assert results(tmp_path)["status"] == "failed" and not (tmp_path / "model.safetensors").exists()
    assert set(results(tmp_path)["initial_validation"]) == {"before_training"}
    run("train", f"resume={tmp_path}", "evaluation.reject_collapse=false")
    assert results(tmp_path)["status"] == "finished"


def test_fine_tuning_that_destroys_a_model_is_refused(run, refusal, small):
    data = "data.train_people=8", "data.val_people=8", "data.test_people=0", "data.image_size=64", "data.frames=4"
    overrides = [*data, "data.max_yaw=0", "data.hair_change=0", *small[2:]]
    initial = run("train", *overrides)
    destructive = "recipe=paper", "model.template_size=null", "mode=supervised", "optimizer.lr=0.02"
    assert "for the model of weights=" in refusal("train", *overrides, f"weights={initial}", *destructive)
