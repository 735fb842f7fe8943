"""Bad input through the whole server, which has a cap on its memory and its CPU time."""

import gzip
import json
import resource
import socket
import sqlite3
from contextlib import ExitStack
from urllib.parse import quote, urlencode, urlsplit

import grpc
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.kafka.cluster import export
from tests.otlp import requests
from tests.otlp.conftest import METHODS
from tests.server.agent import Agent
from tests.support import flood
from tests.support.guard_steps import STOP, record, upload
from tests.support.parts import eventually
from tests.support.servers import HOSTS, OPERATOR_TOKEN, request, serving
from tests.support.traffic import Run, unique, words
from tripcoil.collector.otlp.body import Limits
from tripcoil.detectors.step import Kind
from tripcoil.streams.kafka.formats import MAX_VALUE
from tripcoil.streams.kafka.topics import CHANGELOGS, CONTROL, DECISIONS, HISTORY, SET_ASIDE
from tripcoil.streams.store.compression import decompressed

POLICY = """
loops: {embeddings: null}
workflows: {"*": {tools: {refund: {risk: R4}, mail: {approval: required}}}}
tenants: {"*": {daily_cost_usd: 100}}
services: {bank: {tools: [fetch]}}
"""
MORE_MEMORY, MORE_CPU_SECONDS = 1 << 30, 60
AWKWARD = ["\0", "a\0b", "\ud800", "\x1b[2J\r\n", "'\"\\", "%s {} [/b]", "\u202e\U0010ffff", "../..", "x" * 5000]

pytestmark = pytest.mark.slow
fuzz = settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))


def cap(server):
    if hasattr(resource, "prlimit"):
        process = psutil.Process(server.process.pid)
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (process.memory_info().data + MORE_MEMORY,) * 2)
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (int(process.cpu_times().user) + MORE_CPU_SECONDS,) * 2)


def assert_still_works(server):
    """Good input is judged, and every page opens."""
    run = Run()
    for _ in range(3):
        run.tool("read", {"id": 1}, error="no such file")
    server.export(run.take())
    eventually(lambda: (server.session(run.session) or {}).get("commands"))
    for page in ("sessions", "trips", "spend", "spend.csv", "labels.csv", "approvals", "audit", "dead-letters"):
        server.as_operator(f"/v1/{page}")
    assert "\0" not in server.as_agent("/metrics")


@pytest.fixture(scope="module", params=HOSTS)
def capped(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("capped"), host=request.param, policy=POLICY) as server:
        cap(server)
        yield server


@pytest.fixture
def server(capped):
    """After each test it still works, and nothing has gone wrong inside."""
    logged = len(capped.log)
    yield capped
    assert_still_works(capped)
    assert [each for each in ("Traceback", "ERROR", "\x1b", "\0") if each in capped.log[logged:]] == [], capped.log


def judged(server, session, tool_calls):
    return eventually(lambda: (report := server.session(session)) and report["tool_calls"] == tool_calls and report)


def test_a_body_at_the_limit_one_byte_more_and_a_bomb(server):
    limit = Limits().request_bytes
    body = requests.of_size(limit)
    assert export(server, body) == 200
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}
    for refused in (gzip.compress(body + b"\0", 1), gzip.compress(bytes(10 << 20)) * 1000):
        assert request(f"{server.otlp_http}/v1/traces", refused, headers=headers)[0] == 413


def test_on_grpc_a_byte_too_many_is_refused_however_well_it_compresses(server):
    with grpc.insecure_channel(server.otlp_grpc) as channel, pytest.raises(grpc.RpcError) as refused:
        channel.unary_unary(METHODS["traces"])(bytes(Limits().request_bytes + 1), compression=grpc.Compression.Gzip)
    assert refused.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_span_without_ids_is_rejected_alone(server):
    run = Run()
    for _ in range(3):
        run.tool("read")
    body = run.take()
    spans = body["resourceSpans"][0]["scopeSpans"][0]["spans"]
    del spans[0]["traceId"], spans[2]["spanId"]
    assert int(server.export(body)["partialSuccess"]["rejectedSpans"]) == 2
    judged(server, run.session, 3)


def test_invalid_utf8_costs_only_the_character(server):
    run = Run()
    run.tool("read@", {"path@": "@"}, result="@")
    server.export(json.dumps(run.take()).encode().replace(b"@", b"\xff"))
    judged(server, run.session, 1)
    assert export(server, flood.turn(1).replace(b"fetch", b"fe\xff\xc0h")) == 200
    judged(server, flood.name(1), 1)


@pytest.mark.parametrize(
    "bad",
    [
        {"kind": Kind.MOVED},
        {"kind": Kind.TOOL},
        {"cost_usd": -1.0},
        {"input_tokens": 2**70},
        {"end": 1e300},
        {"risk": 9},
        {"user": "u" * 513},
        {"template": "t" * 70_000},
        {"command": STOP | {"scope": "all"}},
        {"command": STOP | {"rule": "override.kill"}},
        {"command": STOP | {"releases": "another"}},
        {"command": STOP | {"evidence": {"used": "much"}}},
    ],
    ids=lambda bad: str(bad)[:20],
)
def test_a_guards_bad_record_is_refused_and_costs_no_other(server, bad):
    session = unique()
    status, answer = request(f"{server.control}/v1/steps", upload(record(session, **bad), record(session)))
    assert (status, answer["error"][:24]) == (400, "a record cannot be read:")
    report = eventually(lambda: server.session(session))
    assert (report["model_calls"], report["commands"]) == (1, [])


@pytest.mark.parametrize("depth", [100, 5000, 200_000])
def test_deep_attributes_and_arguments_cost_only_the_deep_part(server, depth):
    run = Run(deep="@")
    run.tool("read", "#")
    attribute = '{"arrayValue": {"values": [' * depth + "]}}" * depth
    body = json.dumps(run.take()).replace('{"stringValue": "@"}', attribute)
    server.export(body.replace(r"\"#\"", "[" * depth + "]" * depth).encode())
    judged(server, run.session, 1)


def test_senders_that_stall_keep_nobody_out(server):
    head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9000000\r\n\r\n{"
    with ExitStack() as stalled:
        for url, path in [(server.otlp_http, b"/v1/traces"), (server.control, b"/v1/report")] * 100:
            address = urlsplit(url)
            stalled.enter_context(socket.create_connection((address.hostname, address.port))).sendall(head % path)
        agent = Agent(server)
        agent.report("read", {})
        assert export(server, flood.turn(2)) == 200
        judged(server, flood.name(2), 1)


def test_poison_on_the_topics_of_a_running_server_is_set_aside(tmp_path):
    def set_aside():
        return {record.key.split()[0].decode() for record in server.kafka.read(SET_ASIDE)}

    with serving(tmp_path, host="kafka", policy=POLICY) as server:
        cap(server)
        names = [*CHANGELOGS, CONTROL, DECISIONS, HISTORY]
        for name in names:
            server.kafka.write(name, b"\xc1 not ours", key=b"poison", partition=0)
        eventually(lambda: set_aside() == set(map(server.kafka.connection.topic, names)))
        assert Agent(server).check("refund", {})["action"] == "allow"
        assert_still_works(server)


@pytest.mark.parametrize("text", ["lorem ipsum 17 ", "a", "[", '{"a":', "sk-0 a@b.c 4111 ", "\n \t"])
def test_ten_megabytes_in_every_place_for_content(server, text):
    huge, run = text * (10_000_000 // len(text)), Run()
    run.tool("read", {"path": huge})
    run.tool("read", result=huge)
    server.export(run.take())
    run.turn(huge).model(huge)
    server.export(run.take())
    told = {"session": run.session, "tool": "read", "arguments": {}, "error": huge[:5_000_000], "call_id": unique()}
    server.as_agent("/v1/report", told)
    assert len(json.dumps(judged(server, run.session, 3))) < 10_000


@pytest.mark.parametrize("name", AWKWARD, ids=range(len(AWKWARD)))
def test_awkward_text_in_every_name(server, name):
    labels = dict.fromkeys(["tenant.id", "user.id", "gen_ai.agent.name", "tripcoil.outcome", "tripcoil.run"], name)
    plain, odd = Run(workflow=name, **labels), Run(name, name)
    for run in (odd, plain):
        for _ in range(7):
            run.tool(name, {name: name}, error=name, call_id=name + unique())
        run.model(name, model=name)
        assert server.export(run.take()) == {}
    assert judged(server, plain.session, 7)["commands"]
    server.as_operator(f"/v1/timeline?session={plain.session}")


@pytest.mark.parametrize("tokens", [-1, 2**63 - 1, "1e999", "nan", "-0", "many"])
def test_absurd_counts_spend_nothing(server, tokens):
    run = Run(**{"tenant.id": "absurd", "tripcoil.queued_seconds": tokens, "gen_ai.usage.cost": tokens})
    run.tool("read", tokens=(tokens, tokens))
    server.export(run.take())
    report = judged(server, run.session, 1)
    assert (report["input_tokens"], report["output_tokens"], report["commands"]) == (0, 0, [])


def test_absurd_times_in_one_session(server):
    run = Run()
    for clock in (run.clock, 1e-3, 7.2e9, 1.0, run.clock, 7.2e9):
        run.clock = clock
        for _ in range(4):
            run.tool("fetch", {"id": 1}, error="503")
    run.clock = 1.0
    run.tool("fetch", seconds=7.2e9)
    server.export(run.take())
    judged(server, run.session, 25)
    server.as_operator(f"/v1/timeline?session={run.session}")


def test_a_session_that_tries_to_fill_its_state_stays_far_below_a_kafka_record(server):
    def long(prefix):
        return f"{unique(prefix)}{'𝕏' * 190}"

    session = unique()
    for _ in range(6):
        spans = []
        for _ in range(40):
            run = Run(session, **{"gen_ai.agent.name": long("agent"), "gen_ai.agent.id": long("id")})
            run._trace, run._prompt = "ab" * 16, None
            for name in (long("tool"), "refund", long("tool")):
                run.tool(name, {long("key"): words(60)}, words(300))
            run.model(words(200), model=long("model"))
            spans += run.take()["resourceSpans"]
        server.export({"resourceSpans": spans})
    judged(server, session, 720)
    if server.kafka:
        states = eventually(lambda: [r for r in server.kafka.read("sessions-changelog") if r.key == session.encode()])
        size = max(len(record.value) for record in states)
    else:
        with sqlite3.connect(server.data_dir / "tripcoil.db") as database:
            size = max(len(decompressed(state)) for (state,) in database.execute("SELECT state FROM states"))
    assert size < MAX_VALUE / 2


scalars = st.sampled_from([None, True, 0, -1, 2**63, 2**70, 1e308, 0.5, "", "R4", "refund", "mail", *AWKWARD])
values = scalars | st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
)
TIMES = st.sampled_from(["0001-01-01T00:00:00", "9999-12-31T23:59:59-23:00", "1970-01-01T00:00:00Z"])
CALL = {"session": "s", "tool": "refund", "arguments": {}, "call_id": "c", "workflow": "w", "tenant": "t", "user": "u"}
USAGE = {"model": "gpt-4o", "input_tokens": 1, "output_tokens": 1, "cached_tokens": 1, "cost_usd": None}
CLAIM = {"id": "k.1", "at": 0, "key": "k", "session": "s", "tool": "mail", "call": "c", "risk": 3, "approval_ttl": 9}
OVERRIDE = {"reason": "r", "ttl_seconds": 1, "session": "s"}
GOOD = [
    ("/v1/check", {**CALL, "obey": True, "estimate": USAGE, "risk": "R3", "transcript": [], "agent": "a"}),
    ("/v1/report", {**CALL, "usage": USAGE, "result": "", "error": None, "text": "", "prompt": "", "seconds": 1}),
    ("/v1/claims", CLAIM),
    ("/v1/settlements", {"claim": "k.1", "outcome": "failed"}),
    ("/v1/probes/results", {"command": "c", "error_class": "timeout"}),
    ("/v1/acks", {"acks": [{"session": "s", "command": "c"}]}),
    ("/v1/steps", upload(record("s", STOP))),
    ("/v1/ledgers", {"sessions": ["s"]}),
    ("/v1/labels", {"session": "s", "label": "stuck"}),
    ("/v1/overrides", {**OVERRIDE, "kind": "kill", "code": "c"}),
    ("/v1/overrides", {**OVERRIDE, "kind": "raise_budget", "budgets": {"r4_actions": 1}}),
]


def damaged(draw, value):
    """One part of it is replaced."""
    if isinstance(value, list) and value:
        at = draw(st.integers(0, len(value) - 1))
        return [*value[:at], damaged(draw, value[at]), *value[at + 1 :]]
    if isinstance(value, dict) and value:
        key = draw(st.sampled_from(sorted(value)))
        return value | {key: draw(TIMES) if key in ("step_time", "expires_at") else damaged(draw, value[key])}
    return draw(values)


def test_fuzzed_bodies_are_taken_or_refused(server):
    @settings(fuzz, max_examples=600)
    @given(st.sampled_from(GOOD), st.data())
    def check(good, data):
        body = damaged(data.draw, good[1])
        assert request(server.control + good[0], body, OPERATOR_TOKEN)[0] in (200, 400, 403, 404, 409, 413)

    check()
    server.as_operator("/v1/timeline?session=s")


@pytest.mark.parametrize("depth", [100, 490, 900, 5000])
def test_deep_bodies_are_taken_or_refused(server, depth):
    nested = b"[" * depth + b"]" * depth
    for path, good in GOOD:
        body = json.dumps(good).encode().replace(b"{}", b'{"a": %s}' % nested)
        assert request(server.control + path, body, OPERATOR_TOKEN)[0] in (200, 400, 403, 404, 409)


def test_fuzzed_queries_are_answered_or_refused(server):
    pages = ["sessions", "timeline", "trips", "spend", "spend.csv", "overrides", "audit", "writes", "commands"]
    names = ["session", "limit", "offset", "after", "from", "to", "by", "show", "search", "around", "tenant"]
    texts = st.sampled_from([*AWKWARD[:-1], "s", "-1", "nan", "inf", "1e30", "²", "0-٣", "9999-12-31", "[", "*"])

    @fuzz
    @given(st.sampled_from(pages), st.dictionaries(st.sampled_from(names), texts, max_size=3), texts)
    def check(page, query, name):
        in_path = quote(name, safe="", errors="surrogatepass")
        for path in (f"{page}?{urlencode(query, errors='surrogatepass')}", f"sessions/{in_path}", f"runs/{in_path}"):
            assert request(f"{server.control}/v1/{path}", token=OPERATOR_TOKEN)[0] in (200, 400, 404)

    check()
