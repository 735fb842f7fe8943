"""Decides on a tool call that cannot go ahead at once: a command may cover it, or it is a write to be claimed."""

import os
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from tripcoil.detectors.command import MARKER, Action, Command, Scope
from tripcoil.detectors.content import call_signature, tool_content
from tripcoil.detectors.decisions import Claim, claims
from tripcoil.detectors.fleet.services import probe_lease
from tripcoil.detectors.gate import signatures
from tripcoil.detectors.issuer import Issuer
from tripcoil.detectors.step import Step
from tripcoil.guard.attempt import POLL, Attempt
from tripcoil.guard.flow import Flow
from tripcoil.guard.identity import by_value
from tripcoil.guard.terms import terms_for
from tripcoil.guard.tools import Effect

if TYPE_CHECKING:
    from tripcoil.guard.tool_call import ToolCall

MAX_STAGED = 64
_TWIN_FINISHES_WITHIN = 30.0  # the same write, running in another thread or task
_NO_CLAIM = "That action cannot be authorised just now, and was not carried out. Say that it is left undone."


class Substitute(NamedTuple):
    """What answers a call that did not run."""

    value: object
    note: str  # for a model, which should know


class Admission(Attempt):
    def __init__(self, call: "ToolCall") -> None:
        super().__init__(call.caller, call.lane, call.step())
        self._call = call
        self._staged: Command | None = None  # the pause while a person is asked

    def decide(self) -> Flow[None]:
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
            self._lane.staged[MAX_STAGED:] = []
            if (call.tool.name, call.given) not in self._lane.staged:
                self._lane.staged.append((call.tool.name, call.given))
        elif halt.rule != "risk.approval":
            call.substitute = self._fallback(halt)
        if not call.substitute:
            raise self._error(halt)

    def _try(self) -> Flow[Command | None]:
        call, engine, claim = self._call, self._engine, None
        rules = self._caller.rules  # which may have changed while the call waited
        call.terms = terms_for(rules, self._lane.name, call.tool.name, call.tool.risk)
        self._asked.risk = self._step.risk = call.terms.risk
        if call.terms.needs_claim:
            arguments = by_value(call.arguments, call.receiver)
            claim = claims.claim_for(self._asked, arguments, rules, engine.now(), os.urandom(8).hex())
        patience = _TWIN_FINISHES_WITHIN
        while True:
            with engine.lock:
                if not (claim and claim.window and claim.key in self._memory.writing and patience > 0):
                    halt = self._reserve(claim)
                    break
            patience -= POLL / 10
            yield POLL / 10
        if halt or call.substitute or not (claim or call.probe):
            return halt
        if halt := (yield from self._ask()):
            call.withdraw()
        self._step.start = engine.now()
        return halt

    def _reserve(self, claim: Claim | None) -> Command | None:
        """All that can be decided here. Needs the lock."""
        call = self._call
        if claim and (first := self._first_result(claim)):
            return self._repeat(first)
        halts = [command for command in self._check() if command.action.halts]
        there = self._engine.now() + self._engine.skew
        if halt := next((each for each in halts if not probe_lease(each, there)), None):
            return halt
        call.probe = halts[0] if halts else None
        if self._staged and self._engine.gate.get(self._staged.id) and there < self._staged.expires_at.timestamp():
            return self._staged  # nobody has answered yet
        call.hold = self._memory.running.take(call.terms.estimate, call.terms.rules.accounts)
        if claim:
            call.claim = claim
            self._memory.writing.add(claim.key)
        return None

    def _ask(self) -> Flow[Command | None]:
        """For the probe and the claim, which only one caller may have."""
        call, backend = self._call, self._engine.backend
        if call.probe and not (yield from backend.probe(call.probe, probe_lease(call.probe, float("inf")) or 0.0)):
            call.forget_claim()
            return call.probe
        if call.claim is None:
            return None
        ruling = self._caller.stray or (yield from backend.claim(call.claim))
        if isinstance(ruling, str):
            refusal = self._block("risk.unreachable", f"was refused, since {ruling}", _NO_CLAIM)
            return None if refusal.shadow else refusal
        if ruling.action is None:
            call.granted_key = ruling.key
            return None
        call.forget_claim()
        self._staged = ruling.commands[0] if ruling.action is Action.PAUSE else None
        return ruling.commands[0]

    def _first_result(self, claim: Claim) -> Effect | None:
        effect = self._memory.effects.get(claim.key)
        if effect is None or effect.state != "committed" or "risk.duplicate" in claim.shadow:
            return None
        return effect if claim.at < effect.at + claim.window else None

    def _repeat(self, first: Effect) -> Command | None:
        """A write that is not run again costs nothing, so only a stop is held against it."""
        standing = self._engine.standing(self._memory, self._lane, self._asked, self._spell, self._engine.now())
        if stop := next((command for command in standing if command.action is Action.STOP), None):
            return stop
        advice = "This action was already carried out, and was not repeated. Its result was:"
        repeat = self._block("risk.duplicate", "is already committed", advice)
        self._call.substitute = Substitute(first.result, repeat.message)
        self._note_refusal(repeat)
        return None

    def _block(self, rule: str, what: str, advice: str) -> Command:
        step = self._refused_step()
        command = Issuer(step, self._caller.rules, self._local).issue(
            Action.BLOCK, Scope.CALL, rule, ttl=0, reason=f"{step.name} {what}", message=advice
        )
        self._engine.announce(command, step, self._lane)
        return command

    def _fallback(self, halt: Command) -> Substitute | None:
        call = self._call
        fallback = call.terms.rules.tool.fallback
        if fallback is None or halt.rule in ("risk.duplicate", "risk.unknown_outcome"):
            return None
        at, result = self._memory.cache.get(call_signature(call.tool.name, call.arguments), (0.0, None))
        if fallback.cached and (age := self._engine.now() - at) <= fallback.cached:
            return Substitute(result, f"{MARKER} That call was not made. Its result from {age:.0f} seconds ago was:")
        return None if fallback.result is None else Substitute(fallback.result, f"{MARKER} That call was not made.")

    def _spell(self) -> None:
        call, asked = self._call, self._asked
        if not asked.signatures:
            name, defaults, given = call.tool.name, call.tool.defaults, call.given
            asked.signatures = signatures(name, call.arguments)
            if defaults and isinstance(given, dict):  # a trace may show them left out, as given, or filled in
                asked.signatures += signatures(name, given) + signatures(name, defaults | given)

    def _refused_step(self) -> Step:
        call = self._call
        content = tool_content(call.tool.name, call.arguments, None, None, excerpts=self._engine.book.policy.excerpts)
        return structs.replace(self._step, tool=content, refused=True)
