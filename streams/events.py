"""What the stages tell the observers of their own process. Unlike history, none of it is stored or sent."""

from typing import Literal

from msgspec import Struct

from tripcoil.detectors.command import Command, Scope
from tripcoil.detectors.step import Step


class Judged(Struct, gc=False):
    step: Step
    cost_usd: float
    time_to_progress: float | None  # since the last progress, if this step is progress


class Incident(Struct):
    """One halted turn, one outage or one daily cap, with the first command that it drew."""

    kind: Literal["loop", "budget", "outage", "daily_cap"]
    command: Command
    spent: tuple[int, float] | None = None  # the session's tokens and dollars so far


class SessionStopped(Struct):
    workflow: str
    rule: str
    fallback: str


class SessionBlocked(Struct):
    """A session began to wait for a service or a person."""

    workflow: str


class Disobeyed(Struct):
    """A tool call ran although this command forbade it."""

    workflow: str
    command: Command


class Task(Struct):
    workflow: str
    outcome: str


class Ended(Struct):
    workflow: str
    calls: int
    tokens: int
    cost_usd: float


Event = Judged | Incident | SessionStopped | SessionBlocked | Disobeyed | Task | Ended


def is_echo(command: Command, step: Step | None) -> bool:
    """Steps whose session came late are judged twice. Only a limit on the whole session has news the second time."""
    whole_session = command.scope is Scope.SESSION or command.per == "session"
    return step is not None and step.relinked and not whole_session
