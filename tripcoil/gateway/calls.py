"""The Guard's model calls and tool calls, where the gateway only sees them pass."""

from typing import NamedTuple

from msgspec import structs
from xxhash import xxh3_64_hexdigest

from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.decisions.outcomes import says_not_committed
from tripcoil.detectors.envelopes import begins_like_a_failure, codex_result, gemini_result, is_refusal, unwrap
from tripcoil.detectors.prices import Model, charge
from tripcoil.detectors.step import Step
from tripcoil.detectors.usage import Usage
from tripcoil.detectors.waits import says_to_wait
from tripcoil.gateway.apis.base import Api, Call, Result, as_text, string
from tripcoil.gateway.request import BYTES_PER_TOKEN, ModelRequest, without_reminders
from tripcoil.guard import sansio
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.tool_call import ToolCall
from tripcoil.guard.tools import ToolSpec

_DECAYED = "monologue"  # the rule, whose mode decides whether a reply is cut off


class UpstreamError(Exception):
    """Its text decides whether the call is taken to have been billed."""


class Bill(NamedTuple):
    """What a conversation's latest call came to."""

    size: int = 0  # bytes of its request
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0


class ProxiedModelCall(ModelCall):
    def __init__(self, caller: AgentContext, request: ModelRequest, upstream: str, last: Bill) -> None:
        super().__init__(caller, request.model, 0, 0, None, "", "", upstream)
        self._asked, self.bill = request, last
        self._added = request.tokens_since(0 if request.follows else last.size) if request.items else 0
        if self._added < 0:  # the transcript was cut, so the last call says nothing of this one
            self.bill, self._added = Bill(), request.tokens_since(0)

    def _expect(self) -> None:
        """The last call and what was added to it, so that a cached transcript is not expected at its full price."""
        step, last = self._step, self.bill
        step.name = self.model
        # No warning of an unknown price yet: the reply may name another model, as it does for an Azure deployment.
        charge(step, self._caller.rules.policy, Model(self.model, "", self._base_url), Usage(self._added or 1))
        step.input_tokens, step.output_tokens = last.input_tokens + self._added, last.output_tokens
        step.cost_usd = last.cost_usd + (step.cost_usd or 0.0)
        self._agent.estimate = structs.replace(step)

    def _reserve(self) -> None:
        if self._asked.items:  # or it may be no model call, and its end may never be told
            super()._reserve()

    @property
    def drops_tools(self) -> bool:
        return bool(self._dropped)

    def _has_last_turn(self, commands: list[Command]) -> bool:
        return False  # the gateway gives the last answer itself

    def _follow(self, commands: list[Command]) -> None:
        if self._asked.items:  # or there is nowhere to put the advice
            super()._follow(commands)

    def move_to(self, caller: AgentContext) -> None:
        """For a conversation's first call, whose session is named only once the reply has come."""
        start = self._step.start
        self._caller, self._local, self._agent = caller, caller.local, caller.agent
        self._step = caller.step(self._step.kind, self.model, caller.agent)
        self._step.start = start

    def cuts_off(self) -> bool:
        """For a reply that has decayed into repetition: records that, and says whether the policy ends it."""
        rules, self._step.end = self._caller.rules, self._engine.now()
        if not rules.loops.enabled:
            return False
        reason = "the model's reply decayed into repetition, and was cut off"
        command = CommandBuilder(self._step, rules, []).issue(Action.BLOCK, Scope.CALL, _DECAYED, ttl=0, reason=reason)
        with self._engine.lock:
            self._engine.announce(command, self._step, self._agent)
        return not command.shadow

    def finish(self, reply: Api, error: BaseException | None) -> None:
        """A reply with no usage, or one that ended before its last count, is charged by its size."""
        is_counted = bool(reply.usage) and bool(reply.finish or reply.done)
        if reply.written or reply.calls or not error:
            model = string(reply.head.get("model") or reply.head.get("modelVersion")) or None
            names, text = [call.name for call in reply.calls], "".join(reply.text)
            usage = reply.usage if is_counted else None
            self.record(usage=usage, model=model, text=text, tools=None if error else names, response_id=reply.id)
        self._step.nested = not self._asked.items
        if self._step.nested and not self._usage:  # such as an upload
            return
        if not self._usage:
            written = reply.written + sum(len(str(call.arguments)) for call in reply.calls)
            self._estimate = self.bill.input_tokens + self._added, written // BYTES_PER_TOKEN + 1, None
            super()._expect()
        self.__exit__(None, error, None)
        if not error and self._asked.items:
            tokens = (self._step.input_tokens, self._step.output_tokens) if self._usage else self._estimate[:2]
            self.bill = Bill(len(self._asked.body), *tokens, self._step.cost_usd or 0.0)


class ProxiedToolCall(ToolCall):
    def __init__(self, caller: AgentContext, call: Call, is_first_of_its_id: bool) -> None:
        super().__init__(caller, ToolSpec(call.name), call.arguments, call.id)
        # The server then knows the step if a gateway that was restarted reads it again.
        self._step_id = xxh3_64_hexdigest(call.id.encode()) if is_first_of_its_id else ""
        self._refusal = ""

    def step(self) -> Step:
        step = super().step()
        step.span_id = self._step_id or step.span_id
        step.refused, step.paused = bool(self._refusal), says_to_wait(self._refusal) if self._refusal else False
        return step

    def returned(self, result: Result) -> sansio.SansIO[None]:
        """A result that only looks like an error makes a write's outcome unknown, which lets no repeat through."""
        output, exit_code = codex_result(without_reminders(result.value) if type(result.value) is str else result.value)
        if "\nProcess Group PGID: " in string(output):
            output, exit_code = gemini_result(output)
        found = unwrap(output)
        value = found.value
        if is_refusal(value):  # by a hook or a Guard in the agent
            self._refusal = str(value)
            return self.finish(value, self._refusal if self.is_claimed else None)
        failed = exit_code or result.failed or found.failed or begins_like_a_failure(value)
        if failed or says_not_committed(string(value), self.arguments):
            return self.finish(None, as_text(value) or exit_code or "error")
        return self.finish(value, None)
