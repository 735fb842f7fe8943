"""Reads what a tool returned or raised."""

import time
from contextlib import suppress

from tripcoil.detectors.envelopes import unwrap
from tripcoil.guard.errors import Tripped

_SHOW_THEIR_CONTENT = (str, bytes, dict, list, tuple)


def readable(result: object) -> object:
    """An object that prints as `<Response [200]>` hides its content, which is then unknown and not equal."""
    if isinstance(result, _SHOW_THEIR_CONTENT):
        return unwrap(result).value
    if type(result).__str__ is not object.__str__:
        return result
    try:
        return None if repr(result).startswith("<") else result
    except Exception:  # another's object may raise anything when it is read
        return None


def describe(error: BaseException | str) -> str | None:
    """The error as text, with the status and Retry-After that HTTP clients keep beside the message."""
    if not isinstance(error, BaseException):
        return error
    if was_interrupted(error):
        return None
    try:
        text = f"{type(error).__name__}: {error}"
        if status := _status_of(error):
            text += f" (status {status})"
        if retry_after := (getattr(_response_of(error), "headers", None) or {}).get("Retry-After"):
            text += f" Retry-After: {_seconds(str(retry_after))}"
    except Exception:  # another's exception may raise anything when it is read
        return type(error).__name__
    return text


def was_interrupted(error: BaseException | str | None) -> bool:
    """A call that was cancelled, or refused somewhere inside, says nothing of the tool."""
    return isinstance(error, Tripped) or (isinstance(error, BaseException) and not isinstance(error, Exception))


def codes_of(error: BaseException) -> set[str]:
    """What a policy's `not_committed` may call it: the names of its classes, its HTTP status, and its code."""
    kinds = type(error).__mro__
    codes = {name for kind in kinds for name in (kind.__name__, f"{kind.__module__}.{kind.__name__}")}
    with suppress(Exception):
        codes |= {str(code) for code in (_status_of(error), getattr(error, "code", None)) if code is not None}
    return codes


def _status_of(error: BaseException) -> int | None:
    holder = _response_of(error)
    status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
    return int(status) if isinstance(status, int) else None


def _response_of(error: BaseException) -> object:
    response = getattr(error, "response", None)
    return error if response is None else response


def _seconds(retry_after: str) -> str:
    """The header is a number or a date."""
    import email.utils

    date = email.utils.parsedate_tz(retry_after)
    return f"{max(email.utils.mktime_tz(date) - time.time(), 0):.0f}" if date else retry_after
