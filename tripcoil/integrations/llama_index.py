"""LlamaIndex's agent workflows. No hook comes before a call, so methods are wrapped, and are inert in other runs."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.instrumentation.dispatcher import active_instrument_tags
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import ToolOutput
from workflows.runtime.types.results import WaitingForEvent

from tripcoil.detectors.decisions.outcomes import mcp_error
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import Tripped
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.patching import intercept
from tripcoil.guard.running import running_call
from tripcoil.integrations import shared

W = TypeVar("W")


class _RunState(NamedTuple):
    adapter: shared.Adapter
    run: shared.Run
    asked: dict[AgentContext, list[Any]]  # the tool calls of each agent's latest reply

    def caller(self, name: str) -> AgentContext:
        """An agent that a tool runs is another than its parent, though both may have the default name."""
        return self.run.agent(name, running_call.get())


_current: ContextVar[_RunState | None] = ContextVar("tripcoil LlamaIndex run", default=None)


def guarded(workflow: W, guard: Guard, *, wait: float | None = None) -> W:
    """`agent = guarded(FunctionAgent(...), guard)`. It takes any workflow, and covers each agent that runs in it."""
    vars(workflow)["run"] = partial(_run, workflow, shared.Adapter(guard, wait, (WaitingForEvent,)))
    return workflow


def _run(workflow: Any, adapter: shared.Adapter, /, *args: Any, **options: Any) -> Any:
    intercept(BaseWorkflowAgent, "take_step", _take_step)
    intercept(BaseWorkflowAgent, "_get_llm_response", _give_up)
    for kind in (BaseWorkflowAgent, AgentWorkflow):
        intercept(kind, "_call_tool", _call_tool)
    said = options.get("user_msg") or next(iter(args), None)
    prompt = said.content if isinstance(said, ChatMessage) else said if isinstance(said, str) else None
    session, name = getattr(options.get("memory"), "session_id", None), getattr(workflow, "name", None)
    run = adapter.begin(session, name or getattr(workflow, "root_agent", None), prompt, active_instrument_tags.get())
    token = _current.set(_RunState(adapter, run, {}))  # the run's tasks inherit it
    try:
        handler = type(workflow).run(workflow, *args, **options)
    finally:
        _current.reset(token)
    handler._result_task.add_done_callback(lambda _: run.end())
    return handler


async def _take_step(method: Any, agent: Any, ctx: Any, llm_input: list[Any], tools: Sequence[Any], memory: Any) -> Any:
    if (state := _current.get()) is None or type(agent.llm) is _Llm:
        return await method(ctx, llm_input, tools, memory)
    caller = state.caller(agent.name)
    try:
        async with _model_call(caller, agent.llm) as call:
            offered = [each for each in tools if call.offers(each.metadata.name)]
            output = await _asking(agent, call).take_step(ctx, llm_input, offered, memory)
            state.asked[caller] = output.tool_calls
            asked = [each.tool_name for each in output.tool_calls]
            _record(call, output.raw, output.response, None if output.retry_messages else asked)
    except Tripped as tripped:
        pending = await ctx.store.get(getattr(agent, "scratchpad_key", "scratchpad"), default=[])
        tripped.messages = [*llm_input, *pending]
        raise
    if not (asked or output.retry_messages):
        del state.asked[caller]
    return output


async def _give_up(method: Any, agent: Any, *args: Any, **options: Any) -> Any:
    """The last answer of an agent that has used all its iterations."""
    if (state := _current.get()) is None or type(agent.llm) is _Llm:
        return await method(*args, **options)
    async with _model_call(state.caller(agent.name), agent.llm) as call:
        response = await _asking(agent, call)._get_llm_response(*args, **options)
        _record(call, response.raw, response.message, [])
    return response


async def _call_tool(method: Any, owner: Any, ctx: Any, tool: Any, tool_input: dict[str, Any]) -> Any:
    if (state := _current.get()) is None:
        return await method(ctx, tool, tool_input)
    name = tool.metadata.get_name()
    caller = state.caller(await ctx.store.get("current_agent_name") if isinstance(owner, AgentWorkflow) else owner.name)
    ids = (
        each.tool_id for each in state.asked.get(caller, ()) if (each.tool_name, each.tool_kwargs) == (name, tool_input)
    )
    call = state.adapter.tool_call(caller, name, tool_input, next(ids, None))

    async def body() -> Any:
        output = await method(ctx, tool, tool_input)
        if isinstance(error := output.exception, Tripped):  # of an agent that the tool ran
            raise error
        call.raised = call.raised or error
        return output

    outcome = await shared.acall_tool(call, body, _read)
    if not isinstance(outcome, shared.RefusalResult):
        return outcome
    text = outcome.text
    return ToolOutput(content=text, tool_name=name, raw_input=tool_input, raw_output=text, is_error=outcome.failed)


def _read(output: Any) -> tuple[object, str | None]:
    error = output.content if output.is_error else mcp_error(output.raw_output)
    return (output.content, None) if error is None else (None, error)


def _model_call(caller: AgentContext, llm: Any) -> ModelCall:
    return shared.model_call(caller, getattr(llm, "model", None) or llm.metadata.model_name, llm)


def _asking(agent: Any, call: ModelCall) -> Any:
    """A copy of the agent for one request, since other runs may share the agent and its model."""
    llm = agent.llm.model_copy(update={"model": call.model}) if call.switched else agent.llm
    return agent.model_copy(update={"llm": _Llm(llm, call)})


class _Llm(shared.Proxy):
    def __init__(self, real: Any, call: ModelCall) -> None:
        super().__init__(real)
        advice = [ChatMessage(role="user", content=call.advice)] if call.advice else []
        # OpenAI's stream reports its usage only when asked to.
        is_openai = type(real).__name__ in ("OpenAI", "AzureOpenAI") and "stream_options" not in real.additional_kwargs
        streaming: dict[str, Any] = {"stream_options": {"include_usage": True}} if is_openai else {}
        for name, extra in {"achat": {}, "astream_chat": streaming}.items():
            vars(self)[name] = partial(_chat, getattr(real, name), advice, **extra)
            if with_tools := getattr(real, f"{name}_with_tools", None):
                vars(self)[f"{name}_with_tools"] = partial(_chat_with_tools, with_tools, advice, **extra)


def _chat(method: Any, advice: list[Any], messages: Sequence[Any], **options: Any) -> Any:
    return method([*messages, *advice], **options)


def _chat_with_tools(method: Any, advice: list[Any], *, chat_history: list[Any], **options: Any) -> Any:
    if not options.get("tools"):
        options.pop("tool_choice", None)
    return method(chat_history=[*chat_history, *advice], **options)


def _record(call: ModelCall, raw: Any, message: Any, asked: list[str] | None) -> None:
    """`raw` is the provider's response, or the last event of its stream."""
    fields = raw if isinstance(raw, dict) else getattr(raw, "__dict__", {})
    fields = fields["response"] if isinstance(fields.get("response"), dict) else fields
    usage = message.additional_kwargs.get("usage") or fields.get("usage") or fields.get("usage_metadata")
    call.record(usage=usage, model=fields.get("model"), text=message.content, tools=asked, response_id=fields.get("id"))
