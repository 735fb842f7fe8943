"""Shares the one event loop between senders, and leaves it room for everything else."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Hashable
from contextvars import ContextVar
from typing import NamedTuple

from tripcoil.collector.errors import Overloaded

STRETCH = 0.002  # seconds of work, after which a long job gives way
_MOST_LANES = 4096
_ROUNDS_TO_READ = 4  # of the event loop, to read a request from an open connection
_MOST_ROUNDS = 8  # about what it takes to accept a connection, read a request and answer it

_place: ContextVar[tuple["Line", "_Lane"]] = ContextVar("place")  # of a request that has had a turn


class _Lane(NamedTuple):
    """Senders may share a token, so their small requests have other lanes than their large ones."""

    sender: Hashable
    size_class: int


class Line:
    """Lets one request go ahead at a time: the oldest in the lane that has had the least time so far.

    A turn lasts until its holder next waits, so requests that wait for Kafka still share one write.
    While a request gives way, only smaller ones may begin, so that large ones do not pile up half done.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._waiting: dict[_Lane, deque[asyncio.Future[bool]]] = {}
        self._half_done: dict[asyncio.Future[bool], int] = {}  # their size classes; each is at the front of its lane
        self._had: dict[_Lane, float] = {}  # seconds, of each lane since the line was last empty
        self._level = 0.0  # what the lane served last had had; a lane cannot save up while it is idle
        self._busy = False
        self.turn_began: float | None = None  # on the performance counter, while a turn lasts

    async def turn(self, sender: Hashable, size: int) -> None:
        lane, loop = _Lane(sender, size.bit_length() // 2), asyncio.get_running_loop()
        _place.set((self, lane))
        self._had[lane] = max(self._had.get(lane, 0.0), self._level)
        if not self._busy:
            self._busy = True
            self._begin_turn(lane)
            return
        called = loop.create_future()
        self._waiting.setdefault(lane, deque()).append(called)
        timer = loop.call_later(self._patience, _turn_away, called)
        try:
            # Not the future's own exception, whose traceback would hold the refused body in a reference cycle.
            if not await called:
                raise Overloaded("more is arriving than this server can take")
        finally:
            timer.cancel()

    async def another_turn(self, lane: _Lane) -> None:
        """Work that has begun is never turned away."""
        called = asyncio.get_running_loop().create_future()
        self._had.setdefault(lane, self._level)
        self._waiting.setdefault(lane, deque()).appendleft(called)
        self._half_done[called] = lane.size_class
        if not self._busy:
            self._busy = True
            self._next(_ROUNDS_TO_READ)
        await called

    def _begin_turn(self, lane: _Lane) -> None:
        self.turn_began = time.perf_counter()
        asyncio.get_running_loop().call_soon(self._charge, lane, time.thread_time())

    def _charge(self, lane: _Lane, began: float) -> None:
        self.turn_began = None
        took = time.thread_time() - began
        self._had[lane] += took
        least = _ROUNDS_TO_READ if self._half_done else 0
        self._next(min(max(int(took / STRETCH), least), _MOST_ROUNDS))

    def _next(self, rounds: int) -> None:
        if rounds:
            asyncio.get_running_loop().call_soon(self._next, rounds - 1)
            return
        if len(self._had) > _MOST_LANES:
            self._had = {lane: self._had[lane] for lane in self._waiting}
        while self._waiting:
            lane = min(self._open_lanes(), key=self._had.__getitem__)
            called = self._waiting[lane].popleft()
            self._half_done.pop(called, None)
            if not self._waiting[lane]:
                del self._waiting[lane]
            if not called.done():
                self._level = self._had[lane]
                called.set_result(True)
                self._begin_turn(lane)
                return
        self._busy, self._had, self._level = False, {}, 0.0

    def _open_lanes(self) -> list[_Lane]:
        too_large = min(self._half_done.values(), default=math.inf)
        return [
            lane for lane, queue in self._waiting.items() if lane.size_class < too_large or queue[0] in self._half_done
        ]


async def give_way() -> None:
    """Between the parts of a long job. A request keeps its place at the front of its lane."""
    if place := _place.get(None):
        line, lane = place
        await line.another_turn(lane)
        return
    for _ in range(_MOST_ROUNDS):
        await asyncio.sleep(0)


def turn_so_far() -> float:
    """Seconds for which the current request has held the event loop. Outside a turn, 0."""
    place = _place.get(None)
    began = place[0].turn_began if place else None
    return time.perf_counter() - began if began else 0.0


def _turn_away(called: asyncio.Future[bool]) -> None:
    if not called.done():
        called.set_result(False)
