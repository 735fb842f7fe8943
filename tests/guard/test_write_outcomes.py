"""Which repeats of a write run, which get the first result, and what shows that a write did not happen."""

import asyncio
import decimal
import re
import sqlite3
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

import tripcoil
from tests.guard.support import Tools, attempt, refusal


class Declined(Exception):
    def __init__(self, message="declined", status=None, code=None):
        super().__init__(message)
        self.response, self.code = SimpleNamespace(status_code=status), code


def door(guard, risk="R3"):
    states = []

    @guard.tool(risk=risk)
    def set_door(state, idempotency_key):
        states.append((state, idempotency_key))
        return state

    return set_door, states


def turn(guard, tool, *states, prompt=None, **names):
    with guard.session("s", prompt=prompt, **names):
        return [getattr(refusal(tool, state), "command", SimpleNamespace(rule="ok")).rule for state in states]


@pytest.mark.parametrize("prompt", ["Set the door to {}", "Toggle the door"])
def test_a_write_that_a_person_asks_for_again_after_another_runs_with_a_new_key(rehearse, prompt):
    guard, _ = rehearse()
    set_door, states = door(guard)
    for state in (asked := ["locked", "unlocked"] * 3):
        assert turn(guard, set_door, state, prompt=prompt.format(state)) == ["ok"]
    assert [state for state, _ in states] == asked
    assert len({key for _, key in states}) == 6


def test_every_other_repeat_is_refused_aloud_and_says_when(rehearse):
    guard, _ = rehearse()
    set_door, states = door(guard)
    assert turn(guard, set_door, "locked", "locked", prompt="Lock up") == ["ok", "ok"]
    assert turn(guard, set_door, "locked", prompt="Is it locked?") == ["risk.duplicate"]
    assert turn(guard, set_door, "open", "locked", prompt="Open it") == ["ok", "risk.duplicate"]
    with guard.session("s"):  # nobody has spoken
        assert re.search(r"was done at [-\d]{10} [:\d]{8} UTC", str(refusal(set_door, "locked")))
    assert [state for state, _ in states] == ["locked", "open"]


def test_a_job_that_is_started_again_and_again_repeats_no_write(rehearse):
    guard, _ = rehearse()
    set_door, states = door(guard)
    for reached in range(2, 6):
        turn(guard, set_door, *"abcde"[:reached], prompt="Work through the list")
    assert [state for state, _ in states] == list("abcde")


def test_an_r4_write_is_not_repeated_for_a_prompt(rehearse):
    guard, _ = rehearse("{max_r4_actions: 9}")
    set_door, _ = door(guard, "R4")
    assert [turn(guard, set_door, state, prompt=state) for state in "aba"] == [["ok"], ["ok"], ["risk.duplicate"]]


def test_a_reworded_write_to_one_target_does_not_get_the_first_result(rehearse):
    guard, _ = rehearse("{tools: {send_email: {target: [to]}}}")
    tools = Tools(guard)
    with guard.session("s"):
        tools.send_email("ann", "Hello")
        assert refusal(tools.send_email, "ann", "Hi").command.rule == "risk.duplicate"


def test_no_fallback_stands_in_for_a_write(rehearse):
    guard, _ = rehearse("{tools: {'*': {max_calls: 1, fallback: {cached: 1h, result: done}}}}")
    tools = Tools(guard)
    with guard.session("s"):
        tools.send_email("ann")
        assert isinstance(refusal(tools.send_email, "bob"), tripcoil.Blocked)


@pytest.mark.parametrize("risk", ["R3", "R4"])
@pytest.mark.parametrize(
    ("error", "retried"),
    [
        (sqlite3.OperationalError("no such table: sent"), False),
        (ModuleNotFoundError("No module named 'audit'"), False),
        (decimal.InvalidOperation(), False),
        (RuntimeError("400: the field `id` is required"), False),
        (ConnectionRefusedError(111, "Connection refused"), False),
        (RuntimeError(f"after sending: {tripcoil.NotCommitted()}"), False),
        (Declined(status=404), False),
        (KeyboardInterrupt(), False),
        (tripcoil.NotCommitted("timed out before it was sent"), True),
        (KeyError("declared by the tool"), True),
        (UnicodeDecodeError("utf-8", b"", 0, 1, "a subclass of one that the policy names"), True),
        (Declined(status=402), True),
        (Declined(status=503), True),
        (Declined(code="card_declined"), True),
        (Declined("The amount exceeds the total."), True),
    ],
)
def test_only_a_declared_error_shows_that_a_write_did_not_happen(rehearse, risk, error, retried):
    guard, _ = rehearse("{tools: {send: {not_committed: [UnicodeError, 402, 5xx, card_declined, exceeds the total]}}}")
    errors = [error]

    @guard.tool(risk=risk, not_committed=KeyError)
    def send(to):
        if errors:
            raise errors.pop()
        return tripcoil.idempotency_key()

    with guard.session("s") as session:
        with pytest.raises(type(error)):
            send("ann")
        if not retried:
            assert refusal(send, "ann").command.rule == "risk.unknown_outcome"
            guard.override("resolve", write=session.effects[0].idempotency_key, outcome="failed")
        assert len(send("ann")) == 32


def test_an_inner_write_that_did_not_happen_says_nothing_of_the_outer_one(rehearse):
    guard, _ = rehearse()
    tools = Tools(guard)
    tools.down = tripcoil.NotCommitted()
    charge_and_notify = guard.tool(lambda: tools.send_email("ann"), name="charge", risk="R3")
    with guard.session("s"):
        attempt(charge_and_notify)
        assert refusal(charge_and_notify).command.rule == "risk.unknown_outcome"


@pytest.mark.parametrize(("text", "rule"), [("boom", "risk.unknown_outcome"), (str(tripcoil.NotCommitted("no")), None)])
def test_an_mcp_error_that_is_returned_is_no_success(rehearse, text, rule):
    guard, _ = rehearse()
    call = guard.tool(lambda: {"isError": True, "content": [{"type": "text", "text": text}]}, name="mcp", risk="R3")
    with guard.session("s") as session:
        call()
        assert [effect.state for effect in session.effects] == ["unknown"] * bool(rule)
        assert getattr(getattr(refusal(call), "command", None), "rule", None) == rule


def test_a_tool_that_takes_the_key_is_retried_with_it(rehearse):
    guard, test = rehearse("{tools: {send_email: {risk: R4, approval: required}}}")
    tools = Tools(guard)
    with guard.session("s") as session:
        guard.override("approve", approval=refusal(tools.send_email, "ann").approval)
        for tools.down in (TimeoutError(), tripcoil.NotCommitted()):
            assert attempt(tools.send_email, "ann") is tools.down
        test.advance(2 * 86400)  # the provider has forgotten the key, and the first attempt may have taken effect
        assert refusal(tools.send_email, "ann").command.rule == "risk.unknown_outcome"
        test.advance(-2 * 86400)
        tools.down = None
        assert tools.send_email("ann") == {"sent": 3}
        assert (len(set(tools.keys)), [effect.state for effect in session.effects]) == (1, ["committed"])


def test_a_settled_outcome_is_not_overwritten(rehearse):
    guard, _ = rehearse()
    tools = Tools(guard)
    tools.down = TimeoutError()
    with guard.session("s"):
        attempt(tools.send_email, "ann")
        guard.override("resolve", write=tools.keys[0], outcome="committed")
        with pytest.raises(ValueError, match="already committed"):
            guard.override("resolve", write=tools.keys[0], outcome="failed")
        assert refusal(tools.send_email, "ann").command.rule == "risk.duplicate"


async def test_a_lazy_result_is_committed_when_it_has_run(rehearse):
    guard, _ = rehearse()

    async def stream():
        yield "sent"

    future = Future()
    lazy = [(each for each in ["sent"]), map(str, ["sent"]), stream(), future, (1 / each for each in [0])]
    send = guard.tool(lambda number: lazy[number], name="send", risk="R3")
    with guard.session("s") as session:
        results = [send(number) for number in range(5)]
        assert (session.effects, "under way" in str(refusal(send, 4))) == ([], True)
        assert [*results[0], *results[1], *[each async for each in results[2]]] == ["sent"] * 3
        future.set_result("sent")
        assert isinstance(attempt(list, results[4]), ZeroDivisionError)
        assert [effect.state for effect in session.effects] == ["committed"] * 4 + ["unknown"]
        assert "already committed" in str(refusal(send, 0))


async def test_a_task_that_fails_later_has_an_unknown_outcome(rehearse):
    guard, _ = rehearse()
    send = guard.tool(lambda: asyncio.ensure_future(asyncio.to_thread(int, "x")), name="send", risk="R3")
    with guard.session("s"):
        await asyncio.wait([send()])
        assert refusal(send).command.rule == "risk.unknown_outcome"


def test_a_further_r4_action_waits_for_a_person_and_says_what_lifts_the_limit(rehearse):
    guard, _ = rehearse()
    tools = Tools(guard)
    with guard.session("s"):
        tools.refund("A-1", 5)
        second = refusal(tools.refund, "A-2", 5)
        assert (second.command.rule, "raising r4_actions" in str(second)) == ("risk.r4_limit", True)
        guard.override("approve", approval=second.approval)
        assert tools.refund("A-2", 5)
        for lift in ({"kind": "raise_budget", "budgets": {"r4_actions": 2}}, {"kind": "reset"}):
            assert isinstance(refusal(tools.refund, lift["kind"], 5), tripcoil.Paused)
            guard.override(session="s", **lift)
            assert tools.refund(lift["kind"], 5)


def test_an_approved_r4_action_is_not_refused_by_the_limit(rehearse):
    guard, _ = rehearse("{tools: {send_email: {risk: R4, approval: required}}}")
    tools = Tools(guard)
    with guard.session("s"):
        for tools.down, to in [(RuntimeError("amount exceeds the total"), "a"), (None, "b"), (None, "c")]:
            guard.override("approve", approval=refusal(tools.send_email, to).approval)
            attempt(tools.send_email, to)
    assert tools.ran["send_email"] == 3


def test_the_r4_count_ends_with_the_session_and_no_sooner(rehearse):
    guard, test = rehearse()
    tools = Tools(guard)
    for hours, order, runs in [(0, 1, True), (20, 2, False), (20, 3, False), (25, 4, True), (1, 5, False)]:
        test.advance(hours * 3600)
        with guard.session("s"):
            assert (refusal(tools.refund, order, 5) is None) == runs


def test_an_answer_lasts_as_long_as_its_author_said_and_a_rejection_says_why(rehearse):
    guard, test = rehearse("{tools: {send_email: {approval: required, approval_ttl: 10m}}}")
    tools, week = Tools(guard), 7 * 86400
    with guard.session("s"):
        guard.override(
            "reject", approval=refusal(tools.send_email, "a").approval, ttl_seconds=week, reason="Use the form"
        )
        guard.override("approve", approval=refusal(tools.send_email, "b").approval, ttl_seconds=week)
        test.advance(week - 60)
        assert "Use the form" in str(refusal(tools.send_email, "a"))
        assert tools.send_email("b")
