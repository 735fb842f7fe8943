"""Says what state each session and each of its agents is in, so that the worst can come first."""

from collections import Counter
from collections.abc import Collection, Iterator
from enum import StrEnum
from functools import cache
from typing import Any

from msgspec import Struct

from tripcoil.collector.time_slices import Job, run_in_slices
from tripcoil.control.session_lookup import session_of_claim
from tripcoil.control.sessions.activity import Halt, PostHaltActivity
from tripcoil.control.sessions.timeline import MAX_STEPS, Timeline, latest_steps
from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.bounded import put
from tripcoil.detectors.breaker import Phase
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary
from tripcoil.streams.store.history_reader import ENFORCED, MostSevereCommand, SessionRow, StoredCommand
from tripcoil.streams.view import View

# In seconds.
SILENCE_ENDS_WORK = 300.0
STILL_SPENDING = 20.0  # after its last step, even if that ended its work
LONGEST_WAIT = 86400.0  # a session that has waited for longer has given up

MAX_EXAMINED = 2000  # halted sessions that one request looks into, the most recently active first
STEPS_TO_RANK = 24  # read back for each of those
LEAST_STEPS_A_ROW = 200  # read back for a row of a list, once the rows above it have used up MAX_STEPS
MAX_HALTS = 16  # followed in one session, the most severe first
MAX_AGENTS_LISTED = 50


class State(StrEnum):
    """The worst first."""

    BURNING = "burning"  # halted, and its calls go on
    SHADOW = "shadow"  # would have been halted, but the rule only records
    WAITING = "waiting"  # for a person or a service: blocked, not failed
    PARTLY_STOPPED = "partly_stopped"  # an agent is stopped, and others go on
    IGNORED = "ignored"  # halted, went on, and has since ended or gone silent
    STOPPED = "stopped"
    BLOCKED = "blocked"  # a call is refused, and the run goes on
    WARNED = "warned"
    RUNNING = "running"
    IDLE = "idle"


_RANK = {state: rank for rank, state in enumerate(State)}
_STOP = ENFORCED + Action.STOP.severity
_STATE_BY_WEIGHT = {_STOP: State.STOPPED, ENFORCED + Action.PAUSE.severity: State.WAITING}  # by a command's weight
_SHOWN = ("workflow", "tenant", "user", "outcome", "trace_id", "opened", "updated", "blocked_since", "counts")


# By session: all that its state was last worked out from, and that state.
Examined = dict[str, tuple[object, State]]


class RankedSession(Struct):
    row: SessionRow
    state: State
    command: MostSevereCommand | None = None
    halts: list[Halt] = []  # once examined; the one to show comes first
    activity: PostHaltActivity | None = None


class AgentRow(Struct):
    """The instances of one agent that are in one state."""

    name: str
    state: State
    instances: int = 0
    calls: int = 0
    cost_usd: float = 0.0
    unpriced_calls: int = 0
    updated: float = 0.0


class Triage:
    def __init__(self, view: View, policy: CompiledPolicy, now: float) -> None:
        self._view, self._history, self._policy, self._now = view, view.history, policy, now
        self._command = cache(view.history.command)
        # A service's pause names only the session that triggered it. Every other wait has a pause of its own.
        self._outage = any(service.phase is not Phase.CLOSED for service in view.history.services(now))

    async def listing(
        self, text: str, show: str, by_cost: bool, limit: int, offset: int, examined: Examined
    ) -> dict[str, Any]:
        """`show` is a state, `all` or `tripped`."""
        current = await run_in_slices(self._current(text, examined))
        ranked = sorted(
            (each for each in current.values() if show in ("all", each.state)),
            key=lambda each: (0 if by_cost else _RANK[each.state], -each.row.cost_usd, each.row.id),
        )
        wanted = offset + limit + 1
        if show == "tripped" or (show == "all" and by_cost):
            rows = self._history.sessions(text, wanted, by_cost, tripped=show == "tripped")
            ranked = [current.get(row.id) or RankedSession(row, State.IDLE) for row in rows]
        elif show in ("all", State.IDLE) and len(ranked) < wanted:
            rows = self._history.sessions(text, wanted + len(current) - len(ranked), by_cost)
            ranked += [RankedSession(row, State.IDLE) for row in rows if row.id not in current]
        described, steps_left = [], MAX_STEPS
        for session in ranked[offset : offset + limit]:
            if summary := self._history.summary(session.row.id):
                if halts := self._halts(session):
                    most, since = max(steps_left, LEAST_STEPS_A_ROW), min(halt.stored.at for halt in halts)
                    steps = await latest_steps(self._history, self._policy, summary.session, most, since)
                    self._examine(session, halts, steps.values(), len(steps) == most)
                    steps_left -= len(steps)
                described.append(self._describe(summary, session))
        states = Counter(each.state.value for each in current.values())
        return {"sessions": described, "more": len(ranked) >= wanted, "states": states}

    def one(self, summary: Summary, timeline: Timeline) -> dict[str, Any]:
        """`timeline` has its latest steps."""
        steps = timeline.steps.values()
        names = summary.workflow, summary.tenant, summary.user
        row = SessionRow(summary.session, summary.updated, *names, summary.working, summary.blocked_since)
        commanded = dict(self._history.commanded("", self._now, summary.session))
        session = self._rank(row, next(iter(commanded.values()), None))
        if halts := self._halts(session):
            is_cut = len(steps) >= MAX_STEPS and next(iter(steps)).received > min(halt.stored.at for halt in halts)
            self._examine(session, halts, steps, is_cut)
        return {**self._describe(summary, session), "agents": self._agents(session, timeline)}

    def stop_of(self, claim: Claim) -> Command | None:
        """The stop that keeps a staged action from running. Another agent's stop does not."""
        session = session_of_claim(self._view, self._policy, claim)
        row = SessionRow(session.name, 0, session.key.workflow, session.key.tenant, session.key.user)
        for stored in self._stops(row):
            if stored.agent is None and stored.command.agent is None:
                return stored.command
            stop, latest = Halt(stored, row, None), self._history.steps_since(row.id, 0, LEAST_STEPS_A_ROW)
            calls = [step for step in latest.values() if step.kind <= Kind.TOOL]
            asking = [step for step in calls if step.name == claim.tool and step.paused]
            asking.sort(key=lambda step: abs(step.end - claim.at))
            if all(map(stop.covers, asking[:1] or calls)):
                return stored.command
        return None

    def _current(self, text: str, examined: Examined) -> Job[dict[str, RankedSession]]:
        """The sessions that are not idle. Examining many takes long enough to hold up verdicts, so it is a job."""
        found = {row.id: self._rank(row, command) for row, command in self._history.commanded(text, self._now)}
        since = (self._now - seconds for seconds in (SILENCE_ENDS_WORK, STILL_SPENDING, LONGEST_WAIT))
        for row in self._history.active(text, *since):
            if row.id not in found:
                found[row.id] = self._rank(row, None)
        went_on = (each for each in found.values() if each.command and each.row.updated > each.command.at)
        for session in sorted(filter(_is_halted, went_on), key=lambda each: -each.row.updated)[:MAX_EXAMINED]:
            row, active = session.row, self._view.active_commands
            commands = active.covering(Call("", row.workflow, row.tenant, row.user), self._now)
            ids = [each.id for each in commands + active.of_session(row.id, self._now)]
            facts = row, session.state, session.command, self._is_spending(row), ids, self._history.acks(row.id)
            if (known := examined.get(row.id)) and known[0] == facts:
                session.state = known[1]
            elif halts := self._halts(session):
                steps = self._history.steps_since(row.id, min(halt.stored.at for halt in halts), STEPS_TO_RANK)
                self._examine(session, halts, steps.values(), True)
                put(examined, row.id, (facts, session.state), MAX_EXAMINED)
            yield
        return {name: session for name, session in found.items() if session.state is not State.IDLE}

    def _rank(self, row: SessionRow, command: MostSevereCommand | None) -> RankedSession:
        """The state by its commands alone, without reading its steps."""
        if self._is_spending(row) and (command is None or command.weight < _STOP):
            command = next((MostSevereCommand(each.command.id, each.at, _STOP) for each in self._stops(row)), command)
        weight = command.weight if command else 0
        if weight in _STATE_BY_WEIGHT:
            state = _STATE_BY_WEIGHT[weight]
        elif self._outage and (row.blocked_since or 0) > self._now - LONGEST_WAIT:
            state = State.WAITING
        elif not (self._is_spending(row) if weight else self._is_working(row)):
            state = State.IDLE
        elif weight >= Action.BLOCK.severity:
            state = State.BLOCKED if weight >= ENFORCED else State.SHADOW
        else:
            state = State.WARNED if weight else State.RUNNING
        return RankedSession(row, state, command)

    def _is_working(self, row: SessionRow) -> bool:
        return row.working and row.updated > self._now - SILENCE_ENDS_WORK

    def _is_spending(self, row: SessionRow) -> bool:
        """An agent that loops on messages seems finished after each one, so a very recent step counts too."""
        return self._is_working(row) or row.updated > self._now - STILL_SPENDING

    def _stops(self, row: SessionRow) -> Iterator[StoredCommand]:
        """The session's own stops, and those of its workflow, its tenant, its user, or every agent."""
        for command in self._view.active_commands.covering(Call(row.id, row.workflow, row.tenant, row.user), self._now):
            if command.action is Action.STOP and (stored := self._command(command.id)):
                yield stored

    def _halts(self, session: RankedSession) -> list[Halt]:
        """All that are in force: an agent may obey one while another agent ignores the next."""
        if not _is_halted(session):
            return []
        row = session.row
        found = {each.command.id: each for each in (*self._stops(row), *self._history.halts(row.id, self._now))}
        acks, kill = self._history.acks(row.id), self._kill(row)
        worst = sorted(
            found.values(), key=lambda each: (-each.command.action.severity, bool(each.command.agent), each.at)
        )
        killed = acks.get(kill.id) if kill else None
        return [Halt(each, row, killed or acks.get(each.command.id)) for each in worst[:MAX_HALTS]]

    def _examine(self, session: RankedSession, halts: list[Halt], steps: Collection[Step], more: bool) -> None:
        """Corrects the state of a halted session by what its agents have done since."""
        for halt in halts:
            halt.follow(steps, halts)
        session.halts = sorted(
            halts, key=lambda halt: (not halt.ignored_by, -halt.command.action.severity, halt.stored.at)
        )
        session.activity = session.halts[0].activity(halts, more)
        is_spending = self._is_spending(session.row)
        if session.halts[0].ignored_by:
            session.state = State.BURNING if is_spending else State.IGNORED
        elif session.activity.other_calls and is_spending:
            session.state = State.PARTLY_STOPPED

    def _agents(self, session: RankedSession, timeline: Timeline) -> list[AgentRow]:
        rows: dict[tuple[str, State], AgentRow] = {}
        for agent in timeline.agents:
            key = agent.last.agent_name, self._agent_state(session, agent.last, agent.has_ended)
            row = rows.setdefault(key, AgentRow(*key))
            row.instances += 1
            row.calls += agent.calls
            row.cost_usd += agent.cost_usd
            row.unpriced_calls += agent.unpriced_calls
            row.updated = max(row.updated, agent.last.received)
        return sorted(rows.values(), key=lambda row: (_RANK[row.state], -row.cost_usd))[:MAX_AGENTS_LISTED]

    def _agent_state(self, session: RankedSession, last: Step, has_ended: bool) -> State:
        is_spending = self._is_spending(session.row) and last.received > self._now - SILENCE_ENDS_WORK and not has_ended
        if any(last.agent in halt.ignored_by for halt in session.halts):
            return State.BURNING if is_spending else State.IGNORED
        if halt := next((halt for halt in session.halts if halt.covers(last)), None):
            return _STATE_BY_WEIGHT.get(ENFORCED + halt.command.action.severity, State.BLOCKED)
        return State.RUNNING if is_spending and last.asked != () else State.IDLE

    def _kill(self, row: SessionRow) -> Command | None:
        own = self._view.active_commands.of_session(row.id, self._now)
        return next((each for each in own if each.is_override and each.action is Action.STOP), None)

    def _describe(self, summary: Summary, session: RankedSession) -> dict[str, Any]:
        in_force = session.halts[0].stored if session.halts else session.command and self._command(session.command.id)
        stored = in_force or self._history.last_trip(summary.session)
        label = self._history.label(summary.session)
        return {
            "session": summary.session,
            "state": session.state,
            **{name: getattr(summary, name) for name in _SHOWN},
            "command": stored and stored.command,
            "command_at": stored and stored.at,
            "in_force": in_force is not None,
            "aftermath": session.activity,
            "kill": self._kill(session.row),
            "label": label and label.label,
        }


def _is_halted(session: RankedSession) -> bool:
    return session.state is not State.IDLE and session.command is not None and session.command.weight >= ENFORCED
