"""One write in a Guard: its claim, the stored result that may answer a retry, and its outcome."""

import os
from functools import partial

from msgspec import structs

from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.bounded import put
from tripcoil.detectors.decisions import Claim, claims
from tripcoil.detectors.decisions.outcomes import is_declared, outcome_of, says_not_committed
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.detectors.deduplication import is_unique
from tripcoil.detectors.repeats import RepeatKind, repeat_of
from tripcoil.detectors.rule_names import Rule
from tripcoil.guard import results, sansio
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.engine import log
from tripcoil.guard.errors import NotCommitted, ToolTimeout
from tripcoil.guard.retained import size_of
from tripcoil.guard.tools import Effect, ToolSpec
from tripcoil.guard.values import MethodOwner, read_arguments

MAX_EFFECTS = 1000
_UNREADABLE = (
    "%r has an argument that cannot be read, such as a connection, so a repeat of it would run again; "
    "name the arguments that identify the write in the policy's `target`"
)


class PendingWrite:
    """It reads the arguments when it is made, so a tool that changes them does not change which write it was."""

    def __init__(self, caller: AgentContext, tool: ToolSpec, given: object, receiver: object) -> None:
        self._caller, self._tool, self._given, self._receiver = caller, tool, given, receiver
        value, self._identity = read_arguments(given, is_write=True)
        self.arguments = tool.without_defaults(value)
        self._shown = tool.defaults | value if isinstance(value, dict) else value
        self._instance, self._version = tool.closure, ""
        if receiver is not None and isinstance(self.arguments, dict) and isinstance(self._shown, dict):
            known = MethodOwner.of(receiver)
            self.arguments, self._instance = {**self.arguments, "self": known.name}, known.instance
            self._version, self._shown["self"] = known.version(receiver, tool.name)
            self._identity = "objects" if self._identity == "json" else self._identity
        self.claim: Claim | None = None  # once it is asked for, until it is refused
        self.granted_key = ""

    @property
    def key(self) -> str:
        """Its idempotency key."""
        if self.claim:
            return self.granted_key
        session, target = self._caller.local.core, self._caller.rules.tool(self._tool.name).target
        key = claims.idempotency_key(session.id, self._tool.name, self.arguments, target)
        return claims.key_of_owner(key, session.tenant, session.user)

    def new_claim(self, call: Call, call_id: str) -> Claim | None:
        rules, session = self._caller.rules, self._caller.local.core
        now, nonce = self._caller.engine.now(), os.urandom(8).hex()
        if claim := claims.claim_for(call, self.arguments, rules, now, nonce, self._identity, self._shown):
            claims.place_in_session(claim, session.ledger, session.opened, session.received, rules)
            claim.sends_key = self._tool.takes_key
            claim.call_id = call_id if is_unique(call_id) else ""
            claim.service = session.service
            if claim.identity == "unreadable" and not (self._tool.warned or rules.tool(claim.tool).target):
                self._tool.warned = True
                log.warning(_UNREADABLE, claim.tool)
            if self._version:
                claim.call = claims.exact_signature(claim.call, self._version)
        return claim

    def first_attempt(self, claim: Claim) -> Effect | None:
        """The write of this process that the claim only retries, if its result is still at hand. Needs the lock."""
        effects = self._caller.local.effects
        first = effects.get(claim.key)
        if not (first and first._claim and first.state == "committed" and first._answers == self._instance):
            return None
        latest = next(each for each in reversed(effects.values()) if each.tool == first.tool)
        between = None if latest is first else latest._claim
        repeat = repeat_of(structs.replace(first._claim, at=first.at), between, claim, claim.window)
        return first if repeat is RepeatKind.RETRY and Rule.DUPLICATE not in claim.shadow else None

    def outcome_of(self, error: BaseException | str | None, raised_here: bool) -> Outcome:
        """`raised_here` if a decorated function raised it, and not a framework on behalf of another process."""
        declared = self._caller.rules.tool(self._tool.name).not_committed
        if error is None or isinstance(error, str):
            return outcome_of(error, self.arguments, declared)
        if isinstance(error, ToolTimeout) or results.was_interrupted(error):
            return "unknown"
        message = results.describe(error) or ""
        is_sure = isinstance(error, (NotCommitted, *self._tool.not_committed))
        is_sure = is_sure or is_declared(declared, message, results.codes_of(error))
        return "failed" if is_sure or (not raised_here and says_not_committed(message, self.arguments)) else "unknown"

    def settle(self, result: object, outcome: Outcome, can_answer: bool = True) -> sansio.SansIO[None]:
        """`can_answer` is false for a result that cannot be read twice."""
        engine, claim = self._caller.engine, self.claim
        if self._receiver is not None:
            MethodOwner.of(self._receiver).wrote(self._receiver, self._tool.name, self._version)
        if outcome != "failed":
            size = size_of(self.arguments if self._identity == "json" else self._given, result)
            with engine.lock:
                self._keep_effect(result, outcome, can_answer, size)
        return self._report(claim, outcome) if claim else sansio.DONE

    def abandon(self) -> None:
        """It will not run, whether or not its claim was granted."""
        if self.claim:
            self._caller.engine.backend.abandon(self.claim)
        self.stop_waiting_for()
        self.claim = None

    def stop_waiting_for(self) -> None:
        """Lets the same write in another thread or task ask for its own claim."""
        if self.claim:
            self._caller.local.writing.discard(self.claim.key)

    def _report(self, claim: Claim, outcome: Outcome) -> sansio.SansIO[None]:
        try:
            yield from self._caller.engine.backend.settle(claim, outcome)
        finally:
            self.stop_waiting_for()

    def _keep_effect(self, result: object, outcome: Outcome, can_answer: bool, size: int) -> None:
        engine, effects, key = self._caller.engine, self._caller.local.effects, self.key
        tool, now = self._tool.name, engine.now()
        effect = Effect(tool=tool, arguments=self._given, result=result, idempotency_key=key, state=outcome, at=now)
        effect._claim = self.claim and structs.replace(self.claim, details="")
        effect._undo, effect._answers = self._tool.compensate, self._instance if can_answer else None
        name = self.claim.key if self.claim else key
        earlier = effects.get(name)
        # A write that ran again is listed twice, but a retry with its key only replaces the attempt that was unknown.
        if earlier and not (earlier.state == "unknown" and earlier.idempotency_key == key):
            effects[f"{name} {os.urandom(8).hex()}"] = earlier
        put(effects, name, effect, MAX_EFFECTS)
        engine.retained.add(size, partial(_drop_values, effect), for_undoing=effect._undo is not None)


def _drop_values(effect: Effect) -> None:
    effect.arguments = effect.result = effect._undo = effect._answers = None
