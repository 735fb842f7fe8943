"""The Guard's model calls and tool calls, where the gateway only sees them pass."""

from xxhash import xxh3_64_hexdigest

from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.decisions.outcomes import says_not_committed
from tripcoil.detectors.envelopes import begins_like_a_failure, is_refusal, unwrap
from tripcoil.detectors.step import Step
from tripcoil.detectors.waits import says_to_wait
from tripcoil.gateway.apis.base import Api, Call, Result, as_text, string
from tripcoil.gateway.request import ModelRequest, without_reminders
from tripcoil.guard import sansio
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.tool_call import ToolCall
from tripcoil.guard.tools import ToolSpec

_DECAYED = "monologue"  # the rule, whose mode decides whether a reply is cut off


class UpstreamError(Exception):
    """Its text decides whether the call is taken to have been billed."""


class ProxiedModelCall(ModelCall):
    def __init__(self, caller: AgentContext, request: ModelRequest, upstream: str) -> None:
        super().__init__(caller, request.model, 0, 0, None, "", "", upstream)
        self._asked = request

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
            with self._engine.lock:
                self._local.running.release(self._reservation)
            return
        if not self._usage:
            written = reply.written + sum(len(str(call.arguments)) for call in reply.calls)
            self._estimate = *self._asked.tokens(written), None
            self._expect()
        self.__exit__(None, error, None)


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
        found = unwrap(without_reminders(result.value) if type(result.value) is str else result.value)
        value = found.value
        if is_refusal(value):  # by a hook or a Guard in the agent
            self._refusal = str(value)
            return self.finish(value, self._refusal if self.is_claimed else None)
        failed = result.failed or found.failed or begins_like_a_failure(value)
        if failed or says_not_committed(string(value), self.arguments):
            return self.finish(None, as_text(value))
        return self.finish(value, None)
