"""Wraps a function so that each call to it is a guarded tool call."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CoroutineType
from typing import Any

from tripcoil.guard import sansio
from tripcoil.guard.admission import admit_tool_call
from tripcoil.guard.context import caller_without_session, current_caller
from tripcoil.guard.engine import Engine
from tripcoil.guard.running import arun, idempotency_key, run, running_call, within
from tripcoil.guard.tool_call import ToolCall
from tripcoil.guard.tools import ToolSpec
from tripcoil.guard.values import closure_of, is_run_context

KEY_PARAMETER = "idempotency_key"
_JSON = frozenset({str, int, float, bool, list, dict, type(None)})
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def guarded(engine: Callable[[], Engine], declared: ToolSpec, function: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{declared.name} is a generator, which has no one result to judge; guard what consumes it")
    whole = inspect.signature(function)
    # The key is not for the model to choose, so frameworks must not see its parameter.
    shown = whole.replace(parameters=[each for each in whole.parameters.values() if each.name != KEY_PARAMETER])
    takes_key = declared.takes_key = KEY_PARAMETER in whole.parameters
    tool = _Tool(engine, declared, shown, function)
    invoke = functools.partial(_with_key, function, whole, shown) if takes_key else function
    gives_coroutines = False  # though it is a plain function

    def sync(*args: Any, **kwargs: Any) -> Any:
        nonlocal gives_coroutines
        if gives_coroutines:
            return awaited(*args, **kwargs)
        outer, body = running_call.get(), functools.partial(invoke, *args, **kwargs)
        if outer and tool.is_guarded_as(outer):
            with _inside(outer):  # a framework may run it on the event loop, where its adapter cannot cut it short
                return within(outer.timeout, declared.name, body) if outer.timeout else body()
        call = tool.call(args, kwargs, outer)
        sansio.run(admit_tool_call(call))
        value = call.fallback_result.value if call.fallback_result else run(call, body)
        if type(value) is CoroutineType and inspect.iscoroutinefunction(inspect.unwrap(function)):
            gives_coroutines = True
        return value

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        outer, body = running_call.get(), functools.partial(invoke, *args, **kwargs)
        if outer and tool.is_guarded_as(outer):
            with _inside(outer):
                return await body()
        call = tool.call(args, kwargs, outer)
        await sansio.arun(admit_tool_call(call))
        return call.fallback_result.value if call.fallback_result else await arun(call, body)

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    wrapper: Any = functools.wraps(function)(awaited if is_async else sync)
    if takes_key:
        wrapper.__signature__ = shown
        wrapper.__annotations__ = {key: kind for key, kind in wrapper.__annotations__.items() if key != KEY_PARAMETER}
    return wrapper  # type: ignore[no-any-return]


class _Tool:
    """Makes a `ToolCall` of a function's arguments."""

    def __init__(
        self, engine: Callable[[], Engine], declared: ToolSpec, signature: inspect.Signature, function: Any
    ) -> None:
        self._engine, self._declared = engine, declared
        function = inspect.unwrap(function, stop=inspect.ismethod)
        # A bound method, a partial or a callable object brings the value that it acts on with it.
        self._bound = (
            function.__self__ if inspect.ismethod(function) else None if inspect.isroutine(function) else function
        )
        declared.closure = closure_of(function)
        parameters = signature.parameters.values()
        declared.defaults.update({each.name: each.default for each in parameters if type(each.default) in _JSON})
        self._positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        self._receiver = next((name for name in self._positional[:1] if name in ("self", "cls")), None)
        self._warned: set[str] = set()

    def is_guarded_as(self, running: ToolCall) -> bool:
        """Whether an adapter has already admitted the call that now reaches the function."""
        same_tool = running.caller.engine is self._engine() and running.tool.name == self._declared.name
        return same_tool and not running.in_body

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], outer: ToolCall | None) -> ToolCall:
        engine, given = self._engine(), self._named(args, kwargs) if args else kwargs
        if not _JSON.issuperset(map(type, given.values())):
            given = {name: each for name, each in given.items() if not is_run_context(each.__class__)}
        receiver = given.pop(self._receiver) if self._receiver and self._is_received(given) else self._bound
        caller = current_caller(engine) or caller_without_session(engine, self._declared.name, self._warned)
        call = ToolCall(caller, self._declared, given)
        call.in_body, call.receiver, call.outer = True, receiver, outer
        call.nested = outer is not None and outer.caller is caller and not outer.asked_a_model
        return call

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(self._positional, args), **kwargs)  # noqa: B905 (either may be the longer)
        if len(args) > len(self._positional):
            named["args"] = args[len(self._positional) :]
        return named

    def _is_received(self, arguments: dict[str, Any]) -> bool:
        """A plain function may have an argument named `cls` too."""
        return "self" in arguments if self._receiver == "self" else isinstance(arguments.get("cls"), type)


def _with_key(
    function: Callable[..., Any], whole: inspect.Signature, shown: inspect.Signature, /, *args: Any, **kwargs: Any
) -> Any:
    bound = shown.bind(*args, **kwargs)
    bound.apply_defaults()
    keyed = inspect.BoundArguments(whole, {**bound.arguments, KEY_PARAMETER: idempotency_key()})
    return function(*keyed.args, **keyed.kwargs)


@contextmanager
def _inside(call: ToolCall) -> Iterator[None]:
    """Runs the body of a call that an adapter admitted. The framework may hide its error, or retry it."""
    if call.raised and call.is_claimed and call.outcome_of(call.raised) != "failed":
        raise call.raised
    call.in_body, call.raised = True, None
    try:
        yield
    except BaseException as error:
        call.raised = None if isinstance(error, call.deferrals) else error
        raise
    finally:
        call.in_body = False
