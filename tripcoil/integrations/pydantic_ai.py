"""Pydantic AI."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, UserError
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models import infer_model
from pydantic_ai.models.wrapper import WrapperModel

from tripcoil.guard import tracing
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import Paused, Stopped, Tripped
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.running import running_call
from tripcoil.integrations import shared


@dataclass
class _RunState:
    caller: AgentContext
    call: ModelCall | None = None
    pause: Paused | None = None


class _LastTurn(WrapperModel):
    """Consumes the stream of a stopped agent's last turn, which `run_stream` would return as the run's output."""

    def __init__(self, wrapped: Any, stop: Callable[[Any], Stopped]) -> None:
        super().__init__(wrapped)
        self._stop = stop

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with self.wrapped.request_stream(*args, **kwargs) as stream:
            async for _ in stream:
                pass
        raise self._stop(stream.get())
        yield  # never reached; it makes this a generator


@dataclass
class GuardCapability(AbstractCapability):
    """`Agent(..., capabilities=[GuardCapability(guard)])`"""

    guard: Guard
    wait: float | None = field(default=None, kw_only=True)
    _state: _RunState | None = field(default=None, kw_only=True, repr=False)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> Any:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: Any) -> Self:
        name, prompt = getattr(ctx.agent, "name", None), ctx.prompt if isinstance(ctx.prompt, str) else None
        run = self._adapter.begin(ctx.conversation_id, name, prompt, ctx.metadata)
        return replace(self, _state=_RunState(run.agent(name)))

    async def after_run(self, ctx: Any, *, result: Any) -> Any:
        shared.raise_if_stopped(self._run.caller, result.all_messages)
        return result

    async def on_run_error(self, ctx: Any, *, error: BaseException) -> Any:
        # The agent has no way to return deferred calls, so the pause itself ends the run.
        if self._run.pause and isinstance(error, UserError) and "DeferredToolRequests" in str(error):
            raise self._run.pause from None
        raise error

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        try:
            model = request_context.model
            async with shared.model_call(self._run.caller, model.model_name, model) as call:
                self._run.call = call
                _label_span(self._run.caller)
                response = await handler(request_context)
                _record(call, response, {tool.name for tool in request_context.model_request_parameters.output_tools})
                return response
        except Tripped as tripped:
            shared.set_transcript(tripped, ctx.messages, _reply)
            raise

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        if (call := self._run.call) is None:
            return request_context
        if call.advice:
            request_context.messages = [*request_context.messages, ModelRequest([UserPromptPart(call.advice)])]
        if call.switched:
            request_context.model = _renamed(request_context.model, call.model)
        parameters = request_context.model_request_parameters
        tools = [each for each in parameters.function_tools if call.offers(each.name)]
        if len(tools) < len(parameters.function_tools):
            parameters = replace(parameters, function_tools=tools)
        if call.last_turn:
            request_context.model = _LastTurn(request_context.model, partial(_stop_after, ctx, call))
            plain: dict[str, Any] = {"output_tools": [], "output_object": None, "native_tools": []}
            parameters = replace(parameters, **plain, output_mode="text", allow_text_output=True)
        request_context.model_request_parameters = parameters
        return request_context

    async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        hints = (tool_def.metadata or {}).get("annotations")
        guarded = self._adapter.tool_call(
            self._run.caller, call.tool_name, call.args_as_dict(), call.tool_call_id, hints
        )
        try:
            outcome = await shared.acall_tool(guarded, lambda: handler(args), _read)
        except Paused as pause:
            self._run.pause, pause.messages = pause, list(ctx.messages)
            raise ApprovalRequired(shared.interruption(pause)) from None
        return outcome.text if isinstance(outcome, shared.RefusalResult) else outcome

    async def on_tool_execute_error(self, ctx: Any, *, error: Exception, **_: Any) -> Any:
        if call := running_call.get():
            call.raised = error  # another capability may yet turn it into a result
        raise error

    @property
    def _adapter(self) -> shared.Adapter:
        return shared.Adapter(self.guard, self.wait, (ApprovalRequired, CallDeferred))

    @property
    def _run(self) -> _RunState:
        assert self._state is not None
        return self._state


def _record(call: ModelCall, response: Any, final_tools: Collection[str]) -> None:
    call.record(
        usage=response.usage,
        model=response.model_name,
        text=response.text or "",
        tools=[part.tool_name for part in response.tool_calls if part.tool_name not in final_tools],
        response_id=response.provider_response_id,
    )


def _label_span(caller: AgentContext) -> None:
    """Pydantic AI starts a request's span before a capability hears of the request."""
    if tracing.provider_in_use():
        from opentelemetry.sdk.trace import Span
        from opentelemetry.trace import get_current_span

        from tripcoil.guard.labels import label_turn

        if isinstance(span := get_current_span(), Span) and span.is_recording():
            label_turn(span, caller.local)


def _stop_after(ctx: Any, call: ModelCall, response: Any) -> Stopped:
    _record(call, response, ())
    stop = call._stopped()
    shared.set_transcript(stop, ctx.messages, _reply)
    return stop


def _reply(text: str) -> Any:
    return ModelResponse([TextPart(text)])


def _read(result: Any) -> tuple[object, str | None]:
    return getattr(result, "return_value", result), None


def _renamed(model: Any, name: str) -> Any:
    """Another model of the same provider. Of a FallbackModel, that is the first one's."""
    while inner := getattr(model, "wrapped", None) or next(iter(getattr(model, "models", ())), None):
        model = inner
    return type(model)(name, provider=model.provider, settings=model.settings) if model.provider else infer_model(name)
