"""One call to a tool: admitted, run by whoever made it, and then finished, which records it."""

from tripcoil.detectors.command import Command
from tripcoil.detectors.content import tool_content
from tripcoil.detectors.decisions import Claim, claims
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.detectors.issuer import release
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard import flow, results, tracing
from tripcoil.guard.admission import Admission, Substitute
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.holds import Hold
from tripcoil.guard.identity import by_value
from tripcoil.guard.memory import put
from tripcoil.guard.terms import terms_for
from tripcoil.guard.tools import Declared, Effect

MAX_EFFECTS = 1000
MAX_CACHED = 64


class ToolCall:
    def __init__(self, caller: AgentContext, tool: Declared, given: object, call_id: str = "") -> None:
        self.caller, self.tool, self.call_id = caller, tool, call_id
        self.lane = lane = caller.lane
        self._is_early = caller.engine.backend.starting  # so these terms may not be the server's
        self.terms = terms_for(caller.rules, lane.name, tool.name, tool.risk)
        self.start = caller.engine.now()
        self.given = given
        self.arguments = tool.without_defaults(given) if tool.defaults else given

        # What the decorator or an adapter knows of it.
        self.receiver: object = None  # of a method
        self.in_body = False  # of a decorated function
        self.nested = False  # another tool's code makes it, so repeating it is no loop
        self.asked_a_model = False  # so it is an agent, and the calls inside it are a model's
        self.raised: BaseException | None = None  # by the tool itself, where a framework hides that
        self.deferrals: tuple[type[BaseException], ...] = ()  # by which a framework puts a call off, to run it again

        # What its admission gives it.
        self.hold: Hold | None = None
        self.claim: Claim | None = None
        self.granted_key = ""  # not the claim's own, if another tenant may use the session's id
        self.probe: Command | None = None  # the pause of a service that this call may try again
        self.substitute: Substitute | None = None

    @property
    def key(self) -> str:
        """Its idempotency key."""
        if self.claim:
            return self.granted_key or self.claim.key
        session, arguments = self.caller.memory.core, by_value(self.arguments, self.receiver)
        key = claims.idempotency_key(session.id, self.tool.name, arguments, self.terms.rules.tool.target)
        return claims.key_apart(key, session.tenant) if session.tenant else key  # nobody knows who else uses the id

    @property
    def timeout(self) -> float | None:
        return self.terms.timeout

    def admit(self) -> flow.Flow[None]:
        """Raises a refusal, or sets `substitute`, or leaves the call to be run and then finished."""
        caller, terms = self.caller, self.terms
        engine, memory = caller.engine, caller.memory
        if not (terms.needs_claim or self._is_early):
            if trace := tracing.current_trace():
                caller.known_as(trace)
            with engine.lock:
                ledger = memory.running.added_to(memory.core.ledger)
                if engine.is_quiet(memory) and terms.are_surely_met(ledger, self.start):
                    self.hold = memory.running.take(terms.estimate, terms.rules.accounts)
                    return flow.DONE
        return Admission(self).decide()

    def step(self) -> Step:
        """What the core is told of it, timed now."""
        step = self.caller.step(Kind.TOOL, self.tool.name, self.lane)
        step.call_id, step.risk, step.nested = self.call_id, self.terms.risk, self.nested
        return step

    def withdraw(self) -> None:
        """For a call that was admitted and will not run."""
        if self.claim:
            self.caller.engine.backend.abandon(self.claim)
        self.forget_claim()
        with self.caller.engine.lock:
            self.caller.memory.running.drop(self.hold)

    def forget_claim(self) -> None:
        if self.claim:
            self.caller.memory.writing.discard(self.claim.key)
            self.claim = None

    def finish(self, result: object, error: BaseException | str | None) -> flow.Flow[None]:
        if isinstance(error, self.deferrals):
            self.withdraw()
            return flow.DONE
        engine, memory, step = self.caller.engine, self.caller.memory, self.step()
        error = self.raised or error
        told = None if error is None else results.told_of(error)
        seen = "" if result is None and error is None else results.readable(result)  # None is a result too
        content = tool_content(step.name, self.arguments, seen, told, excerpts=engine.book.policy.excerpts)
        step.start, step.tool, step.failed = self.start, content, told is not None
        outcome = results.outcome_of(error, told, content, step.risk) if self.claim or self.tool.compensate else None
        with engine.lock:
            memory.running.drop(self.hold)
            engine.record(memory, self.lane, step)
            if outcome:
                self._keep_effect(step, result, outcome)
            elif (fallback := self.terms.rules.tool.fallback) and fallback.cached and error is None and content.call:
                memory.cache.pop(content.call, None)
                put(memory.cache, content.call, (step.end, result), MAX_CACHED)
            if self.probe and not results.is_cut_short(error):
                self._report_probe(self.probe, step)
        return engine.backend.settle(self.claim, outcome) if self.claim and outcome else flow.DONE

    def _report_probe(self, pause: Command, step: Step) -> None:
        engine = self.caller.engine
        engine.backend.probed(pause, step)
        if not step.failed:  # the next call need not wait for the server to say so
            engine.receive([release(pause, step.end, "the probe succeeded")])

    def _keep_effect(self, step: Step, result: object, outcome: Outcome) -> None:
        memory, key = self.caller.memory, self.key
        known_as = self.claim.key if self.claim else key
        memory.writing.discard(known_as)
        if outcome == "failed":
            return
        effect = Effect(
            tool=step.name, arguments=self.given, result=result, idempotency_key=key, state=outcome, at=step.end
        )
        effect._claim, effect._undo = self.claim, self.tool.compensate
        if earlier := memory.effects.pop(known_as, None):  # it ran again, and both are on record
            memory.effects[f"{known_as} {step.span_id}"] = earlier
        put(memory.effects, known_as, effect, MAX_EFFECTS)
