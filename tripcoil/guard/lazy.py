"""A write that returns a generator or a future has not run yet, so it is settled only when that ends."""

from collections.abc import AsyncGenerator, Callable, Generator
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from tripcoil.guard import flow

Settle = Callable[[BaseException | None], flow.Flow[None]]


def is_lazy(value: object) -> bool:
    kind = type(value)
    is_iterator = kind in (GeneratorType, AsyncGeneratorType, map, filter, zip) or kind.__module__ == "itertools"
    return is_iterator or hasattr(kind, "add_done_callback")


def settled_at_its_end(value: Any, settle: Settle) -> object:
    """One that is dropped half-way has an unknown outcome, as has one that is never started."""
    if type(value) is AsyncGeneratorType:
        return _aiterate(value, settle)
    if not hasattr(value, "add_done_callback"):
        return _iterate(value, settle)
    value.add_done_callback(lambda done: flow.run(settle(BaseException() if done.cancelled() else done.exception())))
    return value


def _iterate(iterator: Any, settle: Settle) -> Generator[Any, Any, Any]:
    try:
        result = yield from iterator
    except BaseException as error:
        flow.run(settle(error))
        raise
    flow.run(settle(None))
    return result


async def _aiterate(iterator: AsyncGenerator[Any], settle: Settle) -> AsyncGenerator[Any]:
    try:
        async for item in iterator:
            yield item
    except BaseException as error:
        await flow.arun(settle(error))
        raise
    finally:
        await iterator.aclose()
    await flow.arun(settle(None))
