"""The events of a session that observers count and announce. Unlike history, they are neither stored nor sent.

The tracker emits each one once. It is part of the session's state, so that holds across restarts, processes and Guards.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from tripcoil.detectors.active_commands import Call, covers
from tripcoil.detectors.command import OF_ONE_SESSION, Action, Command, Scope
from tripcoil.detectors.kinds import TOOL
from tripcoil.detectors.rule_names import SESSION_LIMITS
from tripcoil.detectors.session import SessionState
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.step import Step

QUIET = 600.0  # a session that is silent for this long has ended
TIME_TO_OBEY = 1.0  # a call that starts this soon after a command may not have received it yet
MAX_HALTS = 8
JOB_CALLS = 5  # the tool calls by which a job is known


class StepJudged(Struct, gc=False):
    step: Step
    cost_usd: float
    time_to_progress: float | None  # since the last progress, if this step is progress


class Incident(Struct):
    """One halted turn, one outage or one cap of a tenant or a user, with its first command."""

    kind: Literal["loop", "budget", "outage", "daily_cap", "monthly_cap"]
    command: Command
    spent: tuple[int, float] | None = None  # the session's tokens and dollars so far


class SessionStopped(Struct):
    workflow: str
    rule: str
    fallback: str


class SessionBlocked(Struct):
    """A session began to wait for a service or a person."""

    workflow: str


class CommandDisobeyed(Struct):
    """A tool call ran although this command forbade it."""

    workflow: str
    command: Command


class TaskOutcome(Struct):
    workflow: str
    outcome: str


class SessionEnded(Struct):
    workflow: str
    calls: int
    tokens: int
    cost_usd: float


class JobBegun(Struct):
    """Sessions with one fingerprint had the same prompt, and the same first calls and answers."""

    workflow: str
    session: str
    fingerprint: int
    at: float


class Saved(Struct):
    """A change in what halts saved, which may fall, and in what was spent after those that were ignored."""

    workflow: str
    saved_usd: float
    ignored_usd: float


Event = (
    StepJudged
    | Incident
    | SessionStopped
    | SessionBlocked
    | CommandDisobeyed
    | TaskOutcome
    | SessionEnded
    | JobBegun
    | Saved
)
Emit = Callable[[Event], None]


def is_echo(command: Command, step: Step | None) -> bool:
    """Steps whose session came late are judged twice. The second time, only a limit on the whole session counts."""
    whole_session = command.scope is Scope.SESSION or command.per == "session"
    return step is not None and step.relinked and not whole_session


class LifecycleTracker(Struct, array_like=True, gc=False):
    turn_began: float = 0.0  # span time, as are the next two
    progressed: float = 0.0
    last_emitted: dict[str, float] = {}  # by kind of event
    outcome: str = ""  # the one counted in this turn
    blocked: bool = False
    ended_at: tuple[int, int, float] = (0, 0, 0.0)  # calls, tokens and dollars when the session last ended
    halts: list[tuple[float, Command]] = []  # not yet seen disobeyed, each with when it was issued
    job: int = 0  # a sum of fingerprints, so that the order of arrival does not matter
    job_calls: int = 0

    def after_step(self, session: SessionState, judgement: Judgement, emit: Emit) -> None:
        step = judgement.step
        if judgement.observation.new_turn or not self.progressed:
            self.turn_began = self.progressed = step.start
            self.outcome = ""
        waited = None
        if judgement.observation.progress and step.kind <= TOOL:
            waited = 0.0
            if step.end > self.progressed:
                waited, self.progressed = step.end - self.progressed, step.end
        if judgement.commands:
            self.after_commands(session, judgement.commands, emit, step)
        if self.job_calls < JOB_CALLS:
            self._follow_job(session, step, emit)
        if not step.relinked:
            emit(StepJudged(step, judgement.cost_usd, waited))
            if self.halts and step.kind is TOOL and not step.refused:
                self._check_obedience(step, step.start + session.clocks.error, emit)
        if step.outcome and step.outcome != self.outcome:
            self.outcome = step.outcome
            if not step.relinked:
                emit(TaskOutcome(session.workflow, step.outcome))
        if self.outcome and not session.working:
            self.end(session, emit)
        if self.blocked or session.blocked_since:
            self._follow_blocking(session, emit)

    def after_commands(
        self, session: SessionState, commands: list[Command], emit: Emit, step: Step | None = None
    ) -> None:
        for command in commands:
            if not command.shadow:
                self._follow_halts(command, session.received)
                self._emit_halt(session, command, (lambda _: None) if is_echo(command, step) else emit)

    def after_control_record(self, session: SessionState, command: Command, emit: Emit) -> None:
        """For an operator's command, or one that an agent says it obeyed."""
        at = command.step_time.timestamp()
        if command.is_override:
            self._follow_halts(command, at)
        if not command.shadow:
            self._emit_halt(session, command, emit)
        self._follow_blocking(session, emit)

    def ends_at(self, session: SessionState) -> float | None:
        calls = session.counts.model_calls + session.counts.tool_calls
        return session.received + QUIET if calls > self.ended_at[0] else None

    def end(self, session: SessionState, emit: Emit) -> None:
        """A session that goes on after its end is counted again, from there."""
        if self.ends_at(session) is not None:
            counts, before = session.counts, self.ended_at
            calls, tokens = counts.model_calls + counts.tool_calls, counts.input_tokens + counts.output_tokens
            self.ended_at = calls, tokens, counts.cost_usd
            emit(SessionEnded(session.workflow, calls - before[0], tokens - before[1], counts.cost_usd - before[2]))

    def _emit_halt(self, session: SessionState, command: Command, emit: Emit) -> None:
        at, workflow = command.step_time.timestamp(), session.workflow or command.workflow or ""
        by_limit = command.kind in SESSION_LIMITS
        if command.action.halts and (command.is_loop or by_limit) and self._first_of_turn("incident", at):
            counts = session.counts
            spent = counts.input_tokens + counts.output_tokens, counts.cost_usd
            emit(Incident("budget" if by_limit else "loop", command, spent))
        if command.action is Action.STOP and self._first_of_turn("stop", at):
            emit(SessionStopped(workflow, command.rule, command.fallback or ""))

    def _first_of_turn(self, kind: str, at: float) -> bool:
        # By time, not by a flag: a check's answer may come before the spans that begin its turn.
        if first := kind not in self.last_emitted or self.last_emitted[kind] < self.turn_began <= at:
            self.last_emitted[kind] = at
        return first

    def _follow_job(self, session: SessionState, step: Step, emit: Emit) -> None:
        if step.prompt:
            self.job += step.prompt.gist ^ step.prompt.ordinal
        if step.tool and step.tool.call and not step.refused:
            self.job, self.job_calls = self.job + (step.tool.subject ^ step.tool.gist), self.job_calls + 1
            if self.job_calls == JOB_CALLS and not step.relinked:
                emit(JobBegun(session.workflow, session.id, self.job, step.received))
        self.job %= 2**32

    def _follow_blocking(self, session: SessionState, emit: Emit) -> None:
        if session.blocked_since and not self.blocked:
            emit(SessionBlocked(session.workflow))
        self.blocked = session.blocked_since is not None

    def _follow_halts(self, command: Command, now: float) -> None:
        self.halts = [halt for halt in self.halts if halt[1].id not in (command.id, command.releases)]
        if command.action.halts and command.scope in OF_ONE_SESSION:
            self.halts = [*self.halts[1 - MAX_HALTS :], (now, command)]

    def _check_obedience(self, step: Step, started: float, emit: Emit) -> None:
        """Only tool calls count, since a stopped agent may be allowed one last model call."""
        call = Call.of(step)
        kept = []
        for issued, command in self.halts:
            if started >= command.expires_at.timestamp():
                continue
            if started > issued + TIME_TO_OBEY and covers(command, call):
                emit(CommandDisobeyed(step.workflow, command))
            else:
                kept.append((issued, command))
        self.halts = kept
