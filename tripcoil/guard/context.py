"""The session that the running code is in. Tasks inherit it; a thread enters the session itself."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tripcoil.guard.engine import Engine
    from tripcoil.guard.session import Session


class Frame(NamedTuple):
    session: "Session"
    labels: dict[str, str]  # for spans
    outer: "Frame | None"


current_frame: ContextVar[Frame | None] = ContextVar("tripcoil session", default=None)


def current_session(engine: "Engine") -> "Session | None":
    frame = current_frame.get()
    while frame and frame.session._seat.engine is not engine:
        frame = frame.outer
    return frame.session if frame else None
