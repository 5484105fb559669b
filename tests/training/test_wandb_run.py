import gzip
import json
import logging
import os
import shlex
import socket
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb

from crossface.training.loggers import wandb_run
from crossface.training.loggers.factory import LoggerConfig, get_wandb_run, log_values, open_logger
from crossface.training.loggers.wandb_history import find_transaction_logs, read_epoch_rows, read_records

RUN_ID = "abc123"


class WandbServer(ThreadingHTTPServer):
    """A mock on loopback that records each request, and stores each run's files by filestream offset."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = HTTPStatus.OK
        self.requests = []  # the request line, headers and decompressed body of each
        self.runs = {}
        self.files = defaultdict(dict)  # (run ID, file name) -> offset -> line

    def get_lines(self, run_id, file_name):
        return [line for _, line in sorted(self.files[run_id, file_name].items())]

    def get_history(self, run_id):
        return [json.loads(line) for line in self.get_lines(run_id, "wandb-history.jsonl")]

    def store_stream(self, run_id, payload):
        for file_name, chunk in payload.get("files", {}).items():
            self.files[run_id, file_name].update(enumerate(chunk["content"], chunk["offset"]))
        return {"exitcode": None, "limits": {}}

    def resolve_query(self, query, variables):
        run_id = variables.get("name")
        if "upsertBucket" in query:
            run_id = run_id or variables["id"]
            self.runs.setdefault(run_id, {}).update({key: value for key, value in variables.items() if value})
            project = {"name": "crossface", "entity": {"name": "team"}}
            return {"upsertBucket": {"bucket": {"id": run_id, "name": run_id, "project": project}, "inserted": True}}
        if "RunResumeStatus" in query:
            return {"model": {"bucket": self.get_resume_status(run_id) if run_id in self.runs else None}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
        return {
            "project": None,
            "viewer": {"id": "1", "entity": "team", "username": "member"},
            "serverInfo": {"features": []},
        }

    def get_resume_status(self, run_id):
        history = self.get_lines(run_id, "wandb-history.jsonl")
        return {
            "id": run_id,
            "name": run_id,
            "config": self.runs[run_id].get("config", "{}"),
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": (self.get_lines(run_id, "wandb-summary.json") or ["{}"])[-1],
            "historyLineCount": len(history),
            "historyTail": json.dumps(history[-1:]),
            "eventsLineCount": len(self.get_lines(run_id, "wandb-events.jsonl")),
            "eventsTail": "[]",
            "logLineCount": 0,
        }


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.requests.append(f"{self.requestline}\n{self.headers}".encode() + body)
        # The caller's run uploads in the background, and one refused request would end its filestream.
        status = HTTPStatus.OK if "/caller/" in self.path else self.server.status
        response = {}
        if status == HTTPStatus.OK and self.path.endswith("/graphql"):
            payload = json.loads(body)
            response = {"data": self.server.resolve_query(payload["query"], payload.get("variables") or {})}
        elif status == HTTPStatus.OK and self.path.endswith("/file_stream"):
            response = self.server.store_stream(self.path.split("/")[-2], json.loads(body))
        content = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST  # noqa: N815

    def log_message(self, *arguments):
        """Keep the access log out of stderr."""


@pytest.fixture
def server(monkeypatch, caplog):
    """Point W&B at the mock, with a made-up login."""
    wandb.teardown()  # a session reads the environment only once
    caplog.set_level(logging.INFO, "crossface")
    with WandbServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        yield server
        wandb.teardown()
        server.shutdown()


def open_wandb_logger(directory, run_config=None):
    return open_logger(LoggerConfig(kind="wandb"), directory, RUN_ID, run_config or {})


def log_tables(logger):
    chart = wandb.plot.line_series([0, 1], [[0.5, 0.75]])
    get_wandb_run(logger).log({"roc": chart, "results": wandb.Table(columns=["eer"], data=[[0.25]])})


def log_attempt(directory, epochs, *, fails=False):
    """Log `epochs`, then fail or log a result. Return whether the run was offline."""
    with suppress(InterruptedError), open_wandb_logger(directory) as logger:
        is_offline = get_wandb_run(logger).offline
        for epoch in epochs:
            log_values(logger, {"per_epoch": {"epoch": epoch, "loss": 1 / epoch}}, 10 * epoch)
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
    *epoch_rows, result_row = server.get_history(RUN_ID)
    logged = [(row["per_epoch/epoch"], row["per_epoch/loss"], row["trainer/global_step"]) for row in epoch_rows]
    assert logged == [(epoch, 1 / epoch, 10 * epoch) for epoch in range(1, epoch_count + 1)]
    assert result_row["result/eer"] == 0.25
    assert json.loads(server.get_lines(RUN_ID, "wandb-summary.json")[-1])["per_epoch/epoch"] == epoch_count


@pytest.mark.parametrize("status", [401, 403, 503, "connection refused"])
def test_a_server_failure_falls_back_to_offline(server, status, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(wandb_run, "INIT_TIMEOUT_SECONDS", 1.0)
    server.status = status
    if status == "connection refused":
        server.shutdown()
        server.server_close()
    environment = dict(os.environ)
    assert log_attempt(tmp_path, [1, 2])
    assert list(read_epoch_rows(list(tmp_path.glob("wandb/offline-run-*/*.wandb")))) == [1, 2]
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


def test_without_a_login_the_run_is_offline_with_error_reporting_disabled(server, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    with open_wandb_logger(tmp_path) as logger:
        assert get_wandb_run(logger).offline and not wandb.env.error_reporting_enabled()
    assert "WANDB_ERROR_REPORTING" not in os.environ and not server.requests


def test_disabled_mode_writes_and_sends_nothing(server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    log_attempt(tmp_path, [1])
    assert not find_transaction_logs(tmp_path, RUN_ID) and not server.requests


def test_an_outage_during_the_run_does_not_block_its_end(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(wandb_run, "FINISH_TIMEOUT_SECONDS", 0.5)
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
        (transaction_log,) = find_transaction_logs(directory, RUN_ID)
        records = list(read_records(transaction_log))
        assert records and not any(b"secret" in record.SerializeToString() for record in records)
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.delenv("WANDB_PROGRAM")
        run_printed_sync_command(caplog)

    sent_config = json.loads(server.runs[RUN_ID]["config"])
    assert (sent_config["data"]["value"], sent_config["width"]["value"]) == ({"name": "manifest"}, 7)
    assert not {"host", "repo", "commit"} & set(server.runs[RUN_ID])
    assert server.runs[RUN_ID]["program"] == "crossface"
    (row,) = server.get_history(RUN_ID)
    for key in ("roc_table", "results"):
        assert any(request.startswith(f"PUT /upload/{row[key]['path']} ".encode()) for request in server.requests)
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


def test_an_epoch_that_a_kill_truncated_is_logged_again(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_MODE", "offline")
    log_attempt(tmp_path, range(1, 301), fails=True)  # more than one block of the transaction log
    (transaction_log,) = find_transaction_logs(tmp_path, RUN_ID)
    data = transaction_log.read_bytes()
    transaction_log.write_bytes(data[: data.rindex(b"per_epoch/loss")])
    log_attempt(tmp_path, [300], fails=True)
    (second_log,) = set(find_transaction_logs(tmp_path, RUN_ID)) - {transaction_log}
    second_log.write_bytes(b"")  # killed before the first flush
    log_attempt(tmp_path, [300, 301])
    monkeypatch.delenv("WANDB_MODE")
    run_printed_sync_command(caplog)
    assert_complete_history(server, 301)
