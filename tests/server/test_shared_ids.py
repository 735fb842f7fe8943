"""Users and services that share a session id are kept apart, and one id is one session through every door."""

import io
import itertools
import json
import os
import sys
from unittest import mock

import pytest

import tripcoil
from tests.guard.support import Tools, ask_model, refusal
from tests.support.parts import eventually
from tests.support.servers import HOSTS, serving
from tests.support.traffic import Run, unique
from tripcoil import hook
from tripcoil.hook import events

POLICY = """
loops: {embeddings: null}
workflows: {'*': {budgets: {tokens: 1000}, fallback: escalate}}
users: {thrifty: {daily_tokens: 200}}
"""
_numbers = itertools.count(17)


@pytest.fixture(scope="module", params=HOSTS)
def server(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("shared"), host=request.param, policy=POLICY) as server:
        yield server


@pytest.fixture
def guard(server):
    with mock.patch.dict(os.environ, server.env):
        guard = (
            tripcoil.Guard(server.kafka.url, control=server.control) if server.kafka else tripcoil.Guard(server.control)
        )
    with guard:
        yield guard


@pytest.fixture
def hook_refuses(server, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(events, "TIMEOUT", 30)

    def ask(session, workflow):
        event = {"session_id": session, "hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {}}
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(event).encode())))
        hook.main(["claude-code", f"--url={server.control}", "--workflow", workflow])
        return "deny" in capsys.readouterr().out

    return ask


def export(server, session, name, workflow="agent", user=None):
    """One call, once it is judged under this name."""
    run = Run(session, workflow, **({"user.id": user} if user else {}))
    run.tool("read")
    server.export(run.take())
    return eventually(lambda: (report := server.session(name)) and report["tool_calls"] and report)


def check(server, session, **names):
    return server.as_agent("/v1/check", {"session": session, "tool": "read", **names})["action"]


def is_stopped(guard, session, **names):
    with guard.session(session, **names):
        return isinstance(refusal(Tools(guard).fetch, unique()), tripcoil.Stopped)


def findings(server):
    return {
        (each["service"], finding["code"]) for each in server.as_operator("/v1/doctor") for finding in each["findings"]
    }


@pytest.mark.parametrize("session", ["default", "0b9e6a52-41c7-4f0e-9d3a-7c51e8b2f604"])
def test_sixty_users_under_one_id_each_have_their_own_spend_and_loops(server, session):
    for user in range(60):
        run = Run(session, "chat", **{"user.id": f"u{user}"})
        run.tool("search", {"q": "opening hours"}, result="9 to 5")
        server.export(run.take())
    for user in range(60):
        name = f"{session}~user:u{user}" if user else session
        report = eventually(lambda name=name: (report := server.session(name)) and report["tool_calls"] and report)
        assert (report["user"], report["input_tokens"], report["commands"]) == (f"u{user}", 100, [])
    assert ("chat", "shared_session_id") in findings(server)


def test_a_daily_cap_counts_its_own_user(server):
    session = str(next(_numbers))
    for user in ["ann", "thrifty", "thrifty"]:
        server.as_agent("/v1/report", {"session": session, "user": user, "usage": {"input_tokens": 150}})
    eventually(lambda: check(server, session, user="thrifty") == "stop")
    assert check(server, session, user="ann") == "allow"


@pytest.mark.parametrize("label", ["user", "workflow"])
@pytest.mark.parametrize("killed", ["ann", "bob"])
def test_a_kill_and_its_reset_reach_one_agent_whoever_met_whom_first(server, guard, hook_refuses, label, killed):
    session = str(next(_numbers))
    names = {"ann": session, "bob": f"{session}~{label}:bob"}
    for who, name in names.items():
        export(server, session, name, **{label: who})
    assert not any(is_stopped(guard, session, **{label: who}) for who in ("bob", "ann"))
    server.override("kill", session=names[killed], force=False)
    eventually(lambda: is_stopped(guard, session, **{label: killed}))
    for who in names:
        assert is_stopped(guard, session, **{label: who}) == (who == killed)
        assert (check(server, session, **{label: who}) == "stop") == (who == killed)
        assert label == "user" or hook_refuses(session, who) == (who == killed)
    assert not is_stopped(guard, session, user="cy") or label == "workflow"
    server.override("reset", session=names[killed])
    eventually(lambda: not is_stopped(guard, session, **{label: killed}))


def test_one_services_own_stop_does_not_reach_another(server, guard):
    session = str(next(_numbers))
    export(server, session, session, "shop")
    export(server, session, f"{session}~workflow:bank", "bank")
    run = Run(session, "shop")
    run.model(tokens=(5000, 0))
    server.export(run.take())
    eventually(lambda: is_stopped(guard, session, workflow="shop"))
    assert not is_stopped(guard, session, workflow="bank")
    assert ("bank", "session_id_collision") in findings(server)


def test_a_guard_gets_its_own_users_totals_writes_and_disabled_tools(server, guard):
    session, tools = str(next(_numbers)), Tools(guard)
    for user, tokens in [("ann", 1), ("bob", 900)]:
        server.as_agent("/v1/report", {"session": session, "user": user, "usage": {"input_tokens": tokens}})
    server.override("disable", tool="fetch", session=session)
    for user, name in [("bob", f"{session}~user:bob"), ("ann", session)]:
        with guard.session(session, user=user) as turn:
            assert tools.send_email("eve") == {"sent": 1 if user == "bob" else 2}
            assert bool(refusal(tools.fetch, 1)) == (user == "ann")
            assert bool(refusal(ask_model, turn, input_tokens=300)) == (user == "bob")
        (write,) = server.as_operator(f"/v1/writes?session={name}")["writes"]
        assert write["claim"]["user"] == user


@pytest.mark.parametrize("link", ["trace", "workflow", "random id"])
def test_one_conversation_across_services_is_under_one_cap(server, guard, link):
    session = unique() + unique() if link == "random id" else str(next(_numbers))
    run = Run(session, "front", **({"tripcoil.workflow": "support"} if link == "workflow" else {}))
    for service in ("front", "back"):
        run.workflow = service
        if link != "trace":
            run.turn("Go on.")
        run.model(tokens=(600, 0))
        server.export(run.take())
    eventually(lambda: is_stopped(guard, session, workflow="support" if link == "workflow" else "back"))
    eventually(lambda: (report := server.session(session)) and report["input_tokens"] == 1200)


@pytest.mark.parametrize("given", ["x" * 201, "y" * 512, "z" * 3000, "会話 ü/1?#" * 40, " padded\t", 4711])
def test_an_id_is_one_session_through_every_door(server, guard, hook_refuses, given):
    export(server, given, str(given))
    server.override("kill", session=given, force=False)
    eventually(lambda: is_stopped(guard, given))
    assert check(server, given) == "stop"
    assert hook_refuses(given, "agent")


def test_a_user_who_is_named_only_on_the_root_span_has_its_calls(server):
    session = str(next(_numbers))
    for user in ("ann", "bob"):
        run = Run(session)
        run.tool("read")
        request = run.take()
        spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
        named = [{"key": "enduser.id", "value": {"stringValue": user}}]
        root = {"name": "POST /chat", "spanId": spans[-1]["parentSpanId"], "parentSpanId": "", "attributes": named}
        spans.append(spans[-1] | root)
        server.export(request)
    eventually(lambda: (report := server.session(f"{session}~user:bob")) and report["tool_calls"] == 1)
    assert server.session(session)["tool_calls"] == 1


@pytest.mark.parametrize("door", ["check", "guard", "guard alone"])
def test_two_services_with_one_id_share_no_write_key_or_r4_count(server, guard, door):
    session, keys = str(next(_numbers)), []
    guard = tripcoil.Guard() if door == "guard alone" else guard

    @guard.tool(risk="R4")
    def refund(order):
        keys.append(tripcoil.idempotency_key())

    def runs(workflow, order):
        before, call = len(keys), {"session": session, "workflow": workflow, "tool": "refund", "risk": "R4"}
        if door != "check":
            with guard.session(session, workflow=workflow):
                refusal(refund, order)
        elif key := server.as_agent("/v1/check", call | {"arguments": {"order": order}}).get("idempotency_key"):
            keys.append(key)
            server.as_agent("/v1/report", call | {"arguments": {"order": order}, "result": "done"})
        return len(keys) > before

    assert [runs(workflow, "A") for workflow in ("shop", "bank", "shop", "bank")] == [True, True, False, False]
    assert len(set(keys)) == 2
    name, raised = f"{session}~workflow:bank", {"budgets": {"r4_actions": 1}}
    if door == "guard alone":
        guard.override("raise_budget", session=name, **raised)
    else:
        eventually(lambda: server.session(name))
        (write,) = server.as_operator(f"/v1/writes?session={name}")["writes"]
        assert (write["claim"]["key"], write["state"]) == (keys[1], "committed")
        server.override("raise_budget", session=name, **raised)
    assert [runs("shop", "B"), runs("bank", "B")] == [False, True]
