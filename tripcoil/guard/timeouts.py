"""Cuts short a tool that takes longer than the policy allows."""

import contextvars
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


class ToolTimeout(TimeoutError):
    """The policy's, as against one that the tool raised."""


def timed_out(tool: str, seconds: float) -> ToolTimeout:
    return ToolTimeout(f"{tool} timed out after {seconds:g} s")


def within(seconds: float, tool: str, function: Callable[[], T]) -> T:
    """Python cannot end a thread, so a function that overruns is left to finish on its own."""
    from concurrent.futures import Future

    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), name=tool, daemon=True)
    thread.start()
    thread.join(seconds)
    if not future.done():
        raise timed_out(tool, seconds)
    return future.result()


async def awithin(seconds: float, tool: str, function: Callable[[], Awaitable[T]]) -> T:
    import asyncio

    try:
        async with asyncio.timeout(seconds) as limit:
            return await function()
    except TimeoutError:
        if limit.expired():
            raise timed_out(tool, seconds) from None
        raise
