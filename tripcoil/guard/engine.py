"""A Guard's state under one lock: the policy, the commands in force, and the core's memory of each session."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from weakref import WeakSet

from msgspec import structs

from tripcoil.detectors.active_commands import UNNAMED, ActiveCommands, Call, covers, instance_of
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.budgets.reservations import Reservations
from tripcoil.detectors.command import OF_ONE_SESSION, OF_THE_FLEET, Action, Command, Scope
from tripcoil.detectors.command_builder import moment, release
from tripcoil.detectors.decisions.outdated import OUTDATED, is_outdated
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.rule_names import SESSION_LIMITS, Rule, RuleKind
from tripcoil.detectors.session import apply_command, judge
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard import tracing
from tripcoil.guard.backend import Backend, ServerLink
from tripcoil.guard.memory import AgentTurnState, Key, LocalSession, RecentCall, SessionCache, put
from tripcoil.guard.relevance import dedup_key, origin, still_applies
from tripcoil.guard.retained import Retained

_MAX_OWN = 256
_OWN_KNOWN_FOR = 60.0  # seconds past a command's end, since the server's copy of it goes by another clock
_MAX_OBEYED = 256
_RESET_REACHES_SERVER = 10.0  # until then the server's totals may be those from before it

log = logging.getLogger("tripcoil")


class Engine:
    """Methods that take a `LocalSession` need the lock held."""

    def __init__(self, policy: Policy, backend: Callable[["Engine"], Backend], local_loops: bool = True) -> None:
        self.lock = threading.RLock()
        self.compiled = CompiledPolicy(policy)
        self.active_commands = ActiveCommands()
        self.skew = 0.0  # how far the server's clock is ahead
        self.memories = SessionCache()
        self.retained = Retained()
        self._local_loops = local_loops
        self.server: ServerLink | None = None  # a connected Guard's backend
        self.backend = backend(self)
        _engines.add(self)

    def now(self) -> float:
        return time.time()

    def nap(self, seconds: float) -> float:
        """How long to really sleep."""
        return seconds

    def recall(self, key: Key, caller: SessionKey | None = None) -> LocalSession:
        now, is_new = self.now(), key not in self.memories.in_use
        memory = self.memories.recall(key, now)
        if caller:
            memory.identify(caller)
        if is_new and not self.active_commands.is_empty:
            for command in self._addressed_to(memory, now):
                if command.rule == Rule.RAISE_BUDGET:
                    self._apply_override(memory, command)
        return memory

    def begin_turn(self, memory: LocalSession, step: Step) -> None:
        memory.root, memory.began, memory.aliases = AgentTurnState("", step.agent_name), step.start, {}
        if step.start > memory.core.received + self.compiled.policy.retention.idle_sessions:
            memory.core.opened = step.start  # the earlier session of this id has ended
        self.record(memory, memory.root, step)
        memory.core.ledger.clock = step.start
        for command in list(memory.own.in_force(0.0)):
            if not command.outlasts_turn:
                memory.own.drop(command.id)

    def is_quiet(self, memory: LocalSession) -> bool:
        """Whether no command could cover any call of the session, and its totals are up to date."""
        core, active = memory.core, self.active_commands
        if memory.needs_totals or not memory.own.is_empty:
            return False
        return active.is_empty or not active.aims_at(memory.names, core.workflow, core.tenant, core.user)

    def covering(
        self, memory: LocalSession, lane: AgentTurnState, call: Call, spell: Callable[[], None], now: float
    ) -> list[Command]:
        """The commands in force that cover a call. `spell` fills in its signatures, which few commands need."""
        if self.is_quiet(memory):
            return []
        theirs = self._addressed_to(memory, now)
        if any(command.scope is Scope.CALL for command in theirs + memory.own.of_session(memory.core.id, now)):
            spell()
        found = self.active_commands.covering(structs.replace(call, session=""), now + self.skew)
        found += [each for each in theirs if covers(each, call) and still_applies(each, memory, lane, now, self.skew)]
        return found + memory.own.covering(structs.replace(call, agent=lane.name or UNNAMED, instance=lane.key), now)

    def record(self, memory: LocalSession, lane: AgentTurnState, step: Step) -> None:
        step.turn = memory.began
        judgement = judge(memory.core, step, self.compiled)
        assert judgement is not None
        self.memories.keep(memory)
        if step.kind <= Kind.TOOL:
            memory.recent.append(
                RecentCall(step.span_id, step.call_id, step.tool.call if step.tool else "", step.name, lane, step.end)
            )
            if judgement.observation.progress:
                lane.progressed = step.start
                if lane.told:
                    lane.told = {rung for rung in lane.told if rung[0] != "loop"}
        self.backend.judged(memory, judgement)
        if judgement.commands:
            self.adopt(memory, lane, judgement.commands, step, judgement.observation.retries)

    def acknowledge(self, memory: LocalSession, command: Command, own: bool) -> None:
        if self.server is None or command.id in memory.obeyed:
            return
        put(memory.obeyed, command.id, None, _MAX_OBEYED)
        session = command.session if command.session in memory.aliases else memory.core.id
        self.server.obeyed(SessionKey.of(session, memory.core), command)
        if own:  # the server may have triggered it first, from a span, under another id
            for twin in self._addressed_to(memory, self.now()):
                if dedup_key(twin) == dedup_key(command):
                    self.acknowledge(memory, twin, own=False)

    def announce(
        self, command: Command, step: Step | None, lane: AgentTurnState | None = None, retries: int = 0
    ) -> None:
        """Of a decision that was made in this process."""
        level = logging.WARNING if command.action.halts and not command.shadow else logging.INFO
        shadow = " (shadow)" if command.shadow else ""
        log.log(level, "%s%s in session %r: %r", command.action, shadow, command.session, command.reason)
        tracing.emit(command, step, retries, estimate=lane.estimate if lane else None)
        if self.server and step and command.scope in OF_ONE_SESSION and not command.shadow:
            self.server.triggered(command, step)

    def receive(self, commands: Iterable[Command], afresh: bool = False) -> None:
        """From the server. With `afresh` they are all that is in force."""
        with self.lock:
            before, now = self.active_commands, self.now()
            self.active_commands = ActiveCommands() if afresh else before
            self.active_commands.expire(now + self.skew)
            kept = [each for each in before.in_force(now) if each.is_local] if afresh else []
            for command in [*kept, *commands]:
                lifted = self.active_commands.get(command.releases or "")
                if self.active_commands.add(command) and not (afresh and before.get(command.id)):
                    self._take(command, lifted, now)

    def change_policy(self, policy: Policy) -> None:
        """The server lifts those of its commands that the new policy would not have given, and this lifts our own."""
        with self.lock:
            self.compiled.replace(policy)
            for memory in self.memories.in_use.values():
                self._lift_own(memory, lambda command: is_outdated(command, self.compiled), OUTDATED)
            for command in list(self.active_commands.in_force(now := self.now())):
                if command.is_local and is_outdated(command, self.compiled):
                    self.backend.reset(release(command, now, OUTDATED, Rule.LIFT))

    def catch_up(self, ledgers: dict[Key, Ledger], asked_at: float) -> None:
        with self.lock:
            for key, ledger in ledgers.items():
                memory = self.memories.in_use.get(key)
                if memory and asked_at > memory.core.reset_at + _RESET_REACHES_SERVER:
                    (ours := memory.core.ledger).catch_up(ledger)
                    ours.last_model_call = ours.last_model_call if any(ours.last_model_call) else ledger.last_model_call

    def _addressed_to(self, memory: LocalSession, now: float) -> list[Command]:
        named = (command for name in memory.names for command in self.active_commands.of_session(name, now + self.skew))
        return [command for command in named if memory.is_meant_by(command)]

    def _take(self, command: Command, lifted: Command | None, now: float) -> None:
        """`lifted` is the command that this one releases, if that was in force."""
        is_reset = command.rule == Rule.RESET and command.scope in OF_THE_FLEET and not command.releases
        is_outage = command.scope is Scope.SERVICE and command.action.halts and not command.shadow
        if is_reset or (is_outage and not command.is_local):  # the server's breaker takes over from this process's
            self.backend.reset(command)
        if command.session is None or command.shadow:
            return
        for key in self.memories.keys_named(command.session):
            if command.action is Action.RELEASE:
                if command.is_override and (memory := self.recall(key)).is_meant_by(command):
                    self._lift_twin(memory, command, lifted)
                    self._apply_override(memory, command)
            elif (in_use := self.memories.in_use.get(key)) and in_use.is_meant_by(command):
                origin(command, in_use, now, self.skew)
                obeyed = (own for own in in_use.own.in_force(0.0) if own.id in in_use.obeyed)
                if any(dedup_key(own) == dedup_key(command) for own in obeyed):
                    self.acknowledge(in_use, command, own=False)

    def _lift_twin(self, memory: LocalSession, order: Command, lifted: Command | None) -> None:
        """An operator lifts the one command that is listed, whichever side triggered it."""
        if order.releases in memory.own:
            self._lift_own(memory, lambda own: own.id == order.releases, order.reason)
        elif lifted:
            self._lift_own(memory, lambda own: dedup_key(own) == dedup_key(lifted), order.reason)

    def _apply_override(self, memory: LocalSession, order: Command) -> None:
        now = self.now()
        at, until = min(order.step_time.timestamp() - self.skew, now), order.expires_at.timestamp() - self.skew
        was_reset_at = memory.core.reset_at
        apply_command(memory.core, structs.replace(order, step_time=moment(at), expires_at=moment(until)))
        if memory.core.reset_at != was_reset_at:
            self._lift_own(memory, lambda command: True, order.reason)
            memory.obeyed, memory.root.told, memory.root.had_last_turn = {}, set(), False
        elif order.raises:  # the next check triggers again any that the raise does not lift
            self._lift_own(memory, lambda command: command.kind in SESSION_LIMITS, order.reason)
            memory.root.had_last_turn = False

    def _lift_own(self, memory: LocalSession, ends: Callable[[Command], bool], reason: str) -> None:
        """The server is told too, since the command may have been on its way there when the operator spoke."""
        for command in list(memory.own.in_force(0.0)):
            if ends(command):
                apply_command(memory.core, lifted := release(command, self.now(), reason))
                memory.own.drop(command.id)
                if self.server:
                    self.server.triggered(lifted, memory.step(Kind.END, command.id, self.now()))
                if command.action is Action.STOP:
                    memory.root.had_last_turn = False

    def adopt(
        self, memory: LocalSession, lane: AgentTurnState, commands: list[Command], step: Step, retries: int = 0
    ) -> None:
        for command in commands:
            # Here claims keep writes in order, so the core's report of one that slipped by has nothing to add.
            if command.kind is RuleKind.RISK or (command.is_loop and not self._local_loops):
                continue
            command.trace_id = tracing.current_trace()
            memory.own.expire(step.received - _OWN_KNOWN_FOR)
            memory.own.add(command, instance_of(command, step))
            memory.own.shed(_MAX_OWN)
            self.announce(command, step, lane, retries)

    def _after_fork(self) -> None:
        """Calls that ran in other threads did not come along."""
        self.lock = threading.RLock()
        for memory in self.memories.in_use.values():
            memory.running, memory.writing = Reservations(), set()
        self.backend.after_fork()


_engines: WeakSet[Engine] = WeakSet()
_forking: list[Engine] = []


def _before_fork() -> None:
    for engine in list(_engines):
        engine.lock.acquire()
        _forking.append(engine)


def _in_parent() -> None:
    while _forking:
        _forking.pop().lock.release()


def _in_child() -> None:
    while _forking:
        _forking.pop()._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
