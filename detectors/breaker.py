"""The circuit breaker that times blocked calls and failing services."""

from enum import StrEnum

from msgspec import Struct

MAX_DOUBLINGS = 5


class Phase(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"


class BreakerEvent(StrEnum):
    TRIP = "trip"
    COOLED = "cooled"
    SUCCESS = "success"
    FAILURE = "failure"
    RESET = "reset"


# An event with no row changes nothing.
TRANSITIONS = {
    (Phase.CLOSED, BreakerEvent.TRIP): Phase.OPEN,
    (Phase.CLOSED, BreakerEvent.RESET): Phase.CLOSED,
    (Phase.OPEN, BreakerEvent.COOLED): Phase.HALF_OPEN,
    (Phase.OPEN, BreakerEvent.RESET): Phase.CLOSED,
    (Phase.HALF_OPEN, BreakerEvent.SUCCESS): Phase.CLOSED,
    (Phase.HALF_OPEN, BreakerEvent.FAILURE): Phase.OPEN,
    (Phase.HALF_OPEN, BreakerEvent.RESET): Phase.CLOSED,
}


class Breaker(Struct, array_like=True, gc=False):
    """It has no timer: whoever sees a call start at or after `until` sends COOLED, and that call is the probe."""

    phase: Phase = Phase.CLOSED
    since: float = 0.0  # when it last opened or closed; calls that started earlier say nothing about it
    until: float = 0.0
    openings: int = 0  # since it was last closed

    def on(self, event: BreakerEvent, now: float, cooldown: float = 0.0) -> bool:
        """Whether the event applied. The cooldown doubles each time that a probe fails."""
        phase = TRANSITIONS.get((self.phase, event))
        if phase is None:
            return False
        self.phase = phase
        if phase is Phase.OPEN:
            self.since, self.until = now, now + cooldown * 2 ** min(self.openings, MAX_DOUBLINGS)
            self.openings += 1
        elif phase is Phase.CLOSED:
            self.since, self.openings = now, 0
        return True
