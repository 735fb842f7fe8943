"""Wrong clocks and old spans through a real server, as a Guard and an agent without one see them."""

import time

import pytest

import tripcoil
from tests.guard.support import Tools, refusal
from tests.server.agent import Agent
from tests.support.parts import eventually
from tests.support.traffic import Run, unique

HOURS = pytest.mark.parametrize("off", [-5 * 3600, 5 * 3600])


def stuck(run, times=3):
    for _ in range(times):
        run.tool("fetch", {"id": "INV-7"}, error="no such invoice")
    return run.take()


def judged(server, run, tool_calls):
    eventually(lambda: (server.session(run.session) or {}).get("tool_calls") == tool_calls)


@HOURS
def test_a_loop_on_a_wrong_clock_is_halted_and_halted_again_after_a_reset(server, off):
    run = Run(start=time.time() + off - 0.1)
    agent = Agent(server, session=run.session)
    server.export(stuck(run))
    agent.answered("block", "fetch", {"id": "INV-7"})
    server.override("reset", session=run.session)
    agent.answered("allow", "fetch", {"id": "INV-7"})
    run.clock = time.time() + off + 0.2
    time.sleep(0.3)  # for these spans to be over when they are sent, as real ones are
    server.export(stuck(run))
    agent.answered("block", "fetch", {"id": "INV-7"})


def test_a_backlog_that_ends_in_recovery_leaves_nothing_in_force(server):
    run = Run(start=time.time() - 900)
    server.export(stuck(run, 8))
    run.tool("search")
    server.export(run.take())
    judged(server, run, 9)
    assert "stop" in {command["action"] for command in server.session(run.session)["commands"]}
    Agent(server, session=run.session).answered("allow", "fetch", {"id": "INV-7"})


def test_old_spans_that_come_after_newer_ones_halt_nothing(server):
    now = Run(workflow="budgeted")
    now.tool("search", tokens=(1, 1))
    server.export(now.take())
    server.export(stuck(Run(now.session, "budgeted", time.time() - 900, **{"gen_ai.agent.name": "helper"}), 6))
    judged(server, now, 7)
    assert server.session(now.session)["commands"] == []


@HOURS
def test_a_guard_on_a_wrong_clock_obeys_the_server_and_lets_healthy_work_run(server, off, monkeypatch):
    true_time, killed = time.time, unique()
    monkeypatch.setattr(time, "time", lambda: true_time() + off)
    with tripcoil.Guard(server.control) as guard:
        tools = Tools(guard)
        with guard.session(killed):
            assert refusal(tools.fetch, unique()) is None
            kill = server.override("kill", session=killed)
            assert eventually(lambda: refusal(tools.rates, unique())).command.rule == "override.kill"
        server.override("lift", command=kill["id"])

        def runs_again():
            with guard.session(killed):
                return refusal(tools.fetch, unique()) is None

        eventually(runs_again)
        with guard.session(unique()):
            assert [tools.send_email("a@example.org") for _ in range(2)] == [{"sent": 1}] * 2
