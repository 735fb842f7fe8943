"""Two tenants that use one session id share nothing, in one Guard or two, with a server or none."""

import pytest

import tripcoil
from tests.guard.support import Tools, ask_model, attempt, refusal
from tests.support.parts import eventually
from tests.support.servers import serving
from tripcoil.guard import local_session

POLICY = """
loops: {embeddings: null}
workflows: {'*': {budgets: {tokens: 1000}, fallback: escalate}}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), policy=POLICY) as server:
        yield server


class Tenant:
    def __init__(self, guard, session_id, name):
        self.guard, self.tools = guard, Tools(guard)
        self.session = lambda: guard.session(session_id, tenant=name)

    def attempt(self, tool, *arguments):
        with self.session():
            return attempt(getattr(self.tools, tool), *arguments)

    def is_stopped(self):
        return isinstance(self.attempt("rates", "EUR"), tripcoil.Stopped)


@pytest.fixture(params=["alone", "one Guard", "two Guards"])
def pair(request, session_id, rehearse):
    """Acme, which has the id first, then Bolt, and the operator's way to override."""
    if request.param == "alone":
        guards = [rehearse("{budgets: {tokens: 1000}, fallback: escalate}")[0]] * 2
        override = guards[0].override
    else:
        server = request.getfixturevalue("server")
        first, override = tripcoil.Guard(server.control), server.override
        guards = [first, first if request.param == "one Guard" else tripcoil.Guard(server.control)]
        for tenant, name in [("acme", session_id), ("bolt", f"{session_id}~bolt")]:
            report(server, session_id, tenant, tokens=1)
            eventually(lambda name=name: server.session(name))
    acme, bolt = Tenant(guards[0], session_id, "acme"), Tenant(guards[1], session_id, "bolt")
    assert [acme.is_stopped(), bolt.is_stopped()] == [False, False]
    yield acme, bolt, override
    for guard in guards:
        guard.close()


def report(server, session, tenant, tokens):
    server.as_agent("/v1/report", {"session": session, "tenant": tenant, "usage": {"input_tokens": tokens}})


def test_they_share_no_write_key_or_r4_limit(pair, session_id):
    acme, bolt, _ = pair
    for tenant in (bolt, acme):
        assert tenant.attempt("send_email", "ann") == {"sent": 1}
        assert tenant.attempt("refund", "A-1", 5) == {"refunded": 5}
    assert all("already committed" in str(tenant.attempt("send_email", "ann")) for tenant in (bolt, acme))
    assert acme.tools.ran["send_email"] == bolt.tools.ran["send_email"] == 1
    assert acme.tools.keys != bolt.tools.keys
    with bolt.session() as session:
        assert (session.id, session.effects[0].idempotency_key) == (session_id, bolt.tools.keys[0])


def test_they_share_no_budget_or_loop(pair):
    acme, bolt, _ = pair
    with acme.session() as first:
        ask_model(first, tokens=900)
        assert [refusal(acme.tools.broken, 7) for _ in range(5)][-1]
        assert refusal(ask_model, first)
        with bolt.session() as second:
            assert not refusal(bolt.tools.broken, 7)
            assert not refusal(ask_model, second)


@pytest.mark.parametrize("suffix", ["", "~bolt"])
def test_a_kill_and_its_reset_reach_one_of_them(pair, session_id, suffix):
    acme, bolt, override = pair
    meant, other = (bolt, acme) if suffix else (acme, bolt)
    override("kill", session=session_id + suffix)
    eventually(meant.is_stopped)
    assert not other.is_stopped()
    for tenant in (meant, other):
        with tenant.session() as session:
            refusal(ask_model, session, tokens=900)
    override("reset", session=session_id + suffix)
    eventually(lambda: not meant.is_stopped())
    with other.session() as session:
        assert refusal(ask_model, session).command.rule == "budget.tokens"


@pytest.mark.parametrize(("suffix", "tenant"), [("", None), ("~bolt", None), ("", "bolt")])
def test_a_tool_is_disabled_for_one_of_them(pair, session_id, suffix, tenant):
    acme, bolt, override = pair
    meant, other = (bolt, acme) if suffix or tenant else (acme, bolt)
    override("disable", tool="fetch", session=session_id + suffix, tenant=tenant)
    eventually(lambda: isinstance(meant.attempt("fetch", 1), tripcoil.Blocked))
    assert other.attempt("fetch", 1)["invoice"] == 1


def test_a_disabled_tool_reaches_an_agent_that_names_no_tenant(server, session_id):
    report(server, session_id, "acme", tokens=1)
    server.override("disable", tool="fetch", session=session_id)
    with tripcoil.Guard(server.control) as guard:
        assert isinstance(Tenant(guard, session_id, None).attempt("fetch", 1), tripcoil.Blocked)


@pytest.mark.parametrize("risk", ["R2", "R3"])
def test_a_key_is_the_tenants_own_in_any_process_with_no_server(risk):
    def keys(*tenants):
        guard, found = tripcoil.Guard(), {}
        save = guard.tool(name="save", risk=risk)(lambda note, idempotency_key: idempotency_key)
        for tenant in tenants:
            with guard.session("s", tenant=tenant):
                found[tenant] = save("hello")
        return found

    first = keys("acme", "bolt")
    assert first == keys("bolt", "acme") and first["acme"] != first["bolt"]


def test_a_write_keeps_its_key_once_its_session_names_a_tenant(rehearse):
    guard, _ = rehearse()
    tools = Tools(guard)
    tools.down = TimeoutError()
    for tenant in (None, "acme"):
        with guard.session("s", tenant=tenant):
            attempt(tools.send_email, "ann")
    assert len(set(tools.keys)) == 1


@pytest.mark.parametrize(("tenants", "suffix"), [(("acme", "bolt"), "~bolt"), (("bolt", "acme"), "")])
def test_a_reset_frees_one_tenant_of_a_guard_that_exports_no_spans(server, session_id, tenants, suffix):
    with tripcoil.Guard(server.control) as guard:

        def is_refused(tenant):
            with guard.session(session_id, tenant=tenant) as session:
                return bool(refusal(ask_model, session, tokens=900, input_tokens=900))

        assert [is_refused(tenant) for tenant in tenants * 2] == [False, False, True, True]
        eventually(lambda: server.session(f"{session_id}~{tenants[1]}"))
        server.override("reset", session=session_id + suffix)
        eventually(lambda: not is_refused("bolt"))
        assert is_refused("acme")


def test_an_id_that_ends_in_its_own_tenant_gets_its_totals_and_resets(server, session_id):
    name = f"{session_id}~acme"
    report(server, name, "acme", tokens=800)
    with tripcoil.Guard(server.control) as guard, guard.session(name, tenant="acme") as session:
        assert eventually(lambda: refusal(ask_model, session, tokens=0, input_tokens=300))
        server.override("reset", session=name)
        eventually(lambda: not refusal(ask_model, session, tokens=0, input_tokens=300))
        Tools(guard).send_email("ann")
    assert len(server.as_operator(f"/v1/writes?session={name}")["writes"]) == 1


def test_the_servers_totals_and_stops_find_the_tenant_that_it_met_second(server, session_id):
    report(server, session_id, "acme", tokens=1)
    eventually(lambda: server.session(session_id))
    report(server, session_id, "bolt", tokens=800)
    with tripcoil.Guard(server.control) as guard:
        bolt, acme = Tenant(guard, session_id, "bolt"), Tenant(guard, session_id, "acme")
        with bolt.session() as session:
            assert eventually(lambda: refusal(ask_model, session, tokens=0, input_tokens=300))
        with acme.session() as session:
            assert not refusal(ask_model, session, tokens=0, input_tokens=300)
        report(server, session_id, "bolt", tokens=800)
        eventually(bolt.is_stopped)
        assert not acme.is_stopped()


def test_they_stay_apart_when_only_their_totals_are_kept(rehearse, monkeypatch):
    monkeypatch.setattr(local_session, "MAX_SESSIONS", 1)
    guard, _ = rehearse("{budgets: {tokens: 1000}}")
    refused = []
    for tenant in ["acme", "bolt", "bolt", "acme", "cole", None]:
        with guard.session("s", tenant=tenant) as session:
            refused.append(bool(refusal(ask_model, session, tokens=900)))
        with guard.session("another") as session:
            pass
    assert refused == [False, False, True, True, False, True]


def test_an_id_that_reads_like_a_name_apart_is_a_session_of_its_own(rehearse):
    guard, _ = rehearse()
    tenants = [Tenant(guard, *names) for names in [("s~bolt", "cole"), ("s", "acme"), ("s", "bolt")]]
    for tenant in tenants:
        tenant.attempt("send_email", "ann")
    assert [tenant.tools.ran["send_email"] for tenant in tenants] == [1, 1, 1]
