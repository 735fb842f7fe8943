"""Long jobs work in short time slices, so that a large request does not hold up small ones on the one event loop."""

import asyncio
from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager
from time import perf_counter
from typing import TypeVar

TIME_SLICE = 0.002  # seconds of work, after which a long job yields
_LOOPS = 11  # iterations of the event loop that it takes to accept a connection, read a request and answer it

T = TypeVar("T")
Job = Generator[None, None, T]  # work that yields wherever it could pause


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
    began = perf_counter()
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
    """Call this between the parts of a long job."""
    for _ in range(_LOOPS):
        await asyncio.sleep(0)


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
