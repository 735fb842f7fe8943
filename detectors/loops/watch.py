"""The one entry to loop detection."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from tripcoil.detectors.issuer import Issuer
from tripcoil.detectors.step import Kind, Step


class Encoder(Protocol):
    def encode(self, text: str) -> Sequence[float] | None:
        """A unit vector, or None while no model is loaded."""


class LoopState(Struct):
    """One session's evidence. Bounded, and stored as MessagePack. A new one has none."""


class Observation(Struct, gc=False):
    """What the rest of the core needs to know about a step."""

    new_turn: bool = False
    progress: bool = True
    depth: int = 0  # of the step's agent; 0 is the one that the person talks to
    fan_out: int = 1  # agents seen in this turn
    retries: int = 0  # earlier attempts at this same call with no progress since
    notes: dict[str, Any] | None = None  # when explaining: what was new, and each detector's evidence so far


def observe(state: LoopState, step: Step, issuer: Issuer, encoder: Encoder | None, explain: bool = False) -> Observation:
    """Takes each MODEL, TOOL, USER and END step of a session once, and issues the loop commands that it draws."""
    return Observation(new_turn=step.kind is Kind.USER)
