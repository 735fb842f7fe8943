"""What gets in under overload, on either host: requests wait in bounded queues, and tenants have rate limits."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from enum import IntEnum
from time import monotonic
from weakref import WeakValueDictionary

from tripcoil.collector.errors import Overloaded
from tripcoil.detectors.step import Step

MAX_BACKLOG = 10_000  # steps
BEHIND_AFTER = 3.0  # seconds
FULL = 200  # times the backlog
SMALL_BYTES = 64 << 10  # a request that is judged in about one time slice
SHARED_RATE = 1000.0  # steps a second that tenants share while the host is behind, which is far less than it can judge
LEAST_RATE = 10.0  # for each, however many they are
BURST = 64  # steps; few enough for a session to know them when a refused request comes again
MAX_TENANTS = 10_000


class Pressure(IntEnum):
    NONE = 0
    BEHIND = 1  # tenants are held to their rates
    FULL = 2  # no span is taken


def pressure_of(steps: int, seconds: float, max_backlog: int = MAX_BACKLOG) -> Pressure:
    """For so many accepted steps that wait for their verdicts, the oldest for so long."""
    if steps > FULL * max_backlog:
        return Pressure.FULL
    return Pressure.BEHIND if steps > max_backlog and seconds > BEHIND_AFTER else Pressure.NONE


class RequestQueues:
    """A queue for each sender and size of request. They take turns, so a flood waits only behind itself."""

    def __init__(self, max_wait: float, at_once: int = 1) -> None:
        self._max_wait, self._at_once = max_wait, at_once
        self._queues: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, sender: Hashable, size: int) -> AsyncIterator[None]:
        """Raises Overloaded after `max_wait`. Only `at_once` large requests of a size are ever half done."""
        size_class, deadline = size.bit_length() // 2, asyncio.get_running_loop().time() + self._max_wait
        if size > SMALL_BYTES:
            async with (
                self._place((sender, size_class), self._at_once, deadline),
                self._place(size_class, self._at_once, deadline),
            ):
                yield
        else:
            async with self._place((sender, size_class, "small"), 1, deadline):
                await asyncio.sleep(0)  # the other queues go, and the requests that have just been read line up
            yield

    @asynccontextmanager
    async def _place(self, key: Hashable, places: int, deadline: float) -> AsyncIterator[None]:
        queue = self._queues.setdefault(key, asyncio.Semaphore(places))
        if not await _enter(queue, deadline):
            raise Overloaded("more is arriving than this server can take")
        try:
            yield
        finally:
            queue.release()


async def _enter(queue: asyncio.Semaphore, deadline: float) -> bool:
    if not queue.locked():
        return await queue.acquire()
    try:
        async with asyncio.timeout_at(deadline):
            return await queue.acquire()
    except TimeoutError:  # not passed on, since its traceback would hold the refused body in a reference cycle
        return False


class TenantLimits:
    """A token bucket for each tenant, or workflow if it names none. It refuses only while the host is behind."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}  # tokens, and when; the least recently used first

    def admit(self, steps: list[Step], pressure: Pressure) -> tuple[list[Step], Overloaded | None]:
        """The steps to take, and the refusal if some are left. A gateway's request may mix quiet and busy tenants."""
        if pressure is Pressure.FULL:
            return [], Overloaded("too many steps are waiting to be judged")
        now, counts = monotonic(), Counter(map(_tenant_of, steps))
        tokens = {tenant: self._take_out(tenant, now, len(counts)) for tenant in counts}
        over = [tenant for tenant in counts if tokens[tenant] <= 0] if pressure else []
        taken = {tenant for tenant in counts if not over or counts[tenant] <= BURST <= tokens[tenant]}
        for tenant, count in counts.items():
            left = tokens[tenant] - (count if tenant in taken else 0)
            # A request may overdraw a bucket. Only what was taken under pressure has to be paid back in full.
            self._buckets[tenant] = left if pressure else max(left, -BURST), now
        self._forget_idle(now)
        if not over:
            return steps, None
        refusal = Overloaded(f"{over[0] or 'this workflow'} sends more than can be judged")
        left_out = (step for step in steps if _tenant_of(step) not in taken)
        held = {name for step in left_out for name in (step.session, step.trace_id) if name}  # each keeps its order
        return [step for step in steps if step.session not in held and step.trace_id not in held], refusal

    def _take_out(self, tenant: str, now: float, at_least: int) -> float:
        rate = max(SHARED_RATE / max(len(self._buckets), at_least), LEAST_RATE)
        tokens, then = self._buckets.pop(tenant, (BURST, now))
        return min(tokens + rate * (now - then), BURST)

    def _forget_idle(self, now: float) -> None:
        while self._buckets:
            tenant, (_, then) = next(iter(self._buckets.items()))
            if now - then < 60 and len(self._buckets) <= MAX_TENANTS:
                return
            del self._buckets[tenant]


def _tenant_of(step: Step) -> str:
    return step.tenant or step.workflow
