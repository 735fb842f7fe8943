"""An override that would do nothing is refused, a retry makes no second one, and the audit log says what each did."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

import tripcoil
from tests.console.fleet import agents_of_one_session, ask, check, cli, read, repeat, stopped_loop
from tests.support.parts import eventually
from tests.support.traffic import Run, unique
from tripcoil.control.override_checks import OverrideCheck
from tripcoil.detectors.command import Action
from tripcoil.detectors.decisions.overrides import KINDS, OverrideSpec, parse_override
from tripcoil.detectors.policy.schema import Retention
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View


def spender(server, tokens, workflow="capped", **attributes):
    run = Run(workflow=workflow, **attributes)
    run.tool("search", tokens=(tokens, 0))
    server.export(run.take())
    return run.session


def made(server, kind, **fields):
    status, answer = ask(server, kind, **fields)
    assert status == 200, answer
    return answer


def refusal(server, kind, **fields):
    before = read(server, "audit", limit=1)["overrides"]
    status, answer = ask(server, kind, **fields)
    assert 400 <= status < 500 and read(server, "audit", limit=1)["overrides"] == before, answer
    return answer["error"]


def token_limit(server, session):
    return next(each["limit"] for each in read(server, "timeline", session=session)["budgets"])


def staged(server, session, **arguments):
    return check(server, session, "refund", arguments, workflow="shop")["command"]["evidence"]["approval"]


def offered(server):
    return [each["id"] for each in read(server, "approvals")["approvals"]]


@pytest.mark.slow
def test_a_session_that_was_never_seen_is_refused_and_leaves_no_trace(server):
    real, typo = spender(server, 10), unique("typo")
    asks = [("kill", typo, {}), ("kill", real.upper(), {}), ("reset", typo, {}), ("disable", typo, {"tool": "x"})]
    asks.append(("raise_budget", typo, {"budgets": {"tokens": 5}}))
    with ThreadPoolExecutor(len(asks)) as pool:
        answers = list(pool.map(lambda each: ask(server, each[0], session=each[1], **each[2]), asks))
    assert [(status, answer["can_force"]) for status, answer in answers] == [(404, True)] * len(asks)
    assert server.session(typo) is None


def test_a_stop_can_be_forced_ahead_of_a_run_and_is_a_dead_letter_only_once_obeyed(server):
    session = unique()
    assert "has been seen" in made(server, "kill", session=session, force=True)["warning"]
    assert session not in str(read(server, "dead-letters"))
    assert check(server, session, obey=True)["action"] == "stop"
    assert session in str(read(server, "dead-letters"))


def test_a_session_is_known_from_a_check_or_from_a_step_that_is_on_its_way(server):
    check(server, checked := unique())
    assert made(server, "kill", session=checked)["warning"] is None
    (run := Run()).tool("search")
    threading.Timer(0.2, server.export, [run.take()]).start()
    assert made(server, "kill", session=run.session)["warning"] is None


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        ("disable", {"tool": "search", "workflow": "support "}, "begins or ends with a space"),
        ("disable", {"tool": "\tsearch"}, "begins or ends with a space"),
        ("kill", {"user": "ann\u00a0"}, "begins or ends with a space"),
        ("kill", {"workflow": "CAPPED"}, "did you mean 'capped'"),
        ("quarantine", {"tenant": "acme*"}, "cannot be a glob"),
        ("reset", {"workflow": "capped"}, "nothing to lift"),
        ("reset", {"tool": "never-disabled"}, "nothing to lift"),
        ("reset", {"tenant": "uncapped"}, "no daily cap to waive"),
        ("kill", {"workflow": "capped", "reason": "  "}, "reason must be a few words"),
        ("kill", {"workflow": "capped", "budgets": {"tokens": 1}}, "takes no budgets"),
        ("kill", {"workflow": "capped", "ttl_seconds": 1e9}, "at most 366 days"),
        ("kill", {"workflow": ""}, "workflow must be text of 1 to"),
        ("disable", {"risk": "R7"}, "risk must be one of R0"),
        ("raise_budget", {"session": "s", "budgets": {"tokens": 0}}, "amounts above 0"),
        ("raise_budget", {"session": "s", "budgets": {"tokens": -1}}, "amounts above 0"),
        ("resolve", {"write": "k", "outcome": "unknown"}, "outcome must be one of"),
        ("nap", {}, "kind must be one of kill"),
    ],
)
def test_an_override_that_would_do_nothing_is_refused_in_plain_words(server, kind, fields, cause):
    spender(server, 10)
    assert cause in refusal(server, kind, **fields)


def test_names_may_come_before_their_first_session(server):
    assert "holds if one comes" in made(server, "quarantine", tenant=(tenant := unique()))["warning"]
    assert check(server, unique(), tenant=tenant)["action"] == "stop"
    assert made(server, "reset", tenant=unique("thrifty"))["ends"]
    assert made(server, "kill", workflow=unique() + "*")["warning"] is None


def test_a_raise_or_a_release_that_would_not_free_the_session_is_refused(server):
    capped = spender(server, 600, **{"tenant.id": (tenant := unique("thrifty"))})
    for kind, more in [("raise_budget", {"budgets": {"tokens": 5000}}), ("reset", {})]:
        assert f"stays stopped, by the stop of tenant {tenant}" in refusal(server, kind, session=capped, **more)
    over = spender(server, 1500)
    assert "no limit writes; its limits are" in refusal(server, "raise_budget", session=over, budgets={"writes": 5})
    assert "budget.tokens" in refusal(server, "raise_budget", session=over, budgets={"cost_usd": 5})
    assert "is 'capped', not 'shop'" in refusal(server, "disable", tool="search", session=over, workflow="shop")
    assert "will halt again" in made(server, "raise_budget", session=over, budgets={"tokens": 100})["warning"]


def test_lifting_one_of_two_stops_says_that_the_other_holds(server):
    session = spender(server, 1500)
    kill = made(server, "kill", session=session)
    assert "stays stopped" in made(server, "lift", command=kill["id"])["warning"]
    assert "lifted already" in refusal(server, "lift", command=kill["id"])


def test_raises_add_up_and_each_is_lifted_alone(server):
    session = spender(server, 1500)
    first, second = (made(server, "raise_budget", session=session, budgets={"tokens": add}) for add in (5000, 10_000))
    assert token_limit(server, session) == 16_000
    made(server, "lift", command=first["id"])
    assert token_limit(server, session) == 11_000
    assert check(server, session, None, estimate={"input_tokens": 9000})["action"] == "allow"
    made(server, "lift", command=second["id"])
    assert token_limit(server, session) == 1000


def test_a_retry_makes_no_second_override(server):
    session = spender(server, 1500)
    for kind, more in [("raise_budget", {"budgets": {"tokens": 5000}}), ("reset", {}), ("kill", {})]:
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(lambda _, kind=kind, more=more: made(server, kind, session=session, **more), "abc"))
        assert len({answer["id"] for answer in answers}) == 1
    entries = [each["kind"] for each in read(server, "audit")["overrides"] if each.get("session") == session]
    assert (entries, token_limit(server, session)) == (["kill", "reset", "raise_budget"], 6000)


def test_the_same_request_is_a_new_override_once_it_has_work_to_do(server):
    run = Run(workflow="capped")
    for limit in (2000, 3000):
        run.tool("search", tokens=(1100, 0))
        server.export(run.take())
        made(server, "raise_budget", session=run.session, budgets={"tokens": 1000})
        assert token_limit(server, run.session) == limit
    made(server, "lift", command=made(server, "kill", session=run.session)["id"])
    made(server, "kill", session=run.session)
    assert check(server, run.session)["action"] == "stop"


def test_a_stopped_sessions_action_is_not_offered_until_it_is_released(server):
    approval = staged(server, session := spender(server, 10, "shop"), order=1)
    waiting = read(server, "status")["approvals"]
    kill = made(server, "kill", session=session)
    assert approval not in offered(server) and read(server, "status")["approvals"] == waiting - 1
    assert approval not in cli(server, "approvals").stdout
    assert "cannot run, because of the stop" in refusal(server, "approve", approval=approval, force=True)
    made(server, "lift", command=kill["id"])
    assert approval in offered(server)


def test_an_action_goes_by_its_own_tenants_session_of_a_shared_id(server):
    session = unique()
    for tenant in ("acme", "zeta"):
        spender(server, 10, "shop", session=session, **{"tenant.id": tenant})
    answer = check(server, session, "refund", {"order": 1}, workflow="shop", tenant="zeta")
    made(server, "kill", session=session)
    assert f"{session}~zeta" in cli(server, "approvals").stdout
    approved = made(server, "approve", approval=answer["command"]["evidence"]["approval"])
    assert approved["subject"]["session"] == f"{session}~zeta"


def test_only_the_stopped_agents_action_is_withheld(server):
    stuck, healthy = agents_of_one_session("stuck", "healthy", workflow="shop")
    approvals = []
    for order, run in enumerate((stuck, healthy)):
        answer = check(server, run.session, "refund", {"order": order}, workflow="shop")
        approvals.append(answer["command"]["evidence"]["approval"])
        run.clock = time.time() - 0.01  # the model call before it takes that long
        run.tool("refund", {"order": order}, result=answer["message"], seconds=0)
        server.export(run.take())
        time.sleep(0.05)
    repeat(server, stuck, 8)
    assert [approval in offered(server) for approval in approvals] == [False, True]


def test_the_audit_log_says_what_each_entry_did_after_everything_else_is_pruned(server):
    session, order = unique(), "7c9e6679-7425-40de-944b-e07fc1f90ae7"
    made(server, "approve", approval=staged(server, session, order=order, amount=59.38))
    made(server, "reject", approval=staged(server, session, order=order, amount=9999))
    mail = {"session": session, "workflow": "shop", "tool": "send_mail", "arguments": {"to": "billing"}}
    granted = check(server, **mail)
    server.as_agent("/v1/report", mail | {"claim": granted["claim"], "write_outcome": "unknown"})
    made(server, "resolve", write=granted["idempotency_key"], outcome="committed")
    run, stop = stopped_loop(server)
    made(server, "lift", command=stop["id"])

    lines = cli(server, "audit").stdout.splitlines()[1:5]
    facts = [(run.session, "lifted the stop", "repeat"), (session, "send_mail(", "billing", "committed")]
    facts += [(session, "refund(", order, "9999"), (session, "refund(", order, "59.38")]
    assert all(fact in line for line, wanted in zip(lines, facts, strict=True) for fact in wanted), lines
    copy = View(open_database(None))
    open_database(server.data_dir, read_only=True).backup(copy.database)
    asyncio.run(copy.prune(1e11, Retention()))
    assert copy.history.summary(run.session) is None
    subjects = [each.subject for each in copy.claims.audit(4)]
    assert [each.session for each in subjects] == [run.session, session, session, session]
    assert "59.38" in subjects[-1].arguments


def test_an_author_cannot_write_the_subject(server):
    answer = made(server, "kill", session=spender(server, 10), subject={"tool": "forged"})
    assert "subject" not in answer


def test_a_new_kind_is_one_row_of_the_table(monkeypatch):
    monkeypatch.setitem(
        KINDS, "hold", OverrideSpec("Hold", {"session": "Its calls wait."}, Action.PAUSE, message="Wait.")
    )
    guard = tripcoil.Guard()
    guard.override("hold", session="s")
    with guard.session("s"), pytest.raises(tripcoil.Paused) as refusal:
        guard.tool(name="search")(lambda: "found")()
    assert refusal.value.command.message == "[tripcoil] Wait."


def test_the_names_of_a_kind_that_does_not_halt_are_checked(monkeypatch):
    monkeypatch.setitem(KINDS, "warn", OverrideSpec("Warn", {"workflow": "Its agents are nudged."}, Action.NUDGE))
    control = SimpleNamespace(view=View(open_database(None)), policy=SimpleNamespace(compiled=None))
    asked = parse_override(
        {"kind": "warn", "workflow": "suport", "reason": "slow", "id": "1", "author": "ann", "at": 0}
    )
    assert "no session of workflow 'suport'" in OverrideCheck(control, asked).run()


def test_disabling_a_tool_that_nobody_calls_warns_and_suggests_the_name(server):
    workflow = unique("desk")
    spender(server, 10, workflow)
    for typo in ("Search", "serch"):
        assert "did you mean 'search'?" in made(server, "disable", tool=typo, workflow=workflow)["warning"]
    for name in ("search", "sea*", "geocode"):
        assert made(server, "disable", tool=name, workflow=workflow)["warning"] is None


def test_lifting_a_budgets_stop_warns_that_the_limit_stays(server):
    stop = check(server, spender(server, 2000))["command"]
    assert "the limit on tokens still applies" in made(server, "lift", command=stop["id"])["warning"]


def stop_of(session):
    """The id of the stop that refuses a call of 5,000 tokens, if one does."""
    try:
        with session.model_call("gpt-4o", input_tokens=5000):
            return None
    except tripcoil.Stopped as stopped:
        return stopped.command.id


def hears(guard, override):
    eventually(lambda: override["id"] in guard._engine.active_commands)


@pytest.mark.parametrize(("amounts", "stays"), [([5], True), ([3000], True), ([3000, 3001], False)])
def test_a_raise_that_reaches_a_guard_after_its_stop_lifts_it_only_if_it_would_have_prevented_it(
    server, monkeypatch, amounts, stays
):
    with tripcoil.Guard(server.control) as guard:
        name, stopped, receive = spender(server, 10), threading.Event(), guard._engine.receive
        eventually(lambda: guard.state == "connected")
        monkeypatch.setattr(guard._engine, "receive", lambda *page, **more: stopped.wait() and receive(*page, **more))
        raises = [made(server, "raise_budget", session=name, budgets={"tokens": amount}) for amount in amounts]
        with guard.session(name, workflow="capped") as session:
            first = stop_of(session)
            stopped.set()
            hears(guard, raises[-1])
            assert first
            eventually(lambda: stop_of(session) == (first if stays else None))


def test_a_guards_stop_outlasts_the_raise_of_another_limit_and_the_lift_of_a_raise(server):
    guard, name = tripcoil.Guard(server.control), spender(server, 10)
    hears(guard, raised := made(server, "raise_budget", session=name, budgets={"tokens": 5}))
    with guard.session(name, workflow="capped") as session:
        first = stop_of(session)
        made(server, "raise_budget", session=name, budgets={"cost_usd": 5}, force=True)
        made(server, "lift", command=raised["id"])
        hears(guard, made(server, "disable", session=name, tool="search"))  # and so it has heard the others
        assert first and stop_of(session) == first
    guard.close()


def test_a_stopped_session_does_not_wait_in_the_metrics_either(server):
    session, workflow = unique(), unique("shop")
    check(server, session, "refund", {"order": 1}, workflow=workflow)

    def waits():
        with urlopen(f"{server.control}/metrics") as answer:
            return f'blocked_sessions{{cause="approval",workflow="{workflow}"}} 1' in answer.read().decode()

    assert waits()
    made(server, "kill", session=session)
    assert not waits()
