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
from crossface.training.loggers.factory import LoggerConfig, log_values, open_logger


@pytest.fixture(scope="module")
def sweep(run, small, open_server, tmp_path_factory):
    """The `server` and the job `directories` of a sweep whose first job fails. The reports hold faces."""
    directory = tmp_path_factory.mktemp("sweep")
    with open_server() as server, pytest.raises(SystemExit, match="Job 0 failed"):
        run("train", *small, "-m", "logger=wandb", "report.enabled=true", "attention.parts=99,2", directory=directory)
    failed_id, finished_id = server.runs
    return SimpleNamespace(
        server=server,
        directories=[directory / "0", directory / "1"],
        run_ids=[failed_id, finished_id],
        config=server.get_config(finished_id),
        logged={key: value for row in server.get_history(finished_id) for key, value in row.items()},
        tables={
            Path(name).name.split("_")[0]: json.loads(content)
            for name, content in server.uploads.items()
            if name.endswith(".table.json")
        },
    )


def test_a_sweep_continues_after_a_failed_job(sweep, results):
    assert [results(job)["status"] for job in sweep.directories] == ["failed", "finished"]
    assert "cannot be split into 99 parts" in results(sweep.directories[0])["reason"]
    assert "1 of 2 jobs finished" in (sweep.directories[0].parent / "report.html").read_text()


def test_each_job_is_one_run_with_its_exit_code(sweep):
    runs = [sweep.server.runs[run_id] for run_id in sweep.run_ids]
    assert runs[0]["groupName"] == runs[1]["groupName"] and runs[0]["groupName"].startswith("sweep-")
    assert runs[1]["displayName"] == "1 attention.parts=2"
    assert [sweep.server.exit_codes[run_id] for run_id in sweep.run_ids] == [1, 0]


def test_a_run_holds_its_config_label_statistics_and_results(sweep, results):
    config, logged, expected = sweep.config, sweep.logged, results(sweep.directories[1])
    assert (config["recipe"], config["mode"], config["attention"]["parts"]) == ("adaptive", "unsupervised", 2)
    assert logged["per_epoch/clusters"] == expected["epochs"][-1]["clusters"]
    assert logged["test/all/auc"] == expected["protocols"]["all"]["auc"]
    shared = expected["shared_threshold"]
    assert logged["shared_threshold/glasses/far"] == shared["protocols"]["glasses"]["far"]
    assert logged["result/min_group_tar"] == min(group["tar"] for group in shared["groups"])


def test_a_run_holds_its_curves_and_its_table(sweep, results):
    tables, metrics = sweep.tables, results(sweep.directories[1])["protocols"]
    assert set(tables) == {"roc", "det", "cmc", "results"}
    assert [row[:2] for row in tables["results"]["data"]] == [[name, rates["auc"]] for name, rates in metrics.items()]
    assert [rate for _, name, rate in tables["cmc"]["data"] if name == "all"] == metrics["all"]["cmc"]
    assert [-2, "all", metrics["all"]["tar_at_far"]["0.01"]] in tables["roc"]["data"]


def test_no_face_embedding_subject_or_path_is_sent_to_wandb(sweep, faces):
    other_uploads = {name for name in sweep.server.uploads if not name.endswith(".table.json")}
    assert other_uploads <= {"config.yaml", "wandb-summary.json"}
    for table in sweep.tables.values():
        assert table["columns"] in (["step", "lineKey", "lineVal"], ["Protocol", *RATES])
    assert not any(isinstance(value, list) for value in sweep.logged.values())
    sent = b"".join(sweep.server.requests)
    for secret in (str(faces), faces.name, str(sweep.directories[0].parent), "train000", "test000", ".png"):
        assert secret.encode() not in sent


def test_upload_report_uploads_the_report(run, sweep, server):
    run("evaluate", f"weights={sweep.directories[1]}", "report.enabled=true", "logger.upload_report=true")
    (page,) = (content for name, content in server.uploads.items() if name.endswith(".html"))
    assert b"This page holds faces" in page


def test_the_dashboard_shows_only_what_a_run_logs(sweep):
    config, logged = sweep.config, {*sweep.logged, "per_epoch/radius/nir", "per_epoch/stability"}  # from epoch 2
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


def test_tensorboard_receives_epochs_and_results(tmp_path):
    with open_logger(LoggerConfig(kind="tensorboard"), tmp_path, "abc123", {}) as logger:
        for epoch in (1, 2):
            log_values(logger, {"per_epoch": {"loss": 1 / epoch}}, epoch)
        log_values(logger, {"test": {"all": {"eer": 0.25}}})
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("per_epoch/loss")] == [(1, 1), (2, 0.5)]
    assert [event.value for event in events.Scalars("test/all/eer")] == [0.25]
