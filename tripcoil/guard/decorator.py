"""Wraps a function so that each call to it is a guarded tool call."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tripcoil.guard import flow, tracing
from tripcoil.guard.context import current_seat
from tripcoil.guard.engine import Engine, log
from tripcoil.guard.errors import NotCommitted
from tripcoil.guard.failures import within
from tripcoil.guard.identity import is_run_context
from tripcoil.guard.memory import Memory
from tripcoil.guard.running import arun, run, running_call
from tripcoil.guard.seat import Seat
from tripcoil.guard.tool_call import ToolCall
from tripcoil.guard.tools import Declared

KEY_PARAMETER = "idempotency_key"
_JSON = (str, int, float, list, dict, type(None))
_Parameter = inspect.Parameter


class _Tool:
    def __init__(self, engine: Callable[[], Engine], declared: Declared, function: Callable[..., Any]) -> None:
        self._engine, self._declared, self._function = engine, declared, function
        self._whole = inspect.signature(function)
        parameters = self._whole.parameters
        self._takes_key = KEY_PARAMETER in parameters
        # The key is not for the model to choose, so frameworks must not see its parameter.
        shown = [each for each in parameters.values() if each.name != KEY_PARAMETER]
        self.signature = self._whole.replace(parameters=shown)
        positional = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
        self._positional = [each.name for each in shown if each.kind in positional]
        declared.defaults.update({each.name: each.default for each in shown if type(each.default) in (*_JSON, bool)})
        self._receiver = next((name for name in self._positional[:1] if name in ("self", "cls")), None)
        self._warned = False
        self.gives_coroutines = False  # though it is a plain function

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[ToolCall, bool]:
        """The call, and whether an adapter is already guarding it."""
        engine, outer = self._engine(), running_call.get()
        if outer and outer.seat.engine is engine and outer.tool.name == self._declared.name and not outer.in_body:
            return outer, True
        seat = current_seat(engine)
        given = self._arguments(args, kwargs)
        receiver = given.pop(self._receiver) if self._receiver and self._is_received(given) else None
        call = ToolCall(seat or self._stray_seat(engine), self._declared, given)
        call.in_body, call.receiver = True, receiver
        if outer and outer.seat is seat and not outer.asked_a_model:
            call.nest()
        return call, False

    def invoke(self, call: ToolCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._takes_key:
            return self._function(*args, **kwargs)
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        whole = inspect.BoundArguments(self._whole, {**bound.arguments, KEY_PARAMETER: call.key})
        return self._function(*whole.args, **whole.kwargs)

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(zip(self._positional, args, strict=False), **kwargs) if args else dict(kwargs)
        if len(args) > len(self._positional):
            arguments["args"] = args[len(self._positional) :]
        return {
            name: each for name, each in arguments.items() if type(each) in _JSON or not is_run_context(each.__class__)
        }

    def _is_received(self, arguments: dict[str, Any]) -> bool:
        """A plain function may have an argument named `cls` too."""
        return "self" in arguments if self._receiver == "self" else isinstance(arguments.get("cls"), type)

    def _stray_seat(self, engine: Engine) -> Seat:
        """Outside a session the trace stands for one. With no trace either, each call is on its own."""
        if not self._warned:
            self._warned = True
            log.warning("%s was called outside `with guard.session(...)`", self._declared.name)
        if trace := tracing.current_trace():
            return Seat.take(engine, trace, "", "", "", 0.0)
        memory = Memory(os.urandom(16).hex(), engine.now())
        memory.core.workflow = tracing.default_workflow()
        return Seat(engine, memory, 0.0, stray=True)


@contextmanager
def _inside(call: ToolCall) -> Iterator[None]:
    """An adapter's call. The framework between it and the function may hide an error, or try again."""
    if call.raised and call.is_claimed and not isinstance(call.raised, NotCommitted):
        raise call.raised
    call.in_body, call.raised = True, None
    try:
        yield
    except BaseException as error:
        call.raised = None if isinstance(error, call.deferrals) else error
        raise
    finally:
        call.in_body = False


def guarded(engine: Callable[[], Engine], declared: Declared, function: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{declared.name} is a generator, which has no one result to judge; guard what consumes it")
    tool = _Tool(engine, declared, function)

    def sync(*args: Any, **kwargs: Any) -> Any:
        if tool.gives_coroutines:
            return awaited(*args, **kwargs)
        call, is_guarded = tool.call(args, kwargs)
        body = functools.partial(tool.invoke, call, args, kwargs)
        if is_guarded:
            with _inside(call):  # a framework may run it on the event loop, where its adapter cannot cut it short
                return within(call.timeout, declared.name, body) if call.timeout else body()
        flow.run(call.admit())
        value = call.substitute.value if call.substitute else run(call, body)
        if inspect.iscoroutine(value) and inspect.iscoroutinefunction(inspect.unwrap(function)):
            tool.gives_coroutines = True
        return value

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        call, is_guarded = tool.call(args, kwargs)
        body = functools.partial(tool.invoke, call, args, kwargs)
        if is_guarded:
            with _inside(call):
                return await body()
        await flow.arun(call.admit())
        return call.substitute.value if call.substitute else await arun(call, body)

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    wrapper: Any = functools.wraps(function)(awaited if is_async else sync)
    if KEY_PARAMETER in inspect.signature(function).parameters:
        wrapper.__signature__ = tool.signature
        wrapper.__annotations__ = {key: kind for key, kind in wrapper.__annotations__.items() if key != KEY_PARAMETER}
    return wrapper  # type: ignore[no-any-return]
