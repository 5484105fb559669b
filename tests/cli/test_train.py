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


def test_the_default_backbone_trains_and_reloads(run, tiny, results, scores):
    directory = run("train", *tiny[:3], "trainer.max_epochs=1", "evaluation.before_training=false")
    (epoch,), model = results(directory)["epochs"], load_model(directory)
    assert epoch["clusters"] == 4 and epoch["purity"] > 0.9
    assert (model.crop.size, model.template_size) == (112, 3072)
    assert scores(run("evaluate", f"weights={directory}", "logger=none")) == scores(directory)


@pytest.mark.parametrize(
    ("overrides", "fraction"),
    [
        ("recipe=adaptive backbone.stage=2 crop.size=32 trainer.max_epochs=4", 0.4),
        ("recipe=frontal backbone.stage=2 crop.size=48 trainer.max_epochs=4", 0.4),
        ("recipe=paper crop.size=80 trainer.max_epochs=3", 0.8),
    ],
    ids=["default", "frontal", "paper"],
)
def test_training_without_labels_helps_on_unseen_subjects(run, results, overrides, fraction):
    data = ["data.train_people=30", "data.test_people=20", "data.val_people=0", "data.image_size=64", "data.frames=4"]
    arguments = "train", *data, "data.max_yaw=0", "data.hair_change=0", *overrides.split(), "logger=none"
    untrained = results(run(*arguments, "trainer.max_epochs=0", "evaluation.before_training=false"))
    trained = results(run(*arguments))
    assert trained["protocols"]["all"]["eer"] < fraction * untrained["protocols"]["all"]["eer"]
    assert trained["protocols"]["all"]["eer"] < 0.8 * trained["before_training"]["all"]["eer"]


def test_each_epoch_records_its_label_statistics(trained, results):
    first, second = results(trained)["epochs"]
    assert {"clusters", "coverage", "links", "purity", "link_precision"} <= set(first) and "stability" not in first
    assert min(second[key] for key in ("coverage", "stability", "purity", "link_precision")) > 0.5


@pytest.mark.parametrize(
    "overrides",
    [
        "matcher=hungarian attention=lka crop.grey=false template.cohort=false augment.occlusion=0.5",
        "matcher=transport model.template_size=null template.mirror=false loss=softmax bank.centre=false",
        "matcher=vote optimizer.images_per_identity=null optimizer.schedule=constant trainer.precision=32 "
        "trainer.accumulate_grad_batches=2 trainer.gradient_clip_val=1 trainer.deterministic=true",
    ],
    ids=["hungarian", "transport", "vote"],
)
def test_other_matchers_and_options_link_clusters_and_reload(run, tiny, results, scores, overrides):
    directory = run("train", *tiny, *overrides.split())
    (epoch,) = results(directory)["epochs"]
    assert epoch["links"] >= 2 and epoch["link_precision"] > 0.5
    assert scores(run("evaluate", f"weights={directory}", "logger=none")) == scores(directory)


@pytest.mark.parametrize(
    "overrides",
    [
        "backbone=resnet18 backbone.weights=null attention=cbam loss=arcface optimizer=adam scheduler=plateau "
        "trainer.limit_train_batches=2 evaluation.split=val evaluation.pooling=best",
        "backbone=timm backbone.name=mobilenetv3_small_050 backbone.weights=null trainer.precision=bf16-mixed "
        "attention.parts=2 trainer.max_epochs=5 trainer.max_steps=1",
        "trainer.fast_dev_run=true model.template_size=4096 template.mirror=false template.centre=false "
        "template.whitening=0",
    ],
    ids=["resnet18", "mobilenet", "fast_dev_run"],
)
def test_supervised_variants_train_and_reload(run, tiny, scores, overrides):
    directory = run("train", *tiny, "mode=supervised", *overrides.split())
    evaluation = [override for override in overrides.split() if override.startswith("evaluation.")]
    assert scores(run("evaluate", f"weights={directory}", "logger=none", *evaluation)) == scores(directory)


def test_another_seed_gives_other_scores_and_the_profiler_reports(tiny_trained, run, tiny, scores, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "handlers", [caplog.handler])
    directory = run("train", *tiny, "trainer.max_epochs=2", "seed=1", "trainer.profiler=simple")
    assert scores(directory) != scores(tiny_trained)
    assert "FIT Profiler Report" in caplog.text and "training_step" in caplog.text


def copy_dataset(source, destination, modify_table):
    table = pd.read_csv(shutil.copytree(source, destination) / "manifest.csv", dtype=str)
    modify_table(table).to_csv(destination / "manifest.csv", index=False)


@pytest.fixture
def train_on(run, tiny, tmp_path, monkeypatch):
    """A function that repeats `tiny_trained` on a directory of `tmp_path`, by its unquoted relative path."""
    monkeypatch.chdir(tmp_path)
    return lambda name: run(
        "train", *tiny, "trainer.max_epochs=2", f"data.root={name}", directory=tmp_path / f"run {name}"
    )


def test_blank_training_subjects_and_special_characters_in_paths_change_no_score(
    tiny_trained, tiny, tiny_faces, train_on, run, refusal, scores, tmp_path, monkeypatch
):
    root = tmp_path / "Léa's faces (2) [a=1, b]"
    copy_dataset(tiny_faces, root, lambda table: table.assign(subject=table["subject"].mask(table["split"] == "train")))
    directory = train_on(root.name)
    monkeypatch.chdir(tiny_faces)
    assert scores(directory) == scores(run("evaluate", f"weights={directory}", "logger=none")) == scores(tiny_trained)
    assert "Fill in the subject column" in refusal("train", *tiny, f"data.root={root}", "mode=supervised")


def test_held_out_subjects_change_nothing_but_the_thresholds(tiny_trained, tiny_faces, train_on, results, tmp_path):
    expected = load_model(tiny_trained)
    copy_dataset(tiny_faces, tmp_path / "12", lambda table: table.query("split != 'test'"))  # a path, not an integer
    directory = train_on("12")
    assert results(directory)["protocols"] == {}
    assert load_model(directory).impostor_distributions == expected.impostor_distributions
    copy_dataset(tiny_faces, tmp_path / "train", lambda table: table.query("split == 'train'"))
    assert compute_fingerprint(load_model(train_on("train"))) == compute_fingerprint(expected)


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
        ("optimizer.lr=1e30 optimizer.batch_size=8", "not finite"),
    ],
)
def test_a_mistake_gets_a_short_message(refusal, tiny, override, message):
    text = refusal("train", *tiny, *override.split())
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


def test_evaluation_refuses_what_it_cannot_honor(trained, refusal, tiny):
    assert "weights=RUN" in refusal("evaluate", *tiny[:3])
    assert "Drop template.mirror=false" in refusal("evaluate", f"weights={trained}", "template.mirror=false")
    assert "Drop attention=cbam" in refusal("evaluate", f"weights={trained}", "attention=cbam")


@pytest.mark.parametrize(
    ("position", "flag"),
    list(enumerate([["--config-dir", "my=conf"], ["--config-dir=my=conf"], ["-cd", "my=conf"], ["-cd", "my=conf"]])),
)
def test_config_dir_works_in_any_position(command, tmp_path, monkeypatch, position, flag):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my=conf/data").mkdir(parents=True)
    (tmp_path / "my=conf/data/lab.yaml").write_text("name: manifest\nroot: faces\n")
    arguments = ["data=lab", "--cfg=job", "seed=7"]
    arguments[position:position] = flag
    config = OmegaConf.create(command("train", *arguments))
    assert (config.data.root, config.seed) == ("faces", 7)
