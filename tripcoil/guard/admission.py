"""A Guard's check of a tool call: the fast path, or else `admit`, a probe and a write's claim."""

from functools import partial

from msgspec import structs

from tripcoil.detectors.active_commands import signatures
from tripcoil.detectors.admit import resolve_tool
from tripcoil.detectors.command import MARKER, Action, Command, Scope
from tripcoil.detectors.command_builder import CommandBuilder, as_datetime
from tripcoil.detectors.content import call_signature, tool_content
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.fleet.services import probe_lease
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.step import Step
from tripcoil.guard import tracing
from tripcoil.guard.attempt import POLL, Attempt
from tripcoil.guard.retained import size_of
from tripcoil.guard.sansio import DONE, SansIO
from tripcoil.guard.tool_call import FallbackResult, ToolCall
from tripcoil.guard.tools import Effect
from tripcoil.guard.writes import PendingWrite

MAX_STAGED = 64
_DUPLICATE_FINISHES_WITHIN = 30.0  # the same write, running in another thread or task
_NO_CLAIM = "That action cannot be authorised just now, and was not carried out. Say that it is left undone."


def admit_tool_call(call: ToolCall) -> SansIO[None]:
    """Raises a refusal, or sets the call's `fallback_result`, or leaves it to be run and then finished."""
    caller, resolved = call.caller, call.resolved
    engine, local = caller.engine, caller.local
    if not resolved.needs_claim and (call.tool.compensate or call.tool.takes_key):
        call.read_as_write()
    if not (resolved.needs_claim or call.is_early):
        if trace := tracing.current_trace():
            caller.note_trace(trace)
        with engine.lock:
            if engine.is_unrestricted(local) and resolved.surely_fits(
                local.running.added_to(local.core.ledger), call.start
            ):
                call.reservation = local.running.add(resolved.estimate, resolved.rules.accounts)
                return DONE
    return _ToolAttempt(call).decide()


class _ToolAttempt(Attempt):
    def __init__(self, call: ToolCall) -> None:
        super().__init__(call.caller, call.agent, call.step())
        self._call = call
        self._staged: Command | None = None  # the pause while a person is asked

    def decide(self) -> SansIO[None]:
        call = self._call
        try:
            halt = yield from self._admit()
        except BaseException:  # cancelled or interrupted while it waited
            call.withdraw()
            raise
        if halt is None:
            call.start = self._step.start
            return
        if halt.action is Action.STOP:
            self._stage()
        elif not call.resolved.needs_claim:  # a write has no fallback result
            call.fallback_result = self._fallback()
        if not call.fallback_result:
            raise self._error(halt)

    def _try(self) -> SansIO[Command | None]:
        call, engine = self._call, self._engine
        rules = self._caller.rules  # which may have changed while the call waited, as may its arguments
        call.resolved = resolve_tool(rules, self._agent.name, call.tool.name, call.tool.risk)
        self._request.risk = self._step.risk = call.resolved.risk
        write = call.read_as_write() if call.resolved.needs_claim else None
        claim = write and write.new_claim(self._request, call.call_id)
        time_left = _DUPLICATE_FINISHES_WITHIN
        while True:
            with engine.lock:
                if not (claim and claim.window and claim.key in self._local.writing and time_left > 0):
                    first = write.first_attempt(claim) if write and claim else None
                    halt = self._reserve()
                    # A retry that is answered by the first result costs nothing, so only a stop refuses it.
                    if write and claim and (halt is None or (first and halt.action is not Action.STOP)):
                        write.claim = claim
                        self._local.writing.add(claim.key)
                    break
            time_left -= POLL / 10
            yield POLL / 10
        if call.probe and not halt and not (yield from self._may_probe(call.probe)):
            halt = call.probe
        elif write and write.claim:
            refusal = yield from self._claim(write, write.claim, first)
            halt = None if call.fallback_result else refusal or halt
        if halt or call.fallback_result:
            call.withdraw()
        self._step.start = engine.now()
        return halt

    def _reserve(self) -> Command | None:
        """Decides all that needs no server, and reserves the estimate. Needs the lock."""
        call, admission = self._call, self._check()
        if admission.halt:
            return admission.halt
        call.probe, server_now = admission.probe, self._engine.now() + self._engine.skew
        if (
            self._staged
            and self._engine.active_commands.get(self._staged.id)
            and server_now < self._staged.expires_at.timestamp()
        ):
            return self._staged  # nobody has answered yet
        call.reservation = self._local.running.add(call.resolved.estimate, call.resolved.rules.accounts)
        return None

    def _may_probe(self, pause: Command) -> SansIO[bool]:
        return self._engine.backend.probe(pause, probe_lease(pause, float("inf")) or 0.0)

    def _claim(self, write: PendingWrite, claim: Claim, first: Effect | None) -> SansIO[Command | None]:
        """Even a retry is claimed, since another process may have written in between."""
        ruling = self._caller.session_unknown or (yield from self._engine.backend.claim(claim))
        if isinstance(ruling, str):
            refusal = self._block(Rule.UNREACHABLE, f"was refused, since {ruling}", _NO_CLAIM)
            write.granted_key, is_retry = claim.key, True
        elif ruling.action is None:
            write.granted_key = ruling.key
            return None
        else:
            write.stop_waiting_for()
            write.claim, refusal = None, ruling.commands[0]
            self._staged = refusal if refusal.approval else None
            is_retry = refusal.is_retry or refusal.write_state == "claimed"
        if first and is_retry and first._answers is not None:
            done = f"This action was already carried out at {as_datetime(first.at):%H:%M:%S} UTC, and was not repeated."
            self._call.fallback_result = FallbackResult(first.result, f"{MARKER} {done} Its result was:")
            self._note_refusal(refusal)
        return None if refusal.shadow else refusal

    def _stage(self) -> None:
        """Adds the call to `Stopped.staged`."""
        call, agent = self._call, self._agent
        signature = call_signature(call.tool.name, call.arguments) or str(id(call))
        with self._engine.lock:
            if signature not in agent.staged_calls and len(agent.staged_calls) < MAX_STAGED:
                agent.staged_calls.add(signature)
                agent.staged.append((call.tool.name, call.given))
                forget = partial(agent.staged.__setitem__, len(agent.staged) - 1, (call.tool.name, None))
                self._engine.retained.add(size_of(call.given), forget, for_undoing=True)

    def _block(self, rule: str, what: str, advice: str) -> Command:
        step = self._refused_step()
        command = CommandBuilder(step, self._caller.rules, self._triggered).issue(
            Action.BLOCK, Scope.CALL, rule, ttl=0, reason=f"{step.name} {what}", message=advice
        )
        self._engine.announce(command, step, self._agent)
        return command

    def _fallback(self) -> FallbackResult | None:
        call = self._call
        if (fallback := call.resolved.rules.tool.fallback) is None:
            return None
        at, result = self._local.cache.get(call_signature(call.tool.name, call.arguments), (0.0, None))
        if fallback.cached and (age := self._engine.now() - at) <= fallback.cached:
            return FallbackResult(
                result, f"{MARKER} That call was not made. Its result from {age:.0f} seconds ago was:"
            )
        return None if fallback.result is None else FallbackResult(fallback.result, f"{MARKER} That call was not made.")

    def _compute_signatures(self) -> None:
        call, request = self._call, self._request
        if not request.signatures:
            name, defaults, given = call.tool.name, call.tool.defaults, call.given
            request.signatures = signatures(name, call.arguments)
            if defaults and isinstance(given, dict) and isinstance(read := call.arguments, dict):
                # A trace may show them left out, as given, or filled in.
                as_given = {key: defaults[key] for key in given if key not in read} | read
                request.signatures += signatures(name, as_given) + signatures(name, defaults | read)

    def _refused_step(self) -> Step:
        call = self._call
        content = tool_content(call.tool.name, call.arguments, None, None, excerpts=call.caller.rules.policy.excerpts)
        return structs.replace(self._step, tool=content, refused=True)
