"""A Guard carries out the fallbacks of the server's policy."""

import os
from unittest import mock

import pytest

import tripcoil
from tests.support.parts import eventually
from tests.support.traffic import unique


@pytest.fixture
def guard(server):
    with mock.patch.dict(os.environ, server.env):
        address = (
            {"server": server.kafka.url, "control": server.control} if server.kafka else {"server": server.control}
        )
        guard = tripcoil.Guard(**address)
    with guard:
        eventually(lambda: guard.state == "connected")
        yield guard


@pytest.mark.parametrize(
    ("fallback", "last_model", "retry_after"),
    [
        ("best_effort", "large", None),
        ("simplify", "small", None),
        ("escalate", None, None),
        ("stage", None, None),
        ("retry_later", None, 120),
    ],
)
def test_after_a_stop(server, guard, fallback, last_model, retry_after):
    read, session_id, asked = guard.tool(lambda page: f"page {page}", name="read"), unique(), None
    with guard.session(session_id, workflow=fallback) as session:
        read(1)
        with pytest.raises(tripcoil.Stopped):
            read(2)
        with pytest.raises(tripcoil.Stopped) as stop, session.model_call("large") as call:
            asked = call.model
            assert not call.offers("read")
    assert (stop.value.fallback, asked, stop.value.retry_after) == (fallback, last_model, retry_after)
    assert stop.value.staged == [("read", {"page": 2})]

    def letters():
        found = server.as_operator("/v1/dead-letters")["dead_letters"]
        return [each["command"]["fallback"] for each in found if each["command"]["session"] == session_id]

    assert eventually(letters) == [fallback]


def test_a_refused_tool_is_answered_from_its_cache_or_its_fixed_text(guard):
    ran = []
    rates = guard.tool(lambda currency: ran.append(currency) or f"{currency} 1.08", name="rates")
    with guard.session(unique(), workflow="cached"):
        assert [rates("EUR"), rates("EUR"), rates("GBP")] == ["EUR 1.08", "EUR 1.08", "unknown"]
    assert ran == ["EUR"]


def test_a_compensated_write_is_on_the_servers_record(server, guard):
    undone, session_id = [], unique()
    book = guard.tool(lambda room: f"booking {room}", name="book", risk="R3", compensate=undone.append)
    with guard.session(session_id) as session:
        book(12)
        assert session.compensate() == []
    assert [effect.result for effect in undone] == ["booking 12"]
    eventually(lambda: server.as_operator(f"/v1/writes?session={session_id}")["writes"][0]["state"] == "compensated")
