"""What a Guard's tool calls and model calls share: asking `admit`, waiting out a pause, and refusal."""

from abc import ABC, abstractmethod

from msgspec import structs

from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.admit import Admission, admit
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.command_builder import as_datetime
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.session import apply_command
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard import tracing
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.errors import Blocked, OverR4Limit, Paused, Stopped, Tripped
from tripcoil.guard.local_session import AgentTurnState
from tripcoil.guard.sansio import SansIO

POLL = 0.1
SHORT_PAUSE = 60.0


class Attempt(ABC):
    def __init__(self, caller: AgentContext, agent: AgentTurnState, step: Step) -> None:
        self._caller, self._engine, self._local = caller, caller.engine, caller.local
        self._agent, self._step = agent, step
        tool = step.name if step.kind is Kind.TOOL else None
        # The Guard tells agents apart by itself, so the name is left out.
        self._request = Call(step.session, step.workflow, step.tenant, step.user, "", tool)
        self._triggered: list[Command] = []  # by this attempt's own check
        self._refused = False

    @abstractmethod
    def _try(self) -> SansIO[Command | None]:
        """The command that halts the call. With none, its estimate is reserved."""

    @abstractmethod
    def _refused_step(self) -> Step: ...

    def _compute_signatures(self) -> None:  # noqa: B027 (only a tool call has signatures)
        pass

    def _admit(self) -> SansIO[Command | None]:
        engine = self._engine
        if engine.backend.starting:
            yield from engine.backend.wait_for_start()
        if engine.server and self._local.needs_totals:
            yield from engine.server.fetch_totals(self._local)
        self._caller.note_trace(tracing.current_trace())
        began = self._step.start
        while (halt := (yield from self._try())) and self._may_wait(halt, engine.now() - began):
            self._note_refusal(halt)
            yield engine.sleep_for(POLL)
        if halt:
            self._note_refusal(halt)
        return halt

    def _check(self) -> Admission:
        """Needs the lock."""
        engine, local, step = self._engine, self._local, self._step
        step.start = step.end = step.received = now = engine.now()
        covering = engine.covering(local, self._agent, self._request, self._compute_signatures, now)
        admission = admit(step, covering, local.core.ledger, local.running, self._caller.rules, now + engine.skew)
        if admission.lasting:
            engine.adopt(local, self._agent, local.core.issued.add_new(admission.lasting, now), step)
        self._triggered = admission.triggered
        return admission

    def _may_wait(self, halt: Command, waited: float) -> bool:
        if halt.action is not Action.PAUSE:
            return False
        if self._caller.wait is not None:
            return waited < self._caller.wait
        left = self._ends_in(halt)
        return left is not None and waited + left < SHORT_PAUSE

    def _ends_in(self, command: Command) -> float | None:
        """For a pause that ends by itself."""
        if command.service is None:
            return None
        now = self._engine.now() + (0.0 if self._issued_here(command) else self._engine.skew)
        return max((command.probe_at or command.expires_at.timestamp()) - now, 0.0)

    def _issued_here(self, command: Command) -> bool:
        return bool(self._local.commands.get(command.id)) or any(command is each for each in self._triggered)

    def _note_refusal(self, halt: Command) -> None:
        """However long a call waits, it is one refused step."""
        engine, local = self._engine, self._local
        step = None if self._refused else self._refused_step()
        with engine.lock:
            engine.acknowledge(local, halt, self._issued_here(halt))
            if step:
                self._refused = step.refused = True
                step.paused = halt.action is Action.PAUSE or halt.rule == Rule.UNREACHABLE
                tracing.emit(halt, step, refused=True, estimate=self._agent.estimate)
                engine.record(local, self._agent, step)
            if halt.action is Action.PAUSE:
                apply_command(local.core, structs.replace(halt, step_time=as_datetime(engine.now())))

    def _error(self, halt: Command) -> Tripped:
        if halt.action is Action.STOP:
            stop, fallback = Stopped(halt), self._caller.rules.fallback
            stop.fallback = halt.fallback or fallback.action
            stop.retry_after = float(fallback.after) if stop.fallback == "retry_later" else None
            stop.staged = self._agent.staged
            return stop
        paused = OverR4Limit if halt.rule == Rule.R4_LIMIT else Paused
        error = paused(halt) if halt.action is Action.PAUSE else Blocked(halt)
        error.retry_after = self._ends_in(halt)
        return error
