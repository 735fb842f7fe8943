"""Google's Agent Development Kit."""

from functools import partial
from itertools import takewhile
from typing import Any

from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.genai import types

from tripcoil.guard import sansio
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import Paused, Stopped, ToolTimeout, Tripped
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.running import awithin, running_call
from tripcoil.guard.tool_call import ToolCall
from tripcoil.integrations import shared

STOPPED, PAUSED, BLOCKED = "TRIPCOIL_STOPPED", "TRIPCOIL_PAUSED", "TRIPCOIL_BLOCKED"
_FINAL_TOOL = "set_model_response"  # carries a structured answer, and is no call
_CLOSING = "tripcoil:ended"
_ENDING_FIELDS = ("content", "error_code", "error_message", "custom_metadata")


class GuardPlugin(BasePlugin):
    """`App(..., plugins=[GuardPlugin(guard)])`. A stopped run ends with an event whose `error_code` is STOPPED."""

    def __init__(self, guard: Guard, *, wait: float | None = None) -> None:
        super().__init__("tripcoil")
        self._adapter = shared.Adapter(guard, wait)
        # ADK has a callback before and one after, so calls wait here in between, by invocation.
        self._models: dict[str, dict[AgentContext, ModelCall]] = {}
        self._tools: dict[str, dict[int, tuple[ToolCall, ToolCall | None]]] = {}  # each with the call around it

    async def after_agent_callback(self, *, agent: Any, callback_context: Any) -> None:
        """Other agents go on after one is stopped, so their parent repeats the stop in its last event."""
        ending = _last_ending(callback_context.session, callback_context.invocation_id)
        if ending and ending is not callback_context.session.events[-1] and agent.find_sub_agent(ending.author):
            callback_context.state[_CLOSING] = ending.error_code  # a change of state makes ADK emit an event

    async def on_event_callback(self, *, invocation_context: Any, event: Any) -> None:
        if event.actions.state_delta.pop(_CLOSING, None):
            invocation_context.session.state.pop(_CLOSING, None)
            ending = _last_ending(invocation_context.session, event.invocation_id)
            for name in _ENDING_FIELDS:
                setattr(event, name, getattr(ending, name))

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> Any:
        caller, running = self._caller(callback_context), self._models.setdefault(callback_context.invocation_id, {})
        if unanswered := running.pop(caller, None):  # another callback answered in the model's place
            unanswered.record(cost_usd=0)
            _close(unanswered, None)
        try:
            call = running[caller] = await shared.model_call(caller, llm_request.model or "").__aenter__()
        except Tripped as tripped:
            return _ending(tripped, callback_context)
        _adjust(llm_request, call)
        return None

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> Any:
        if llm_response.partial or (call := self._take_model_call(callback_context)) is None:
            return None
        _record(call, llm_response)
        stop = _close(call, None)
        return stop and _ending(stop, callback_context, llm_response.usage_metadata)

    async def on_model_error_callback(self, *, callback_context: Any, llm_request: Any, error: Exception) -> Any:
        call = self._take_model_call(callback_context)
        return call and (stop := _close(call, error)) and _ending(stop, callback_context)

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> Any:
        if tool.name == _FINAL_TOOL:
            return None
        if tool_context.tool_confirmation and not tool_context.tool_confirmation.confirmed:
            return {"error": "This tool call is rejected."}
        hints = getattr(getattr(tool, "raw_mcp_tool", None), "annotations", None)
        call = self._adapter.tool_call(
            self._caller(tool_context), tool.name, tool_args, tool_context.function_call_id, hints
        )
        try:
            if answer := await sansio.arun(shared.admit(call)):
                return {"error" if answer.failed else "result": answer.text}
        except Paused as pause:
            tool_context.request_confirmation(hint=pause.command.reason, payload=shared.interruption(pause))
            tool_context.actions.skip_summarization = True
            return {"error": str(pause)}
        self._tools.setdefault(tool_context.invocation_id, {})[id(tool_context)] = call, running_call.get()
        running_call.set(call)
        if call.timeout:
            _limit_time(tool)
        return None

    async def after_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, result: Any) -> None:
        if (call := self._take_tool_call(tool_context)) is None:
            return
        if tool_context.function_call_id in tool_context.actions.requested_tool_confirmations:
            call.withdraw()
            return
        failed = isinstance(result, dict) and (result.get("isError") or (len(result) == 1 and result.get("error")))
        await sansio.arun(call.finish(None, str(result)) if failed else call.finish(result, None))

    async def on_tool_error_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, error: Exception) -> Any:
        if call := self._take_tool_call(tool_context):
            await sansio.arun(call.finish(None, error))
        return {"error": str(error)} if isinstance(error, ToolTimeout) else None

    async def after_run_callback(self, *, invocation_context: Any) -> None:
        invocation = invocation_context.invocation_id
        self._adapter.forget(invocation)
        for model_call in self._models.pop(invocation, {}).values():
            _close(model_call, InterruptedError())
        for tool_call, _ in self._tools.pop(invocation, {}).values():
            await sansio.arun(tool_call.finish(None, GeneratorExit()))

    async def on_run_error_callback(self, *, invocation_context: Any, error: Exception) -> None:
        await self.after_run_callback(invocation_context=invocation_context)

    def _caller(self, context: Any) -> AgentContext:
        def begin() -> shared.Run:
            metadata = {"user.id": context.user_id, **(getattr(context.run_config, "custom_metadata", None) or {})}
            return self._adapter.begin(context.session.id, context.agent_name, _text(context.user_content), metadata)

        return self._adapter.run_of(context.invocation_id, begin).agent(context.agent_name, context.branch)

    def _take_model_call(self, context: Any) -> ModelCall | None:
        return self._models.get(context.invocation_id, {}).pop(self._caller(context), None)

    def _take_tool_call(self, context: Any) -> ToolCall | None:
        call, outer = self._tools.get(context.invocation_id, {}).pop(id(context), (None, None))
        if call:
            running_call.set(outer)
        return call


def _last_ending(session: Any, invocation: str) -> Any:
    events = takewhile(lambda event: event.invocation_id == invocation, reversed(session.events))
    return next((event for event in events if event.error_code in (STOPPED, PAUSED, BLOCKED)), None)


def _limit_time(tool: Any) -> None:
    """No callback surrounds a tool, so its own method is wrapped."""

    async def run_async(**arguments: Any) -> Any:
        call, body = running_call.get(), partial(type(tool).run_async, tool, **arguments)
        timeout = call.timeout if call and call.tool.name == tool.name else None
        return await (awithin(timeout, tool.name, body) if timeout else body())

    tool.run_async = run_async


def _adjust(request: Any, call: ModelCall) -> None:
    if call.advice:
        request.contents = [*request.contents, types.Content(role="user", parts=[types.Part(text=call.advice)])]
    if call.switched:  # LiteLLM's names begin with the provider
        provider, slash, _ = ("", "", "") if "/" in call.model else (request.model or "").rpartition("/")
        request.model = f"{provider}{slash}{call.model}"
    if call.last_turn:
        request.config.tools = request.config.tool_config = request.config.response_schema = None
    elif not all(map(call.offers, request.tools_dict)):
        request.config.tools = [kept for tool in request.config.tools or [] if (kept := _offered(tool, call))] or None


def _record(call: ModelCall, response: Any) -> None:
    parts = (response.content and response.content.parts) or []
    asked = [part.function_call.name for part in parts if part.function_call]
    call.record(
        usage=response.usage_metadata,
        model=response.model_version,
        text=_text(response.content),
        tools=[name for name in asked if name != _FINAL_TOOL],
    )


def _offered(tool: Any, call: ModelCall) -> Any:
    if not getattr(tool, "function_declarations", None):
        return tool
    kept = [each for each in tool.function_declarations if call.offers(each.name)]
    return kept and tool.model_copy(update={"function_declarations": kept})


def _close(call: ModelCall, error: BaseException | None) -> Stopped | None:
    try:
        call.__exit__(None, error, None)
    except Stopped as stop:
        return stop
    return None


def _ending(tripped: Tripped, context: Any, usage: Any = None) -> Any:
    """ADK wraps whatever a plugin raises, so the run ends with an error event, as it does for a model's own errors."""
    context.actions.escalate = True  # or a LoopAgent would start the agent again
    stop = tripped if isinstance(tripped, Stopped) else None
    text = (stop and stop.answer) or str(tripped)
    if stop and running_call.get():  # an AgentTool hands its parent the text alone
        text = shared.answer_for(stop).text
    has_schema = getattr(context._invocation_context.agent, "output_schema", None)  # which no text of ours would fit
    return LlmResponse(
        content=None if has_schema else types.Content(role="model", parts=[types.Part(text=text)]),
        error_code=STOPPED if stop else PAUSED if isinstance(tripped, Paused) else BLOCKED,
        error_message=str(tripped),
        custom_metadata={
            **shared.interruption(tripped),
            "fallback": stop and stop.fallback,
            "answer": stop and stop.answer,
        },
        usage_metadata=usage,
    )


def _text(content: Any) -> str:
    return "".join(part.text for part in (content and content.parts) or [] if part.text and not part.thought)
