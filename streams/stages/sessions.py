"""The stage that is keyed by session, where steps are judged and commands take effect."""

from collections import defaultdict
from math import inf
from typing import Any

import msgspec
from msgspec import structs

from tripcoil.detectors import session as core
from tripcoil.detectors.command import OF_ONE_SESSION, Action, Command, Scope
from tripcoil.detectors.decisions import Erasure
from tripcoil.detectors.fleet import routing
from tripcoil.detectors.guard_matching import GUARD
from tripcoil.detectors.kinds import MODEL, MOVED
from tripcoil.detectors.loops.watch import Encoder, Observation
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.session import SessionState
from tripcoil.detectors.session.accounting import account_ahead, cost_of
from tripcoil.detectors.session.judge import Judgement, judge_deduplicated
from tripcoil.detectors.session.reorder import SplitHosts
from tripcoil.detectors.session.state import workflow_of
from tripcoil.detectors.session_key import SessionKey, is_random
from tripcoil.detectors.step import Step
from tripcoil.streams.history import DeadLetter, Moved, SessionUpdate, Summary
from tripcoil.streams.stage import SESSIONS, ControlRecord, ErasureRecord, Outbox, Stage, erases_name
from tripcoil.streams.stages.session_state import SessionStageState
from tripcoil.streams.stages.spend import add_spend, follow_savings

_encode = msgspec.msgpack.Encoder().encode


class SessionStage(Stage[SessionStageState]):
    name = SESSIONS
    state_type: Any = SessionStageState
    record_type: Any = Step | ControlRecord | ErasureRecord

    def __init__(self, compiled: CompiledPolicy, encoder: Encoder | None) -> None:
        self._compiled = compiled
        self._encoder = encoder
        self._unrecorded: defaultdict[str, list[Step]] = defaultdict(list)
        self._split_hosts: SplitHosts = set()

    def apply(
        self, key: str, state: SessionStageState | None, record: Step | ControlRecord, out: Outbox
    ) -> SessionStageState | None:
        if state and state.gap_ended:
            self._release(key, state, out, inf)
        if not isinstance(record, Step):
            if record.step:
                return _accept_command(key, state, record.command, record.step, out)
            return _apply_command(key, state, record.command, out)
        stored, state = state, state or SessionStageState(SessionState(key, record.received))
        session = state.session
        if elsewhere := core.reroute(session, state.traces, record):
            state.shared_at = record.received
            out.send_steps([elsewhere])
            return state
        if record.kind is MOVED:
            self._move(key, stored, record, out)
            return None
        if record.incomplete:  # a session whose only steps wait must not expire
            session.received = max(session.received, record.received)
        for step in state.incomplete.take(record):
            self._count(key, state, step, out)
        return state

    def _count(self, key: str, state: SessionStageState, record: Step, out: Outbox) -> None:
        session = state.session
        if (step := session.seen.deduplicate(record)) is None:
            self._learn_from_repeat(session, record, out)
        elif self._holds(state, step):
            session.take_in(step, self._compiled)
            cost_usd = cost_of(session, step, self._compiled.rules_for(session.workflow))
            self._charge(state, Judgement(step, Observation(), cost_usd, []), out)
            self._release(key, state, out)
        else:
            self._charge(state, self._judge(key, state, step, out), out)

    def is_erased_by(self, erasure: Erasure, key: str, state: SessionStageState) -> bool:
        session, others = state.session, state.traces.others.values()
        return erasure.owns(key, session.tenant, session.user) or any(erases_name(erasure, *each) for each in others)

    def erase(self, erasure: Erasure, key: str, state: SessionStageState, out: Outbox) -> SessionStageState | None:
        session, traces = state.session, state.traces
        if not erasure.owns(key, session.tenant, session.user):  # it only shares their id
            traces.others = {trace: each for trace, each in traces.others.items() if not erases_name(erasure, *each)}
            return state
        self.finish(key, state, out)  # so that the totals have its latest steps
        # That update, or an earlier one, reaches history after the erasure for every key.
        users = erasure.users & {session.user}
        out.history.append(structs.replace(erasure, key=key, sessions={key: SessionKey(key)}, users=users))
        return None

    def _holds(self, state: SessionStageState, step: Step) -> bool:
        return state.buffer.holds(state.session, step, self._split_hosts)

    def _release(self, key: str, state: SessionStageState, out: Outbox, now: float = 0.0) -> None:
        for call in state.incomplete.overdue(now) if now else ():
            self._count(key, state, call, out)
        while step := state.buffer.pop(state.session, self._split_hosts, now):
            state.session.steps -= 1  # it is taken in again
            self._judge(key, state, step, out)
        if state.gap_ended and not state.buffer.waiting:
            core.after_gap(state.session, state.gap_ended)
            state.gap_ended = 0.0

    def _judge(self, key: str, state: SessionStageState, step: Step, out: Outbox) -> Judgement:
        session = state.session
        judgement = judge_deduplicated(session, step, self._compiled, self._encoder)
        self._unrecorded[key].append(judgement.step)
        state.lifecycle.after_step(session, judgement, out.events.append)
        if state.savings.halt or judgement.commands:
            follow_savings(state, judgement.commands, out, judgement)
        else:
            state.savings.after_step(judgement)
        if judgement.commands:
            out.issue(_owned(session, judgement.commands), judgement.step, judgement.observation.retries)
            _post_dead_letters(session, judgement.commands, out)
        return judgement

    def _charge(self, state: SessionStageState, judgement: Judgement, out: Outbox) -> None:
        step = judgement.step
        if not step.refused and (step.kind is MODEL or judgement.cost_usd):
            add_spend(state.spend, step, judgement.cost_usd)
        if records := routing.records_for(state.session, judgement, self._compiled):
            out.send_to_fleet(records)

    def finish(self, key: str, state: SessionStageState | None, out: Outbox) -> None:
        if state is None:
            self._unrecorded.pop(key, None)
            return
        session = totals = state.session
        if not session.steps and (state.incomplete.waiting or state.incomplete.is_stray):
            return
        if waiting := [step for _, step in state.buffer.waiting]:
            totals, halts = account_ahead(session, waiting, self._compiled)
            if halts:  # only loops can wait
                self._release(key, state, out, inf)
                totals = session
        steps, spend = self._unrecorded.pop(key, []), [structs.replace(row) for row in state.spend.values()]
        first = session.steps - len(state.buffer.waiting) - len(steps)
        out.history.append(SessionUpdate(_summary(totals), first, msgspec.Raw(_encode(steps)), spend))
        state.spend = {name: row for name, row in state.spend.items() if row.day >= session.day - 1}
        if (steps or waiting) and (session.tenant or session.user):
            out.send_to_fleet(routing.unreported_usage(session, (waiting or steps)[-1]))

    def due(self, state: SessionStageState) -> float:
        if state.buffer.waiting:
            return min(state.buffer.waiting[0][0], state.incomplete.due())
        expiry = self._expiry(state)
        end = state.lifecycle.ends_at(state.session)
        return min(
            core.deadline(state.session, self._compiled) or expiry, end or expiry, expiry, state.incomplete.due()
        )

    def wake(self, key: str, state: SessionStageState, now: float, out: Outbox) -> SessionStageState | None:
        self._release(key, state, out, now)
        if state.buffer.waiting:
            return state
        session, expiry = state.session, self._expiry(state)
        if now >= min(state.lifecycle.ends_at(session) or expiry, expiry):
            state.lifecycle.end(session, out.events.append)
        if now >= expiry and key not in self._unrecorded:
            return None
        _issue(state, core.judge_silence(session, self._compiled, now), out)
        return state

    def after_gap(self, state: SessionStageState, ended: float) -> None:
        if state.buffer.waiting and state.session.received < ended:
            state.gap_ended = ended
        else:
            core.after_gap(state.session, ended)

    def _learn_from_repeat(self, session: SessionState, step: Step, out: Outbox) -> None:
        """Only one of a call's two reports may name its user, or its trace."""
        session.workflow = workflow_of(session.workflow, step.workflow, self._compiled)
        session.identify(step)
        out.send_to_fleet(routing.unreported_usage(session, step))
        if step.source == GUARD:  # the Guard waits to see that its steps are counted
            session.received = max(session.received, step.received)
        elif not session.latest[0]:
            session.latest = step.trace_id, *session.latest[1:]

    def _move(self, key: str, state: SessionStageState | None, moved: Step, out: Outbox) -> None:
        if state:
            self._release(key, state, unsent := Outbox(), inf)
            out.events += unsent.events  # observers take no note of a step that comes again
            out.send_to_fleet(routing.retraction(state.session, moved))
        self._unrecorded.pop(key, None)
        out.history.append(Moved(key, moved.name))

    def _expiry(self, state: SessionStageState) -> float:
        return max(state.session.received, state.shared_at) + self._compiled.policy.retention.idle_sessions


def _apply_command(key: str, state: SessionStageState | None, command: Command, out: Outbox) -> SessionStageState:
    now = command.step_time.timestamp()
    state = state or SessionStageState(SessionState(key, opened=now, received=now))
    for _, step in state.buffer.waiting if command.rule == Rule.RESET else ():
        step.received = max(step.received, now)  # as work from before the reset, it must not trip the session again
    core.apply_command(state.session, command)
    if command.is_override and command.action is Action.RELEASE:  # whatever stops it next is a new incident
        state.lifecycle.last_emitted = {}
    state.lifecycle.after_control_record(state.session, command, out.events.append)
    follow_savings(state, [command], out)
    _post_dead_letters(state.session, [command], out)
    return state


def _accept_command(
    key: str, state: SessionStageState | None, command: Command, step: Step, out: Outbox
) -> SessionStageState | None:
    """Puts in force a command that a Guard or a check issued, unless the session has issued it too."""
    if state is None and step.link:  # the steps have followed their trace to another session
        return None
    if state and (elsewhere := core.reroute(state.session, state.traces, step)):
        out.forwards.append((SESSIONS, elsewhere.session, ControlRecord(command, elsewhere)))
        return state
    state = state or SessionStageState(SessionState(key, step.received, step.received))
    session = state.session
    if session.seen.is_new_command(command.id):
        session.identify(step)
        names = {name: getattr(session, name) or None for name in ("workflow", "tenant", "user")}
        commands = session.issued.add_new([structs.replace(command, session=key, **names)], step.received, True)
        _issue(state, commands, out, step)
    return state


def _issue(state: SessionStageState, commands: list[Command], out: Outbox, step: Step | None = None) -> None:
    out.issue(_owned(state.session, commands), step)
    state.lifecycle.after_commands(state.session, commands, out.events.append)
    follow_savings(state, commands, out)
    _post_dead_letters(state.session, commands, out)


def _owned(session: SessionState, commands: list[Command]) -> list[Command]:
    """A Guard in another service may use the same id, and must be able to tell that these are not its own."""
    for command in () if is_random(session.id.partition("~")[0]) else commands:
        if command.scope in OF_ONE_SESSION:
            command.owner = session.key
    return commands


def _post_dead_letters(session: SessionState, commands: list[Command], out: Outbox) -> None:
    """A letter may be posted twice. Sub-agents that loop together have one, for the first of their stops."""
    for command in commands:
        if command.action is not Action.STOP or command.shadow:
            continue
        loops = (
            each.id for each in session.issued.enforced(session.received) if each.is_loop and each.action is Action.STOP
        )
        if not command.is_loop or next(loops, command.id) == command.id:
            if command.scope not in (Scope.TURN, Scope.SESSION):
                command = structs.replace(command, session=session.id)
            counts, actions = structs.replace(session.counts), list(session.effects.recent)
            out.history.append(DeadLetter(command, session.received, counts, actions))


def _summary(session: SessionState) -> Summary:
    actions = [each.action for each in session.issued.enforced(session.received)]
    return Summary(
        session.id,
        session.opened,
        session.received,
        session.workflow,
        session.tenant,
        session.user,
        session.outcome,
        session.latest[0],
        session.working,
        session.blocked_since,
        max(actions, key=lambda action: action.severity, default=None),
        session.counts,
        session.ledger,
        session.run,
        list(session.effects.recent),
        service=session.service,
        workflows=dict(session.workflows),
    )
