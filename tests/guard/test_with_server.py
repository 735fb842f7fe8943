"""The Guard against a real server, on both hosts. On Kafka it reads the control topic itself."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import tripcoil
from tests.guard.support import Tools, ask_model, attempt, refusal
from tests.support.parts import eventually
from tests.support.servers import HOSTS, serving
from tripcoil.guard.engine import Engine

POLICY = """
version: guard-1
loops: {embeddings: null}
workflows:
  capped: {budgets: {tokens: 1000}, fallback: escalate}
  stepped: {budgets: {steps: 2}, fallback: escalate}
  shadowed: {mode: shadow}
  approved: {tools: {refund: {approval: required}}}
  generous: {max_r4_actions: 2}
tenants:
  thrifty: {daily_tokens: 500}
  frugal: {daily_tokens: 500}
services:
  bank: {tools: [rates], failures: 3, cooldown: 1s}
"""


@pytest.fixture(scope="module", params=HOSTS)
def server(request, tmp_path_factory):
    env = {"TRIPCOIL_AGENT_TOKEN": "agent-token-for-tests"}
    with serving(tmp_path_factory.mktemp("server"), host=request.param, policy=POLICY, env=env) as server:
        yield server


@pytest.fixture
def connect(server):
    guards = []

    def make(**options):
        with mock.patch.dict(os.environ, server.env):
            address = (
                {"server": server.kafka.url, "control": server.control} if server.kafka else {"server": server.control}
            )
            guards.append(tripcoil.Guard(**address | options))
        return guards[-1], Tools(guards[-1])

    yield make
    for guard in guards:
        guard.close()


def report(server, session, **fields):
    """As another process of the session would."""
    server.as_agent("/v1/report", {"session": session, **fields})


def test_a_kill_in_force_holds_from_the_first_call_and_a_reset_lifts_it(server, connect, session_id):
    server.override("kill", session=session_id)
    eventually(lambda: server.as_agent("/v1/check", {"session": session_id})["action"] == "stop")
    guard, tools = connect()
    with guard.session(session_id):
        assert isinstance(attempt(tools.fetch, 1), tripcoil.Stopped)
        assert guard.state == "connected"
        server.override("reset", session=session_id)
        eventually(lambda: not refusal(tools.fetch, 1))


def test_the_servers_shadow_mode_holds_for_local_rules(connect, session_id):
    guard, tools = connect()
    with guard.session(session_id, workflow="shadowed"):
        assert not any(refusal(tools.broken, 7) for _ in range(12))


def test_a_raised_budget_lets_a_stopped_turn_go_on(server, connect, session_id):
    guard, tools = connect()
    with guard.session(session_id, workflow="stepped"):
        tools.fetch(1), tools.fetch(2)
        stop = refusal(tools.fetch, 3)
        assert (stop.command.rule, stop.command.policy, stop.fallback) == ("budget.steps", "guard-1", "escalate")
        server.override("raise_budget", session=session_id, budgets={"steps": 1})
        eventually(lambda: not refusal(tools.fetch, 3))
        assert refusal(tools.fetch, 4)


def test_a_cap_counts_what_other_processes_spent(server, connect, session_id):
    report(server, session_id, workflow="capped", usage={"input_tokens": 800})
    eventually(lambda: (server.session(session_id) or {}).get("input_tokens") == 800)
    guard, _ = connect()
    with guard.session(session_id, workflow="capped") as session:
        stop = eventually(lambda: refusal(ask_model, session, tokens=0, input_tokens=300))
    assert stop.command.evidence["used"] == 1100


def test_a_tenants_daily_cap_stops_its_other_sessions(server, connect, session_id):
    guard, tools = connect()
    report(server, f"{session_id}-other", tenant="frugal", usage={"input_tokens": 600})
    with guard.session(session_id, tenant="frugal") as session:
        assert eventually(lambda: refusal(ask_model, session)).command.rule == "tenant.daily_tokens"
    with guard.session(f"{session_id}-rich", tenant="rich"):
        assert tools.fetch(1)


def test_a_write_runs_once_across_guards_and_threads(connect, session_id):
    pairs = [connect(), connect()]
    all_in_one_turn = threading.Barrier(4, timeout=30)  # in a later turn, a repeat is refused and not answered

    def send(number, wait=lambda: None):
        guard, tools = pairs[number % 2]
        with guard.session(session_id):
            wait()
            return attempt(tools.send_email, "ann")

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda number: send(number, all_in_one_turn.wait), range(4)))
    assert sum(tools.ran["send_email"] for _, tools in pairs) == 1
    assert outcomes.count({"sent": 1}) == 2  # the winner, and its twin in the same Guard
    loser = next(number for number, outcome in enumerate(outcomes) if isinstance(outcome, tripcoil.Blocked))
    assert "already committed" in str(send(loser))


def test_an_unknown_outcome_is_retried_elsewhere_only_with_its_key(connect, session_id):
    (first, tools), (second, others) = connect(), connect()
    tools.down = TimeoutError("no answer")
    with first.session(session_id):
        attempt(tools.send_email, "ann")
    with second.session(session_id):
        unkeyed = second.tool(lambda to: "sent", name="send_email", risk="R3")
        assert refusal(unkeyed, "ann").command.rule == "risk.unknown_outcome"
        assert (others.send_email("ann"), others.keys) == ({"sent": 1}, tools.keys)


def test_an_approval_covers_those_arguments_once(server, connect, session_id):
    guard, tools = connect()
    with guard.session(session_id, workflow="approved"):
        staged = refusal(tools.refund, "A-1", 30)
        assert isinstance(staged, tripcoil.Paused)
        server.override("approve", approval=staged.approval)
        assert isinstance(refusal(tools.refund, "A-1", 3000), tripcoil.Paused)
        assert tools.refund("A-1", 30) == tools.refund("A-1", 30) == {"refunded": 30}
    assert tools.ran["refund"] == 1


def test_a_waiting_call_resumes_when_it_is_approved(server, connect, session_id):
    guard, tools = connect()
    with guard.session(session_id, workflow="approved"):
        approval = refusal(tools.refund, "A-1", 30).approval
    threading.Timer(0.3, server.override, ["approve"], {"approval": approval}).start()
    with guard.session(session_id, wait=30):
        assert tools.refund("A-1", 30) == {"refunded": 30}


def test_an_outage_pauses_every_guard_until_one_probe_succeeds(server, connect, session_id):
    pairs = [connect(), connect()]
    for number in range(3):
        report(server, f"{session_id}-{number}", tool="rates", arguments={"n": number}, error="503 unavailable")
    eventually(lambda: any(each["service"] == "bank" for each in server.as_agent("/v1/commands")["commands"]))
    at_once, most, lock = [], [], threading.Lock()

    def wait_out(number):
        guard, _ = pairs[number % 2]

        @guard.tool(name="rates")
        def rates():
            with lock:
                at_once.append(number)
            threading.Event().wait(0.3)
            most.append(len(at_once))
            return "fine"

        eventually(lambda: any(each.service for each in guard._engine.active_commands.in_force(0)) or most)
        with guard.session(f"{session_id}-waits-{number}", wait=30):
            return rates()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(wait_out, range(4))) == ["fine"] * 4
    assert most[0] == 1  # nobody else began while the probe ran


def test_the_server_hears_of_a_stop_that_the_guard_drew(server, connect, session_id):
    guard, tools = connect()
    with guard.session(session_id, workflow="stepped"):
        stop = [refusal(tools.fetch, number) for number in range(3)][-1]
    guard.close()
    eventually(lambda: stop.command.id in str(server.as_operator("/v1/dead-letters")))


def test_a_wrong_token_refuses_writes_and_lets_reads_go_on(connect, session_id):
    guard, tools = connect(token="wrong")
    with guard.session(session_id):
        assert tools.fetch(1)
        assert "401" in refusal(tools.send_email, "ann").command.reason


def test_a_claim_follows_the_guards_workflow_where_the_spans_name_none(server, connect, session_id):
    report(server, session_id, workflow="some-service", usage={"input_tokens": 1})
    eventually(lambda: server.session(session_id))
    guard, tools = connect()
    with guard.session(session_id, workflow="generous"):
        assert [bool(refusal(tools.refund, order, 5)) for order in "abc"] == [False, False, True]


def test_a_kill_reaches_a_guard_whose_clock_is_hours_ahead(server, connect, session_id, monkeypatch):
    monkeypatch.setattr(Engine, "now", lambda self: time.time() + 7200)
    guard, tools = connect()
    with guard.session(session_id):
        tools.fetch(1)
        server.override("kill", session=session_id)
        assert eventually(lambda: refusal(tools.fetch, os.urandom(4).hex())).command.rule == "override.kill"


def test_the_server_knows_that_its_command_was_obeyed(server, connect, session_id):
    guard, tools = connect(local_loops=False)
    with guard.session(session_id):
        for _ in range(3):
            attempt(tools.broken, 7)
            report(server, session_id, tool="broken", arguments={"id": 7}, error="no such invoice 7")
        block = eventually(lambda: refusal(tools.broken, 7)).command
    timeline = f"/v1/timeline?session={session_id}"
    eventually(lambda: any(each["obeyed_at"] for each in server.as_operator(timeline)["commands"]))
    assert block.id in {command["id"] for command in server.session(session_id)["commands"]}


def test_with_no_exporter_the_guard_keeps_breakers_and_daily_caps_itself(server, connect, session_id):
    guard, tools = connect()
    tools.down = ConnectionError("503 unavailable")
    with guard.session(session_id, wait=30):
        for currency in ("EUR", "USD", "CHF"):
            attempt(tools.rates, currency)
    with guard.session(f"{session_id}-next", tenant="thrifty") as session:
        assert refusal(tools.rates, "EUR").command.rule == "service.breaker"
        tools.down = None
        eventually(lambda: not refusal(tools.rates, "EUR"))
        ask_model(session, tokens=600)
        assert refusal(ask_model, session).command.rule == "tenant.daily_tokens"
    server.override("reset", tenant="thrifty")
    with guard.session(f"{session_id}-last", tenant="thrifty") as session:
        eventually(lambda: not refusal(ask_model, session))


def test_the_server_tells_turns_apart_where_spans_have_no_root_or_prompt(server, connect, session_id, monkeypatch):
    provider, headers = TracerProvider(), {"Authorization": f"Bearer {server.agent_token}"}
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{server.otlp_http}/v1/traces", headers=headers)))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    unseen = trace.set_span_in_context(
        trace.NonRecordingSpan(trace.SpanContext(os.getpid(), 1, True, trace.TraceFlags(1)))
    )
    guard, _ = connect()

    def work(*subjects):
        """Only the server sees these."""
        for subject in subjects:
            told = {"operation.name": "execute_tool", "tool.name": subject, "tool.call.result": subject}
            attributes = {f"gen_ai.{key}": value for key, value in told.items()}
            provider.get_tracer("agent").start_span("tool", unseen, attributes=attributes).end()

    for subjects in [("orders", "rates"), ("stock", "prices"), ("mail", "notes")]:
        with guard.session(session_id, workflow="stepped"):
            work(*subjects)
    eventually(lambda: (server.session(session_id) or {}).get("tool_calls") == 6)
    assert server.session(session_id)["commands"] == []
    with guard.session(session_id, workflow="stepped") as session:
        work("files", "people", "places")
        assert eventually(lambda: refusal(ask_model, session, tokens=0)).command.rule == "budget.steps"
    provider.shutdown()
