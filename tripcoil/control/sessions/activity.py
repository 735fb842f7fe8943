"""What a session's agents did once it had been halted."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from tripcoil.detectors.active_commands import Call, covers
from tripcoil.detectors.command import Action
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.savings import CALLS_IN_FLIGHT
from tripcoil.streams.store.history_reader import SessionRow, StoredCommand

LONGEST_EXPORT = 60.0  # seconds; a span that seems to have taken longer to arrive comes from a clock that is behind
TOOLS_IN_FLIGHT = 8  # over all agents, or a loop that starts a new agent for each call would seem to obey


class PostHaltActivity(Struct):
    obeyed: bool  # an agent said so, or a refusal shows in the trace, and none went on
    calls: int  # that the halt covers, and that ran regardless
    cost_usd: float
    other_calls: int  # of agents that no stop covers
    other_cost_usd: float
    more: bool  # not every step since the halt was counted


class Halt:
    """An active halt, compared with a session's latest steps. `acked` is when an agent said that it obeyed."""

    def __init__(self, stored: StoredCommand, session: SessionRow, acked: float | None) -> None:
        self.stored, self.command, self._session, self._acked = stored, stored.command, session, acked
        self.is_stop = stored.command.action is Action.STOP
        self._issued = stored.command.step_time.timestamp()
        self.ignored_by: set[str] = set()  # agent instances
        self._after: list[Step] = []
        self._ran: list[Step] = []
        self._refused = False
        self._covers: dict[tuple[object, ...], bool] = {}  # a loop makes the same few calls

    def follow(self, steps: Iterable[Step], halts: list["Halt"]) -> None:
        """A step counts only against the most severe halt that covers it: an agent may ignore a block yet stop."""
        stricter = [halt for halt in halts if halt.command.action.severity > self.command.action.severity]
        self._after = [step for step in steps if step.kind <= Kind.TOOL and self._precedes(step)]
        covered = [
            step
            for step in self._after
            if self.covers(step) and self._was_heard_by(step) and not any(each.covers(step) for each in stricter)
        ]
        self._ran = [step for step in covered if not step.refused]
        self._refused = len(self._ran) < len(covered)
        calls = [step for step in self._ran if not step.usage_only]
        too_many = sum(step.kind is Kind.TOOL for step in calls) > TOOLS_IN_FLIGHT
        by_agent = Counter(step.agent for step in calls)
        self.ignored_by = {agent for agent, made in by_agent.items() if made > CALLS_IN_FLIGHT}
        if too_many and not self.ignored_by:
            self.ignored_by = set(by_agent)

    def covers(self, step: Step) -> bool:
        key = step.name, step.tool and step.tool.call, step.agent, step.agent_name, step.risk, step.user, step.tenant
        if (known := self._covers.get(key)) is None:
            known = self._covers[key] = covers(self.command, Call.of(step), self.stored.agent)
        return known

    def activity(self, halts: list["Halt"], more: bool) -> PostHaltActivity:
        obeyed = not self.ignored_by and (self._acked is not None or self._refused)
        stops = [self, *(halt for halt in halts if halt.is_stop and halt is not self)]
        ran = (step for step in self._after if self.is_stop and not step.refused)
        others = [step for step in ran if not any(stop.covers(step) for stop in stops)]
        return PostHaltActivity(obeyed, *_totals(self._ran), *_totals(others), more)

    def _precedes(self, step: Step) -> bool:
        """Exporters batch, so work from before a halt may be reported after it, and later work together with it."""
        if step.received < self.stored.at:
            return False
        if self.command.span_id:
            return step.end > self._issued + 1e-6  # both by the agent's clock; a command keeps microseconds
        return _began_since(step, self._issued)

    def _was_heard_by(self, step: Step) -> bool:
        """A call that began before its agent heard of the halt does not disobey it."""
        heard = max(self.stored.at, self._acked or 0.0)
        return step.received > heard and (not self._acked or _began_since(step, heard))


def _began_since(step: Step, at: float) -> bool:
    clocks_agree = step.received - step.end < LONGEST_EXPORT
    return not clocks_agree or step.start >= at


def _totals(steps: list[Step]) -> tuple[int, float]:
    return sum(not step.usage_only for step in steps), sum(step.cost_usd or 0.0 for step in steps)
