"""A connected Guard's sessions on the server, with and without traces, on both hosts."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tripcoil
from tests.guard.support import Tools, attempt, refusal
from tests.support.parts import eventually
from tests.support.servers import HOSTS, serving
from tests.support.traffic import unique
from tests.telemetry.receiver import receiving
from tripcoil.guard import tracing
from tripcoil.guard.engine import Engine
from tripcoil.guard.server import reporter
from tripcoil.guard.server.client import Client

POLICY = """
loops: {embeddings: null}
workflows:
  '*': {fallback: escalate}
  capped: {budgets: {cost_usd: 1}}
users:
  'thrifty-*': {daily_cost_usd: 1}
services:
  bank: {tools: [rates], failures: 3, cooldown: 1h}
"""


@pytest.fixture(scope="module", params=HOSTS)
def server(request, tmp_path_factory):
    with receiving() as (url, posts):
        env = {"TRIPCOIL_WEBHOOK_URL": url, "TRIPCOIL_WEBHOOK_SECRET": "whsec_" + "c2VjcmV0" * 4}
        with serving(tmp_path_factory.mktemp("server"), host=request.param, policy=POLICY, env=env) as server:
            server.posts = posts
            yield server


def connect(server):
    if not server.kafka:
        return tripcoil.Guard(server.control)
    with mock.patch.dict(os.environ, server.env):
        return tripcoil.Guard(server.kafka.url, control=server.control)


@pytest.fixture
def guard(server):
    with connect(server) as guard:
        yield guard


def report_with(server, session, **expected):
    eventually(lambda: (server.session(session) or {}).items() >= expected.items())
    return server.session(session)


def halts(server, session):
    return [each for each in server.session(session)["commands"] if each["action"] in ("block", "pause", "stop")]


def alerts(server, session):
    told = [json.loads(post.body)["data"] for post in server.posts]
    return [each for each in told if each["command"]["session"] == session]


def dead_letters(server, session):
    letters = server.as_operator("/v1/dead-letters")["dead_letters"]
    return [each["command"]["id"] for each in letters if each["command"]["session"] == session]


def state(server, session):
    return server.as_operator(f"/v1/timeline?session={session}")["state"]


def spend(session, cost_usd):
    with session.model_call("gpt-4o") as call:
        call.record(input_tokens=100, output_tokens=10, cost_usd=cost_usd, tools=["fetch"])


def spend_until_stopped(session, cost_usd=0.25):
    return next(stop for _ in range(20) if (stop := refusal(spend, session, cost_usd))).command


def test_with_no_tracing_a_loop_has_its_session_its_one_trip_and_its_one_alert(server, guard):
    name, tools = unique(), Tools(guard)
    with guard.session(name, workflow="support", tenant="acme") as session:
        spend(session, 0.02)
        block = [refusal(tools.broken, "INV-7") for _ in range(4)][-1].command
    report_with(server, name, tool_calls=3, refused_calls=1, model_calls=1, cost_usd=0.02, tenant="acme")
    assert [each["id"] for each in halts(server, name)] == [block.id]
    (alert,) = eventually(lambda: alerts(server, name))
    assert (alert["command"]["id"], alert["cost_usd"]) == (block.id, 0.02)
    counted = [line for line in server.as_operator("/metrics").splitlines() if 'workflow="support"' in line]
    assert [line[-4:] for line in counted if "trips_total{" in line and '"block"' in line] == [" 1.0"] * 2


def test_a_turn_that_is_over_is_not_at_work(server, guard):
    name = unique()
    with guard.session(name):
        Tools(guard).fetch(1)
        report_with(server, name, tool_calls=1)
        assert state(server, name) == "running"
    eventually(lambda: state(server, name) == "idle")


def test_a_raise_frees_the_session_and_the_new_cap_is_a_new_incident(server, guard):
    name = unique()
    with guard.session(name, workflow="capped") as session:
        first = spend_until_stopped(session)
        eventually(lambda: dead_letters(server, name) and state(server, name) == "stopped")
        server.override("raise_budget", session=name, budgets={"cost_usd": 1})
        eventually(lambda: not refusal(spend, session, 0.25))
        eventually(lambda: state(server, name) == "running")
        second = spend_until_stopped(session)
    eventually(lambda: len(alerts(server, name)) == len(dead_letters(server, name)) == 2)
    assert [each["cost_usd"] for each in alerts(server, name)] == [1.0, 2.0]
    assert [each["id"] for each in halts(server, name)] == dead_letters(server, name)[::-1] == [first.id, second.id]


@pytest.mark.parametrize("override", [{"kind": "reset"}, {"kind": "raise_budget", "budgets": {"cost_usd": 5}}])
def test_a_call_that_passes_the_cap_is_one_stop_for_every_guard_until_an_operator_speaks(server, guard, override):
    name = unique()
    with connect(server) as first, first.session(name, workflow="capped") as session:
        spend(session, 1.5)
    (stop,) = eventually(lambda: server.session(name) and halts(server, name))
    with guard.session(name, workflow="capped") as session:
        assert refusal(spend, session, 0.25).command.rule == "budget.cost_usd"
        report_with(server, name, refused_calls=1)
        assert [each["id"] for each in halts(server, name)] == dead_letters(server, name) == [stop["id"]]
        server.override(**override, session=name)
        eventually(lambda: not refusal(spend, session, 0.25))
        eventually(lambda: state(server, name) == "running")
    assert [each["cost_usd"] for each in eventually(lambda: alerts(server, name))] == [1.5]


def test_a_write_that_was_claimed_draws_nothing_and_its_repeat_is_on_record(server, guard):
    name, tools = unique(), Tools(guard)
    with guard.session(name):
        tools.send_email("ann"), tools.send_email("bob")
        assert report_with(server, name, tool_calls=2)["commands"] == []
        attempt(tools.send_email, "ann")
        assert tools.send_email("cy")
    report_with(server, name, tool_calls=3, refused_calls=1)
    assert [each["rule"] for each in eventually(lambda: halts(server, name))] == ["risk.duplicate"]


def test_guards_that_take_turns_share_the_sessions_cap(server):
    name, paid = unique(), 0
    with connect(server) as one, connect(server) as other:
        for guard in [one, other] * 4:
            with guard.session(name, workflow="capped") as session:
                paid += not refusal(spend, session, 0.3)
            report_with(server, name, model_calls=paid)
    assert paid == 3


def test_workers_that_share_a_session_and_each_make_one_call_are_no_loop(server):
    name = unique()
    with ExitStack() as stack:
        guards = [stack.enter_context(connect(server)) for _ in range(6)]
        for guard in guards:
            stack.enter_context(guard.session(name))
        eventually(
            lambda: server.session(name) and len(server.as_operator(f"/v1/timeline?session={name}")["steps"]) == 6
        )
        for guard in guards:
            attempt(Tools(guard).broken, 7)
        assert report_with(server, name, tool_calls=6)["commands"] == []


def test_daily_caps_and_breakers_count_every_guard(server):
    user = unique("thrifty")
    for _ in range(3):
        with connect(server) as guard, guard.session(unique(), user=user) as session:
            tools = Tools(guard)
            tools.down = ConnectionError("503 unavailable")
            assert attempt(tools.rates, "EUR") is tools.down
            spend(session, 0.4)
    with connect(server) as guard:
        with guard.session(unique(), user=user) as session:
            assert eventually(lambda: refusal(spend, session, 0)).command.rule == "user.daily_cost_usd"
        with guard.session(unique()):
            assert refusal(Tools(guard).rates, "EUR").command.rule == "service.breaker"


def test_a_waived_daily_cap_stays_waived_in_a_guard_that_starts_later(server):
    server.override("reset", user=(user := unique("thrifty")))
    with connect(server) as guard, guard.session(unique(), user=user) as session:
        assert not any(refusal(spend, session, 0.6) for _ in range(4))


def test_the_user_that_the_resource_names_is_the_guards_too(server, guard, monkeypatch):
    provider = TracerProvider(resource=Resource({"enduser.id": (user := unique("thrifty"))}))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    with guard.session(unique()) as session:
        assert spend_until_stopped(session).user == user


@pytest.mark.parametrize("error", [7200, -7200])
def test_a_guard_with_a_wrong_clock_has_its_steps_and_its_stop_at_the_servers_time(server, monkeypatch, error):
    monkeypatch.setattr(Engine, "now", lambda self: time.time() + error)
    monkeypatch.setattr(tracing, "is_loaded", lambda: False)
    name = unique()
    with connect(server) as guard, guard.session(name, workflow="capped") as session:
        stop = spend_until_stopped(session)
        (listed,) = eventually(lambda: server.session(name) and halts(server, name))
        assert listed["id"] == stop.id and state(server, name) == "stopped"
    assert listed["step_time"][:13] in {time.strftime("%Y-%m-%dT%H", time.gmtime(time.time() - ago)) for ago in (0, 60)}


def test_what_is_sent_twice_counts_once(server, monkeypatch):
    fetch, name = Client.fetch, unique()
    monkeypatch.setattr(
        Client, "fetch", lambda *given: [fetch(*given) for _ in range(1 + (given[1] == "/v1/steps"))][-1]
    )
    with connect(server) as guard, guard.session(name, workflow="capped") as session:
        spend_until_stopped(session)
    report_with(server, name, model_calls=4, refused_calls=1, cost_usd=1.0)
    assert len(eventually(lambda: halts(server, name))) == 1


class Traced:
    """Holds back the spans or the Guard's steps, so that the other comes first."""

    def __init__(self, server, monkeypatch, first, is_global=True):
        self._server, self._first, self._spans = server, first, InMemorySpanExporter()
        provider, self._may_send = TracerProvider(), threading.Event()
        provider.add_span_processor(SimpleSpanProcessor(self._spans))
        if is_global:
            monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
        self.tracer, deliver = provider.get_tracer("agent"), reporter.BackgroundReporter._deliver
        monkeypatch.setattr(reporter.BackgroundReporter, "_deliver", lambda it: self._may_send.wait(60) and deliver(it))

    @contextmanager
    def span(self, operation, **told):
        attributes = {f"gen_ai.{key}": value for key, value in {"operation.name": operation, **told}.items()}
        with self.tracer.start_as_current_span(operation, attributes=attributes) as span:
            yield span

    def tool(self, function, name, id, **more):
        with self.span("execute_tool", **{"tool.name": name, "tool.call.arguments": json.dumps({"id": id})}, **more):
            return function(id)

    def model(self, session, tokens, **more):
        told = {"request.model": "gpt-4o", "usage.input_tokens": tokens, "usage.output_tokens": 10, **more}
        with session.model_call("gpt-4o") as call, self.span("chat", **told):
            call.record(input_tokens=tokens, output_tokens=10, cost_usd=0.01, tools=["fetch"])

    def deliver(self, session, **expected):
        def export():
            OTLPSpanExporter(f"{self._server.otlp_http}/v1/traces").export(self._spans.get_finished_spans())

        earlier, later = (export, self._may_send.set) if self._first == "spans" else (self._may_send.set, export)
        earlier()
        report_with(self._server, session, **expected)
        later()


@pytest.mark.parametrize("first", ["spans", "guard"])
@pytest.mark.parametrize(("named", "is_global"), [({}, True), ({"conversation.id": "other"}, True), ({}, False)])
def test_with_traces_each_call_counts_once(server, monkeypatch, first, named, is_global):
    traced, name, user = Traced(server, monkeypatch, first, is_global), unique(), unique()
    with connect(server) as guard:
        with traced.tracer.start_as_current_span("run") as root, guard.session(name, user=user) as session:
            for number in range(60):
                traced.model(session, 100 + number, **named)
                traced.tool(Tools(guard).fetch, "fetch", number, **named)
            traced.tool(str, "unguarded", 1, **named)
        traced.deliver(name, model_calls=60)
    with connect(server) as guard, guard.session(name):
        Tools(guard).fetch("last")
    report = report_with(server, name, tool_calls=62)
    assert (report["model_calls"], report["cost_usd"], report["commands"]) == (60, pytest.approx(0.6), [])
    assert server.session("other") is server.session(f"{root.context.trace_id:032x}") is None


@pytest.mark.parametrize("first", ["spans", "guard", None])
def test_one_lift_frees_an_agent_that_its_guard_stopped(server, monkeypatch, first):
    traced, name = Traced(server, monkeypatch, first), unique()
    with connect(server) as guard, guard.session(name):
        tools = Tools(guard)
        call = (lambda: traced.tool(tools.broken, "broken", 7)) if first else (lambda: tools.broken(7))
        assert any(isinstance(attempt(call), tripcoil.Stopped) for _ in range(12))
        traced._first = first or "guard"
        traced.deliver(name, tool_calls=3)
        eventually(
            lambda: any(each["obeyed_at"] for each in server.as_operator(f"/v1/timeline?session={name}")["commands"])
        )
        block, stop = halts(server, name)
        assert (block["action"], stop["action"], dead_letters(server, name)) == ("block", "stop", [stop["id"]])
        assert refusal(tools.fetch, 1)
        server.override("lift", command=stop["id"])
        eventually(lambda: not refusal(tools.fetch, 1))
        eventually(lambda: state(server, name) != "stopped")
    assert len(eventually(lambda: alerts(server, name))) == 1
    assert server.session(name)["tool_calls"] in (3, 4)


def test_a_call_outside_any_session_follows_its_trace(server, monkeypatch):
    traced, name = Traced(server, monkeypatch, "spans"), unique()
    with connect(server) as guard:
        with traced.tracer.start_as_current_span("run") as root:
            for number in range(3):
                traced.tool(Tools(guard).fetch, "fetch", number, **{"conversation.id": name})
            Tools(guard).fetch("with no span")
        traced.deliver(name, tool_calls=3)
    report_with(server, name, tool_calls=4)
    assert server.session(f"{root.context.trace_id:032x}") is None


ONE_CALL = """
import multiprocessing, sys, tripcoil
guard = tripcoil.Guard(sys.argv[1])

def work():
    try:
        with guard.session(sys.argv[2], workflow="capped") as session, session.model_call("gpt-4o") as call:
            call.record(cost_usd=0.25)
    except tripcoil.Stopped:
        print("stopped", flush=True)

work()
if "pool" in sys.argv:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(work)
if "fork" in sys.argv:
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
"""


@pytest.mark.slow
def test_ten_short_lived_processes_stop_at_the_cap(server):
    name = unique()
    command = [sys.executable, "-c", ONE_CALL, server.control, name]
    said = [subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(10)]
    assert said == [""] * 4 + ["stopped\n"] * 6
    report_with(server, name, cost_usd=1.0, model_calls=4, refused_calls=6)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["fork", "pool"])
def test_a_child_of_multiprocessing_sends_its_steps_before_it_ends(server, how):
    subprocess.run([sys.executable, "-c", ONE_CALL, server.control, name := unique(), how], check=True)
    report_with(server, name, cost_usd=0.5, model_calls=2)


@pytest.mark.parametrize(("limit", "most"), [("MAX_STEPS", 10), ("MAX_STEP_BYTES", 4000)])
def test_steps_that_cannot_be_sent_are_bounded_and_the_guard_says_so(monkeypatch, caplog, limit, most):
    monkeypatch.setattr(reporter, limit, most)
    deaf = socket.socket()
    deaf.bind(("127.0.0.1", 0))
    with deaf, tripcoil.Guard(f"http://127.0.0.1:{deaf.getsockname()[1]}") as guard, guard.session("s"):
        fetch = Tools(guard).fetch
        for number in range(100):
            fetch(number)
        assert len(guard._engine.backend._reporter._steps) <= 20
    assert caplog.text.count("the oldest are dropped") == caplog.text.count("had not reached") == 1


def test_requests_take_no_proxy_and_follow_no_redirect(monkeypatch):
    with receiving(lambda post, earlier: 307) as (url, posts), receiving() as (proxy, proxied):
        monkeypatch.setenv("HTTP_PROXY", proxy)
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert "307" in str(attempt(Client(url, "token", None).fetch, "/v1/acks", {}))
    assert ([post.path for post in posts], proxied) == (["/v1/acks"], [])
