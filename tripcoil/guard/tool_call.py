"""One call to a tool: checked, claimed if it is a write, and recorded."""

import os
from typing import NamedTuple

from msgspec import structs

from tripcoil.detectors.budgets.effects import CLAIMED_RISK
from tripcoil.detectors.command import MARKER, Action, Command, Scope
from tripcoil.detectors.content import call_signature, tool_content
from tripcoil.detectors.decisions import Claim, claims
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.detectors.fleet.services import probe_lease
from tripcoil.detectors.gate import signatures
from tripcoil.detectors.issuer import Issuer, release
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard import failures, flow
from tripcoil.guard.attempt import POLL, Attempt
from tripcoil.guard.errors import NotCommitted, Tripped
from tripcoil.guard.identity import by_value
from tripcoil.guard.memory import name_of, put
from tripcoil.guard.seat import Seat
from tripcoil.guard.tools import Declared, Effect

MAX_EFFECTS = 1000
MAX_CACHED = 64
MAX_STAGED = 64
_TWIN_FINISHES_WITHIN = 30.0  # the same write, running in another thread or task
_NO_CLAIM = "That action cannot be authorised just now, and was not carried out. Say that it is left undone."


class Substitute(NamedTuple):
    """What answers a call that did not run."""

    value: object
    note: str  # for a model, which should know


class ToolCall(Attempt):
    def __init__(self, seat: Seat, tool: Declared, arguments: object, call_id: str = "") -> None:
        super().__init__(seat, Kind.TOOL, tool.name)
        self.tool, self.seat = tool, seat
        self.substitute: Substitute | None = None
        self.receiver: object = None  # of a method
        self.in_body = False  # of a decorated function
        self.asked_a_model = False  # so it is an agent, and the calls inside it are a model's
        self.raised: BaseException | None = None  # by the tool itself, where a framework hides that
        self.deferrals: tuple[type[BaseException], ...] = ()  # by which a framework puts a call off, to run it again
        self._given, self._arguments = arguments, tool.without_defaults(arguments)
        self._step.call_id = call_id
        self._claim: Claim | None = None
        self._granted_key = ""  # not the claim's own, if another tenant holds the session's id
        self._probe: Command | None = None
        self._staged: Command | None = None

    @property
    def key(self) -> str:
        if self._claim:
            return self._granted_key or self._claim.key
        name, arguments = self.tool.name, by_value(self._arguments, self.receiver)
        return claims.idempotency_key(name_of(self._memory.key), name, arguments, self._seat.rules.tool(name).target)

    @property
    def is_claimed(self) -> bool:
        return self._claim is not None

    @property
    def timeout(self) -> float | None:
        rules = self._seat.rules
        timeout = rules.tool(self.tool.name).timeout
        return timeout if timeout and rules.mode_of("budget.timeout") == "enforce" else None

    def nest(self) -> None:
        """Another tool's code makes this call, so repeating it is no loop."""
        self._step.nested = True

    def admit(self) -> flow.Flow[None]:
        """Raises a refusal, or sets `substitute`, or leaves the call to be run and then finished."""
        try:
            halt = yield from self._admit()
        except BaseException:  # cancelled or interrupted while it waited
            self.withdraw()
            raise
        if halt is None:
            return
        if halt.action is Action.STOP:
            self._lane.staged[MAX_STAGED:] = []
            if (self.tool.name, self._given) not in self._lane.staged:
                self._lane.staged.append((self.tool.name, self._given))
        elif halt.rule != "risk.approval":
            self.substitute = self._fallback(halt)
        if not self.substitute:
            raise self._error(halt)

    def finish(self, result: object, error: BaseException | str | None) -> flow.Flow[None]:
        step, engine, memory, rules = self._step, self._engine, self._memory, self._seat.rules
        if isinstance(error, self.deferrals):
            self.withdraw()
            return
        error = self.raised or error
        step.end = step.received = engine.now()
        # A call that was cancelled, or refused somewhere inside, says nothing of the tool.
        cut_short = isinstance(error, BaseException) and (
            isinstance(error, Tripped) or not isinstance(error, Exception)
        )
        told = None if cut_short else failures.describe(error) if isinstance(error, BaseException) else error
        seen = "" if result is None and error is None else _readable(result)  # None is a result too, and is not unknown
        step.tool = content = tool_content(step.name, self._arguments, seen, told, excerpts=rules.policy.excerpts)
        step.failed = told is not None
        outcome: Outcome = "unknown" if cut_short else claims.outcome_of(told, content.error_class, step.risk)
        if isinstance(error, NotCommitted):
            outcome = "failed"
        with engine.lock:
            self._drop_hold()
            engine.record(memory, self._lane, step)
            if self._claim or self.tool.compensate:
                self._keep_effect(result, outcome)
            elif error is None and content.call and (kept := rules.tool(step.name).fallback) and kept.cached:
                memory.cache.pop(content.call, None)
                put(memory.cache, content.call, (step.end, result), MAX_CACHED)
            if self._probe and not cut_short:
                engine.authority.probed(self._probe, step)
                if error is None:  # the next call need not wait for the server to say so
                    engine.receive([release(self._probe, step.end, "the probe succeeded")])
        if self._claim:
            yield from engine.authority.settle(self._claim, outcome)

    def _try(self) -> flow.Flow[Command | None]:
        engine, memory, rules = self._engine, self._memory, self._seat.rules
        self._call.risk = self._step.risk = rules.risk_of(self.tool.name, self.tool.risk)
        claim = None
        if (self._call.risk or 0) >= CLAIMED_RISK or rules.tool(self.tool.name).approval != "none":
            arguments = by_value(self._arguments, self.receiver)
            claim = claims.claim_for(self._call, arguments, rules, engine.now(), os.urandom(8).hex())
        patience = _TWIN_FINISHES_WITHIN
        while True:
            with engine.lock:
                if not (claim and claim.window and claim.key in memory.writing and patience > 0):
                    halt = self._reserve(claim)
                    break
            patience -= POLL / 10
            yield POLL / 10
        if halt or self.substitute or not (claim or self._probe):
            return halt
        halt = yield from self._ask()
        if halt:
            self.withdraw()
        self._step.start = engine.now()
        return halt

    def _reserve(self, claim: Claim | None) -> Command | None:
        """All that can be decided here. Needs the lock."""
        if claim and (first := self._first_result(claim)):
            return self._repeat(first)
        halts = [command for command in self._check() if command.action.halts]
        there = self._engine.now() + self._engine.skew
        if halt := next((each for each in halts if not probe_lease(each, there)), None):
            return halt
        self._probe = halts[0] if halts else None
        if self._staged and self._engine.gate.get(self._staged.id) and there < self._staged.expires_at.timestamp():
            return self._staged  # nobody has answered yet
        self._take_hold()
        if claim:
            self._claim = claim
            self._memory.writing.add(claim.key)
        return None

    def _ask(self) -> flow.Flow[Command | None]:
        """For the probe and the claim, which only one caller may have."""
        engine, probe, claim = self._engine, self._probe, self._claim
        if probe and not (yield from engine.authority.probe(probe, probe_lease(probe, float("inf")) or 0.0)):
            self._forget_claim()
            return probe
        if claim is None:
            return None
        ruling = "it was called outside any session" if self._seat.stray else (yield from engine.authority.claim(claim))
        if isinstance(ruling, str):
            refusal = self._decide("risk.unreachable", f"was refused, since {ruling}", _NO_CLAIM)
            return None if refusal.shadow else refusal
        if ruling.action is None:
            self._granted_key = ruling.key
            return None
        self._forget_claim()
        self._staged = ruling.commands[0] if ruling.action is Action.PAUSE else None
        return ruling.commands[0]

    def _first_result(self, claim: Claim) -> Effect | None:
        effect = self._memory.effects.get(claim.key)
        if effect is None or effect.state != "committed" or "risk.duplicate" in claim.shadow:
            return None
        return effect if claim.at < effect.at + claim.window else None

    def _repeat(self, first: Effect) -> Command | None:
        """A write that is not run again costs nothing, so only a stop is held against it."""
        standing = self._engine.standing(self._memory, self._lane, self._call, self._spell, self._engine.now())
        if stop := next((command for command in standing if command.action is Action.STOP), None):
            return stop
        advice = "This action was already carried out, and was not repeated. Its result was:"
        repeat = self._decide("risk.duplicate", "is already committed", advice)
        self.substitute = Substitute(first.result, repeat.message)
        self._note_refusal(repeat)
        return None

    def _decide(self, rule: str, what: str, advice: str) -> Command:
        step = self._refused_step()
        command = Issuer(step, self._seat.rules, self._local).issue(
            Action.BLOCK, Scope.CALL, rule, ttl=0, reason=f"{step.name} {what}", message=advice
        )
        self._engine.announce(command, step, self._lane)
        return command

    def _fallback(self, halt: Command) -> Substitute | None:
        fallback = self._seat.rules.tool(self.tool.name).fallback
        if fallback is None or halt.rule in ("risk.duplicate", "risk.unknown_outcome"):
            return None
        at, result = self._memory.cache.get(call_signature(self.tool.name, self._arguments), (0.0, None))
        if fallback.cached and (age := self._engine.now() - at) <= fallback.cached:
            return Substitute(result, f"{MARKER} That call was not made. Its result from {age:.0f} seconds ago was:")
        return None if fallback.result is None else Substitute(fallback.result, f"{MARKER} That call was not made.")

    def _keep_effect(self, result: object, outcome: Outcome) -> None:
        key, step = self._claim.key if self._claim else self.key, self._step
        self._memory.writing.discard(key)
        if outcome == "failed":
            return
        effect = Effect(
            tool=step.name, arguments=self._given, result=result, idempotency_key=self.key, state=outcome, at=step.end
        )
        effect._claim, effect._undo = self._claim, self.tool.compensate
        effects = self._memory.effects
        if earlier := effects.pop(key, None):  # it ran again, and both are on record
            effects[f"{key} {step.span_id}"] = earlier
        put(effects, key, effect, MAX_EFFECTS)

    def withdraw(self) -> None:
        """For a call that was admitted and will not run."""
        if self._claim:
            self._engine.authority.abandon(self._claim)
        self._forget_claim()
        with self._engine.lock:
            self._drop_hold()

    def _forget_claim(self) -> None:
        if self._claim:
            self._memory.writing.discard(self._claim.key)
            self._claim = None

    def _spell(self) -> None:
        if not self._call.signatures:
            name, defaults, given = self.tool.name, self.tool.defaults, self._given
            self._call.signatures = signatures(name, self._arguments)
            if defaults and isinstance(given, dict):  # a trace may show them left out, as given, or filled in
                self._call.signatures += signatures(name, given) + signatures(name, defaults | given)

    def _refused_step(self) -> Step:
        content = tool_content(self.tool.name, self._arguments, None, None, excerpts=self._seat.rules.policy.excerpts)
        return structs.replace(self._step, tool=content, refused=True)


def _readable(result: object) -> object:
    """An object that prints as `<Response [200]>` hides its content, which is then unknown and not equal."""
    if isinstance(result, str | bytes | dict | list | tuple) or type(result).__str__ is not object.__str__:
        return result
    try:
        return None if repr(result).startswith("<") else result
    except Exception:  # another's object may raise anything when it is read
        return None
