"""A confined token that knows another tenant's session id, trace id or idempotency key can do nothing with it."""

import json

import pytest

from tests.support.guard_steps import STOP, record, upload
from tests.support.parts import eventually
from tests.support.servers import HOSTS, request, serving
from tests.support.traffic import Run, unique
from tripcoil.control.access import ApiToken, TokenFile, digest
from tripcoil.detectors.decisions.claims import idempotency_key

POLICY = "loops: {embeddings: null}\nworkflows: {'*': {tools: {refund: {risk: R3}, close: {risk: R4}}}}"
FENCES = {"all": ([], []), "acme": ([], ["acme"]), "zeta": ([], ["zeta"]), "sales": (["sales"], [])}


@pytest.fixture(scope="module", params=HOSTS)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("confined")
    tokens = folder / "tokens.json"
    TokenFile(tokens=[ApiToken(name, "agent", digest(name), *fence) for name, fence in FENCES.items()]).write(tokens)
    with serving(folder, "--tokens", tokens, host=request.param, policy=POLICY) as server:
        yield server


def send(server, token, spans):
    assert request(f"{server.otlp_http}/v1/traces", spans, token) == (200, {})


def ask(server, token, path, body=None):
    return request(server.control + path, body, token)


def calls(server, session, count):
    return eventually(lambda: (report := server.session(session)) and report["tool_calls"] == count and report)


def stuck(run):
    for _ in range(8):
        run.tool("fetch", {"id": 1}, error="boom")
    return run.take()


def healthy(server, token="acme", **names):
    run = Run(**names)
    run.tool("read")
    send(server, token, run.take())
    calls(server, run.session, 1)
    return run


@pytest.mark.parametrize(("owner", "other"), [("acme", "zeta"), ("all", "zeta"), ("acme", "sales")])
def test_spans_under_a_borrowed_id_are_judged_apart(server, owner, other):
    run = healthy(server, owner)
    send(server, other, stuck(Run(run.session, workflow="sales")))
    assert calls(server, f"{run.session}~{other}", 8)["commands"]
    assert calls(server, run.session, 1)["commands"] == []
    assert ask(server, owner, "/v1/check", {"session": run.session})[1]["action"] == "allow"


def test_taking_an_id_first_neither_halts_nor_reveals_the_tenant_who_uses_it_next(server):
    session, about = unique(), {"tenant": "acme", "tool": "mail", "arguments": {}}
    send(server, "zeta", stuck(Run(session)))
    eventually(lambda: ask(server, "zeta", "/v1/check", {"session": session})[1]["action"] == "stop")
    assert ask(server, "all", "/v1/check", {"session": session, **about})[1]["action"] == "allow"
    send(server, "all", stuck(Run(session, **{"tenant.id": "acme"})))
    assert ask(server, "all", "/v1/report", {"session": session, **about})[0] == 200
    calls(server, f"{session}~acme", 9)
    assert calls(server, session, 8)["tenant"] == "zeta"
    assert {each["tenant"] for each in ask(server, "zeta", "/v1/commands")[1]["commands"]} == {"zeta"}


@pytest.mark.parametrize(("token", "names"), [("zeta", {}), ("all", {"tenant": "zeta"})])
def test_the_second_tenant_to_use_an_id_is_halted_for_its_own_loop_only(server, token, names):
    session = healthy(server).session
    send(server, token, stuck(Run(session, **{"tenant.id": "zeta"})))
    eventually(lambda: ask(server, token, "/v1/check", {"session": session, **names})[1]["action"] == "stop")
    assert ask(server, "acme", "/v1/check", {"session": session})[1]["action"] == "allow"

    heard = [each for each in ask(server, token, "/v1/commands")[1]["commands"] if session in each["session"]]
    assert {each["session"] for each in heard} == {f"{session}~zeta" if names else session}
    ledgers = ask(server, token, "/v1/ledgers", {"sessions": [session], "tenants": {session: names.get("tenant", "")}})
    assert ledgers[1][session] != ask(server, "acme", "/v1/ledgers", {"sessions": [session]})[1][session]


@pytest.mark.parametrize("spans_first", [True, False])
def test_tenants_that_use_one_id_share_no_write_key_or_r4_limit(server, spans_first):
    session, keys = healthy(server).session if spans_first else unique(), set()
    close = {"session": session, "tool": "close", "arguments": {"account": 1}}
    for token in ("zeta", "acme"):
        keys.add(ask(server, token, "/v1/check", close)[1]["idempotency_key"])
    for token in ("acme", "zeta"):
        ask(server, token, "/v1/report", {**close, "result": "closed"})
    assert len(keys - {None}) == 2
    for token in ("zeta", "acme"):
        assert "is already committed" in ask(server, token, "/v1/check", close)[1]["reason"]
        other = ask(server, token, "/v1/check", {**close, "arguments": {"account": 2}})[1]
        assert other["command"]["rule"] == "risk.r4_limit"


def heard_by(server, token, override):
    """The session of each command that the token is sent for an override."""
    ids = {command["id"] for command in override["commands"]}
    eventually(lambda: ids <= {each["id"] for each in follow(server, "all")})
    return [each["session"] for each in follow(server, token) if each["id"] in ids]


def follow(server, token):
    """From the start of the log, since releases are not among the commands in force."""
    log = ask(server, token, "/v1/commands")[1]["cursor"].rpartition("-")[0]
    return ask(server, token, f"/v1/commands?after={log}-0")[1]["commands"]


@pytest.mark.parametrize(("suffix", "names"), [("", {}), ("~zeta", {}), ("", {"tenant": "zeta"})])
def test_a_tool_that_is_disabled_in_a_session_concerns_one_tenant(server, suffix, names):
    session = healthy(server).session
    ask(server, "zeta", "/v1/report", {"session": session, "tool": "read"})
    calls(server, f"{session}~zeta", 1)
    meant, other = ("zeta", "acme") if suffix or names else ("acme", "zeta")
    order = server.override("disable", tool="mail", session=session + suffix, **names)
    assert (heard_by(server, meant, order), heard_by(server, other, order)) == ([session], [])
    for token, action in [(meant, "block"), (other, "allow")]:
        assert ask(server, token, "/v1/check", {"session": session, "tool": "mail"})[1]["action"] == action
    lift = server.override("lift", command=order["id"])
    assert (heard_by(server, meant, lift), heard_by(server, other, lift)) == ([session], [])


def test_a_lift_reaches_all_who_heard_the_kill(server):
    kill = server.override("kill", session=(session := unique()))
    healthy(server, session=session)
    assert heard_by(server, "zeta", kill) == heard_by(server, "zeta", server.override("lift", command=kill["id"])) != []


def test_a_tenant_that_is_set_apart_from_a_session_with_no_tenant_hears_its_plain_id(server):
    session = healthy(server, "all").session
    send(server, "zeta", stuck(Run(session)))
    calls(server, f"{session}~zeta", 8)
    assert heard_by(server, "zeta", server.override("kill", session=f"{session}~zeta")) == [session]


def test_an_id_that_ends_in_its_own_tenant_is_sent_whole(server):
    session = healthy(server, session=f"{unique()}~acme").session
    assert heard_by(server, "acme", server.override("kill", session=session)) == [session]


def test_a_borrowed_trace_id_draws_no_steps_over_and_deletes_none(server):
    run, thief = Run(), unique()
    run.tool("read")
    unnamed = json.dumps(run.take()).replace("gen_ai.conversation.id", "unrelated")
    trace = json.loads(unnamed)["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"]
    send(server, "acme", unnamed.encode())
    calls(server, trace, 1)
    send(server, "zeta", unnamed.encode())
    send(server, "zeta", unnamed.replace("unrelated", "gen_ai.conversation.id").replace(run.session, thief).encode())
    assert calls(server, thief, 1)["tenant"] == "zeta"
    eventually(lambda: server.session(f"{trace}~zeta") is None)
    assert calls(server, trace, 1)["tenant"] == "acme"


def test_the_control_api_refuses_a_borrowed_session_or_key(server):
    session, own = healthy(server, "all").session, healthy(server, "zeta").session
    key = idempotency_key(session, "refund", {"order": 1}, [])
    claim = {"id": f"{key}.1", "at": 0, "key": key, "tool": "refund", "call": "c", "risk": 3, "tenant": "zeta"}
    acks = [{"session": each, "command": "c"} for each in (session, own)]
    for path, body in [
        ("/v1/check", {"session": session, "tenant": "zeta"}),
        ("/v1/report", {"session": session, "tenant": "zeta", "tool": "read"}),
        ("/v1/claims", {**claim, "session": session}),
        ("/v1/claims", {**claim, "session": own}),
        ("/v1/acks", {"acks": acks}),
    ]:
        assert ask(server, "zeta", path, body)[0] == 403, path
    assert list(ask(server, "zeta", "/v1/ledgers", {"sessions": [session, own]})[1]) == [own]
    refund = {"session": session, "tool": "refund", "arguments": {"order": 1}}
    assert ask(server, "all", "/v1/check", refund)[1]["claim"]
    assert server.session(session)["commands"] == []


def test_a_guard_reaches_no_other_tenants_session_with_its_steps_or_commands(server):
    session, own = healthy(server, "acme").session, unique()
    records = [record(session, tenant="acme"), record(session), record(session, STOP), record(own), record(own, STOP)]
    assert ask(server, "zeta", "/v1/steps", upload(*records))[0] == 403
    # The records beside the refused one were kept, for no longer than a day, and under an id of the server's making.
    for name in (own, f"{session}~zeta"):
        (kept,) = eventually(lambda name=name: (server.session(name) or {}).get("commands"))
        assert (kept["tenant"], kept["id"] != STOP["id"], kept["expires_at"] < "2130") == ("zeta", True, True)
    assert (server.session(session)["commands"], server.session(session)["input_tokens"]) == ([], 100)


def test_a_workflows_token_has_a_working_session_under_an_id_that_another_service_had_first(server):
    healthy(server, "all", session="17")
    send(server, "sales", stuck(Run("17", workflow="sales")))
    calls(server, "17~sales", 8)
    ask(server, "sales", "/v1/report", {"session": "17", "workflow": "sales", "tool": "read"})
    calls(server, "17~sales", 9)
    assert heard_by(server, "sales", server.override("kill", session="17~sales")) == ["17"]
    assert ask(server, "sales", "/v1/check", {"session": "17", "workflow": "sales"})[1]["action"] == "stop"
    assert ask(server, "all", "/v1/check", {"session": "17"})[1]["action"] == "allow"
