"""Outages and rate limits, with no server."""

import asyncio
from types import SimpleNamespace

import pytest

import tripcoil
from tests.guard.support import Tools, attempt, refusal

SERVICE = "services: {bank: {tools: [rates], failures: 3, cooldown: 30s}}"


def knock_out(guard, tools):
    tools.down = ConnectionError("503 unavailable")
    for number in range(3):
        with guard.session(f"early-{number}"):
            attempt(tools.rates, "EUR")


def test_an_outage_pauses_sessions_without_failing_them(rehearse):
    guard, test = rehearse(top=SERVICE)
    knock_out(guard, tools := Tools(guard))
    with guard.session("s"):
        pauses = [refusal(tools.rates, "EUR") for _ in range(20)]
        assert {type(pause) for pause in pauses} == {tripcoil.Paused}
        assert 0 < pauses[0].retry_after <= 30
        assert tools.fetch(1)
        test.advance(30)
        assert isinstance(attempt(tools.rates, "EUR"), ConnectionError)
        assert 30 < refusal(tools.rates, "EUR").retry_after <= 60


def test_a_session_that_waits_resumes_by_itself(rehearse):
    guard, _ = rehearse("{budgets: {wall_clock: 12s}}", top=SERVICE)
    knock_out(guard, tools := Tools(guard))
    tools.down = None
    with guard.session("impatient", wait=5):
        assert isinstance(refusal(tools.rates, "EUR"), tripcoil.Paused)
    with guard.session("patient", wait=60):
        assert tools.rates("EUR")
        assert tools.rates("USD")


async def test_there_is_one_probe(rehearse):
    guard, test = rehearse(top=SERVICE)
    knock_out(guard, Tools(guard))
    test.advance(30)

    @guard.tool
    async def rates():
        await asyncio.sleep(0)
        return "fine"

    async def ask(number):
        with guard.session(f"s{number}"):
            return await rates()

    assert (await asyncio.gather(*map(ask, range(5)), return_exceptions=True)).count("fine") == 1
    assert await ask(9) == "fine"


@pytest.mark.parametrize("header", ["20", "Fri, 31 Dec 2100 23:59:59 GMT"])
def test_a_rate_limit_backs_off_as_its_header_asks_and_opens_nothing(rehearse, header):
    guard, test = rehearse(top=SERVICE)
    tools, waits = Tools(guard), set()
    tools.down = RuntimeError("no")
    tools.down.response = SimpleNamespace(status_code=429, headers={"Retry-After": header})
    for number in range(6):
        with guard.session(f"s{number}"):
            assert attempt(tools.rates, "EUR") is tools.down
            pause = refusal(tools.rates, "EUR")
            waits.add(pause.command.evidence["wait"])
    assert len(waits) == 6
    assert min(waits) >= 20
    assert {command.rule for command in test.commands} == {"service.backoff"}
