"""LangChain's `create_agent`, and graphs built by hand with LangGraph."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import Paused, Stopped, Tripped
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.running import running_call
from tripcoil.guard.tool_call import ToolCall
from tripcoil.integrations import shared

_SESSION_KEYS = ("session_id", "thread_id", "conversation_id")
_NAMES = ("model_name", "model", "model_id")
_WRAPPED = ("bound", "runnable")  # by `bind` and `with_fallbacks`


class GuardMiddleware(AgentMiddleware):
    """`create_agent(..., middleware=[GuardMiddleware(guard)])`. Put it last, so that it sees each retry."""

    def __init__(self, guard: Guard, *, wait: float | None = None) -> None:
        super().__init__()
        self._adapter = shared.Adapter(guard, wait, (GraphBubbleUp,))

    def model(self, model: Any, tools: Sequence[Any] = (), **bind_options: Any) -> Any:
        """For a hand-built graph, in place of `model.bind_tools(tools)`."""

        def request_of(given: Any) -> ModelRequest:
            messages = convert_to_messages([given] if isinstance(given, str) else given)
            return ModelRequest(model=model, messages=messages, tools=list(tools))

        def bound(request: ModelRequest) -> Any:
            return request.model.bind_tools(request.tools, **bind_options) if request.tools else request.model

        def send(request: ModelRequest) -> ModelResponse:
            return ModelResponse([bound(request).invoke(request.messages)])

        async def asend(request: ModelRequest) -> ModelResponse:
            return ModelResponse([await bound(request).ainvoke(request.messages)])

        async def ainvoke(given: Any) -> Any:
            return (await self.awrap_model_call(request_of(given), asend)).result[0]

        return RunnableLambda(lambda given: self.wrap_model_call(request_of(given), send).result[0], ainvoke, "guard")

    def tool_node(self, tools: Sequence[Any], **options: Any) -> Any:
        """For a hand-built graph, in place of `ToolNode(tools)`."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        caller = self._caller(request.messages)
        with (
            _ending_the_run(request, caller),
            shared.model_call(caller, _name_of(request.model), _configured(request.model)) as call,
        ):
            return _record(call, handler(_adjusted(request, call)))

    async def awrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[Any]]) -> Any:
        caller = self._caller(request.messages)
        with _ending_the_run(request, caller):
            async with shared.model_call(caller, _name_of(request.model), _configured(request.model)) as call:
                return _record(call, await handler(_adjusted(request, call)))

    def after_agent(self, state: Any, runtime: Any) -> None:
        shared.raise_if_stopped(self._caller([]), lambda: state["messages"])

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            outcome = shared.call_tool(self._tool_call(request), lambda: handler(request), _read)
        except Paused as pause:
            _interrupt(pause)
        if not isinstance(outcome, shared.RefusalResult):
            return outcome
        return _marked(_stub_tool(request, outcome).invoke({**request.tool_call, "type": "tool_call"}), outcome)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        try:
            outcome = await shared.acall_tool(self._tool_call(request), lambda: handler(request), _read)
        except Paused as pause:
            _interrupt(pause)
        if not isinstance(outcome, shared.RefusalResult):
            return outcome
        return _marked(await _stub_tool(request, outcome).ainvoke({**request.tool_call, "type": "tool_call"}), outcome)

    def _tool_call(self, request: Any) -> ToolCall:
        asked, hints = request.tool_call, getattr(request.tool, "metadata", None) or {}
        hints = {name: value for name, value in hints.items() if name.endswith("Hint")}
        return self._adapter.tool_call(self._caller([]), asked["name"], asked["args"], asked["id"], hints)

    def _caller(self, messages: Sequence[Any]) -> AgentContext:
        config = get_config()
        known = {**config.get("configurable", {}), **config.get("metadata", {})}
        name, graph = known.get("lc_agent_name"), known.get("langgraph_checkpoint_ns", "").rpartition("|")[0]
        session = next(filter(None, map(known.get, _SESSION_KEYS)), None)
        asked = messages[-1] if messages and messages[-1].type == "human" else None

        def begin() -> shared.Run:
            return self._adapter.begin(session, name, asked and asked.text, known)

        if runtime := _runtime():  # there is one control object for each invocation, and its subgraphs share it
            return self._adapter.run_of((runtime.control, running_call.get()), begin).agent(name, graph)
        # With no graph, the caller's own loop is the agent, and a turn lasts until a person's next message.
        if session is None or self._adapter.enclosing_caller():
            return begin().caller
        key = self._adapter.session_named(session, known)
        if asked:
            self._adapter.forget(key)
        return self._adapter.run_of(key, begin).caller


def _runtime() -> Any:
    return get_runtime() if "configurable" in get_config() else None


def _adjusted(request: ModelRequest, call: ModelCall) -> ModelRequest:
    changes: dict[str, Any] = {}
    if call.advice:
        changes["messages"] = [*request.messages, HumanMessage(call.advice)]
    if len(tools := [tool for tool in request.tools if call.offers(_tool_name(tool))]) < len(request.tools):
        changes |= {"tools": tools, "tool_choice": None}
    if call.last_turn:
        changes["response_format"] = None
    if call.switched:
        changes["model"] = _renamed(request.model, call.model)
    return request.override(**changes) if changes else request


def _record(call: ModelCall, response: Any) -> Any:
    reply = next((message for message in response.result if isinstance(message, AIMessage)), AIMessage(""))
    asked = [] if response.structured_response is not None else [each["name"] for each in reply.tool_calls]
    call.record(
        usage=reply.usage_metadata,
        model=reply.response_metadata.get("model_name"),
        text=str(reply.text),
        tools=asked,
        response_id=reply.response_metadata.get("id"),
    )
    return response


@contextmanager
def _ending_the_run(request: ModelRequest, caller: AgentContext) -> Iterator[None]:
    try:
        yield
    except Paused as pause:
        _interrupt(pause)
    except Tripped as tripped:
        if isinstance(tripped, Stopped):  # another middleware may try again, and then make an answer of the error
            tripped.answer = caller.agent.stop.answer if caller.agent.stop else tripped.answer
            caller.agent.stop = tripped
        shared.set_transcript(tripped, request.messages, AIMessage)
        raise


def _interrupt(pause: Paused) -> NoReturn:
    if _runtime() is None:
        raise pause
    while True:  # it returns once for each earlier resume, none of which has ended this pause
        interrupt(shared.interruption(pause))


def _read(outcome: Any) -> tuple[object, str | None]:
    update = getattr(outcome, "update", None)  # a tool may return a Command
    messages = update.get("messages") if isinstance(update, dict) else None
    message = messages[-1] if isinstance(messages, list) and messages else outcome
    if not isinstance(message, ToolMessage):
        return update, None
    return (None, str(message.text)) if message.status == "error" else (message.content, None)


def _stub_tool(request: Any, answer: shared.RefusalResult) -> Any:
    """Returning the refusal from a tool makes callbacks fire, so that it is traced and the server sees it."""
    name, schema = request.tool_call["name"], {"type": "object", "properties": {}}
    return StructuredTool(name=name, description=name, args_schema=schema, func=lambda **_: answer.text)


def _marked(message: Any, answer: shared.RefusalResult) -> Any:
    message.status = "error" if answer.failed else "success"
    return message


def _name_of(model: Any) -> str:
    model = _configured(model)
    if inner := _field_among(_WRAPPED, model):
        return _name_of(getattr(model, inner))
    name = getattr(model, _field_among(_NAMES, model) or "model", None)
    return str(name or getattr(model, "deployment_name", None) or "")


def _renamed(model: Any, name: str) -> Any:
    model = _configured(model)
    if inner := _field_among(_WRAPPED, model):
        return model.model_copy(update={inner: _renamed(getattr(model, inner), name)})
    return model.model_copy(update={_field_among(_NAMES, model) or "model": name})


def _configured(model: Any) -> Any:
    """`init_chat_model` with configurable fields picks its model in each run."""
    return model._model(get_config()) if type(model).__name__ == "_ConfigurableModel" else model


def _field_among(names: Sequence[str], model: Any) -> str | None:
    return next((name for name in names if name in getattr(type(model), "model_fields", ())), None)


def _tool_name(tool: Any) -> str:
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name", ""))
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", ""))
