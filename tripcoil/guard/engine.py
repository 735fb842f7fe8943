"""A Guard's state under one lock: the policy, the commands in force, and each session's state."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING
from weakref import WeakSet

from msgspec import structs

from tripcoil.detectors.active_commands import UNNAMED, ActiveCommands, Call, covers, instance_of
from tripcoil.detectors.bounded import put
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.budgets.reservations import Reservations
from tripcoil.detectors.command import OF_ONE_SESSION, OF_THE_FLEET, Action, Command, Scope
from tripcoil.detectors.command_builder import as_datetime, release
from tripcoil.detectors.decisions.outdated import OUTDATED, is_outdated
from tripcoil.detectors.decisions.overrides import raised_by
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.rule_names import Rule, RuleKind
from tripcoil.detectors.session import apply_command, judge
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard import tracing
from tripcoil.guard.local_session import (
    AgentTurnState,
    Key,
    LocalSession,
    RecentCall,
    SessionCache,
    dedup_key,
    origin,
    still_applies,
)
from tripcoil.guard.retained import Retained

if TYPE_CHECKING:
    from tripcoil.guard.backend import LocalBackend
    from tripcoil.guard.server.backend import RemoteBackend

_MAX_COMMANDS = 256
_KEEP_EXPIRED_FOR = 60.0  # seconds past a command's end, since the server's copy of it goes by another clock
_MAX_OBEYED = 256
_RESET_REACHES_SERVER = 10.0  # until then the server's totals may be those from before it

log = logging.getLogger("tripcoil")


class Engine:
    """Methods that take a `LocalSession` need the lock held."""

    def __init__(self, policy: Policy, backend: Callable[["Engine"], "LocalBackend"], local_loops: bool = True) -> None:
        self.lock = threading.RLock()
        self.compiled = CompiledPolicy(policy)
        self.active_commands = ActiveCommands()
        self.skew = 0.0  # how far the server's clock is ahead
        self.sessions = SessionCache()
        self.retained = Retained()
        self._local_loops = local_loops
        self.server: RemoteBackend | None = None  # a connected Guard's backend
        self.backend = backend(self)
        _engines.add(self)

    def now(self) -> float:
        return time.time()

    def sleep_for(self, seconds: float) -> float:
        """How long to really sleep. The test mode moves its clock instead."""
        return seconds

    def load(self, key: Key, caller: SessionKey | None = None) -> LocalSession:
        now, known = self.now(), self.sessions.in_use.get(key)
        local = known or self.sessions.create(key, now)
        self.sessions.keep(local)
        if caller:
            local.identify(caller)
        if not known and not self.active_commands.is_empty:
            for command in self._addressed_to(local, now):
                if command.rule == Rule.RAISE_BUDGET:
                    self._apply_override(local, command)
        return local

    def begin_turn(self, local: LocalSession, step: Step) -> None:
        local.root, local.began, local.aliases = AgentTurnState("", step.agent_name), step.start, {}
        if step.start > local.core.received + self.compiled.policy.retention.idle_sessions:
            local.core.opened = step.start  # the earlier session of this id has ended
        self.record(local, local.root, step)
        local.core.ledger.clock = step.start
        for command in () if local.commands.is_empty else list(local.commands.in_force(0.0)):
            if not command.outlasts_turn:
                local.commands.drop(command.id)

    def is_unrestricted(self, local: LocalSession) -> bool:
        """Whether no command could cover any call of the session, and its totals are up to date."""
        core, active = local.core, self.active_commands
        if local.needs_totals or not local.commands.is_empty:
            return False
        return active.is_empty or not active.aims_at(local.names, core.workflow, core.tenant, core.user)

    def covering(
        self, local: LocalSession, agent: AgentTurnState, call: Call, compute_signatures: Callable[[], None], now: float
    ) -> list[Command]:
        """The commands in force that cover a call. Its signatures are computed only if a command needs them."""
        if self.is_unrestricted(local):
            return []
        remote = self._addressed_to(local, now)
        if any(command.scope is Scope.CALL for command in remote + local.commands.of_session(local.core.id, now)):
            compute_signatures()
        found = self.active_commands.covering(structs.replace(call, session=""), now + self.skew)
        found += [each for each in remote if covers(each, call) and still_applies(each, local, agent, now, self.skew)]
        return found + local.commands.covering(
            structs.replace(call, agent=agent.name or UNNAMED, instance=agent.key), now
        )

    def record(self, local: LocalSession, agent: AgentTurnState, step: Step) -> None:
        step.turn = local.began
        judgement = judge(local.core, step, self.compiled)
        assert judgement is not None
        self.sessions.keep(local)
        if step.kind <= Kind.TOOL:
            signature, progress = step.tool.call if step.tool else "", judgement.observation.progress
            local.recent.append(
                RecentCall(step.span_id, step.call_id, signature, step.name, agent, step.end, step.kind, progress)
            )
            if progress:
                agent.progressed = step.start
                if agent.advised:
                    agent.advised = {key for key in agent.advised if key[0] != "loop"}
        self.backend.judged(local, judgement)
        if judgement.commands:
            self.adopt(local, agent, judgement.commands, step, judgement.observation.retries)

    def acknowledge(self, local: LocalSession, command: Command, issued_here: bool) -> None:
        if self.server is None or command.id in local.obeyed:
            return
        put(local.obeyed, command.id, None, _MAX_OBEYED)
        session = command.session if command.session in local.aliases else local.core.id
        self.server.obeyed(SessionKey.of(session, local.core), command)
        if issued_here:  # the server may have triggered it first, from a span, under another id
            for server_copy in self._addressed_to(local, self.now()):
                if dedup_key(server_copy) == dedup_key(command):
                    self.acknowledge(local, server_copy, issued_here=False)

    def announce(
        self, command: Command, step: Step | None, agent: AgentTurnState | None = None, retries: int = 0
    ) -> None:
        """Logs, traces and reports a command that this process issued."""
        level = logging.WARNING if command.action.halts and not command.shadow else logging.INFO
        shadow = " (shadow)" if command.shadow else ""
        log.log(level, "%s%s in session %r: %r", command.action, shadow, command.session, command.reason)
        tracing.emit(command, step, retries, estimate=agent.estimate if agent else None)
        if self.server and step and command.scope in OF_ONE_SESSION and not command.shadow:
            self.server.triggered(command, step)

    def receive(self, commands: Iterable[Command], replace_all: bool = False) -> None:
        """Takes commands from the backend. With `replace_all` they are all that the server has in force."""
        with self.lock:
            before, now = self.active_commands, self.now()
            self.active_commands = ActiveCommands() if replace_all else before
            self.active_commands.expire(now + self.skew)
            kept = [each for each in before.in_force(now) if each.is_local] if replace_all else []
            for command in [*kept, *commands]:
                lifted = self.active_commands.get(command.releases or "")
                if self.active_commands.add(command) and not (replace_all and before.get(command.id)):
                    self._apply(command, lifted, now)

    def change_policy(self, policy: Policy) -> None:
        """Lifts the local commands that the new policy would not have issued. The server lifts its own."""
        with self.lock:
            self.compiled.replace(policy)
            for local in self.sessions.in_use.values():
                self._lift_local(local, lambda command: is_outdated(command, self.compiled), OUTDATED)
            for command in list(self.active_commands.in_force(now := self.now())):
                if command.is_local and is_outdated(command, self.compiled):
                    self.backend.reset(release(command, now, OUTDATED, Rule.LIFT))

    def catch_up(self, ledgers: dict[Key, Ledger], asked_at: float) -> None:
        with self.lock:
            for key, ledger in ledgers.items():
                local = self.sessions.in_use.get(key)
                if local and asked_at > local.core.reset_at + _RESET_REACHES_SERVER:
                    (ours := local.core.ledger).catch_up(ledger)
                    ours.last_model_call = ours.last_model_call if any(ours.last_model_call) else ledger.last_model_call

    def _addressed_to(self, local: LocalSession, now: float) -> list[Command]:
        named = (command for name in local.names for command in self.active_commands.of_session(name, now + self.skew))
        return [command for command in named if local.is_meant_by(command)]

    def _apply(self, command: Command, lifted: Command | None, now: float) -> None:
        """`lifted` is the command that this one releases, if that was in force."""
        is_reset = command.rule == Rule.RESET and command.scope in OF_THE_FLEET and not command.releases
        is_outage = command.scope is Scope.SERVICE and command.action.halts and not command.shadow
        if is_reset or (is_outage and not command.is_local):  # the server's breaker takes over from this process's
            self.backend.reset(command)
        if command.session is None or command.shadow:
            return
        for key in self.sessions.keys_named(command.session):
            if command.action is Action.RELEASE:
                if command.is_override and (local := self.load(key)).is_meant_by(command):
                    self._lift_local_copy(local, command, lifted)
                    self._apply_override(local, command)
            elif (in_use := self.sessions.in_use.get(key)) and in_use.is_meant_by(command):
                origin(command, in_use, now, self.skew)
                obeyed = (each for each in in_use.commands.in_force(0.0) if each.id in in_use.obeyed)
                if any(dedup_key(each) == dedup_key(command) for each in obeyed):
                    self.acknowledge(in_use, command, issued_here=False)

    def _lift_local_copy(self, local: LocalSession, override: Command, lifted: Command | None) -> None:
        """Both sides may have issued the command. Lifting either copy lifts the local one."""
        if override.releases in local.commands:
            self._lift_local(local, lambda each: each.id == override.releases, override.reason)
        elif lifted:
            self._lift_local(local, lambda each: dedup_key(each) == dedup_key(lifted), override.reason)

    def _apply_override(self, local: LocalSession, override: Command) -> None:
        now = self.now()
        at, until = min(override.step_time.timestamp() - self.skew, now), override.expires_at.timestamp() - self.skew
        was_reset_at = local.core.reset_at
        apply_command(local.core, structs.replace(override, step_time=as_datetime(at), expires_at=as_datetime(until)))
        if local.core.reset_at != was_reset_at:
            self._lift_local(local, lambda command: True, override.reason)
            local.obeyed, local.root.advised, local.root.had_last_turn = {}, set(), False
        elif override.raises and not override.releases:
            self._lift_local(local, lambda command: self._is_lifted_by(override, command, local), override.reason)
        elif override.rule == Rule.RAISE_BUDGET:  # it has lifted a halt of the server's
            local.root.had_last_turn = False

    def _is_lifted_by(self, override: Command, command: Command, local: LocalSession) -> bool:
        """A raise from a server may be older than the command, so it lifts only what it would have prevented.

        For a raise that is too small, the server releases the commands that it had by then.
        """
        if (name := raised_by(command)) not in override.raises:
            return False
        raised = local.core.ledger.extra(name, self.now())
        return not (self.server and command.per) or is_outdated(command, self.compiled, raised)

    def _lift_local(self, local: LocalSession, ends: Callable[[Command], bool], reason: str) -> None:
        """The server is told too, since the command may not have reached it before the operator's override did."""
        for command in list(local.commands.in_force(0.0)):
            if ends(command):
                apply_command(local.core, lifted := release(command, self.now(), reason))
                local.commands.drop(command.id)
                if self.server:
                    self.server.triggered(lifted, local.step(Kind.END, command.id, self.now()))
                if command.action is Action.STOP:
                    local.root.had_last_turn = False

    def adopt(
        self, local: LocalSession, agent: AgentTurnState, commands: list[Command], step: Step, retries: int = 0
    ) -> None:
        for command in commands:
            # A Guard claims its writes, so the core's after-the-fact risk commands add nothing.
            if command.kind is RuleKind.RISK or (command.is_loop and not self._local_loops):
                continue
            command.trace_id = tracing.current_trace()
            local.commands.expire(step.received - _KEEP_EXPIRED_FOR)
            local.commands.add(command, instance_of(command, step))
            local.commands.shed(_MAX_COMMANDS)
            self.announce(command, step, agent, retries)

    def _after_fork(self) -> None:
        """Calls that were running in other threads do not exist in the child."""
        self.lock = threading.RLock()
        for local in self.sessions.in_use.values():
            local.running, local.writing = Reservations(), set()
        if self.server:
            self.server.after_fork()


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
