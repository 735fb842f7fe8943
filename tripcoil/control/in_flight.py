"""The calls that `/v1/check` has allowed and the session's totals do not show yet, in this process's memory.

A call may be reported, or only exported as a span, or never run. So a reservation ends when the session's counts show
a call of its kind, at a new turn, or after a time. In doubt it ends early: counting a call twice halts healthy work.
"""

from collections import OrderedDict

from msgspec import Struct

from tripcoil.detectors.budgets.reservations import Reservation, Reservations
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary

RESERVED_FOR = 120.0  # seconds
COUNTED_WITHIN = 5.0  # after its report; a report that repeats an earlier one is never counted
MAX_CALLS = 1024  # of one session
MAX_SESSIONS = 10_000


class _Call(Struct, gc=False):
    kind: Kind
    reservation: Reservation
    until: float
    reported: bool = False


class CallsInFlight:
    """Of one session. A call goes by its step's span id, which is made from its kind and its `call_id`."""

    def __init__(self) -> None:
        self.reservations = Reservations()
        self.checked_at = self._turn = 0.0
        self._calls: dict[tuple[str, str], _Call] = {}  # the oldest first
        self._counted = {Kind.MODEL: 0, Kind.TOOL: 0}

    def add(self, step: Step, reservation: Reservation) -> None:
        self._calls[step.agent, step.span_id] = _Call(step.kind, reservation, step.received + RESERVED_FOR)
        if len(self._calls) > MAX_CALLS:
            self._release(next(iter(self._calls)))

    def release(self, step: Step) -> None:
        self._release((step.agent, step.span_id))

    def note_report(self, step: Step, refused: bool) -> None:
        if refused:
            self.release(step)
        elif call := self._calls.get((step.agent, step.span_id)):
            call.reported, call.until = True, step.received + COUNTED_WITHIN

    def catch_up(self, summary: Summary | None, now: float) -> None:
        ended, is_new_turn, self.checked_at = dict.fromkeys(self._counted, 0), False, now
        if summary:
            counted, ledger = (
                {Kind.MODEL: summary.counts.model_calls, Kind.TOOL: summary.counts.tool_calls},
                summary.ledger,
            )
            ended = {kind: counted[kind] - self._counted[kind] for kind in counted}
            # With no prompt, the first turn begins only when one of its calls is counted.
            is_new_turn = ledger.turn != self._turn and bool(self._turn or ledger.prompt)
            self._counted, self._turn = counted, ledger.turn
        for key, call in sorted(self._calls.items(), key=lambda each: not each[1].reported):
            if is_new_turn or ended[call.kind] > 0 or now >= call.until:
                self._release(key)
                ended[call.kind] -= call.reported or now < call.until  # one that timed out may never have run

    def _release(self, key: tuple[str, str]) -> None:
        if call := self._calls.pop(key, None):
            self.reservations.release(call.reservation)


class SessionsInFlight:
    def __init__(self) -> None:
        self._sessions: OrderedDict[tuple[str, ...], CallsInFlight] = OrderedDict()  # the longest unused first

    def of(self, key: SessionKey, summary: Summary | None, now: float) -> CallsInFlight:
        sessions, name = self._sessions, (key.id, key.tenant, key.user, key.workflow)
        calls = sessions[name] = sessions.pop(name) if name in sessions else CallsInFlight()
        calls.catch_up(summary, now)
        while len(sessions) > MAX_SESSIONS or next(iter(sessions.values())).checked_at < now - RESERVED_FOR:
            sessions.popitem(last=False)
        return calls
