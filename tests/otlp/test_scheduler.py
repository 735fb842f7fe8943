import asyncio

import pytest

from tests.dialects.spans import NOW, as_batch, chat, tool
from tripcoil.collector import scheduler
from tripcoil.collector.errors import Overloaded
from tripcoil.collector.otlp.receiver import Translator
from tripcoil.collector.scheduler import FairScheduler, yield_cpu
from tripcoil.collector.translate import translate
from tripcoil.detectors.policy import Policy

SMALL, LARGE = 1_000, 1_000_000


async def order_of_parts(*requests):
    """Each request is a name, a sender, a size and a number of parts."""
    line, done = FairScheduler(max_wait=60), []

    async def work(name, sender, size, parts):
        await line.turn(sender, size)
        done.append(name)
        for _ in range(parts - 1):
            await yield_cpu()
            done.append(name)

    await asyncio.gather(*(work(*request) for request in requests))
    return "".join(done)


async def test_a_small_request_passes_one_that_gives_way():
    assert await order_of_parts(("L", "one", LARGE, 3), ("s", "one", SMALL, 1)) == "LsLL"


@pytest.mark.parametrize("sender", ["one", "another"])
async def test_large_requests_do_not_pile_up_half_done(sender):
    assert await order_of_parts(("A", "one", LARGE, 3), ("B", sender, LARGE, 3)) == "AAABBB"


async def test_only_a_request_that_has_not_begun_is_turned_away():
    line = FairScheduler(max_wait=0)

    async def work():
        await line.turn("one", LARGE)
        for _ in range(20):
            await yield_cpu()

    begun, waiting = await asyncio.gather(work(), work(), return_exceptions=True)
    assert (begun, type(waiting)) == (None, Overloaded)


async def test_a_request_that_is_cancelled_as_it_gives_way_frees_the_line():
    line = FairScheduler(max_wait=60)

    async def work():
        await line.turn("one", LARGE)
        await yield_cpu()

    first, second = asyncio.create_task(work()), asyncio.create_task(work())
    await asyncio.sleep(0)
    first.cancel()
    await second
    assert first.cancelled()


@pytest.mark.parametrize(("trace", "order"), [("t", ["large", "small"]), ("other", ["small", "large"])])
async def test_a_translation_is_overtaken_only_by_other_traces(monkeypatch, trace, order):
    clock = iter(range(1_000_000))
    monkeypatch.setattr(scheduler, "TIME_SLICE", 10)
    monkeypatch.setattr(scheduler, "perf_counter", lambda: next(clock))
    translator, done = Translator(), []

    async def send(name, records):
        batch = as_batch(records)
        assert await translator.translate(batch, Policy(), NOW) == translate(batch, Policy(), NOW)
        done.append(name)

    run = [make(at, session="s") for at in range(20) for make in (chat, tool)]
    await asyncio.gather(send("large", run), send("small", [tool(30, trace=trace)]))
    assert done == order
