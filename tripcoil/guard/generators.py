"""Reads Python's stack, to tell which generator a `with` block was entered in and whether that generator is running."""

from collections.abc import Iterator
from dis import opmap
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import FrameType

_GENERATOR = CO_GENERATOR | CO_ASYNC_GENERATOR
_ASYNC = CO_COROUTINE | CO_ASYNC_GENERATOR
_ENTER = frozenset({"__enter__", "__aenter__"})
_ENTER_BY_HAND = _ENTER | {"enter_context", "enter_async_context"}
_ANYIO_FIXTURES = "_run_tests_and_fixtures"
_RESUME, _SEND, _CACHE = opmap["RESUME"], opmap["SEND"], opmap["CACHE"]
_AFTER_AWAIT = 3  # in the low bits of RESUME's argument


def owning_generator(frame: FrameType | None) -> FrameType | None:
    """The generator that may yield while the block that `frame` is entering stays open, if there is one."""
    by_hand = False  # so the block may outlast the function that enters it
    while frame is not None:
        code = frame.f_code
        if code.co_flags & _GENERATOR and code.co_name != "<genexpr>":
            driver = _driver_of(frame)
            if driver is not None and _runs_fixtures(driver):
                return None
            if driver is None or driver.f_code.co_name not in _ENTER:
                return frame
            frame = driver  # a `@contextmanager` yields in order to hand the block to its own caller
            continue
        by_hand = code.co_name not in _ENTER and (by_hand or not _ENTER_BY_HAND.isdisjoint(code.co_names))
        if not (by_hand or code.co_name in _ENTER) or _starts_task(frame):
            return None
        frame = frame.f_back
    return None


def running_generators(frame: FrameType | None) -> Iterator[tuple[FrameType, bool]]:
    """Those on the stack, innermost first, each with whether it only runs the event loop that runs `frame`."""
    past_loop = False
    while frame is not None:
        if frame.f_code.co_flags & _GENERATOR:
            yield frame, past_loop
        if frame.f_code.co_flags & _ASYNC and _starts_task(frame):
            past_loop = True
        frame = frame.f_back


def is_working(generator: FrameType) -> bool:
    """Whether it is running on some thread or waiting at an `await`, as against resting at a `yield`."""
    if generator.f_back is not None:
        return True
    code, at = generator.f_code.co_code, generator.f_lasti
    at += 0 if code[at] == _RESUME else 2  # Python 3.13 points past the instruction that suspended it
    return code[at : at + 1] == bytes([_RESUME]) and code[at + 1] & 3 == _AFTER_AWAIT


def _driver_of(generator: FrameType) -> FrameType | None:
    """What takes its values, looking through `yield from`."""
    driver = generator.f_back
    while driver is not None and driver.f_code.co_flags & CO_GENERATOR:
        code, at = driver.f_code.co_code, driver.f_lasti
        while code[at] == _CACHE:
            at -= 2
        if code[at] != _SEND:
            break
        driver = driver.f_back
    return driver


def _runs_fixtures(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in ("_pytest", "pytest_asyncio", "pluggy") or frame.f_code.co_name == _ANYIO_FIXTURES


def _starts_task(frame: FrameType) -> bool:
    """A coroutine that a plain function resumes is being run by an event loop."""
    back = frame.f_back
    return bool(frame.f_code.co_flags & _ASYNC) and (back is None or not back.f_code.co_flags & (_ASYNC | _GENERATOR))
