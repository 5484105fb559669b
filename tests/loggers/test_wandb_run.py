import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import pytest
import wandb

from crossface.training.loggers.factory import LoggerConfig, get_wandb_run, log_values, open_logger

RUN_ID = "abc123"


def open_wandb_logger(directory, run_config=None):
    return open_logger(LoggerConfig(kind="wandb"), directory, RUN_ID, run_config or {})


def log_tables(logger):
    chart = wandb.plot.line_series([0, 1], [[0.5, 0.75]])
    get_wandb_run(logger).log({"roc": chart, "results": wandb.Table(columns=["eer"], data=[[0.25]])})


def log_epochs(logger, epochs):
    for epoch in epochs:
        log_values(logger, {"per_epoch": {"epoch": epoch, "loss": 1 / epoch}}, 10 * epoch)


def log_attempt(directory, epochs, *, fails=False):
    """Log `epochs`, then fail or log a result. Return whether the run was offline."""
    with suppress(InterruptedError), open_wandb_logger(directory) as logger:
        is_offline = get_wandb_run(logger).offline
        log_epochs(logger, epochs)
        if fails:
            raise InterruptedError
        log_values(logger, {"result": {"eer": 0.25}})
    return is_offline


def run_printed_sync_command(caplog):
    command = [message for message in caplog.messages if "wandb sync" in message][-1].partition("later: ")[2]
    assert "WANDB_ERROR_REPORTING=false " in command
    script = shlex.join([sys.executable, "-P", str(Path(wandb.__file__).with_name("__main__.py"))])
    subprocess.run(command.replace(" wandb sync ", f" {script} sync "), shell=True, check=True, timeout=60)


def assert_complete_history(server, epoch_count):
    *epoch_rows, result_row = (row for row in server.get_history(RUN_ID) if "train/step_loss" not in row)
    logged = [(row["per_epoch/epoch"], row["per_epoch/loss"], row["trainer/global_step"]) for row in epoch_rows]
    assert logged == [(epoch, 1 / epoch, 10 * epoch) for epoch in range(1, epoch_count + 1)]
    assert result_row["result/eer"] == 0.25
    assert json.loads(server.get_lines(RUN_ID, "wandb-summary.json")[-1])["per_epoch/epoch"] == epoch_count


@pytest.mark.parametrize("status", [401, 503, "connection refused"])
def test_a_server_failure_falls_back_to_offline(server, status, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    server.status = status
    if status == "connection refused":
        server.shutdown()
        server.server_close()
    environment = dict(os.environ)
    assert log_attempt(tmp_path, [1, 2])
    (transaction_log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"result/eer" in transaction_log.read_bytes()
    assert "W&B cannot log online" in caplog.text
    assert dict(os.environ) == environment


def test_the_callers_run_stays_open(server, tmp_path):
    with wandb.init(dir=tmp_path, id="caller", project="own") as callers_run:
        environment = dict(os.environ)
        assert not log_attempt(tmp_path / "online", [1])
        server.status = HTTPStatus.UNAUTHORIZED
        assert log_attempt(tmp_path / "refused", [1])
        server.status = HTTPStatus.OK
        assert wandb.run is callers_run and dict(os.environ) == environment
        callers_run.log({"own_metric": 1})
    assert [row["own_metric"] for row in server.get_history("caller")] == [1]


def test_without_a_login_the_run_is_offline_with_error_reporting_disabled(server, tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    with open_wandb_logger(tmp_path) as logger:
        assert get_wandb_run(logger).offline and not wandb.env.error_reporting_enabled()
    assert "WANDB_ERROR_REPORTING" not in os.environ and not server.requests
    assert "wandb sync" in caplog.text


def test_disabled_mode_writes_and_sends_nothing(server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    log_attempt(tmp_path, [1])
    assert not list(tmp_path.rglob("*run-*")) and not server.requests


def test_an_outage_during_the_run_does_not_block_its_end(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "0.5")
    with open_wandb_logger(tmp_path) as logger:
        server.status = HTTPStatus.SERVICE_UNAVAILABLE
        log_tables(logger)
    assert "did not finish uploading in 0.5 seconds" in caplog.text


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_no_path_or_machine_name_is_sent(server, mode, tmp_path, monkeypatch, caplog):
    directory = tmp_path / "secret_directory"
    directory.mkdir()
    monkeypatch.chdir(directory)
    for arguments in (["init", "-q"], ["remote", "add", "origin", "/secret_remote"]):
        subprocess.run(["git", *arguments], check=True)
    monkeypatch.setattr(socket, "gethostname", lambda: "secret_host")
    for name in ("USER", "LOGNAME", "SLURM_JOB_NAME", "WANDB_NOTEBOOK_NAME", "WANDB_PROGRAM", "WANDB_GIT_REMOTE_URL"):
        monkeypatch.setenv(name, f"secret_{name}")
    monkeypatch.setenv("WANDB_MODE", mode)
    config = {"weights": "secret_run", "data": {"name": "manifest", "root": "secret_faces"}}
    with open_wandb_logger(directory, config) as logger:
        logger.log_hyperparams({"file": "secret_file", "width": 7})
        log_tables(logger)
    if mode == "offline":
        (transaction_log,) = directory.glob("wandb/offline-run-*/*.wandb")
        assert b"secret" not in transaction_log.read_bytes()
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.delenv("WANDB_PROGRAM")
        run_printed_sync_command(caplog)

    sent_config = server.get_config(RUN_ID)
    assert (sent_config["data"], sent_config["width"]) == ({"name": "manifest"}, 7)
    assert not {"host", "repo", "commit"} & set(server.runs[RUN_ID])
    assert server.runs[RUN_ID]["program"] == "crossface"
    (row,) = server.get_history(RUN_ID)
    assert {row[key]["path"] for key in ("roc_table", "results")} <= set(server.uploads)
    assert not {"requirements.txt", "wandb-metadata.json", "output.log"} & set(server.uploads)
    assert not any(b"createArtifact" in request for request in server.requests)  # a manifest holds local paths
    for secret in ("secret", sys.prefix, "site-packages", str(tmp_path.parent), str(Path(sys.argv[0]).resolve())):
        assert not [request for request in server.requests if secret.encode() in request]


@pytest.mark.parametrize(
    ("modes", "expected_offline"),
    [
        (("offline", "offline"), [True, True]),
        (("online", "offline"), [False, True]),
        (("offline", "online"), [True, True]),
        (("online", "online"), [False, False]),
    ],
)
def test_a_resumed_run_shows_each_epoch_once(server, modes, expected_offline, tmp_path, monkeypatch, caplog):
    directory = tmp_path / "run with spaces"
    monkeypatch.setenv("WANDB_MODE", modes[0])
    is_offline = [log_attempt(directory, [1, 2], fails=True)]
    monkeypatch.setenv("WANDB_MODE", modes[1])
    is_offline.append(log_attempt(directory, [2, 3]))  # epoch 2 was logged but not checkpointed
    assert is_offline == expected_offline
    if any(is_offline):
        monkeypatch.delenv("WANDB_MODE")
        run_printed_sync_command(caplog)
    assert_complete_history(server, 3)


def test_a_synced_run_resumes_online(server, tmp_path, monkeypatch, caplog):
    server.status = HTTPStatus.UNAUTHORIZED
    assert log_attempt(tmp_path, [1, 2], fails=True)
    server.status = HTTPStatus.OK
    run_printed_sync_command(caplog)
    assert not log_attempt(tmp_path, [2, 3])
    assert_complete_history(server, 3)


def test_epochs_that_a_kill_kept_from_uploading_are_sent_on_resume(server, tmp_path):
    log_attempt(tmp_path, [1, 2], fails=True)
    del server.files[RUN_ID, "wandb-history.jsonl"][1]
    server.files[RUN_ID, "wandb-summary.json"] = {0: json.dumps(server.get_history(RUN_ID)[0])}
    log_attempt(tmp_path, [3])
    assert_complete_history(server, 3)


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_a_killed_offline_attempt_is_logged_again(server, mode, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_MODE", "offline")
    directory = tmp_path / "killed"
    with open_wandb_logger(tmp_path / "running") as logger:
        logger.log_metrics({"train/step_loss": 2.0}, 1)
        log_epochs(logger, [1, 2])
        shutil.copytree(tmp_path / "running", directory, symlinks=True)  # the files that a kill would leave
    (metrics_file,) = directory.glob("wandb/offline-run-*/*.jsonl")
    metrics_file.write_text(metrics_file.read_text() + '[{"per_epoch/ep')
    monkeypatch.setenv("WANDB_MODE", mode)
    assert log_attempt(directory, [2, 3]) == (mode == "offline")
    if mode == "offline":
        monkeypatch.delenv("WANDB_MODE")
        run_printed_sync_command(caplog)
    assert server.get_history(RUN_ID)[0]["train/step_loss"] == 2.0
    assert_complete_history(server, 3)
