"""Runs an admitted tool's body under its timeout, and records how it ended."""

import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import ContextVar, copy_context
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar

from tripcoil.guard import sansio
from tripcoil.guard.errors import ToolTimeout
from tripcoil.guard.tool_call import ToolCall

T = TypeVar("T")
ResultReader = Callable[[Any], tuple[object, str | None]]  # finds the result and the error in what a framework returns
Settler = Callable[[BaseException | None], sansio.SansIO[None]]

running_call: ContextVar[ToolCall | None] = ContextVar("tripcoil tool call", default=None)


def idempotency_key() -> str:
    """Inside a guarded tool: the key to send with its write. It is the same whenever the session repeats the call."""
    call = running_call.get()
    if call is None:
        raise RuntimeError("idempotency_key() is only known inside a guarded tool")
    return call.key


def run(call: ToolCall, body: Callable[[], Any], read: ResultReader | None = None) -> Any:
    token = running_call.set(call)
    try:
        value = within(timeout, call.tool.name, body) if (timeout := call.resolved.timeout) else body()
    except BaseException as error:
        sansio.run(call.finish(None, error))
        raise
    finally:
        running_call.reset(token)
    if type(value) is CoroutineType:  # a plain wrapper around an async function: nothing has run yet
        return arun(call, lambda: value, read)
    if call.write and _is_lazy(value):
        return _settled_later(call, value)
    sansio.run(call.finish(*read(value)) if read else call.finish(value, None))
    return value


async def arun(call: ToolCall, body: Callable[[], Awaitable[Any]], read: ResultReader | None = None) -> Any:
    token = running_call.set(call)
    try:
        value = await (awithin(timeout, call.tool.name, body) if (timeout := call.resolved.timeout) else body())
    except BaseException as error:
        await sansio.arun(call.finish(None, error))
        raise
    finally:
        running_call.reset(token)
    if call.write and type(value) is CoroutineType:
        return arun(call, lambda: value, read)
    if call.write and _is_lazy(value):
        return _settled_later(call, value)
    await sansio.arun(call.finish(*read(value)) if read else call.finish(value, None))
    return value


def _is_lazy(value: object) -> bool:
    kind = type(value)
    is_iterator = kind in (GeneratorType, AsyncGeneratorType, map, filter, zip) or kind.__module__ == "itertools"
    return is_iterator or hasattr(kind, "add_done_callback")


def _settled_later(call: ToolCall, value: Any) -> object:
    """A generator or future has not run yet, so its write is settled when it ends. If dropped, it is unknown."""
    sansio.run(call.finish(value, None, is_lazy=True))
    settle = partial(call.settle, is_lazy=True)
    if type(value) is AsyncGeneratorType:
        return _aiterate(value, settle)
    if not hasattr(value, "add_done_callback"):
        return _iterate(value, settle)
    value.add_done_callback(lambda done: sansio.run(settle(BaseException() if done.cancelled() else done.exception())))
    return value


def _iterate(iterator: Any, settle: Settler) -> Generator[Any, Any, Any]:
    try:
        result = yield from iterator
    except BaseException as error:
        sansio.run(settle(error))
        raise
    sansio.run(settle(None))
    return result


async def _aiterate(iterator: AsyncGenerator[Any], settle: Settler) -> AsyncGenerator[Any]:
    try:
        async for item in iterator:
            yield item
    except BaseException as error:
        await sansio.arun(settle(error))
        raise
    finally:
        await iterator.aclose()
    await sansio.arun(settle(None))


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

    thread = threading.Thread(target=copy_context().run, args=(work,), name=tool, daemon=True)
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
