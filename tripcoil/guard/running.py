"""Runs a tool's body between its admission and its record."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import CoroutineType
from typing import Any

from tripcoil.guard import flow, lazy, timeouts
from tripcoil.guard.tool_call import ToolCall

Reader = Callable[[Any], tuple[object, str | None]]  # finds the result and the error in what a framework returns

running_call: ContextVar[ToolCall | None] = ContextVar("tripcoil tool call", default=None)


def idempotency_key() -> str:
    """Inside a guarded tool: the key to send with its write. It is the same whenever the session repeats the call."""
    call = running_call.get()
    if call is None:
        raise RuntimeError("idempotency_key() is only known inside a guarded tool")
    return call.key


def run(call: ToolCall, body: Callable[[], Any], read: Reader | None = None) -> Any:
    token = running_call.set(call)
    try:
        value = timeouts.within(timeout, call.tool.name, body) if (timeout := call.terms.timeout) else body()
    except BaseException as error:
        flow.run(call.finish(None, error))
        raise
    finally:
        running_call.reset(token)
    if type(value) is CoroutineType:  # a plain wrapper around an async function: nothing has run yet
        return arun(call, lambda: value, read)
    if call.write and lazy.is_lazy(value):
        return _settled_later(call, value)
    flow.run(call.finish(*read(value)) if read else call.finish(value, None))
    return value


async def arun(call: ToolCall, body: Callable[[], Awaitable[Any]], read: Reader | None = None) -> Any:
    token = running_call.set(call)
    try:
        value = await (timeouts.awithin(timeout, call.tool.name, body) if (timeout := call.terms.timeout) else body())
    except BaseException as error:
        await flow.arun(call.finish(None, error))
        raise
    finally:
        running_call.reset(token)
    if call.write and type(value) is CoroutineType:
        return arun(call, lambda: value, read)
    if call.write and lazy.is_lazy(value):
        return _settled_later(call, value)
    await flow.arun(call.finish(*read(value)) if read else call.finish(value, None))
    return value


def _settled_later(call: ToolCall, value: object) -> object:
    flow.run(call.finish(value, None, is_lazy=True))
    return lazy.settled_at_its_end(value, lambda error: call.settle(error, is_lazy=True))
