"""Puts a session's steps on one timeline, whatever the clocks of its processes say, and detects late steps.

A step's lag is its time of receipt less its end: the export delay, plus the error of the clock that timed it.
An error that stays the same does no harm, so only a sudden change of lag is acted on.
"""

from msgspec import Struct, structs

from tripcoil.detectors.deduplication import REBUILT
from tripcoil.detectors.step import Step

EXPORT_DELAY = 6.0  # a span may sit this long in an exporter's batch
LATE = 120.0  # no working exporter is this much later than usual
WRONG = 1500.0  # under the smallest step between time zones
STEADY_FOR = 10.0  # a backlog catches up, but a slow clock keeps its lag
MAX_CLOCKS = 8


class Clocks(Struct, array_like=True, gc=False):
    """The timeline is the clock that timed the session's first step."""

    latest: float = 0.0
    lag: float = 0.0  # of the last step that came on time
    least_lag: float = 0.0
    least_since: float = 0.0
    shifts: list[float] = []  # what to add to each other clock
    shift: float = 0.0  # what was added to the last step
    behind: bool = False  # the last step arrived late
    doubt: tuple[float, float] = (0.0, 0.0)  # the receipt and lag of a step that was late, or from a slow clock
    leads: dict[int, float] = {}  # by host: how far ahead of the turn's clock its first step began

    def align(self, step: Step) -> Step:
        lag = step.received - step.end - step.trailing_seconds
        if not self.latest:
            self.lag, self.least_lag, self.least_since = lag, lag, step.received
        shift = 0.0 if -WRONG < lag - self.lag <= LATE else self._shift_for(step, lag)
        self.shift, self.behind = shift or 0.0, shift is None
        if shift:
            step, lag = structs.replace(step, start=step.start + shift, end=step.end + shift), lag - shift
            step.turn = step.turn and step.turn + shift
        if shift is not None:
            self.lag = lag
            if lag < self.least_lag:
                self.least_since = step.received if lag < self.least_lag - EXPORT_DELAY else self.least_since
                self.least_lag = lag
        if step.end > self.latest:
            self.latest = step.end
        return step

    def without_lead(self, step: Step, clock: float) -> Step:
        """For time limits. The gap before another host's first step of a turn may be only skew."""
        lead = self.leads.get(step.host)
        if lead is None and step.host and len(self.leads) < MAX_CLOCKS:
            lead = self.leads[step.host] = max(step.start - clock, 0.0) if clock and self.leads else 0.0
        return structs.replace(step, start=step.start - lead, end=step.end - lead) if lead else step

    @property
    def error(self) -> float:
        """What to add to a time on the timeline to have it by the clock of receipt."""
        return self.least_lag if abs(self.least_lag) > LATE else 0.0

    def is_overtaken(self, step: Step) -> bool:
        """Whether this step, the last one aligned, arrived late and the session has since moved on."""
        return self.behind and step.end < self.latest - LATE

    def by_receipt(self, step: Step) -> Step:
        """For comparing it with other sessions' steps. It stays in the past while it could be part of a backlog."""
        error = self.least_lag
        if error < -WRONG or (error > LATE and self._is_steady(step)):
            return structs.replace(step, start=step.start + error, end=step.end + error)
        return step

    def _shift_for(self, step: Step, lag: float) -> float | None:
        """None for a late step."""
        excess = lag - self.lag
        if step.source == REBUILT and 0 < excess < WRONG:  # it had to wait for the next model call to end
            return 0.0
        for shift in self.shifts:
            if abs(excess - shift) <= LATE:
                return shift
        if excess < 0:
            # In a backlog, a jump to a time that is still in the past is only a quiet period.
            live = lag <= LATE or (self._is_steady(step) and self.lag < self.least_lag + EXPORT_DELAY)
            return self._new_clock(excess) if live and step.start - self.latest > WRONG else 0.0
        if lag > LATE and not self._keeps_its_lag(step.received, lag):
            return None
        return self._new_clock(excess) if step.end < self.latest - LATE else 0.0

    def _is_steady(self, step: Step) -> bool:
        return step.received - self.least_since >= STEADY_FOR

    def _keeps_its_lag(self, now: float, lag: float) -> bool:
        # The earlier spans of a batch have waited longer, so only a fall shows a backlog that is catching up.
        batch = LATE / 2 if now - self.doubt[0] <= LATE else EXPORT_DELAY
        if not -EXPORT_DELAY <= lag - self.doubt[1] <= batch:
            self.doubt = now, lag
        return now - self.doubt[0] >= STEADY_FOR

    def _new_clock(self, shift: float) -> float:
        self.shifts = [*self.shifts[1 - MAX_CLOCKS :], shift]
        return shift
