"""The list of commands, and what those that call a server say when it is not the one they need."""

import pkgutil
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from tests.support.cli import cli
from tests.support.parts import ROOT, free_port
from tripcoil.cli import commands
from tripcoil.cli.app import COMMANDS, QUERIES

TOKEN = {"TRIPCOIL_OPERATOR_TOKEN": "a-secret"}
NO_APPROVALS = b'HTTP/1.0 200 OK\r\n\r\n{"approvals": []}'


@contextmanager
def answering(answer):
    """Yields its URL and the requests that it got."""
    requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            self.wfile.write(answer)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", requests
        finally:
            server.shutdown()


def test_every_command_is_listed():
    modules = {each.name.replace("_", "-") for each in pkgutil.iter_modules(commands.__path__)}
    assert {name for group in COMMANDS.values() for name in group} == modules - {"queries"} | QUERIES | {"hook"}


@pytest.mark.parametrize("words", ["--help", "--version", "policy check examples/policies/support.yaml"])
def test_a_quick_question_loads_no_server(words):
    command = [sys.executable, "-X", "importtime", "-m", "tripcoil", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout and "typer" in imported and not imported & {"aiohttp", "numpy", "sqlite3"}


@pytest.mark.parametrize(
    "answer",
    [b"\0\0\x12\x04 as gRPC greets", b"HTTP/1.0 200 OK\r\n\r\n<html>", b"HTTP/1.0 404 Not Found\r\n\r\n"],
    ids=["grpc", "a web page", "otlp"],
)
def test_a_wrong_port_gets_a_sentence(answer):
    with answering(answer) as (url, _):
        done = cli("approvals", "--url", url, env=TOKEN)
    assert done.exit_code == 2 and "is it tripcoil's control address?" in done.stderr


def test_a_token_that_cannot_be_used_gets_a_sentence_that_does_not_quote_it(tmp_path):
    (tmp_path / "a file").touch()
    unreadable = cli("approvals", "--data-dir", tmp_path / "a file", env={"TRIPCOIL_OPERATOR_TOKEN": None})
    broken = cli("approvals", "--url", f"http://127.0.0.1:{free_port()}", env={"TRIPCOIL_OPERATOR_TOKEN": "a\nsecret"})
    assert (unreadable.exit_code, "Not a directory" in unreadable.stderr) == (2, True)
    assert (broken.exit_code, "one line" in broken.stderr, "secret" in broken.stderr) == (2, True, False)


def test_a_local_server_is_asked_without_the_proxy():
    with answering(NO_APPROVALS) as (url, requests), answering(NO_APPROVALS) as (proxy, proxied):
        cli("approvals", "--url", url, env=TOKEN | {"http_proxy": proxy, "no_proxy": None, "NO_PROXY": None})
    assert (len(requests), proxied) == (1, [])


def test_the_token_does_not_follow_a_redirect():
    with answering(NO_APPROVALS) as (elsewhere, followed):
        redirect = f"HTTP/1.0 302 Found\r\nLocation: {elsewhere}/\r\n\r\n".encode()
        with answering(redirect) as (url, requests):
            cli("approvals", "--url", url, env=TOKEN)
    assert "a-secret" in requests[0] and "a-secret" not in followed[0]
