"""Claims, approvals and compensation, with no server."""

import asyncio
import dataclasses
import functools
from contextlib import suppress

import pytest

import tripcoil
from tests.guard.support import Tools, attempt, refusal
from tripcoil.guard import claim_store, local_session


def test_a_repeat_gets_the_first_result_until_the_window_ends(rehearse):
    guard, test = rehearse("{budgets: {writes: 1}, tools: {send_email: {duplicate_window: 15m}}}")
    tools = Tools(guard)
    with guard.session("s"):
        assert tools.send_email("ann") == tools.send_email(body="Hello", to="ann") == {"sent": 1}
    test.advance(901)
    for session in ("s", "other"):
        with guard.session(session):
            tools.send_email("ann")
    assert tools.keys[0] == tools.keys[1] != tools.keys[2]


def test_objects_tell_writes_apart_by_what_they_hold(rehearse):
    guard, _ = rehearse()

    class Order:
        quantity = 0

    class Mailbox:
        def __init__(self, owner):
            self._owner, self.sent = owner, 0

        @guard.tool(risk="R3")
        def send(self, order):
            self.sent += 1
            return self._owner, order.quantity

    ann, bob, order = Mailbox("ann"), Mailbox("bob"), Order()
    with guard.session("s"):
        for order.quantity in (1, 2):
            assert [box.send(order)[0] for box in (ann, ann, bob)] == ["ann", "ann", "bob"]
        assert "already committed" in str(refusal((again := Mailbox("ann")).send, order))
    assert (ann.sent, bob.sent, again.sent) == (2, 2, 0)


async def test_a_concurrent_repeat_waits_for_the_first(rehearse):
    guard, _ = rehearse()
    ran = []

    @guard.tool(risk="R3")
    async def send(to):
        ran.append(to)
        await asyncio.sleep(0.02)
        return len(ran)

    with guard.session("s"):
        assert await asyncio.gather(send("ann"), send("ann")) == [1, 1]


async def test_a_cancelled_write_has_an_unknown_outcome(rehearse):
    guard, _ = rehearse()

    @guard.tool(risk="R3")
    async def send():
        await asyncio.Event().wait()

    with guard.session("s") as session:
        with suppress(TimeoutError):
            await asyncio.wait_for(send(), 0.01)
        with pytest.raises(tripcoil.Blocked, match="may have taken effect"):
            await send()
        assert [effect.state for effect in session.effects] == ["unknown"]


def test_an_approval_can_be_refused_and_expires(rehearse):
    guard, test = rehearse("{tools: {send_email: {approval: required, approval_ttl: 10m}}}")
    tools = Tools(guard)
    with guard.session("s"):
        guard.override("reject", approval=refusal(tools.send_email, "ann").approval)
        assert isinstance(refusal(tools.send_email, "ann"), tripcoil.Blocked)
        guard.override("approve", approval=refusal(tools.send_email, "bob").approval)
        test.advance(601)
        assert isinstance(refusal(tools.send_email, "bob"), tripcoil.Paused)
    assert not tools.ran


async def test_compensation_runs_latest_first_and_once(rehearse):
    guard, _ = rehearse()
    tools, undone = Tools(guard), []

    async def cancel(effect):
        undone.append(effect.result)

    book = guard.tool(lambda room: f"booking {room}", name="book", risk="R3", compensate=cancel)
    hold = guard.tool(lambda seat: f"hold {seat}", name="hold", risk="R2", compensate=lambda e: undone.append(e.result))
    with guard.session("s") as session:
        book(1), tools.send_email("ann"), hold(2)
        assert "acompensate" in str(attempt(session.compensate))
        assert [effect.tool for effect in await session.acompensate()] == ["send_email"]
        session.compensate()
    assert undone == ["hold 2", "booking 1"]


def test_memory_is_bounded_and_no_committed_write_is_forgotten(rehearse, monkeypatch):
    monkeypatch.setattr(local_session, "MAX_SESSIONS", 10)
    monkeypatch.setattr(local_session, "MAX_LEDGERS", 10)
    monkeypatch.setattr(claim_store, "IN_MEMORY", 20)
    guard, _ = rehearse()
    tools = Tools(guard)
    for number in range(200):
        with guard.session(f"s{number}"):
            tools.refund("A-1", 5)
    assert len(guard._engine.sessions.in_use) == 10
    with guard.session("s0"):
        assert "already committed" in str(refusal(tools.refund, "A-1", 5))
        assert refusal(tools.refund, "A-2", 5).command.rule == "risk.r4_limit"


def test_an_async_write_behind_a_plain_wrapper_is_settled_when_it_has_run(rehearse):
    guard, _ = rehearse()
    ran = []

    async def send(to):
        ran.append(to)
        if len(ran) == 1:
            raise tripcoil.NotCommitted
        return "sent"

    logged = guard.tool(risk="R3")(functools.wraps(send)(lambda to: send(to)))
    with guard.session("s"):
        with pytest.raises(tripcoil.NotCommitted):
            asyncio.run(logged("ann"))
        assert [asyncio.run(logged("ann")) for _ in range(2)] == ["sent", "sent"]
    assert ran == ["ann", "ann"]


@dataclasses.dataclass
class TenantContext:
    tenant: str


@pytest.mark.parametrize("name", ["context", "ctx", "runtime", "cls"])
def test_no_name_keeps_an_argument_from_telling_writes_apart(rehearse, name):
    guard, _ = rehearse()
    ran = []

    @guard.tool(risk="R3")
    def notify(cls=None, context=None, ctx=None, runtime=None):
        ran.append((cls or context or ctx or runtime).tenant)

    with guard.session("s"):
        for tenant in "abb":
            notify(**{name: TenantContext(tenant)})
    assert ran == ["a", "b"]


def test_one_method_of_two_classes_is_two_writes(rehearse):
    guard, _ = rehearse()
    ran = []

    class Mail:
        @guard.tool(risk="R3")
        def send(self):
            ran.append(type(self))

        @classmethod
        @guard.tool(risk="R3")
        def purge(cls):
            ran.append(cls)

    class Sms(Mail):
        pass

    with guard.session("s"):
        for kind in (Mail, Sms, Sms):
            kind().send()
            kind.purge()
    assert ran == [Mail, Mail, Sms, Sms]
