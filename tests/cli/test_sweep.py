import gc
from contextlib import suppress
from copy import copy
from unittest.mock import patch

import pandas as pd
import pytest
import yaml
from matplotlib.figure import Figure

from crossface.cli.main import main
from crossface.cli.task import Task
from crossface.config.job_spec import JobSpec
from crossface.config.overrides import get_override_key
from crossface.networks import EmbeddingNetwork
from crossface.pipelines import sweep as sweep_pipeline
from crossface.training.callbacks.history import HistoryCallback


@pytest.fixture(scope="module", autouse=True)
def skip_rendering():
    """The figures are drawn but not rendered, which takes most of a report's time. test_report.py renders them."""
    with patch.object(Figure, "savefig"):
        yield


@pytest.fixture(scope="module")
def sweep(run, paper, tmp_path_factory):
    """Its directory, and how many networks were alive as each job that trained began."""
    directory, alive, train = tmp_path_factory.mktemp("sweep"), [], sweep_pipeline.run_training

    def count_networks_and_train(*arguments):
        alive.append(sum(type(item) is EmbeddingNetwork for item in gc.get_objects()))
        return train(*arguments)

    swept = ["mode=unsupervised,supervised", "clustering.eps=0.5,0.001", "seed=0,1"]
    common = [override for override in paper if "eps" not in override]
    with (
        patch.object(sweep_pipeline, "run_training", count_networks_and_train),
        pytest.raises(SystemExit, match=r"Job 2 failed.*\nJob 3 failed"),
    ):
        run("train", "-m", *swept, *common, "trainer.limit_val_batches=0", directory=directory)
    main(["report", str(directory)])
    return directory, alive


def test_jobs_that_differ_in_nothing_that_applies_run_once(sweep, results, scores):
    directory, alive = sweep
    assert len(alive) == 6
    assert [results(directory / job).get("same_as") for job in "04567"] == [None, None, None, "4", "5"]
    assert scores(directory / "6") == scores(directory / "4") != scores(directory / "5")
    assert (directory / "6/model.safetensors").exists() and results(directory / "6")["status"] == "finished"
    assert yaml.safe_load((directory / "6/config.yaml").read_text())["clustering"]["eps"] == 0.001


def test_no_network_outlives_its_job(sweep):
    assert len(set(sweep[1])) == 1


def test_the_page_has_every_job_and_the_mean_over_seeds(sweep, results):
    directory, _ = sweep
    jobs, means = (pd.read_csv(directory / f"report/{name}.csv") for name in ("jobs", "results"))
    assert jobs["Job"].tolist() == list(range(8))
    assert jobs.index[jobs["State"] == "Failed"].tolist() == [2, 3]
    assert jobs["clustering.eps"][2] == 0.001 and "Nothing to train on" in jobs["Notes"][2]
    aucs = pd.Series([100 * results(directory / job)["protocols"]["all"]["auc"] for job in "01"])
    assert means.loc[0, ["AUC", "AUC sd", "Runs"]].tolist() == pytest.approx([aucs.mean(), aucs.std(), 2], abs=1e-3)
    assert {file.name for file in directory.glob("report/by_*")} == {
        "by_mode.pdf",
        "by_clustering.eps.pdf",
        "by_seed.pdf",
    }
    assert "6 of 8 jobs finished" in (directory / "report.html").read_text()


def test_the_reference_can_be_chosen(sweep):
    main(["report", str(sweep[0]), "--against", "5", "--protocol", "baseline"])
    paired = pd.read_csv(sweep[0] / "report/paired.csv")
    assert paired.loc[0, ["mode", "Verdict"]].tolist() == ["supervised", "the reference"]
    with pytest.raises(SystemExit, match="scored job"):
        main(["report", str(sweep[0]), "--against", "2"])


def test_a_sweep_in_which_every_job_fails_has_a_page(refusal, tiny, tmp_path):
    refusal("train", "-m", *tiny, "data.root=nowhere,<b>", "report.enabled=true", directory=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "0 of 2 jobs finished" in page and "<b>" not in page


@pytest.fixture(scope="module")
def baseline(subspaces):
    """The overrides of the fastest job."""
    return [*subspaces, "method=rs_pls", "subspace.count=1", "subspace.filters=none", "subspace.descriptors=hpog"]


def test_datasets_with_their_own_directories_and_a_job_that_lacks_a_value(
    refusal, baseline, faces, arl_replica, results, tmp_path
):
    for name, root in {"manifest": faces, "arl_vtf": arl_replica}.items():
        (tmp_path / name).symlink_to(root)
    swept = ["data=manifest,arl_vtf", f"data.root={tmp_path}/${{data.name}}", "backbone=efficientnet_b0,timm"]
    refusal("train", "-m", *baseline, *swept, directory=tmp_path / "sweep")
    jobs = [results(tmp_path / "sweep" / job) for job in "0123"]
    assert [len(job["protocols"]) for job in jobs] == [4, 0, 14, 0] and "backbone.name" in jobs[1]["reason"]
    main(["report", str(tmp_path / "sweep")])
    assert pd.read_csv(tmp_path / "sweep/report/ranking.csv")["data"].tolist() == ["manifest"]  # ARL-VTF has no val
    assert pd.read_csv(tmp_path / "sweep/report/jobs.csv")["backbone"].tolist() == ["efficientnet_b0", "timm"] * 2


def test_joblib_runs_jobs_in_parallel_and_copies_an_equivalent_one(refusal, baseline, results, scores, tmp_path):
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    message = refusal("train", "-m", *baseline, "clustering.min_samples=1,2,0", *launcher, directory=tmp_path)
    assert "Job 2 failed" in message and results(tmp_path / "2")["status"] == "failed"
    assert {results(tmp_path / job).get("same_as") for job in "01"} in ({None, "0"}, {None, "1"})
    assert scores(tmp_path / "0") == scores(tmp_path / "1")


def test_submitit_runs_a_job(run, baseline, tmp_path):
    run("train", "-m", *baseline, "hydra/launcher=submitit_local", directory=tmp_path)
    main(["report", str(tmp_path)])
    assert "1 of 1 jobs finished" in (tmp_path / "report.html").read_text() and (tmp_path / ".submitit").is_dir()


def test_a_sweep_under_torchrun_is_refused(refusal, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "Start it once" in refusal("train", "-m", "seed=0,1")


def test_a_requeued_job_resumes_and_a_later_sweep_does_not(run, refusal, tiny, tiny_trained, scores, results, tmp_path):
    """Submitit requeues a job by calling its pickled task again, after a signal has ended the first call."""
    run_task, attempts = Task.run, []

    def exit_in_second_epoch(callback, trainer, module):
        if trainer.current_epoch == 1 and len(attempts) == 1:
            raise SystemExit(-1)

    def run_until_finished(task, config):
        for _ in range(3):  # the third call finds the job finished
            attempts.append(None)
            with suppress(SystemExit):
                attempts[-1] = run_task(copy(task), config)

    with (
        patch.object(HistoryCallback, "on_train_epoch_start", exit_in_second_epoch),
        patch.object(Task, "run", run_until_finished),
    ):
        run("train", "-m", *tiny, "trainer.max_epochs=2", "objective_metric=val/auc", directory=tmp_path)
    assert scores(tmp_path / "0") == scores(tiny_trained)
    assert attempts == [None, *2 * [results(tiny_trained)["validation"]["all"]["auc"]]]
    assert "Job 0 failed" in refusal("train", "-m", *tiny, directory=tmp_path)


def test_a_wandb_run_name_holds_no_path(tmp_path):
    overrides = ["attention=cbam", "seed=1", "weights=ann", "data.root=bob", "+callbacks={a:{dirpath:cy}}"]
    values = {"logger": {"kind": "wandb", "group": None, "name": None}, "attention": {"name": "cbam"}, "seed": 1}
    values |= {"weights": "ann", "data": {"root": "bob"}, "callbacks": {"a": {"dirpath": "cy"}}}
    sweep = sweep_pipeline.SweepContext(tmp_path, set(map(get_override_key, overrides)), 3)
    config = sweep_pipeline._build_logger_config(JobSpec(values, overrides, tmp_path / "dee"), sweep)
    assert config["name"] == "3 attention=cbam seed=1"
