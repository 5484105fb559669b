import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb_workspaces.workspaces import Workspace

from crossface.cli.main import main
from crossface.evaluation.metrics import RATES
from crossface.reporting.wandb.dashboard import build_workspace
from crossface.training.loggers.wandb_history import read_records


def read_run_records(directory):
    """Read the records that `wandb sync` would upload."""
    (transaction_log,) = directory.glob("wandb/offline-run-*/*.wandb")
    return list(read_records(transaction_log))


def filter_records(records, record_type):
    return [getattr(record, record_type) for record in records if record.WhichOneof("record_type") == record_type]


def get_last_values(records):
    """Map each history key in `records` to its last value."""
    items = [item for step in filter_records(records, "history") for item in step.item]
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def list_uploads(directory):
    """List the files that `wandb sync` would upload."""
    assert not filter_records(read_run_records(directory), "artifact")
    return [file for file in directory.glob("wandb/offline-run-*/files/**/*") if file.is_file()]


@pytest.fixture(scope="module")
def sweep(run, paper, tmp_path_factory):
    """Sweep two embedding sizes by two radii; eps=0.001 finds no clusters. The reports hold faces."""
    directory = tmp_path_factory.mktemp("sweep")
    with pytest.raises(SystemExit, match=r"Job 0 failed.*\nJob 1 failed"):
        swept = ["clustering.eps=0.001,0.5", "model.embedding_size=10976,21952"]
        run("train", *paper, "-m", "logger=wandb", "report.enabled=true", *swept, directory=directory)
    return [directory / str(job) for job in range(4)]


def test_a_sweep_continues_after_a_failed_job(sweep, results):
    assert [results(job)["status"] for job in sweep] == ["failed", "failed", "finished", "finished"]
    assert "Try clustering.eps=" in results(sweep[0])["reason"]
    assert "2 of 4 jobs finished" in (sweep[0].parent / "report.html").read_text()


def test_each_job_is_one_run_with_its_exit_code(sweep):
    jobs = [read_run_records(job) for job in sweep]
    runs = [filter_records(job, "run")[0] for job in jobs]
    assert len({run.run_id for run in runs}) == 4
    assert len({run.run_group for run in runs}) == 1
    assert runs[3].display_name == "3 clustering.eps=0.5 model.embedding_size=21952"
    assert runs[0].run_group.startswith("sweep-")
    assert [filter_records(job, "exit")[0].exit_code for job in jobs] == [1, 1, 0, 0]


def test_a_run_holds_its_config_label_statistics_and_results(sweep, results):
    records = read_run_records(sweep[3])
    config = {
        item.key: json.loads(item.value_json) for record in filter_records(records, "config") for item in record.update
    }
    assert (config["recipe"], config["mode"], config["optimizer"]["name"]) == ("paper", "unsupervised", "rmsprop")
    assert (config["clustering"]["eps"], config["model"]["embedding_size"]) == (0.5, 21952)
    logged = get_last_values(records)
    assert logged["per_epoch/clusters"] == results(sweep[3])["epochs"][-1]["clusters"]
    assert logged["test/all/auc"] == results(sweep[3])["protocols"]["all"]["auc"]
    shared = results(sweep[3])["shared_threshold"]
    assert logged["shared_threshold/glasses/far"] == shared["protocols"]["glasses"]["far"]
    assert logged["result/min_group_tar"] == min(group["tar"] for group in shared["groups"])


def test_a_run_holds_its_curves_and_its_table(sweep, results):
    tables = {
        file.name.split("_")[0]: json.loads(file.read_text()) for file in sweep[3].glob("wandb/off*/files/media/*/*")
    }
    metrics = results(sweep[3])["protocols"]
    assert set(tables) == {"roc", "det", "cmc", "results"}
    assert [row[:2] for row in tables["results"]["data"]] == [[name, rates["auc"]] for name, rates in metrics.items()]
    assert [rate for _, name, rate in tables["cmc"]["data"] if name == "all"] == metrics["all"]["cmc"]
    assert [-2, "all", metrics["all"]["tar_at_far"]["0.01"]] in tables["roc"]["data"]


def test_no_face_embedding_subject_or_path_is_sent_to_wandb(sweep, faces):
    for job in sweep:
        assert all(file.name.endswith(".table.json") for file in list_uploads(job))
        for table in (json.loads(file.read_text()) for file in list_uploads(job)):
            assert table["columns"] in (["step", "lineKey", "lineVal"], ["Protocol", *RATES])
        assert not any(isinstance(value, list) for value in get_last_values(read_run_records(job)).values())
        sent = b"".join(
            [
                *(record.SerializeToString() for record in read_run_records(job)),
                *map(Path.read_bytes, list_uploads(job)),
            ]
        )
        for secret in (str(faces), faces.name, str(job), "train000", "test000", ".png"):
            assert secret.encode() not in sent


def test_upload_report_uploads_the_report(run, trained):
    directory = run("evaluate", f"weights={trained}", "report.enabled=true", "logger.upload_report=true")
    (page,) = (file for file in list_uploads(directory) if file.suffix == ".html")
    assert "This page holds faces" in page.read_text()


def test_the_dashboard_shows_only_what_a_run_logs(sweep):
    records = read_run_records(sweep[3])
    logged = {key.removesuffix("._type") for key in get_last_values(records)} | {"per_epoch/radius/nir"}
    config = {
        item.key: json.loads(item.value_json) for record in filter_records(records, "config") for item in record.update
    }
    definition = build_workspace("team", "faces")._to_model().spec.model_dump_json(by_alias=True, exclude_none=True)
    keys = set(re.findall(r"(?:per_epoch|result)/[\w/]+|\w+_table", definition))
    assert len(keys) > 20 and keys <= logged and "results" in logged
    config_keys = re.findall(r"config[:.](\w+)\.value\.?(\w*)", definition)
    assert len(config_keys) > 6 and all(key in config[group] if key else group in config for group, key in config_keys)


def test_the_dashboard_needs_a_login_and_is_saved_with_one(monkeypatch, capsys):
    with pytest.raises(SystemExit, match="wandb login"):
        main(["dashboard"])
    saved = []
    monkeypatch.setattr(wandb, "login", lambda **options: True)
    monkeypatch.setattr(Workspace, "save", lambda self: saved.append(self) or SimpleNamespace(url="workspace_url"))
    main(["dashboard", "--entity", "team", "--project", "faces"])
    assert [(workspace.entity, workspace.project) for workspace in saved] == [("team", "faces")]
    assert "Dashboard: workspace_url" in capsys.readouterr().out


def test_without_a_login_it_is_offline_and_never_prompts(run, small, monkeypatch, caplog):
    def init_offline(**options):
        assert options["mode"] == "offline"
        return init(**options)

    init = wandb.init
    monkeypatch.setattr(wandb, "init", init_offline)
    monkeypatch.delenv("WANDB_MODE")
    assert read_run_records(run("train", *small, "logger=wandb", "trainer.max_epochs=0"))
    assert "wandb sync" in caplog.text


def test_tensorboard_receives_epochs_and_results(run, small):
    events = EventAccumulator(str(run("train", *small, "logger=tensorboard") / "tensorboard")).Reload()
    assert len(events.Scalars("per_epoch/loss")) == 2
    assert events.Scalars("test/all/eer")
