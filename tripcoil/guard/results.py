"""Reads what a tool returned or raised."""

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.decisions import claims
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.guard.errors import NotCommitted, Tripped

_SHOW_THEIR_CONTENT = (str, bytes, dict, list, tuple)


def readable(result: object) -> object:
    """An object that prints as `<Response [200]>` hides its content, which is then unknown and not equal."""
    if isinstance(result, _SHOW_THEIR_CONTENT) or type(result).__str__ is not object.__str__:
        return result
    try:
        return None if repr(result).startswith("<") else result
    except Exception:  # another's object may raise anything when it is read
        return None


def told_of(error: BaseException | str) -> str | None:
    """What it says of the tool, with the status and Retry-After that HTTP clients keep beside the message."""
    if not isinstance(error, BaseException):
        return error
    if is_cut_short(error):
        return None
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


def is_cut_short(error: BaseException | str | None) -> bool:
    """A call that was cancelled, or refused somewhere inside, says nothing of the tool."""
    return isinstance(error, Tripped) or (isinstance(error, BaseException) and not isinstance(error, Exception))


def outcome_of(error: BaseException | str | None, told: str | None, content: ToolContent, risk: int | None) -> Outcome:
    """Whether a write happened."""
    if isinstance(error, NotCommitted):
        return "failed"
    return "unknown" if is_cut_short(error) else claims.outcome_of(told, content.error_class, risk)


def _seconds(retry_after: str) -> str:
    """The header is a number or a date."""
    import email.utils
    import time

    date = email.utils.parsedate_tz(retry_after)
    return f"{max(email.utils.mktime_tz(date) - time.time(), 0):.0f}" if date else retry_after
