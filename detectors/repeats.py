"""Whether a write repeats an earlier one. Claims ask this before a write runs, and sessions ask it of their steps."""

from enum import Enum, auto
from typing import Protocol

CLAIMED_RISK = 3  # from this class up, a write needs a claim
TOP_RISK = 4


class WriteAttempt(Protocol):
    at: float
    call: str  # the signature of its tool and arguments
    call_id: str  # the id that a model gave the call, if that is unique
    risk: int
    turn: float  # when its turn began
    prompt: int  # a hash of what a person said to begin that turn; 0 if nobody spoke


class RepeatKind(Enum):
    EXPIRED = auto()  # the earlier write is past the duplicate window
    ASKED_AGAIN = auto()  # as in lock, unlock, lock
    RETRY = auto()  # the same call in the same turn, so the first result still answers it
    DUPLICATE = auto()

    @property
    def may_run(self) -> bool:
        return self in (RepeatKind.EXPIRED, RepeatKind.ASKED_AGAIN)


def repeat_of(earlier: WriteAttempt, between: WriteAttempt | None, again: WriteAttempt, window: float) -> RepeatKind:
    """`earlier` was committed. `between` is the same tool's latest write since then, if it made another."""
    if again.call_id and (again.call_id, again.call) == (earlier.call_id, earlier.call):
        return RepeatKind.RETRY  # a framework resumes a paused run by making its last calls again
    if again.at >= earlier.at + window:
        return RepeatKind.EXPIRED
    if between is None:
        return RepeatKind.RETRY if (again.turn, again.call) == (earlier.turn, earlier.call) else RepeatKind.DUPLICATE
    # A job that made both writes, and is started again with the same prompt, asks for nothing new.
    is_restart = between.turn == earlier.turn and again.prompt == earlier.prompt
    is_asked_for = again.prompt and again.turn != between.turn and not is_restart
    return RepeatKind.ASKED_AGAIN if is_asked_for and again.risk < TOP_RISK else RepeatKind.DUPLICATE
