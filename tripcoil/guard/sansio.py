"""Lets sync and async calls share one piece of logic, written as a generator that yields whatever would block."""

import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

T = TypeVar("T")
# It yields seconds to sleep, or a blocking function whose result it wants back.
SansIO = Generator[float | Callable[[], Any], Any, T]
DONE: SansIO[None] = (0.0 for _ in range(0))  # for a function to return when nothing is left that could block
DONE.close()


def run(sansio: SansIO[T]) -> T:
    if sansio is DONE:
        return None  # type: ignore[return-value]
    answer = None
    try:
        while True:
            wanted = sansio.send(answer)
            if callable(wanted):
                answer = wanted()
            else:
                time.sleep(wanted)
    except StopIteration as done:
        return cast(T, done.value)
    finally:
        sansio.close()


async def arun(sansio: SansIO[T]) -> T:
    if sansio is DONE:
        return None  # type: ignore[return-value]
    import asyncio  # already loaded by whoever awaits this; others need not pay for it

    answer = None
    try:
        while True:
            wanted = sansio.send(answer)
            answer = await (asyncio.to_thread(wanted) if callable(wanted) else asyncio.sleep(wanted))
    except StopIteration as done:
        return cast(T, done.value)
    finally:
        sansio.close()
