"""An erasure leaves no byte of its subject in the data folder, keeps totals and others, and repeats no write."""

import json
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec import structs

from tests.console.fleet import POLICY, check, cli, read, repeat, token_for
from tests.support.parts import eventually
from tests.support.servers import HOSTS, OPERATOR_TOKEN, request, serving
from tests.support.stored import contents
from tests.support.traffic import Run, unique
from tests.telemetry.receiver import receiving
from tripcoil.control.erasure import _parts
from tripcoil.detectors.decisions import Claim, Erasure, Settle
from tripcoil.detectors.decisions.claims import idempotency_key
from tripcoil.detectors.decisions.state_machine import claimant
from tripcoil.detectors.session_key import SessionKey
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View


@pytest.fixture(scope="module", params=HOSTS)
def server(request, tmp_path_factory):
    """Its webhook is down, so every post waits in the spool."""
    with receiving(lambda post, earlier: 503) as (url, _):
        env = {"TRIPCOIL_WEBHOOK_URL": url, "TRIPCOIL_WEBHOOK_SECRET": "a-key-for-the-tests"}
        with serving(tmp_path_factory.mktemp("erasure"), host=request.param, policy=POLICY, env=env) as running:
            yield running
            running.kill()  # or it would wait for the webhook


def traces_of(server, *words):
    """The files of the data folder in which any of the words occurs."""
    found = set()
    for file in server.data_dir.rglob("*"):
        try:
            content = contents(file)
        except OSError:  # a folder, or a post that has just gone
            continue
        found |= {(file.name, word) for word in words if word.encode() in content}
    return found


class Customer:
    """One session that leaves every kind of record."""

    def __init__(self, server, tenant=None):
        self.user, self.tenant, self.session, self.secret = unique("ann"), tenant or unique("acme"), unique(), unique()
        self.names = {"user": self.user, "tenant": self.tenant, "workflow": "shop"}
        run = Run(self.session, "shop", **{"user.id": self.user, "tenant.id": self.tenant})
        run.turn(f"my address is {self.secret}")
        run.tool("search", {"street": self.secret}, result=f"found {self.secret}")
        server.export(run.take())
        eventually(lambda: server.session(self.session))
        self.mail = {"session": self.session, "tool": "send_mail", "arguments": {"to": self.secret}, **self.names}
        granted = check(server, **self.mail)
        server.as_agent("/v1/report", self.mail | {"claim": granted["claim"], "write_outcome": "committed"})
        for order, answer in enumerate(["reject", None]):
            pause = check(server, self.session, "refund", {"order": order, "for": self.secret}, **self.names)["command"]
            if answer:
                server.override(answer, approval=pause["evidence"]["approval"], reason=f"{self.secret} is a fraud")
        repeat(server, run, 10, error=f"no invoice for {self.secret}")
        eventually(lambda: self.session in str(read(server, "dead-letters")))
        server.as_operator("/v1/labels", {"session": self.session, "label": "stuck"})
        server.override("lift", command=server.override("kill", session=self.session)["id"])
        server.override("raise_budget", session=self.session, budgets={"r4_actions": 1})
        eventually(lambda: any(name.endswith(".json") for name, _ in traces_of(server, self.session)))


def erase(server, **target):
    return server.as_operator("/v1/erasures", {"reason": f"asked by {next(iter(target.values()))}", **target})


def total(server):
    return [pytest.approx(sum(row[name] for row in read(server, "spend")["spend"])) for name in ("calls", "cost_usd")]


@pytest.mark.parametrize("target", ["user", "session", "tenant"])
def test_nothing_of_them_is_left_and_everything_of_others_is(server, target):
    gone, other = Customer(server), Customer(server)
    words = [gone.session, gone.secret, *[gone.user] * (target != "session"), *[gone.tenant] * (target == "tenant")]
    if target != "session":
        server.override("kill", **{target: getattr(gone, target)})
    assert {word for _, word in traces_of(server, *words)} == set(words)
    before, report = total(server), server.session(other.session)

    done = erase(server, **{target: getattr(gone, target)})

    assert (done["sessions"], done["found"], done["cleared"]) == (1, True, True)
    if server.kafka:  # its processors follow
        eventually(lambda: not traces_of(server, *words))
    assert not traces_of(server, *words)
    shown = [read(server, path) for path in ("sessions", "trips", "audit", "approvals", "dead-letters", "overrides")]
    cursor = server.as_agent("/v1/commands")["cursor"].rpartition("-")[0]
    shown += [server.as_agent(f"/v1/commands?after={after}") for after in ("", f"{cursor}-0")]
    assert not [word for word in words if word in json.dumps(shown)]
    assert (total(server), server.session(other.session)) == (before, report)
    assert any(name.endswith(".json") for name, _ in traces_of(server, other.session))
    entry = read(server, "audit")["overrides"][0]
    assert (entry["kind"], entry[target], entry["reason"]) == ("erase", "(erased)", "asked by (erased)")
    again = check(server, **gone.mail)
    assert (again["action"], again["command"]["rule"]) == ("block", "risk.duplicate")


def test_a_false_alarm_still_saves_nothing_once_it_is_erased(server):
    def saved():
        return pytest.approx(read(server, "spend")["saved_usd"])

    run, before = Run(unique(), "shop"), saved()
    for _ in range(3):
        run.model()
        run.tool("fetch", {"id": 7}, error="no such invoice")
    server.export(run.take())
    eventually(lambda: read(server, "spend")["saved_usd"] != before)
    server.as_operator("/v1/labels", {"session": run.session, "label": "healthy"})
    eventually(lambda: read(server, "spend")["saved_usd"] == before)
    erase(server, session=run.session)
    assert read(server, "spend")["saved_usd"] == before


def test_a_stop_that_they_triggered_holds_for_the_others_and_after_a_crash(server):
    tenant, user, colleague = unique("thrifty"), unique("ann"), unique()
    run = Run(**{"user.id": user, "tenant.id": tenant})
    run.tool("search", tokens=(600, 0))
    server.export(run.take())
    eventually(lambda: check(server, colleague, tenant=tenant, obey=True)["action"] == "stop")
    eventually(lambda: colleague in str(read(server, "dead-letters")))
    erase(server, user=user)
    eventually(lambda: not traces_of(server, user, run.session))
    server.kill()
    server.start()
    answer = check(server, unique(), tenant=tenant)
    assert answer["action"] == "stop" and user not in json.dumps([answer, server.as_agent("/v1/commands")])
    assert colleague in str(read(server, "dead-letters"))


def test_text_goes_from_the_log_once_a_reader_has_finished(server):
    (run := Run()).tool("search")
    server.export(run.take())
    eventually(lambda: server.session(run.session))
    file = next(server.data_dir.rglob("tripcoil.db"))
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as reader, ThreadPoolExecutor() as pool:
        reader.executescript("BEGIN; SELECT * FROM sessions")
        done = pool.submit(erase, server, session=run.session)
        eventually(lambda: server.session(run.session) is None)
        reader.rollback()
        assert done.result()["sessions"] == 1
    eventually(lambda: not traces_of(server, run.session))


def test_the_command_asks_first_and_only_an_admin_may_erase(server):
    (run := Run(**{"user.id": (user := unique("ann"))})).tool("search")
    server.export(run.take())
    eventually(lambda: server.session(run.session))
    for arguments, cause in [
        (["--user", user, "-r", "asked"], "1 session(s), and 0 halt(s) in force; add --yes"),
        (["--user", user, "--yes"], "--reason"),
        (["--user", user, "--tenant", "acme", "-r", "asked", "--yes"], "exactly one"),
        (["--user", " ", "-r", "asked", "--yes"], "exactly one"),
    ]:
        refused = cli(server, "erase", *arguments)
        assert refused.exit_code == 2 and cause in refused.stderr
    url = f"{server.control}/v1/erasures"
    assert request(url, {"user": user, "reason": "mine"}, token_for(server, unique(), "approver"))[0] == 403
    assert [request(url, body, OPERATOR_TOKEN)[0] for body in ({"user": user}, {"user": "", "reason": "a"})] == [
        400
    ] * 2
    assert "check the spelling" in cli(server, "erase", "--user", user.upper(), "-r", "asked", "--yes").stderr
    assert server.session(run.session)
    assert "1 session(s)" in cli(server, "erase", "--user", user, "-r", "asked", "--yes").stdout
    assert server.session(run.session) is None and "user=(erased)" in cli(server, "audit").stdout


@pytest.mark.parametrize("seed", range(20))
def test_an_erasure_changes_no_ruling_on_a_write(seed):
    """Tenants, users and applications share session ids, so a write's key depends on who came first."""
    draw, views = random.Random(seed), [View(open_database(None)) for _ in range(2)]
    seen = [SessionKey("id-0")]
    for at in range(1, 120):
        if draw.random() < 0.1:
            who = draw.choice(seen)
            whose = draw.choice([{"tenant": who.tenant}, {"users": {who.user} - {""}}, {"sessions": {who.id: who}}])
            views[1].claims.decide(Erasure(id=str(at), at=at, author="a", reason="r", target="user", **whose))
            continue
        names = {name: draw.choice(["", f"{name}-1", f"{name}-2"]) for name in ("tenant", "user", "workflow")}
        session, call = f"id-{draw.randrange(2)}", str(draw.randrange(2))
        key = idempotency_key(session, "pay", call, [])
        claim = Claim(id=f"{key}.{at}", at=at, key=key, session=session, tool="pay", call=call, risk=3, **names)
        claim = structs.replace(claim, window=3600.0, identity="json")
        seen.append(claimant(claim))
        rulings = [view.claims.decide(claim) for view in views]
        assert rulings[0] == rulings[1]
        outcome = draw.choice(["committed", "committed", "failed", "unknown"])
        for view in views:
            view.claims.decide(Settle(id="", at=at, claim=claim.id, outcome=outcome))


def test_a_large_erasure_goes_in_parts_that_each_fit_a_record():
    sessions, users = {f"session-{each}": SessionKey("id") for each in range(3000)}, set(map(str, range(20_000)))
    whole = Erasure(id="1", at=0, author="a", reason="r", target="tenant", tenant="t", sessions=sessions, users=users)
    parts = list(_parts(whole))
    assert len(parts) > 2 and {part.tenant for part in parts} == {"t"}
    assert sorted(name for part in parts for name in (*part.sessions, *part.users)) == sorted([*sessions, *users])
