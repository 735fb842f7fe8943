"""Says what state each session is in, so that the worst can come first."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from msgspec import Struct

from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.gate import Call, covers
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary
from tripcoil.streams.store.archive import ENFORCED
from tripcoil.streams.store.browse import Gravest, Head
from tripcoil.streams.view import View

LIVE = 300.0  # a session that has been silent for longer is not at work
LONGEST_WAIT = 86400.0  # nor is one still waiting after this long
IN_FLIGHT = 2  # calls that an obedient agent may still report: the one under way, and its last words
MAX_FOLLOWED = 200  # steps read back after a halt
MAX_EXAMINED = 300  # halted sessions that one request looks into, the most recently active first


class State(StrEnum):
    """The worst first."""

    BURNING = "burning"  # halted, and its calls go on
    SHADOW = "shadow"  # would have been halted, but the rule only records
    WAITING = "waiting"  # for a person or a service: blocked, not failed
    STOPPED = "stopped"
    BLOCKED = "blocked"  # a call is refused, and the run goes on
    WARNED = "warned"
    RUNNING = "running"
    IDLE = "idle"


_RANK = {state: rank for rank, state in enumerate(State)}
_BY_ACTION = {Action.STOP: State.STOPPED, Action.PAUSE: State.WAITING, Action.BLOCK: State.BLOCKED}
_BY_WEIGHT = {
    action.rung + extra: State.SHADOW if not extra else state
    for action, state in _BY_ACTION.items()
    for extra in (0, ENFORCED)
}


class Aftermath(Struct):
    """What an agent did once it had been halted."""

    obeyed: bool  # it said so, or a refusal shows in its trace
    calls: int  # that the halt covers, and that ran regardless
    cost_usd: float
    more: bool  # the count stopped at MAX_FOLLOWED steps


class Case(Struct):
    head: Head
    state: State
    gravest: Gravest | None = None


class Triage:
    def __init__(self, view: View, now: float) -> None:
        self._view, self._browser, self._now = view, view.browser, now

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
        self._examine(case)
        return self._describe(summary, case)

    def _current(self, text: str) -> dict[str, Case]:
        cases = {head.id: self._case(head, gravest) for head, gravest in self._browser.commanded(text, self._now)}
        for head in self._browser.active(text, self._now - LIVE, self._now - LONGEST_WAIT):
            if head.id not in cases:
                cases[head.id] = self._case(head, None)
        for case in sorted(filter(self._went_on, cases.values()), key=lambda case: -case.head.updated)[:MAX_EXAMINED]:
            self._examine(case)
        return {session: case for session, case in cases.items() if case.state is not State.IDLE}

    def _case(self, head: Head, gravest: Gravest | None) -> Case:
        at_work = head.working and head.updated > self._now - LIVE
        if at_work and (gravest is None or gravest.weight < ENFORCED + Action.STOP.rung):
            gravest = next(self._shared_stops(head), gravest)
        if gravest and gravest.weight >= ENFORCED:
            state = _BY_WEIGHT[gravest.weight]
        elif (head.blocked_since or 0) > self._now - LONGEST_WAIT:
            state = State.WAITING
        elif not at_work:
            state = State.IDLE
        else:
            state = _BY_WEIGHT.get(gravest.weight, State.WARNED) if gravest else State.RUNNING
        return Case(head, state, gravest)

    def _shared_stops(self, head: Head) -> Iterator[Gravest]:
        """Of its workflow, its tenant, its user, or everything."""
        for command in self._view.feed.gate.covering(Call(head.id, head.workflow, head.tenant, head.user), self._now):
            if command.action is Action.STOP and (stored := self._browser.command(command.id)):
                yield Gravest(command.id, stored.at, ENFORCED + Action.STOP.rung)

    def _went_on(self, case: Case) -> bool:
        halt = case.gravest
        return halt is not None and halt.weight >= ENFORCED and case.head.updated > halt.at

    def _examine(self, case: Case) -> None:
        if not (self._went_on(case) and case.gravest and (stored := self._browser.command(case.gravest.id))):
            return
        at_work = case.head.working and case.head.updated > self._now - LIVE
        own = self._view.feed.gate.get(stored.command.id) is None  # a Guard's: it lifts those without telling us
        if (at_work or own) and self._aftermath(case.head, stored.command, stored.at, 24).calls > IN_FLIGHT:
            lifted = State.RUNNING if at_work else State.IDLE
            case.state, case.gravest = (lifted, None) if own else (State.BURNING, case.gravest)

    def _aftermath(self, head: Head, halt: Command, at: float, most: int = MAX_FOLLOWED) -> Aftermath:
        acked = self._browser.acks(head.id).get(halt.id)
        steps = self._browser.steps_since(head.id, max(at, acked or 0.0), most)
        covered = [step for step in steps if _is_covered(step, halt, head)]
        ran = [step for step in covered if not step.refused]
        # While a call is refused the model goes on, and is meant to.
        spent = ran if halt.scope in (Scope.CALL, Scope.TOOL, Scope.SERVICE) else steps
        obeyed = len(ran) <= IN_FLIGHT and (acked is not None or len(ran) < len(covered))
        return Aftermath(
            obeyed, len(ran), sum(step.cost_usd or 0.0 for step in spent if not step.refused), len(steps) == most
        )

    def _describe(self, summary: Summary, case: Case) -> dict[str, Any]:
        in_force = self._browser.command(case.gravest.id) if case.gravest else None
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
            "aftermath": halt and self._aftermath(case.head, halt.command, halt.at),
            "label": label and label.label,
        }


_SHOWN = ("workflow", "tenant", "user", "outcome", "trace_id", "opened", "updated", "blocked_since", "counts")


def _is_covered(step: Step, halt: Command, head: Head) -> bool:
    if step.kind > Kind.TOOL or step.supplement:
        return False
    call = Call(head.id, head.workflow, head.tenant, head.user, step.agent_name, risk=step.risk)
    if step.tool:
        call.tool, call.signatures = step.name, (step.tool.call,)
    return covers(halt, call)
