"""Wraps a framework's methods where it has no hook, and makes smolagents work with a bare `@guard.tool`."""

import functools
import sys
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from tripcoil.guard.errors import Stopped

_MAX_CAUSES = 8


def intercept(base: Any, name: str, around: Callable[..., Any]) -> None:
    """In `base` and its subclasses so far, the method becomes `around(method, self, ...)`. Each is wrapped once."""
    if (method := vars(base).get(name)) and around not in getattr(method, "_tripcoil", ()):

        @functools.wraps(method)
        def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return around(method.__get__(self, type(self)), self, *args, **kwargs)

        vars(wrapper)["_tripcoil"] = (*getattr(method, "_tripcoil", ()), around)
        setattr(base, name, wrapper)
    for subclass in base.__subclasses__():
        intercept(subclass, name, around)


def _stop_behind(error: BaseException | None) -> Stopped | None:
    """One that the program is already handling, as it runs an agent in its place, is not this run's."""
    for _ in range(_MAX_CAUSES):
        if error is None or error is sys.exception():
            break
        if isinstance(error, Stopped):
            return error
        error = error.__cause__ or error.__context__
    return None


def prepare_frameworks() -> None:
    if hasattr(sys.modules.get("smolagents"), "MultiStepAgent"):
        _prepare_smolagents()


@functools.cache
def _prepare_smolagents() -> None:
    """It shows a tool's every exception to the model and goes on, and runs code in a thread with an empty context."""

    def finalize_step(method: Any, agent: Any, memory_step: Any) -> None:
        method(memory_step)
        if stop := _stop_behind(getattr(memory_step, "error", None)):
            raise stop

    executor: Any = sys.modules["smolagents.local_python_executor"]

    class Pool(getattr(executor, "ThreadPoolExecutor", object)):  # type: ignore[misc]
        def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            return super().submit(copy_context().run, function, *args, **kwargs)

    executor.ThreadPoolExecutor = Pool
    intercept(sys.modules["smolagents"].MultiStepAgent, "_finalize_step", finalize_step)
