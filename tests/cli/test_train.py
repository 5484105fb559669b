import logging
import shutil

import pandas as pd
import pytest
from omegaconf import OmegaConf
from sklearn.metrics import roc_auc_score

from crossface.recognition.model import compute_fingerprint
from crossface.recognition.model_file import load_model


def test_the_run_directory(trained, results):
    names = {"config.yaml", "results.json", "model.safetensors", "checkpoints/last.ckpt", "report.html"}
    names |= {
        "pseudo_labels.csv",
        "validation_scores/all.csv",
        "identities.csv",
        *(f"scores/{name}.csv" for name in ("all", "baseline", "expression", "glasses")),
    }
    files = {file.relative_to(trained).as_posix() for file in trained.rglob("[!.]*") if file.is_file()}
    assert {name for name in files if not name.startswith("report/")} == names

    run_results, table = results(trained), pd.read_csv(trained / "scores" / "all.csv")
    same, everyone = table["probe_subject_id"] == table["bio_ref_subject_id"], run_results["protocols"]["all"]
    assert run_results["status"] == "finished"
    assert everyone["auc"] == pytest.approx(roc_auc_score(same, table["score"]))
    assert (everyone["genuine_pairs"], everyone["impostor_pairs"]) == (50, 200)
    assert everyone["tar_at_far"]["0.001"] is None

    labels = pd.read_csv(trained / "pseudo_labels.csv")
    for number, epoch in enumerate(run_results["epochs"], 1):
        used = labels[f"epoch_{number}"][labels[f"epoch_{number}"] >= 0]
        assert (epoch["clusters"], epoch["images_used"]) == (used.nunique(), len(used))
        assert min(epoch["seconds"], epoch["embed_images_per_s"], epoch["train_images_per_s"], epoch["val"]["auc"]) > 0
    provenance = OmegaConf.load(trained / "config.yaml").provenance
    assert provenance.versions.torch and len(provenance.sample_table_sha256) == 64


@pytest.mark.parametrize(
    ("overrides", "fraction"), [("recipe=frontal crop.size=96", 0.4), ("recipe=paper crop.size=128", 0.8)]
)
def test_training_without_labels_helps_on_unseen_people(run, results, overrides, fraction):
    data = ["data.train_people=30", "data.test_people=20", "data.val_people=0", "data.image_size=96", "data.frames=4"]
    arguments = "train", *data, "data.max_yaw=0", "data.hair_change=0", *overrides.split(), "logger=none"
    untrained = results(run(*arguments, "trainer.max_epochs=0", "evaluation.before_training=false"))
    trained = results(run(*arguments, "trainer.max_epochs=3"))
    assert trained["protocols"]["all"]["eer"] < fraction * untrained["protocols"]["all"]["eer"]
    assert trained["protocols"]["all"]["eer"] < 0.8 * trained["before_training"]["all"]["eer"]


def test_each_epoch_records_its_label_statistics(trained, results):
    first, second = results(trained)["epochs"]
    assert {"clusters", "coverage", "links", "purity", "link_precision"} <= set(first) and "stability" not in first
    assert min(second[key] for key in ("coverage", "stability", "purity", "link_precision")) > 0.5


@pytest.mark.parametrize("matcher", ["vote", "hungarian", "transport"])
def test_every_matcher_trains(run, small, results, matcher):
    (epoch,) = results(run("train", *small, f"matcher={matcher}", "trainer.max_epochs=1"))["epochs"]
    assert epoch["links"] >= 4 and epoch["link_precision"] > 0.5


def test_the_seed_decides_the_scores(trained, run, small, scores):
    assert scores(run("train", *small, "seed=0")) == scores(trained) != scores(run("train", *small, "seed=1"))


def test_blank_training_subjects_change_no_score(trained, run, refusal, small, own_faces, scores):
    table = pd.read_csv(own_faces / "manifest.csv", dtype=str)
    table.loc[table["split"] == "train", "subject"] = ""
    table.to_csv(own_faces / "manifest.csv", index=False)
    assert scores(run("train", *small, f"data.root={own_faces}")) == scores(trained)
    assert "Fill in the subject column" in refusal("train", *small, f"data.root={own_faces}", "mode=supervised")


def test_held_out_people_change_nothing_but_the_thresholds(trained, run, small, own_faces, results):
    table = pd.read_csv(own_faces / "manifest.csv", dtype=str)
    table[table["split"] != "test"].to_csv(own_faces / "manifest.csv", index=False)
    directory = run("train", *small, f"data.root={own_faces}")
    assert results(directory)["protocols"] == {}
    assert load_model(directory).impostor_distributions == load_model(trained).impostor_distributions
    table[table["split"] == "train"].to_csv(own_faces / "manifest.csv", index=False)
    directory = run("train", *small, f"data.root={own_faces}")
    assert compute_fingerprint(load_model(directory)) == compute_fingerprint(load_model(trained))


@pytest.mark.parametrize(
    "overrides",
    [
        "attention=lka crop.grey=false template.cohort=false",
        "model.template_size=null template.mirror=false loss=softmax bank.centre=false",
        "optimizer.images_per_identity=null optimizer.schedule=constant augment.occlusion=0.5",
        "model.template_size=4096 template.mirror=false template.centre=false template.whitening=0",
        "backbone=resnet18 backbone.weights=null attention=cbam",
        "backbone=timm backbone.name=mobilenetv3_small_050 backbone.stage=2 backbone.weights=null",
        "trainer.precision=32 trainer.accumulate_grad_batches=2 trainer.gradient_clip_val=1 trainer.deterministic=true",
        "trainer.precision=bf16-mixed crop.size=32 attention.parts=2",
        "trainer.limit_train_batches=2 evaluation.split=val evaluation.pooling=best",
        "loss=arcface optimizer=adam scheduler=plateau",
        "trainer.fast_dev_run=true",
        "trainer.max_epochs=5 trainer.max_steps=3",
    ],
)
def test_other_settings_train_and_reload(run, small, scores, overrides):
    directory = run("train", *small, "mode=supervised", "trainer.max_epochs=1", *overrides.split())
    evaluation = [override for override in overrides.split() if override.startswith("evaluation.")]
    assert scores(run("evaluate", f"weights={directory}", "logger=none", *evaluation)) == scores(directory)


def test_training_can_start_from_a_model(trained, run, small, results):
    directory = run("train", *small, f"weights={trained}", "trainer.max_epochs=1", "evaluation.before_training=true")
    before, initial = results(directory)["before_training"]["all"], results(trained)["protocols"]["all"]
    assert before["auc"] == pytest.approx(initial["auc"], abs=0.03)
    assert results(directory)["protocols"] != results(trained)["protocols"]


@pytest.mark.parametrize("name", ["Léa's faces (2) [a=1, b]", "12"])
def test_paths_need_no_inner_quotes(trained, run, small, faces, scores, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(faces, name)
    directory = run("train", *small, f"data.root={name}", directory=tmp_path / f"run {name}")
    monkeypatch.chdir(faces)
    assert scores(run("evaluate", f"weights={directory}", "logger=none")) == scores(trained)


def test_a_finished_run_is_never_overwritten(trained, refusal, small, results):
    assert "already holds a run" in refusal("train", *small, directory=trained)
    assert "already holds a run" in refusal("evaluate", f"weights={trained}", directory=trained)
    assert results(trained)["status"] == "finished"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("clustering.epz=1", "Did you mean eps for epz?"),
        ("sed=1", "Did you mean seed"),
        ("+clustering.epz=1", "clustering.epz: Extra inputs"),
        ("clustering.eps=3", "clustering.eps: Input should be less than or equal to 2 (got 3)"),
        ("clustering.eps=1.9", "Try clustering.eps="),
        ("clustering.eps=0.4,0.5", "--multirun"),
        ("model.embedding_size=1000", "model.embedding_size: must be a number of channels times 196"),
        ("model.template_size=0", "model.template_size"),
        ("matcher=nearest", "mutual_best"),
        ("+matcher.softness=1", "do not fit the matcher 'mutual_best'"),
        ("loss.margin=wide", "loss.margin must be a number"),
        ("mode=semi", "supervised"),
        ("attention=mpaa", "cbam"),
        ("+attention.heads=2", "do not fit the attention 'mpa'"),
        ("backbone=timm", "backbone.name"),
        ("trainer.strategy=fsdp", "'auto', 'ddp'"),
        ("+trainer.speed=9", "speed"),
        ("data.root=nowhere", "There is no"),
        ("plugins=[absent]", "Cannot import the plug-in module 'absent'"),
        ("optimizer.lr=1e30", "not finite"),
    ],
)
def test_a_mistake_gets_a_short_message(refusal, small, override, message):
    text = refusal("train", *small, override)
    assert message in text
    assert len(text.splitlines()) <= 10


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train mode=supervised clustering.eps=0.5", "clustering.eps=0.5 (with mode=supervised)"),
        ("train method=cascade trainer.precision=32 attention=lka", "precision=32 (with method=cascade), attention"),
        ("train subspace.count=3 retain.network=0", "(with method=mpa), retain.network=0 (without weights=)"),
        ("train weights=RUN backbone.weights=null", "(with weights=)"),
        ("evaluate weights=RUN optimizer.lr=1 trainer.max_epochs=3", "lr=1 (in evaluation), trainer.max_epochs"),
    ],
)
def test_an_override_that_has_no_effect_is_refused(refusal, trained, command, message):
    assert message in refusal(*command.replace("RUN", str(trained)).split())


def test_evaluation_refuses_what_it_cannot_honour(trained, refusal):
    assert "weights=RUN" in refusal("evaluate")
    assert "Drop template.mirror=false" in refusal("evaluate", f"weights={trained}", "template.mirror=false")
    assert "Drop attention=cbam" in refusal("evaluate", f"weights={trained}", "attention=cbam")


def test_the_profiler_prints_its_report(run, small, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "handlers", [caplog.handler])
    run("train", *small, "trainer.max_epochs=1", "trainer.profiler=simple")
    assert "FIT Profiler Report" in caplog.text and "training_step" in caplog.text


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("flag", [["--config-dir", "my=conf"], ["--config-dir=my=conf"], ["-cd", "my=conf"]])
def test_config_dir_works_in_any_position(command, tmp_path, monkeypatch, position, flag):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my=conf/data").mkdir(parents=True)
    (tmp_path / "my=conf/data/lab.yaml").write_text("name: manifest\nroot: faces\n")
    arguments = ["data=lab", "--cfg=job", "seed=7"]
    arguments[position:position] = flag
    config = OmegaConf.create(command("train", *arguments))
    assert (config.data.root, config.seed) == ("faces", 7)
