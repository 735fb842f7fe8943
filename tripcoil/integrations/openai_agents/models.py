"""Guards a model's requests. It is wrapped in place, since the SDK treats models differently by their class."""

import copy
import dataclasses
import inspect
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from agents import Model, ModelProvider

from tripcoil.guard import sansio
from tripcoil.guard.errors import Tripped
from tripcoil.guard.model_call import ModelCall
from tripcoil.integrations import shared
from tripcoil.integrations.openai_agents.state import current, decoded

_FINAL_EVENTS = ("response.completed", "response.incomplete")


class GuardedProvider(ModelProvider):
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def get_model(self, model_name: str | None) -> Any:
        return wrap_model(self._inner.get_model(model_name))

    async def aclose(self) -> None:
        await self._inner.aclose()


def wrap_model(model: Any) -> Any:
    if isinstance(model, Model) and not _is_wrapped(model):
        wrapper = _GuardedModel(model)
        model.get_response, model.stream_response = wrapper.get_response, wrapper.stream_response
    return model


def _is_wrapped(model: Any) -> bool:
    """A copy of a wrapped model still has the original's wrapper, and needs its own."""
    wrapper = getattr(model.get_response, "__self__", None)
    return isinstance(wrapper, _GuardedModel) and wrapper.guarded is model


class _GuardedModel:
    def __init__(self, model: Any) -> None:
        self.guarded = model

    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        send = type(self.guarded).get_response
        request = inspect.signature(send).bind(self.guarded, *args, **kwargs)
        async with self._checked(request.arguments) as call:
            response = await send(*request.args, **request.kwargs)
            _record(call, response, response.response_id)
            _note_handoff(response, request.arguments["handoffs"])
            return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        send, held = type(self.guarded).stream_response, []
        request = inspect.signature(send).bind(self.guarded, *args, **kwargs)
        async with self._checked(request.arguments) as call, aclosing(send(*request.args, **request.kwargs)) as events:
            async for event in events:
                if event.type in _FINAL_EVENTS:
                    _record(call, event.response, event.response.id)
                    _note_handoff(event.response, request.arguments["handoffs"])
                    held.append(event)  # or the SDK would take a stopped agent's last turn for a final answer
                else:
                    yield event
        for event in held:
            yield event

    @asynccontextmanager
    async def _checked(self, arguments: dict[str, Any]) -> AsyncIterator[ModelCall | None]:
        if (state := current.get()) is None:
            yield None
            return
        state.withdraw()
        handoff, state.handoff = state.handoff, None
        if handoff:
            await sansio.arun(handoff.finish({"assistant": state.agent}, None))
        given = arguments["input"]
        messages = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
        try:
            name = str(getattr(self.guarded, "model", ""))
            async with shared.model_call(state.run.agent(state.agent), name, self.guarded) as call:
                _adjust(arguments, messages, call)
                yield call
        except Tripped as tripped:
            shared.set_transcript(tripped, messages, lambda answer: {"role": "assistant", "content": answer})
            raise


def _adjust(arguments: dict[str, Any], messages: list[Any], call: ModelCall) -> None:
    if call.advice:
        arguments["input"] = [*messages, {"role": "user", "content": call.advice}]
    if call.switched:
        arguments["self"] = copy.copy(arguments["self"])
        arguments["self"].model = call.model
    if len(tools := [tool for tool in arguments["tools"] if call.offers(tool.name)]) < len(arguments["tools"]):
        arguments["tools"] = tools
        settings = arguments["model_settings"]
        arguments["model_settings"] = dataclasses.replace(settings, tool_choice=None, parallel_tool_calls=None)
    if call.last_turn:
        arguments["handoffs"], arguments["output_schema"] = [], None


def _note_handoff(response: Any, handoffs: list[Any]) -> None:
    """The SDK has no way to refuse one, so it counts as a call once it is made. Of several, it makes the first."""
    names = {handoff.tool_name for handoff in handoffs}
    asked = next((item for item in response.output if item.type == "function_call" and item.name in names), None)
    if asked and (state := current.get()):
        caller = state.run.agent(state.agent)
        state.handoff = state.adapter.tool_call(caller, asked.name, decoded(asked.arguments), asked.call_id)


def _record(call: ModelCall | None, response: Any, response_id: str | None) -> None:
    if call is None:
        return
    messages = [item for item in response.output if item.type == "message"]
    text = "".join(getattr(part, "text", "") for message in messages for part in message.content)
    call.record(
        usage=response.usage,
        model=getattr(response, "model", None),  # the SDK keeps it only in a stream
        text=text,
        tools=[item.name for item in response.output if item.type == "function_call"],
        response_id=response_id,
    )
