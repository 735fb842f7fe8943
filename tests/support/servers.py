"""Runs `tripcoil serve` as a real process, and talks to it as agents and operators do."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.parts import eventually, free_port

OPERATOR_TOKEN = "operator-token-for-tests"
TRIPCOIL = [sys.executable, "-m", "tripcoil"]


def tripcoil(*arguments, env=None, **options):
    command = [*TRIPCOIL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})}, **options)


def replay(*arguments):
    """The reports of `tripcoil replay --json`, by session."""
    done = tripcoil("replay", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return {report["session"]: report for report in map(json.loads, done.stdout.splitlines())}


def request(url, body=None, token=None, headers=None):
    """The status, and the answer as JSON if it is that. A POST if there is a body."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    sent = {"Content-Type": "application/json", **({"Authorization": f"Bearer {token}"} if token else {})}
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, data, sent | (headers or {})), timeout=70)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        answer = response.read()
    is_json = "json" in response.headers.get("Content-Type", "")
    return response.status, json.loads(answer) if is_json else answer.decode()


class Server:
    """`policy` is YAML text. It keeps its ports and its data over a restart."""

    def __init__(self, folder, *arguments, policy=None, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data_dir, self.policy_file, self.log_file = (self.folder / name for name in ("data", "policy.yaml", "log"))
        grpc, http, control = (f"127.0.0.1:{free_port()}" for _ in range(3))
        self.otlp_grpc, self.otlp_http, self.control = grpc, f"http://{http}", f"http://{control}"
        self.arguments = ["--data-dir", self.data_dir, "--otlp-grpc", grpc, "--otlp-http", http, "--control", control]
        if policy is not None:
            self.policy_file.write_text(policy)
            self.arguments += ["--policy", self.policy_file]
        self.arguments += arguments
        self.env = {"TRIPCOIL_OPERATOR_TOKEN": OPERATOR_TOKEN, **(env or {})}
        self.agent_token = self.env.get("TRIPCOIL_AGENT_TOKEN")

    def start(self, wait=True):
        with self.log_file.open("a") as log:
            command = [*TRIPCOIL, "serve", *map(str, self.arguments)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **self.env})
        if wait:
            self.wait_until_ready()
        return self

    def wait_until_ready(self):
        eventually(self.ready, timeout=120)

    def ready(self):
        assert self.process.poll() is None, self.log
        try:
            return request(f"{self.control}/readyz")[0] == 200
        except OSError:
            return False

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.log_file.read_text()

    def export(self, otlp_json, signal="traces"):
        status, answer = request(f"{self.otlp_http}/v1/{signal}", otlp_json, self.agent_token)
        assert status == 200, answer
        return answer

    def as_agent(self, path, body=None):
        status, answer = request(self.control + path, body, self.agent_token)
        assert status == 200, answer
        return answer

    def as_operator(self, path, body=None):
        status, answer = request(self.control + path, body, OPERATOR_TOKEN)
        assert status == 200, answer
        return answer

    def override(self, kind, **targets):
        """With `force`, since many tests name a session before its first step."""
        fields = {"kind": kind, "reason": "a test", "ttl_seconds": 600, "force": True}
        return self.as_operator("/v1/overrides", fields | targets)

    def session(self, session):
        """Its report, or None while the server knows nothing of it."""
        status, report = request(f"{self.control}/v1/sessions/{quote(session, safe='')}", token=OPERATOR_TOKEN)
        return report if status == 200 else None


@contextmanager
def serving(folder, *arguments, host="embedded", env=None, **options):
    """A ready server with every role. On the host "kafka", `server.kafka` is its namespace on the tests' broker."""
    namespace = None
    if host == "kafka":
        from tests.support import kafka

        namespace = kafka.namespace()
        arguments, env = (*arguments, "--kafka", namespace.address), {**namespace.env, **(env or {})}
    server = Server(folder, *arguments, env=env, **options)
    server.kafka = namespace
    try:
        yield server.start()
    finally:
        server.stop()


# For `@pytest.fixture(params=HOSTS)` or `@pytest.mark.parametrize("host", HOSTS)`.
HOSTS = ["embedded", pytest.param("kafka", marks=pytest.mark.slow)]
