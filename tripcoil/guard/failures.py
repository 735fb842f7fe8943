"""Reads a tool's exception, and cuts short a tool that takes too long."""

import contextvars
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


def describe(error: BaseException) -> str:
    """With the status and Retry-After that HTTP clients keep beside the message."""
    try:
        text = f"{type(error).__name__}: {error}"
        response = getattr(error, "response", None)
        holder = error if response is None else response
        status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
        if isinstance(status, int):
            text += f" (status {status})"
        if retry_after := (getattr(holder, "headers", None) or {}).get("Retry-After"):
            text += f" Retry-After: {_seconds(str(retry_after))}"
    except Exception:  # another's exception may raise anything when it is read
        return type(error).__name__
    return text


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


def _seconds(retry_after: str) -> str:
    """The header is a number or a date."""
    import email.utils
    import time

    date = email.utils.parsedate_tz(retry_after)
    return f"{max(email.utils.mktime_tz(date) - time.time(), 0):.0f}" if date else retry_after
