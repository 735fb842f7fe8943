"""Shares the one event loop fairly between senders, so that a large request does not hold up small ones.

A request waits for its turn (`FairScheduler`), works in short time slices (`run_in_slices`), and may be overtaken
only by unrelated work (`KeyedLock`).
"""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Generator, Hashable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from time import perf_counter, thread_time
from typing import NamedTuple, TypeVar

from tripcoil.collector.errors import Overloaded

TIME_SLICE = 0.002  # seconds of work, after which a long job yields
_MAX_FLOWS = 4096
_LOOPS_TO_READ = 4  # iterations of the event loop that it takes to read a request from an open connection
_MAX_LOOPS = 8  # about what it takes to accept a connection, read a request and answer it

T = TypeVar("T")
Job = Generator[None, None, T]  # work that yields wherever it could pause

_current: ContextVar[tuple["FairScheduler", "_Flow"]] = ContextVar("flow")  # set once a request has asked for a turn


def finish(job: Job[T]) -> T:
    """Runs the job to its end without pausing."""
    try:
        while True:
            next(job)
    except StopIteration as finished:
        result: T = finished.value
        return result


async def run_in_slices(job: Job[T]) -> T:
    """Runs the job to its end, and lets others run after each time slice."""
    current = _current.get(None)
    # The first slice includes what its request did earlier in this turn, such as decoding.
    began = (current and current[0].turn_began) or perf_counter()
    try:
        while True:
            while perf_counter() < began + TIME_SLICE:
                next(job)
            await yield_cpu()
            began = perf_counter()
    except StopIteration as finished:
        result: T = finished.value
        return result


async def yield_cpu() -> None:
    """Call this between the parts of a long job. A request stays at the front of its flow."""
    if current := _current.get(None):
        scheduler, flow = current
        await scheduler.resume(flow)
        return
    for _ in range(_MAX_LOOPS):
        await asyncio.sleep(0)


class _Flow(NamedTuple):
    """Requests that queue together. Senders may share a token, so small requests queue apart from large ones."""

    sender: Hashable
    size_class: int


class FairScheduler:
    """Runs one request at a time: the oldest in the flow that has used the least CPU time.

    A turn lasts until its request next awaits, so requests that wait for Kafka still share one write.
    While a request is paused, only smaller ones may begin, so that large ones do not pile up half done.
    """

    def __init__(self, max_wait: float) -> None:
        self._max_wait = max_wait
        self._waiting: dict[_Flow, deque[asyncio.Future[bool]]] = {}
        self._paused: dict[asyncio.Future[bool], int] = {}  # their size classes; each is at the front of its flow
        self._used: dict[_Flow, float] = {}  # CPU seconds since the scheduler was last idle
        self._floor = 0.0  # what the flow served last had used; an idle flow cannot save up credit below this
        self._busy = False
        self.turn_began: float | None = None  # on the performance counter, while a turn lasts

    async def turn(self, sender: Hashable, size: int) -> None:
        """Waits for a new request's turn. Raises Overloaded after `max_wait` seconds."""
        flow, loop = _Flow(sender, size.bit_length() // 2), asyncio.get_running_loop()
        _current.set((self, flow))
        self._used[flow] = max(self._used.get(flow, 0.0), self._floor)
        if not self._busy:
            self._busy = True
            self._begin_turn(flow)
            return
        granted = loop.create_future()
        self._waiting.setdefault(flow, deque()).append(granted)
        timer = loop.call_later(self._max_wait, _refuse, granted)
        try:
            # Not the future's own exception, whose traceback would hold the refused body in a reference cycle.
            if not await granted:
                raise Overloaded("more is arriving than this server can take")
        finally:
            timer.cancel()

    async def resume(self, flow: _Flow) -> None:
        """Waits for another turn. Work that has begun is never refused."""
        granted = asyncio.get_running_loop().create_future()
        self._used.setdefault(flow, self._floor)
        self._waiting.setdefault(flow, deque()).appendleft(granted)
        self._paused[granted] = flow.size_class
        if not self._busy:
            self._busy = True
            self._grant_next(_LOOPS_TO_READ)
        await granted

    def _begin_turn(self, flow: _Flow) -> None:
        self.turn_began = perf_counter()
        asyncio.get_running_loop().call_soon(self._end_turn, flow, thread_time())

    def _end_turn(self, flow: _Flow, began: float) -> None:
        self.turn_began = None
        took = thread_time() - began
        self._used[flow] += took
        least = _LOOPS_TO_READ if self._paused else 0
        self._grant_next(min(max(int(took / TIME_SLICE), least), _MAX_LOOPS))

    def _grant_next(self, after_loops: int) -> None:
        """The event loop first runs `after_loops` times, so that it can read requests that have just arrived."""
        if after_loops:
            asyncio.get_running_loop().call_soon(self._grant_next, after_loops - 1)
            return
        if len(self._used) > _MAX_FLOWS:
            self._used = {flow: self._used[flow] for flow in self._waiting}
        while self._waiting:
            flow = min(self._eligible_flows(), key=self._used.__getitem__)
            granted = self._waiting[flow].popleft()
            self._paused.pop(granted, None)
            if not self._waiting[flow]:
                del self._waiting[flow]
            if not granted.done():
                self._floor = self._used[flow]
                granted.set_result(True)
                self._begin_turn(flow)
                return
        self._busy, self._used, self._floor = False, {}, 0.0

    def _eligible_flows(self) -> list[_Flow]:
        too_large = min(self._paused.values(), default=math.inf)
        return [
            flow for flow, queue in self._waiting.items() if flow.size_class < too_large or queue[0] in self._paused
        ]


def _refuse(granted: asyncio.Future[bool]) -> None:
    if not granted.done():
        granted.set_result(False)


class KeyedLock:
    """Keeps work that shares a key in order, while other work may overtake it."""

    def __init__(self) -> None:
        self._holders: dict[asyncio.Event, set[str]] = {}  # the keys of each holder, by the event of its end

    @asynccontextmanager
    async def holding(self, keys: set[str]) -> AsyncIterator[None]:
        """Waits for the end of all work that came earlier and shares a key."""
        earlier = [ended for ended, theirs in self._holders.items() if not theirs.isdisjoint(keys)]
        self._holders[own := asyncio.Event()] = keys
        try:
            for ended in earlier:
                await ended.wait()
            yield
        finally:
            del self._holders[own]
            own.set()
