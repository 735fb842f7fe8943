"""Says what state each session is in, so that the worst can come first."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from typing import Any

from msgspec import Struct

from tripcoil.detectors.breaker import Phase
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.gate import Call, covers
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary
from tripcoil.streams.store.archive import ENFORCED
from tripcoil.streams.store.browse import Gravest, Head, Stored
from tripcoil.streams.view import View

# In seconds.
SILENCE_ENDS_WORK = 300.0
STILL_SPENDING = 20.0  # after its last step, even if that ended its work
LONGEST_EXPORT = 60.0  # a span that seems to have taken longer to arrive comes from a clock that is behind
LONGEST_WAIT = 86400.0  # a session that has waited for longer has given up

CALLS_IN_FLIGHT = 2  # that an obedient agent may still report after a halt: the one under way, and its last words
STEPS_TO_RANK = 24  # read back to see whether a halt is ignored
STEPS_TO_REPORT = 200  # read back, for the sessions that are shown, to say what has been spent since the halt
MAX_EXAMINED = 2000  # halted sessions that one request looks into, the most recently active first


class State(StrEnum):
    """The worst first."""

    BURNING = "burning"  # halted, and its calls go on
    SHADOW = "shadow"  # would have been halted, but the rule only records
    WAITING = "waiting"  # for a person or a service: blocked, not failed
    IGNORED = "ignored"  # halted, went on, and has since ended or gone silent
    STOPPED = "stopped"
    BLOCKED = "blocked"  # a call is refused, and the run goes on
    WARNED = "warned"
    RUNNING = "running"
    IDLE = "idle"


_RANK = {state: rank for rank, state in enumerate(State)}
_STOP = ENFORCED + Action.STOP.rung
_HELD = {_STOP: State.STOPPED, ENFORCED + Action.PAUSE.rung: State.WAITING}  # by a command's weight
_SHOWN = ("workflow", "tenant", "user", "outcome", "trace_id", "opened", "updated", "blocked_since", "counts")


class Aftermath(Struct):
    """What an agent did once it had been halted."""

    obeyed: bool  # it said so, or a refusal shows in its trace
    calls: int  # that the halt covers, and that ran regardless
    cost_usd: float
    more: bool  # the count stopped at STEPS_TO_REPORT steps
    new_turn: bool  # a person has spoken


class Case(Struct):
    head: Head
    state: State
    gravest: Gravest | None = None


class Triage:
    def __init__(self, view: View, now: float) -> None:
        self._view, self._browser, self._now = view, view.browser, now
        self._command = cache(view.browser.command)
        # A service's pause names only the session that drew it. Every other wait has a pause of its own.
        self._outage = any(service.phase is not Phase.CLOSED for service in view.archive.services(now))

    def listing(self, text: str, show: str, by_cost: bool, limit: int, offset: int) -> dict[str, Any]:
        """`show` is a state, `all` or `tripped`."""
        current = self._current(text)
        cases = sorted(
            (case for case in current.values() if show in ("all", case.state)),
            key=lambda case: (0 if by_cost else _RANK[case.state], -case.head.cost_usd, case.head.id),
        )
        wanted = offset + limit + 1
        if show == "tripped" or (show == "all" and by_cost):
            heads = self._browser.heads(text, wanted, by_cost, tripped=show == "tripped")
            cases = [current.get(head.id) or Case(head, State.IDLE) for head in heads]
        elif show in ("all", State.IDLE) and len(cases) < wanted:
            heads = self._browser.heads(text, wanted + len(current) - len(cases), by_cost)
            cases += [Case(head, State.IDLE) for head in heads if head.id not in current]
        summaries = ((self._view.archive.summary(case.head.id), case) for case in cases[offset : offset + limit])
        return {
            "sessions": [self._describe(summary, case) for summary, case in summaries if summary],
            "more": len(cases) >= wanted,
            "states": Counter(case.state.value for case in current.values()),
        }

    def one(self, summary: Summary) -> dict[str, Any]:
        names = summary.workflow, summary.tenant, summary.user
        head = Head(summary.session, summary.updated, *names, summary.working, summary.blocked_since, 0.0)
        commanded = dict(self._browser.commanded("", self._now, summary.session))
        case = self._case(head, next(iter(commanded.values()), None))
        return self._describe(summary, case)

    def _current(self, text: str) -> dict[str, Case]:
        """The sessions that are not idle."""
        cases = {head.id: self._case(head, gravest) for head, gravest in self._browser.commanded(text, self._now)}
        for head in self._browser.active(text, self._now - SILENCE_ENDS_WORK, self._now - LONGEST_WAIT):
            if head.id not in cases:
                cases[head.id] = self._case(head, None)
        for case in sorted(filter(_went_on, cases.values()), key=lambda case: -case.head.updated)[:MAX_EXAMINED]:
            self._examine(case)
        return {session: case for session, case in cases.items() if case.state is not State.IDLE}

    def _case(self, head: Head, gravest: Gravest | None) -> Case:
        if self._is_working(head) and (gravest is None or gravest.weight < _STOP):
            gravest = next(self._shared_stops(head), gravest)
        weight = gravest.weight if gravest else 0
        if weight in _HELD:
            state = _HELD[weight]
        elif self._outage and (head.blocked_since or 0) > self._now - LONGEST_WAIT:
            state = State.WAITING
        elif not (self._is_spending(head) if weight else self._is_working(head)):
            state = State.IDLE
        elif weight >= Action.BLOCK.rung:
            state = State.BLOCKED if weight >= ENFORCED else State.SHADOW
        else:
            state = State.WARNED if weight else State.RUNNING
        return Case(head, state, gravest)

    def _is_working(self, head: Head) -> bool:
        return head.working and head.updated > self._now - SILENCE_ENDS_WORK

    def _is_spending(self, head: Head) -> bool:
        """An agent that loops on messages ends its work with each of them."""
        return self._is_working(head) or head.updated > self._now - STILL_SPENDING

    def _shared_stops(self, head: Head) -> Iterator[Gravest]:
        """Those that hold for its workflow, its tenant, its user, or every agent."""
        for command in self._view.feed.gate.covering(Call(head.id, head.workflow, head.tenant, head.user), self._now):
            if command.action is Action.STOP and (stored := self._command(command.id)):
                yield Gravest(command.id, stored.at, _STOP)

    def _examine(self, case: Case) -> None:
        """Changes the state of a halted session that went on regardless."""
        halt = self._command(case.gravest.id) if case.gravest and _went_on(case) else None
        if halt is None:
            return
        after = self._aftermath(case.head, halt, STEPS_TO_RANK)
        if self._view.feed.gate.get(halt.command.id):
            if after.calls > CALLS_IN_FLIGHT:
                case.state = State.BURNING if self._is_spending(case.head) else State.IGNORED
        elif after.calls > CALLS_IN_FLIGHT or (after.new_turn and halt.command.scope is Scope.TURN):
            # A Guard's own command, which it lifts without telling us.
            case.state, case.gravest = State.RUNNING if self._is_working(case.head) else State.IDLE, None

    def _aftermath(self, head: Head, halt: Stored, most: int) -> Aftermath:
        command, acks, kill = halt.command, self._browser.acks(head.id), self._kill(head)
        acked = (kill and acks.get(kill.id)) or acks.get(command.id)
        since = max(halt.at, acked or 0.0)
        received = self._browser.steps_since(head.id, since, most)
        steps = [step for step in received if not _began_before(step, command, since if acked else None)]
        covered = [step for step in steps if halt.agent in (None, step.agent) and _is_covered(step, command, head)]
        ran = [step for step in covered if not step.refused]
        obeyed = len(ran) <= CALLS_IN_FLIGHT and (acked is not None or len(ran) < len(covered))
        cost_usd, new_turn = sum(step.cost_usd or 0.0 for step in ran), any(step.prompt for step in steps)
        return Aftermath(obeyed, len(ran), cost_usd, len(received) == most, new_turn)

    def _kill(self, head: Head) -> Command | None:
        own = self._view.feed.gate.of_session(head.id, self._now)
        return next((each for each in own if each.rule == "override.kill" and each.action is Action.STOP), None)

    def _describe(self, summary: Summary, case: Case) -> dict[str, Any]:
        self._examine(case)
        in_force = self._command(case.gravest.id) if case.gravest else None
        stored = in_force or self._browser.last_trip(summary.session)
        halt = in_force if in_force and in_force.command.action.halts else None
        label = self._browser.label(summary.session)
        return {
            "session": summary.session,
            "state": case.state,
            **{name: getattr(summary, name) for name in _SHOWN},
            "command": stored and stored.command,
            "command_at": stored and stored.at,
            "in_force": in_force is not None,
            "aftermath": halt and self._aftermath(case.head, halt, STEPS_TO_REPORT),
            "kill": self._kill(case.head),
            "label": label and label.label,
        }


def _went_on(case: Case) -> bool:
    halt = case.gravest
    return case.state is not State.IDLE and halt is not None and halt.weight >= ENFORCED and case.head.updated > halt.at


def _began_before(step: Step, halt: Command, acked: float | None) -> bool:
    """Exporters batch, so work from before a halt may be reported after it."""
    if halt.span_id and not acked:
        return step.end <= halt.step_time.timestamp()  # both by the agent's clock
    clocks_agree = step.received - step.end < LONGEST_EXPORT
    return clocks_agree and step.start < (acked or halt.step_time.timestamp())


def _is_covered(step: Step, halt: Command, head: Head) -> bool:
    if step.kind > Kind.TOOL or step.supplement:
        return False
    call = Call(head.id, head.workflow, head.tenant, head.user, step.agent_name, risk=step.risk)
    if step.tool:
        call.tool, call.signatures = step.name, (step.tool.call,)
    return covers(halt, call)
