"""Shares the one event loop between senders, and leaves it room for everything else."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable

from tripcoil.collector.errors import Overloaded

_WORK_A_ROUND = 0.002
_MOST_LANES = 4096
_MOST_ROUNDS = 8  # about what it takes to accept a connection, read a request and answer it


class Line:
    """Lets one request go ahead at a time: the oldest in the lane that has had the least time so far.

    A turn lasts until its holder next waits, so requests that wait for Kafka still share one write.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._waiting: dict[Hashable, deque[asyncio.Future[bool]]] = {}
        self._had: dict[Hashable, float] = {}  # seconds, of each lane since the line was last empty
        self._level = 0.0  # what the lane served last had had; a lane cannot save up while it is idle
        self._busy = False

    async def turn(self, sender: Hashable, size: int) -> None:
        """Senders may share a token, so their small requests have other lanes than their large ones."""
        lane, loop = (sender, size.bit_length() // 2), asyncio.get_running_loop()
        self._had[lane] = max(self._had.get(lane, 0.0), self._level)
        if not self._busy:
            self._busy = True
            loop.call_soon(self._charge, lane, time.thread_time())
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

    def _charge(self, lane: Hashable, began: float) -> None:
        took = time.thread_time() - began
        self._had[lane] += took
        self._next(_rounds_after(took))

    def _next(self, rounds: int) -> None:
        loop = asyncio.get_running_loop()
        if rounds:
            loop.call_soon(self._next, rounds - 1)
            return
        if len(self._had) > _MOST_LANES:
            self._had = {lane: self._had[lane] for lane in self._waiting}
        while self._waiting:
            lane = min(self._waiting, key=self._had.__getitem__)
            called = self._waiting[lane].popleft()
            if not self._waiting[lane]:
                del self._waiting[lane]
            if not called.done():
                self._level = self._had[lane]
                called.set_result(True)
                loop.call_soon(self._charge, lane, time.thread_time())
                return
        self._busy, self._had, self._level = False, {}, 0.0


async def give_way() -> None:
    """Between the parts of a long job."""
    for _ in range(_MOST_ROUNDS):
        await asyncio.sleep(0)


def _rounds_after(seconds: float) -> int:
    return min(int(seconds / _WORK_A_ROUND), _MOST_ROUNDS)


def _turn_away(called: asyncio.Future[bool]) -> None:
    if not called.done():
        called.set_result(False)
