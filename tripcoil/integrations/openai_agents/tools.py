"""Guards an agent's function tools, and those of every agent that it can hand over to or call."""

import copy
import inspect
from typing import Any
from weakref import WeakKeyDictionary

from agents import Agent, FunctionTool

from tripcoil.detectors.bounded import put
from tripcoil.detectors.decisions.outcomes import mcp_error
from tripcoil.detectors.repeats import TOP_RISK
from tripcoil.guard import sansio
from tripcoil.guard.errors import Paused, Stopped, ToolTimeout, Tripped
from tripcoil.guard.local_session import MAX_SESSIONS
from tripcoil.guard.running import arun, running_call
from tripcoil.guard.tool_call import ToolCall
from tripcoil.integrations import shared
from tripcoil.integrations.openai_agents.models import wrap_model
from tripcoil.integrations.openai_agents.state import RunState, current, decoded, pauses

_mcp_errors: WeakKeyDictionary[ToolCall, str | None] = WeakKeyDictionary()


class _AllTools:
    """Takes the place of an agent's `get_all_tools`, which the SDK calls before each model call."""

    def __init__(self, agent: Any) -> None:
        self.agent = agent

    async def __call__(self, run_context: Any) -> list[Any]:
        agent = self.agent
        tools: list[Any] = await type(agent).get_all_tools(agent, run_context)
        if (state := current.get()) is None:
            return tools
        state.agent = agent.name
        wrap_model(agent.model)
        for handoff in agent.handoffs:
            wrap_agent(target() if (target := getattr(handoff, "_agent_ref", None)) else handoff)
        return [_GuardedTool(tool, state).tool if isinstance(tool, FunctionTool) else tool for tool in tools]


def wrap_agent(agent: Any) -> None:
    if isinstance(agent, Agent) and getattr(agent.get_all_tools, "agent", None) is not agent:
        agent.get_all_tools = _AllTools(agent)


class _GuardedTool:
    def __init__(self, original: Any, state: RunState) -> None:
        self.tool = tool = copy.copy(original)
        self._inner, self._own_approval, self._agent = tool.on_invoke_tool, tool.needs_approval, state.agent
        self._child = getattr(tool, "_agent_instance", None)
        wrap_agent(self._child)
        _watch_errors(self._inner)
        _watch_mcp_errors(self._inner)
        tool.on_invoke_tool = self._invoke
        call = self._call(state, {}, "")
        rules = call.caller.rules
        if (
            rules.service_of(tool.name)
            or rules.tool(tool.name).approval == "required"
            or call.resolved.risk == TOP_RISK
        ):
            tool.needs_approval = self._needs_approval

    async def _needs_approval(self, context: Any, arguments: dict[str, Any], call_id: str) -> bool:
        """The SDK's only interrupt comes before the call, so a tool that can be paused is admitted here."""
        own = self._own_approval(context, arguments, call_id) if callable(self._own_approval) else self._own_approval
        if await own if inspect.isawaitable(own) else own:
            return True
        if (state := current.get()) and call_id not in state.admitted:
            call = self._call(state, arguments, call_id)
            try:
                state.admitted[call_id] = call, await sansio.arun(shared.admit(call))
            except Paused as pause:
                with call.caller.engine.lock:
                    put(pauses, call_id, pause.with_traceback(None), MAX_SESSIONS)
                return True
        return False

    async def _invoke(self, context: Any, arguments: str) -> Any:
        if (state := current.get()) is None:
            return await self._inner(context, arguments)
        admitted = state.admitted.pop(context.tool_call_id, None)
        call = admitted[0] if admitted else self._call(state, decoded(arguments), context.tool_call_id)
        try:
            if answer := admitted[1] if admitted else await sansio.arun(shared.admit(call)):
                return answer.text
            result = await arun(
                call, lambda: self._run(state, context, arguments), lambda value: (value, _mcp_errors.get(call))
            )
        except Paused as pause:
            return str(pause)
        except (Tripped, ToolTimeout) as error:
            return shared.answer_for(error).text
        return shared.answer_for(call.raised).text if isinstance(call.raised, Stopped) else result

    async def _run(self, state: RunState, context: Any, arguments: str) -> Any:
        """A run that the tool starts is a sub-agent's."""
        name = self._child.name if self._child else ""
        token = current.set(RunState(state.adapter, state.adapter.begin(None, name, None), name))
        try:
            return await self._inner(context, arguments)
        finally:
            current.reset(token)

    def _call(self, state: RunState, arguments: object, call_id: str) -> ToolCall:
        hints = getattr(self.tool, "mcp_annotations", None)
        return state.adapter.tool_call(state.run.agent(self._agent), self.tool.name, arguments, call_id, hints)


def _watch_mcp_errors(invoker: Any) -> None:
    """The SDK passes an MCP tool's error on as if it were its result."""
    invoke = getattr(invoker, "_invoke_tool_impl", None)
    if invoke is None or invoke.__module__ != "agents.mcp.util":
        return
    server = inspect.getclosurevars(invoke).nonlocals["server"]
    call_tool = server.call_tool

    async def watched(*arguments: Any, **options: Any) -> Any:
        result = await call_tool(*arguments, **options)
        if call := running_call.get():
            _mcp_errors[call] = mcp_error(result)
        return result

    if getattr(call_tool, "__code__", None) is not watched.__code__:
        server.call_tool = watched


def _watch_errors(invoker: Any) -> None:
    """The SDK turns a tool's exception into one fixed sentence, which cannot tell a timeout from a wrong argument."""
    if handled := getattr(invoker, "_on_handled_error", None):

        def note(tool: Any, error: Exception, *rest: Any) -> None:
            if call := running_call.get():
                call.raised = error
            handled(tool, error, *rest)

        invoker._on_handled_error = note
