"""A monitor that is dead, hung, confused or restarted."""

import os
import shlex
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tripcoil
from tests.guard.support import Tools, attempt, refusal
from tests.support.parts import eventually, free_port, program
from tests.support.servers import Server, serving
from tripcoil.guard.server import client, subscriber

POLICY = "loops: {embeddings: null}"


def assert_reads_go_on_and_writes_are_refused(guard):
    tools = Tools(guard)
    with guard.session("during"):
        assert tools.fetch(1)
        assert refusal(tools.send_email, "ann").command.rule == "risk.unreachable"
        assert [refusal(tools.broken, 7) for _ in range(4)][-1].command.rule == "repeat"
    assert not tools.ran["send_email"]
    eventually(lambda: guard.state == "unreachable")


def test_a_server_that_was_never_there():
    with tripcoil.Guard(f"http://127.0.0.1:{free_port()}") as guard:
        assert_reads_go_on_and_writes_are_refused(guard)
    assert guard.state == "closed"


def test_a_broker_that_was_never_there():
    with tripcoil.Guard(f"kafka://127.0.0.1:{free_port()}") as guard:
        assert_reads_go_on_and_writes_are_refused(guard)


def test_a_server_that_never_answers(monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 0.1)
    monkeypatch.setattr(subscriber.CommandSubscriber, "start_within", 0.05)
    port = free_port()
    with socket.create_server(("127.0.0.1", port)), tripcoil.Guard(f"http://127.0.0.1:{port}") as guard:
        assert_reads_go_on_and_writes_are_refused(guard)


@pytest.mark.parametrize(("status", "answer"), [(200, b"<html>"), (200, b"{}"), (502, b"\xff")])
def test_something_else_answers(status, answer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(answer)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        with tripcoil.Guard(f"http://127.0.0.1:{other.server_port}") as guard:
            assert_reads_go_on_and_writes_are_refused(guard)
        other.shutdown()


@pytest.mark.slow
def test_a_restart_loses_no_command_and_no_settlement(tmp_path):
    with serving(tmp_path, policy=POLICY) as server, tripcoil.Guard(server.control) as guard:
        tools = Tools(guard)
        # A bound method's `self` would be part of the write, and the check below could not name it.
        crash = guard.tool(lambda: server.kill(), name="crash", risk="R3")
        server.override("kill", session="before")
        with guard.session("before"):
            eventually(lambda: refusal(tools.fetch, 1))
        with guard.session("writer"):
            crash()
        assert_reads_go_on_and_writes_are_refused(guard)
        with guard.session("before"):
            assert refusal(tools.fetch, 1)

        server.start()
        server.override("kill", session="after")
        with guard.session("after"):
            eventually(lambda: getattr(refusal(tools.fetch, 1), "command", None))
        eventually(lambda: guard.state == "connected")
        eventually(lambda: (server.session("during") or {}).get("tool_calls") == 4)
        with guard.session("during"):
            assert tools.send_email("ann")
        check = {"session": "writer", "tool": "crash", "arguments": {}, "risk": "R3"}
        eventually(lambda: "already committed" in server.as_agent("/v1/check", check)["reason"])

        server.policy_file.write_text(f"{POLICY}\nworkflows: {{'*': {{allowed_tools: []}}}}")
        with guard.session("reloaded"):
            eventually(lambda: getattr(refusal(tools.rates, os.urandom(4).hex()), "command", None))


@pytest.mark.slow
def test_a_broker_that_restarts(tmp_path):
    with serving(tmp_path, host="kafka", policy=POLICY) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.kafka.env.items():
            patch.setenv(name, value)
        with tripcoil.Guard(server.kafka.url) as guard:
            tools = Tools(guard)
            eventually(lambda: guard.state == "connected")
            with guard.session("s"):
                assert "control=" in refusal(tools.send_email, "ann").command.reason
            server.kafka.broker.kill()
            assert_reads_go_on_and_writes_are_refused(guard)
            server.kafka.broker.start()
            eventually(lambda: not isinstance(attempt(server.override, "kill", session="s"), Exception), timeout=90)
            with guard.session("s"):
                eventually(
                    lambda: guard.state == "connected" and guard._engine.active_commands.of_session("s", 0), timeout=90
                )
                assert refusal(tools.fetch, 1).command.rule == "override.kill"


FORKING = """
import os, sys, time, tripcoil
from tests.guard.support import Tools, refusal
guard = tripcoil.Guard(sys.argv[1])
tools = Tools(guard)
with guard.session("forks"):
    tools.send_email("parent")
    for _ in range(4):
        if os.fork() == 0:
            refusal(tools.send_email, "children")
            os.write(1, b"%d\\n" % (tools.ran["send_email"] - 1))
            while not isinstance(refusal(tools.fetch, os.urandom(4).hex()), tripcoil.Stopped):
                time.sleep(0.05)
            os.write(1, refusal(tools.fetch, 1).command.rule.encode() + b"\\n")
            sys.exit()
    assert [os.wait()[1] for _ in range(4)] == [0] * 4
assert guard.state == "connected"
"""


@pytest.mark.slow
def test_forked_children_follow_commands_and_write_once(tmp_path):
    with serving(tmp_path, policy="loops: {enabled: false, embeddings: null}") as server:
        with subprocess.Popen([sys.executable, "-c", FORKING, server.control], stdout=subprocess.PIPE) as parent:
            assert sum(int(parent.stdout.readline()) for _ in range(4)) == 1
            server.override("kill", session="forks")
            assert parent.stdout.read().split() == [b"override.kill"] * 4
        assert parent.returncode == 0


@pytest.mark.slow
def test_tls_is_verified(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = shlex.split("req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1")
    openssl = program("openssl", "install OpenSSL")
    subprocess.run([openssl, *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    server = Server(tmp_path, "--tls-cert", certificate, "--tls-key", key, policy=POLICY).start(wait=False)
    url = server.control.replace("http:", "https:")
    try:
        with tripcoil.Guard(url, tls=ssl.create_default_context(cafile=certificate)) as guard:
            eventually(lambda: guard.state == "connected", timeout=120)
            with guard.session("s"):
                assert Tools(guard).send_email("ann")
        with tripcoil.Guard(url) as distrustful:
            assert_reads_go_on_and_writes_are_refused(distrustful)
    finally:
        server.stop()
