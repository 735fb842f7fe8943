import stat

import pytest

from tests.support.parts import eventually
from tests.support.servers import OPERATOR_TOKEN, Server, request, serving, tripcoil
from tests.support.traffic import Run
from tripcoil.control.access import TOKENS_FILE, ApiToken, TokenFile, digest

KILL = {"kind": "kill", "force": True, "session": "s", "reason": "a test", "ttl_seconds": 60}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locked")
    grants = [ApiToken(role, role, digest(role)) for role in ("agent", "viewer", "approver", "admin")]
    grants.append(ApiToken("acme", "agent", digest("acme"), ["support"], ["acme"]))
    TokenFile(tokens=grants).write(folder / "data" / TOKENS_FILE)
    with serving(folder) as server:
        server.agent_token = "agent"
        yield server


@pytest.mark.parametrize(
    ("path", "body", "statuses"),
    [
        ("/healthz", None, [200] * 5),
        ("/v1/commands", None, [401, 200, 403, 403, 200]),
        ("/v1/audit", None, [401, 403, 200, 200, 200]),
        ("/v1/overrides", {"kind": "approve", "approval": "a", "reason": "ok"}, [401, 403, 403, 409, 409]),
        ("/v1/overrides", KILL, [401, 403, 403, 403, 200]),
    ],
)
def test_rights(locked, path, body, statuses):
    tokens = ["wrong", "agent", "viewer", "approver", "admin"]
    assert [request(locked.control + path, body, token)[0] for token in tokens] == statuses


def test_a_confined_token_sends_and_reads_only_its_own(locked):
    own, foreign = Run(workflow="support"), Run(workflow="support", **{"tenant.id": "other"})
    for run in (own, foreign):
        for _ in range(3):
            run.tool("fetch", {"id": 1}, error="boom")
    url, spans = f"{locked.otlp_http}/v1/traces", foreign.take()
    assert request(url, spans)[0] == 401
    assert int(request(url, spans, "acme")[1]["partialSuccess"]["rejectedSpans"]) == 6
    assert locked.session(foreign.session) is None
    locked.export(spans)
    assert request(url, own.take(), "acme")[0] == 200
    assert [locked.session(own.session)[key] for key in ("tenant", "model_calls")] == ["acme", 3]
    read = request(f"{locked.control}/v1/commands", token="acme")[1]["commands"]
    assert {each["session"] for each in read if each["rule"] == "repeat"} == {own.session}
    check = {"session": foreign.session, "workflow": "support", "tenant": "acme"}
    assert request(f"{locked.control}/v1/check", check, "acme")[1]["action"] == "allow"  # a session of its own
    assert request(f"{locked.control}/v1/check", {**check, "tenant": "zeta"}, "acme")[0] == 403


def test_a_named_token_is_in_the_audit_log_and_can_be_revoked_while_the_server_runs(locked):
    token = tripcoil("token", "add", "on-call", "--role", "admin", "--data-dir", locked.data_dir).stdout.strip()
    assert token not in (locked.data_dir / TOKENS_FILE).read_text()
    eventually(lambda: request(f"{locked.control}/v1/overrides", {**KILL, "author": "someone else"}, token)[0] == 200)
    assert locked.as_operator("/v1/audit")["overrides"][0]["author"] == "on-call"
    assert tripcoil("token", "revoke", "on-call", "--data-dir", locked.data_dir).returncode == 0
    eventually(lambda: request(f"{locked.control}/v1/audit", token=token)[0] == 401)


@pytest.mark.parametrize("headers", [{"Host": "attacker.example"}, {"Origin": "https://attacker.example"}])
def test_other_sites_are_refused(locked, headers):
    assert request(f"{locked.control}/v1/overrides", KILL, OPERATOR_TOKEN, headers)[0] == 403


def test_it_will_not_listen_beyond_loopback_without_an_agent_token(tmp_path):
    done = tripcoil("serve", "--data-dir", tmp_path, "--otlp-http", "0.0.0.0:0", timeout=60)
    assert done.returncode == 2
    assert "needs an agent token" in done.stderr


def test_an_operator_token_is_generated_and_kept_private(tmp_path):
    server = Server(tmp_path, env={"TRIPCOIL_OPERATOR_TOKEN": ""}).start()
    try:
        path = server.data_dir / "operator-token"
        token = path.read_text().strip()
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert [request(f"{server.control}/v1/audit", token=each)[0] for each in (None, token)] == [401, 200]
        assert f"export OTEL_EXPORTER_OTLP_ENDPOINT={server.otlp_http}" in server.log
        assert token not in server.log
    finally:
        assert server.stop() == 0
