import gzip
import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import wandb


class WandbServer(ThreadingHTTPServer):
    """A mock on loopback that records each request, and stores each run's files by filestream offset."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = HTTPStatus.OK
        self.requests = []  # the request line, headers and decompressed body of each
        self.runs = {}
        self.exit_codes = {}
        self.uploads = {}  # file name -> content
        self.files = defaultdict(dict)  # (run ID, file name) -> offset -> line

    def get_lines(self, run_id, file_name):
        return [line for _, line in sorted(self.files[run_id, file_name].items())]

    def get_history(self, run_id):
        return [json.loads(line) for line in self.get_lines(run_id, "wandb-history.jsonl")]

    def get_config(self, run_id):
        return {key: entry["value"] for key, entry in json.loads(self.runs[run_id]["config"]).items()}

    def store_stream(self, run_id, payload):
        for file_name, chunk in payload.get("files", {}).items():
            self.files[run_id, file_name].update(enumerate(chunk["content"], chunk["offset"]))
        if "exitcode" in payload:
            self.exit_codes[run_id] = payload["exitcode"]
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
        elif self.command == "PUT":
            self.server.uploads[self.path.removeprefix("/upload/")] = body
        content = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST  # noqa: N815

    def log_message(self, *arguments):
        """Keep the access log out of stderr."""


@pytest.fixture(scope="session")
def open_server():
    """Returns a context manager that points W&B at a new mock, with a made-up login."""

    @contextmanager
    def open_server():
        wandb.teardown()  # a session reads the environment only once
        with WandbServer() as server, pytest.MonkeyPatch.context() as patch:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            patch.setenv("WANDB_MODE", "online")
            patch.setenv("WANDB_BASE_URL", server.url)
            patch.setenv("WANDB_API_KEY", "a" * 40)
            patch.setenv("WANDB_ERROR_REPORTING", "false")
            try:
                yield server
            finally:
                wandb.teardown()
                server.shutdown()

    return open_server


@pytest.fixture
def server(open_server, monkeypatch, caplog):
    caplog.set_level("INFO", "crossface")
    with open_server() as server:
        yield server
        monkeypatch.undo()  # the test's changes to the environment, before those of `open_server`
