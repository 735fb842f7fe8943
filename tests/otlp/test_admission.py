import asyncio

import pytest

from tests.dialects.spans import NOW, as_batch, chat, tool
from tripcoil.collector import admission, time_slices
from tripcoil.collector.admission import BURST, Pressure, RequestQueues, TenantLimits
from tripcoil.collector.errors import Overloaded
from tripcoil.collector.otlp.receiver import Translator
from tripcoil.collector.time_slices import yield_cpu
from tripcoil.collector.translate import translate
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Kind, Step

SMALL, LARGE = 1_000, 1_000_000


async def order_of_parts(*requests):
    """Each request is a name, a sender, a size and a number of parts."""
    queues, done = RequestQueues(max_wait=60), []

    async def work(name, sender, size, parts):
        async with queues.turn(sender, size):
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


@pytest.mark.parametrize(("size", "parts"), [(SMALL, 1), (LARGE, 2)])
async def test_a_flood_waits_only_behind_itself(size, parts):
    order = await order_of_parts(*[("f", "flood", size, parts)] * 50, ("q", "quiet", size, parts))
    assert order.index("q") == parts


async def test_only_a_request_that_has_not_begun_is_turned_away():
    queues = RequestQueues(max_wait=0)

    async def work():
        async with queues.turn("one", LARGE):
            for _ in range(20):
                await yield_cpu()

    begun, waiting = await asyncio.gather(work(), work(), return_exceptions=True)
    assert (begun, type(waiting)) == (None, Overloaded)


async def test_a_request_that_is_cancelled_as_it_gives_way_frees_its_queue():
    queues = RequestQueues(max_wait=60)

    async def work():
        async with queues.turn("one", LARGE):
            await yield_cpu()

    first, second = asyncio.create_task(work()), asyncio.create_task(work())
    await asyncio.sleep(0)
    first.cancel()
    await second
    assert first.cancelled()


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(admission, "monotonic", lambda: now[0])
    return now


def steps_of(tenant, count):
    return [Step(Kind.TOOL, tenant, "span", "", 0, 0, 0, tenant, tenant=tenant)] * count


def taken(limits, steps, pressure=Pressure.BEHIND):
    return len(limits.admit(steps, pressure)[0])


def test_nobody_is_limited_until_the_host_is_behind_and_everybody_once_it_is_full(clock):
    limits = TenantLimits()
    assert [taken(limits, steps_of("busy", 5000), Pressure.NONE) for _ in range(3)] == [5000] * 3
    left, refusal = limits.admit(steps_of("busy", 5000), Pressure.BEHIND)
    assert (left, str(refusal)) == ([], "busy sends more than can be judged")
    assert taken(limits, steps_of("quiet", 1), Pressure.FULL) == 0
    assert taken(limits, steps_of("busy", 5000), Pressure.NONE) == 5000


@pytest.mark.parametrize("others", [0, 5000])
def test_a_busy_tenant_is_held_to_its_share_and_a_quiet_one_loses_nothing(clock, others):
    limits, busy, quiet = TenantLimits(), 0, 0
    for other in range(others):
        taken(limits, steps_of(f"other-{other}", 1))
    for _ in range(500):
        clock[0] += 0.1
        busy, quiet = busy + taken(limits, steps_of("busy", 500)), quiet + taken(limits, steps_of("quiet", 1))
    assert quiet == 500
    assert busy == pytest.approx(50 * (admission.LEAST_RATE if others else admission.SHARED_RATE / 2), abs=2500)


def test_the_quiet_part_of_a_mixed_request_is_taken_although_it_is_refused(clock):
    limits = TenantLimits()
    taken(limits, steps_of("busy", 10 * BURST))
    left, refusal = limits.admit(steps_of("busy", 3) + steps_of("quiet", 3), Pressure.BEHIND)
    assert ({step.tenant for step in left}, len(left), type(refusal)) == ({"quiet"}, 3, Overloaded)


@pytest.mark.parametrize(("trace", "order"), [("t", ["large", "small"]), ("other", ["small", "large"])])
async def test_a_translation_is_overtaken_only_by_other_traces(monkeypatch, trace, order):
    clock = iter(range(1_000_000))
    monkeypatch.setattr(time_slices, "TIME_SLICE", 10)
    monkeypatch.setattr(time_slices, "perf_counter", lambda: next(clock))
    translator, done = Translator(), []

    async def send(name, records):
        batch = as_batch(records)
        assert await translator.translate(batch, Policy(), NOW) == translate(batch, Policy(), NOW)
        done.append(name)

    run = [make(at, session="s") for at in range(20) for make in (chat, tool)]
    await asyncio.gather(send("large", run), send("small", [tool(30, trace=trace)]))
    assert done == order
