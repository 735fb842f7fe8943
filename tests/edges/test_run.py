"""`tripcoil run` with real processes, a real exporter and a real server."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.edges.relay import Relay
from tests.edges.scripts import actions
from tests.support.parts import eventually
from tests.support.servers import TRIPCOIL, tripcoil
from tests.support.traffic import unique
from tripcoil.cli.supervisor import HUNG, IGNORED_STOP, environment

PROCESS = Path(__file__).with_name("process.py")
URL = "http://monitor:4319"


@contextmanager
def running(server, behaviour, *options, url=None):
    session = unique()
    options = [
        "--url",
        url or server.control,
        "--otlp",
        server.otlp_http,
        "--grace",
        "0.5s",
        "--kill-after",
        "0.2s",
        *options,
    ]
    command = [*TRIPCOIL, "run", *options, "--", sys.executable, PROCESS, behaviour, session]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, session
        finally:
            process.terminate()


def test_a_process_that_ignores_a_stop_is_ended_with_its_orphans(server):
    with running(server, "deaf") as (process, _):
        orphan, said = process.communicate(timeout=60)
    assert process.returncode == IGNORED_STOP
    assert "after a stop (repeat: fetch(" in said
    assert not psutil.pid_exists(int(orphan))


@pytest.mark.slow
@pytest.mark.parametrize("behaviour", ["loses a helper", "moves on", "rests"])
def test_a_process_that_obeyed_is_left_alone(server, behaviour):
    with running(server, behaviour) as (process, session):
        assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 0
    assert "stop" in actions(server.session(session))


@pytest.mark.slow
def test_an_operators_kill_ends_a_process_that_hangs(server):
    with running(server, "hangs") as (process, session):
        eventually(lambda: server.session(session))
        server.override("kill", session=session)
        assert process.wait(50) == HUNG


@pytest.mark.slow
@pytest.mark.parametrize("options", [("--workflow", "timed"), ("--silence", "1s")])
def test_a_time_limit_ends_a_process_that_hangs(server, options):
    with running(server, "hangs", *options) as (process, _):
        assert process.wait(50) == HUNG


@pytest.mark.slow
def test_a_healthy_run_outlives_the_server(server):
    with Relay(server.control) as relay, running(server, "healthy", url=relay.url) as (process, session):
        eventually(lambda: server.session(session))
        relay.cut()
        _, said = process.communicate(timeout=60)
    assert (process.returncode, said.count("unwatched")) == (0, 1)
    assert (server.session(session)["tool_calls"], server.session(session)["commands"]) == (40, [])


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 7"], 7),
        (["--", "sh", "-c", "kill -9 $$"], 137),
        (["no-such-program"], 127),
        ([__file__], 126),
    ],
)
def test_the_exit_status_is_a_shells(server, command, status):
    assert tripcoil("run", "--url", server.control, *command).returncode == status


def test_a_signal_is_passed_on(server):
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen(
        [*TRIPCOIL, "run", "--url", server.control, "sh", "-c", script], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 9


def test_in_a_terminal_it_can_read_and_hears_ctrl_c_once(server):
    script = "trap 'echo interrupted' INT; echo ready; read first; read second; echo \"got $second\""
    ours, theirs = pty.openpty()
    command = [*TRIPCOIL, "run", "--url", server.control, "sh", "-c", script]
    with (
        subprocess.Popen(command, preexec_fn=lambda: os.login_tty(theirs)) as process,
        open(ours, "r+b", 0) as terminal,
    ):
        assert b"ready" in terminal.readline()
        terminal.write(b"\x03")
        assert b"interrupted" in terminal.readline()
        terminal.write(b"yes\nyes\n")
        assert [terminal.readline().strip() for _ in range(3)] == [b"yes", b"yes", b"got yes"]
        assert process.wait(30) == 0
    os.close(theirs)


def test_the_exporter_is_pointed_at_the_server_with_the_agents_token_alone():
    env = environment({"TRIPCOIL_AGENT_TOKEN": "a b", "TRIPCOIL_OPERATOR_TOKEN": "secret"}, "r1", URL, None, "a,b")
    assert env["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://monitor:4318"
    assert env["OTEL_EXPORTER_OTLP_HEADERS"] == "authorization=Bearer%20a%20b"
    assert env["OTEL_RESOURCE_ATTRIBUTES"] == "tripcoil.run=r1,tripcoil.workflow=a%2Cb"
    assert "secret" not in env.values()
    grpc = environment({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "r1", URL, None, None)
    assert grpc["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://monitor:4317"


@pytest.mark.parametrize("endpoint", ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"])
def test_the_users_settings_stay_and_their_backend_gets_no_token(endpoint):
    own = {endpoint: "https://vendor", "OTEL_BSP_SCHEDULE_DELAY": "9", "TRIPCOIL_AGENT_TOKEN": "t"}
    env = environment(own | {"OTEL_RESOURCE_ATTRIBUTES": "team=a,tripcoil.run=outer"}, "r1", URL, None, None)
    assert own.items() <= env.items()
    assert env["OTEL_RESOURCE_ATTRIBUTES"] == "team=a,tripcoil.run=r1"
    assert "OTEL_EXPORTER_OTLP_HEADERS" not in env
