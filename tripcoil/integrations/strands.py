"""Strands Agents."""

import asyncio
import copy
import itertools
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from strands.hooks import AfterInvocationEvent, BeforeInvocationEvent
from strands.interrupt import InterruptException
from strands.middleware import ExecuteToolStage, InvokeModelStage, ModelStopReason, ToolResultEvent
from strands.plugins import Plugin
from strands.tools import PythonAgentTool

from tripcoil.guard import sansio
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import Paused, ToolTimeout, Tripped
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.running import running_call, timed_out
from tripcoil.guard.tool_call import ToolCall
from tripcoil.integrations import shared

_NO_USAGE = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}


@dataclass
class _RunState:
    caller: AgentContext
    ending: Tripped | None = None


class GuardPlugin(Plugin):
    """`Agent(..., plugins=[GuardPlugin(guard)])`"""

    name = "tripcoil"

    def __init__(self, guard: Guard, *, wait: float | None = None) -> None:
        super().__init__()
        self._adapter = shared.Adapter(guard, wait, (InterruptException,))
        self._runs: WeakKeyDictionary[Any, _RunState] = WeakKeyDictionary()

    def init_agent(self, agent: Any) -> None:
        agent.hooks.add_callback(BeforeInvocationEvent, self._begin)
        agent.hooks.add_callback(AfterInvocationEvent, self._end)
        agent.add_middleware(InvokeModelStage, self._invoke_model)
        agent.add_middleware(ExecuteToolStage, self._execute_tool)

    def _begin(self, event: Any) -> None:
        self._runs[event.agent] = self._new_run(event.agent, _text(event.messages[-1]) if event.messages else None)

    def _end(self, event: Any) -> None:
        """A stop is raised here, because the transcript is complete and Strands does not wrap the exception."""
        run = self._runs.pop(event.agent, None)
        if run and run.ending:
            run.ending.messages = list(event.agent.messages)
            raise run.ending

    def _new_run(self, agent: Any, prompt: str | None) -> _RunState:
        named = agent.trace_attributes
        session = named.get("gen_ai.conversation.id") or named.get("session.id") or agent.session_id
        return _RunState(self._adapter.begin(session, agent.name, prompt, named).agent(agent.name))

    def _run_of(self, agent: Any) -> _RunState:
        """A tool can also be called directly, outside any invocation."""
        return self._runs.get(agent) or self._new_run(agent, None)

    async def _invoke_model(self, context: Any, next_fn: Any) -> AsyncIterator[Any]:
        run, reply = self._run_of(context.agent), None
        try:
            call = shared.model_call(run.caller, _config(context.model).get("model_id") or "", context.model)
            async with call, aclosing(next_fn(_adjusted(context, call))) as events:
                async for event in events:
                    if isinstance(event, ModelStopReason):
                        _record(call, reply := event)
                    else:
                        yield event
        except Tripped as tripped:
            run.ending = run.ending or tripped  # with structured output, Strands asks once more
            message = {"role": "assistant", "content": [{"text": getattr(tripped, "answer", None) or str(tripped)}]}
            reply = ModelStopReason("end_turn", message, reply.usage if reply else _NO_USAGE, {"latencyMs": 0})
        if reply is not None:
            yield reply

    async def _execute_tool(self, context: Any, next_fn: Any) -> AsyncIterator[Any]:
        async with aclosing(await self._tool_events(context, next_fn)) as events:
            async for event in events:
                yield event

    async def _tool_events(self, context: Any, next_fn: Any) -> Any:
        if getattr(context.tool, "tool_type", None) == "structured_output":  # carries the answer, and is no call
            return next_fn(context)
        use, hints = context.tool_use, getattr(getattr(context.tool, "mcp_tool", None), "annotations", None)
        call = self._adapter.tool_call(
            self._run_of(context.agent).caller, use["name"], use["input"], use["toolUseId"], hints
        )
        try:
            answer = await sansio.arun(shared.admit(call))
        except Paused as pause:
            for attempt in itertools.count():  # it returns once for each earlier resume, none of which ended the pause
                context.interrupt(f"tripcoil-{attempt}", reason=shared.interruption(pause))
        if answer:
            return next_fn(context.replace(tool=_stub_tool(context, answer)))
        return _run_tool(call, context, next_fn)


async def _run_tool(call: ToolCall, context: Any, next_fn: Any) -> Any:
    outer, last = running_call.get(), None
    running_call.set(call)
    try:
        async with aclosing(_within_timeout(call, next_fn(context))) as events:
            async for event in events:
                if isinstance(event, ToolResultEvent):
                    last = event
                else:
                    yield event
    except ToolTimeout as error:
        last = ToolResultEvent(_result(context, shared.RefusalResult(str(error))), error)
    except BaseException as error:
        await sansio.arun(call.finish(None, error))
        raise
    finally:
        running_call.set(outer)
    if last is None:  # the tool raised an interrupt of its own, and will run again
        call.withdraw()
        return
    said = _text(last.tool_result) or last.tool_result["content"]
    failed = last.tool_result["status"] == "error"
    await sansio.arun(call.finish(None, last.exception or str(said)) if failed else call.finish(said, None))
    yield last


async def _within_timeout(call: ToolCall, events: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    """The policy's timeout, for a tool that streams."""
    timeout = call.timeout
    deadline = timeout and asyncio.get_running_loop().time() + timeout
    async with aclosing(events):
        while True:
            try:
                async with asyncio.timeout_at(deadline) as limit:
                    event = await anext(events)
            except StopAsyncIteration:
                return
            except TimeoutError as error:
                raise timed_out(call.tool.name, timeout or 0.0) if limit.expired() else error from None
            yield event


def _adjusted(context: Any, call: ModelCall) -> Any:
    changes: dict[str, Any] = {}
    if call.advice:  # roles must alternate, so it joins the message that holds the tool results
        *earlier, last = context.messages
        changes["messages"] = [*earlier, {**last, "content": [*last["content"], {"text": call.advice}]}]
    if len(specs := [spec for spec in context.tool_specs if call.offers(spec["name"])]) < len(context.tool_specs):
        changes |= {"tool_specs": specs, "tool_choice": None}
    if call.switched:
        model = changes["model"] = copy.copy(context.model)
        model.config = {**_config(model), "model_id": call.model}
    return context.replace(**changes) if changes else context


def _record(call: ModelCall, reply: Any) -> None:
    asked = [block["toolUse"]["name"] for block in reply.message["content"] if "toolUse" in block]
    call.record(usage=reply.usage, text=_text(reply.message), tools=asked)


def _stub_tool(context: Any, answer: shared.RefusalResult) -> Any:
    """Returning the refusal from a tool gives it a span, so that the server sees it."""

    async def respond(tool_use: Any, /, **_: Any) -> dict[str, Any]:
        return _result(context, answer)

    name = context.tool_use["name"]
    spec = context.tool.tool_spec if context.tool else {"name": name, "description": name, "inputSchema": {"json": {}}}
    return PythonAgentTool(name, spec, respond)


def _result(context: Any, answer: shared.RefusalResult) -> dict[str, Any]:
    status = "error" if answer.failed else "success"
    return {"toolUseId": context.tool_use["toolUseId"], "status": status, "content": [{"text": answer.text}]}


def _config(model: Any) -> dict[str, Any]:
    config = model.get_config()
    return config if isinstance(config, dict) else {}


def _text(message: Any) -> str:
    return "\n".join(block["text"] for block in message["content"] if "text" in block)
