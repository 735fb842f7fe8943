"""One call to a tool: admitted, run by whoever made it, and then finished, which records it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tripcoil.detectors.admit import resolve_tool
from tripcoil.detectors.bounded import put
from tripcoil.detectors.budgets.ledger import WRITE_RISK
from tripcoil.detectors.budgets.reservations import Reservation
from tripcoil.detectors.command import Command
from tripcoil.detectors.command_builder import release
from tripcoil.detectors.content import tool_content
from tripcoil.detectors.decisions.outcomes import mcp_error
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard import results, sansio
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.retained import size_of
from tripcoil.guard.tools import ToolSpec
from tripcoil.guard.values import read_arguments
from tripcoil.guard.writes import PendingWrite

MAX_CACHED = 64
_SCALARS = frozenset({str, int, float, bool, type(None)})


class FallbackResult(NamedTuple):
    """Returned in place of the result of a call that did not run."""

    value: object
    note: str  # tells the model so


class ToolCall:
    def __init__(self, caller: AgentContext, tool: ToolSpec, given: object, call_id: str = "") -> None:
        self.caller, self.tool, self.call_id = caller, tool, call_id
        self.agent = agent = caller.agent
        self.is_early = caller.engine.backend.starting  # so the policy may not be the server's yet
        self.resolved = resolve_tool(caller.rules, agent.name, tool.name, tool.risk)
        self.start = caller.engine.now()
        self.given = given
        if not (self.resolved.needs_claim or (type(given) is dict and _SCALARS.issuperset(map(type, given.values())))):
            given = read_arguments(given, is_write=False).value
        self.arguments = tool.without_defaults(given) if tool.defaults and not self.resolved.needs_claim else given

        # What the decorator or an adapter knows of it.
        self.receiver: object = None  # of a method
        self.in_body = False  # of a decorated function
        self.outer: ToolCall | None = None  # that is running around it
        self.inner_error: BaseException | None = None  # that a guarded call inside it raised
        self.nested = False  # another tool's code makes it, so repeating it is no loop
        self.asked_a_model = False  # so it is an agent, and the calls inside it are a model's
        self.raised: BaseException | None = None  # by the tool itself, where a framework hides that
        self.deferrals: tuple[type[BaseException], ...] = ()  # by which a framework puts a call off, to run it again

        # What its admission gives it.
        self.reservation: Reservation | None = None
        self.write: PendingWrite | None = None
        self.probe: Command | None = None  # the pause of a service that this call may try again
        self.fallback_result: FallbackResult | None = None

    @property
    def key(self) -> str:
        """Its idempotency key."""
        return (self.write or self.read_as_write()).key

    @property
    def is_claimed(self) -> bool:
        return self.write is not None and self.write.claim is not None

    @property
    def timeout(self) -> float | None:
        return self.resolved.timeout

    def step(self) -> Step:
        """The call as a Step, timed now."""
        step = self.caller.step(Kind.TOOL, self.tool.name, self.agent)
        step.call_id, step.risk, step.nested = self.call_id, self.resolved.risk, self.nested
        step.claimed = self.is_claimed
        return step

    def read_as_write(self) -> PendingWrite:
        self.write = PendingWrite(self.caller, self.tool, self.given, self.receiver)
        self.arguments = self.write.arguments
        return self.write

    def withdraw(self) -> None:
        """For a call that was admitted and will not run."""
        if self.write:
            self.write.abandon()
        with self.caller.engine.lock:
            self.caller.local.running.release(self.reservation)

    def finish(self, result: object, error: BaseException | str | None, is_lazy: bool = False) -> sansio.SansIO[None]:
        """Records the call. The write of a lazy result is left to `settle`."""
        if isinstance(error, self.deferrals):
            self.withdraw()
            return sansio.DONE
        engine, local, step = self.caller.engine, self.caller.local, self.step()
        error = self.raised or error
        if self.write and error is None:
            error = mcp_error(result)
        if self.outer and isinstance(error, BaseException):
            self.outer.inner_error = error
        message = None if error is None else results.describe(error)
        readable = "" if result is None and error is None else results.readable(result)  # None is a result too
        content = tool_content(step.name, self.arguments, readable, message, excerpts=engine.compiled.policy.excerpts)
        step.start, step.tool, step.failed = self.start, content, message is not None
        with engine.lock:
            local.running.release(self.reservation)
            engine.record(local, self.agent, step)
            if self.resolved.rules.tool.fallback and error is None and content.call:
                self._cache(content.call, step.end, result)
            if self.probe and not results.was_interrupted(error):
                self._report_probe(self.probe, step)
        if self.write and is_lazy:
            self.write.stop_waiting_for()
        return self.settle(error, result) if self.write and not is_lazy else sansio.DONE

    def settle(
        self, error: BaseException | str | None, result: object = None, is_lazy: bool = False
    ) -> sansio.SansIO[None]:
        if not (self.write and (self.write.claim or self.tool.compensate)):
            return sansio.DONE
        return self.write.settle(result, self.outcome_of(error), not (is_lazy or isinstance(result, Iterator)))

    def outcome_of(self, error: BaseException | str | None) -> Outcome:
        """An inner tool's `NotCommitted` does not show that this tool's write failed."""
        if self.write is None or (error is not None and error is self.inner_error):
            return "unknown"
        return self.write.outcome_of(error, raised_here=self.in_body or self.raised is not None)

    def _cache(self, call: str, at: float, result: object) -> None:
        fallback, cache = self.resolved.rules.tool.fallback, self.caller.local.cache
        if fallback and fallback.cached and self.resolved.rules.risk < WRITE_RISK:
            put(cache, call, (at, result), MAX_CACHED)
            self.caller.engine.retained.add(size_of(result), partial(cache.pop, call, None))

    def _report_probe(self, pause: Command, step: Step) -> None:
        engine = self.caller.engine
        engine.backend.probed(pause, step)
        if not step.failed:  # the next call need not wait for the server to say so
            engine.receive([release(pause, step.end, "the probe succeeded")])
