"""CrewAI. Its hooks see no usage and cannot change a request, so methods are wrapped, and are inert in other runs."""

import copy
import json
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from crewai import Agent, BaseLLM, Crew, Flow
from crewai.agents.cache import CacheHandler
from crewai.hooks import HookAborted
from crewai.tools import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.types.usage_metrics import UsageMetrics
from crewai.utilities.agent_utils import extract_tool_call_info, is_inside_event_loop
from crewai.utilities.string_utils import sanitize_tool_name

from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import Paused, Stopped, Tripped
from tripcoil.guard.patching import intercept
from tripcoil.guard.running import running_call
from tripcoil.guard.tool_call import ToolCall
from tripcoil.integrations import shared

C = TypeVar("C")


@dataclass
class _AgentState:
    adapter: shared.Adapter
    run: shared.Run
    caller: AgentContext
    asked: list[tuple[str, str, Any]] = field(default_factory=list)  # the id, tool and arguments of its latest calls
    messages: list[Any] = field(default_factory=list)  # of its latest request
    failed: object = None  # its latest call, if that has failed since the model last spoke
    pause: Paused | None = None


class _Aborted(HookAborted):
    """The one kind of error that CrewAI neither retries nor shows to the model."""

    def __init__(self, tripped: Tripped) -> None:
        super().__init__(shared.answer_for(tripped).text if isinstance(tripped, Stopped) else str(tripped), "tripcoil")
        self.tripped = tripped


_adapters: dict[int, shared.Adapter] = {}  # by the id of a crew, an agent or a flow, which cannot all be hashed
_current: ContextVar[_AgentState | None] = ContextVar("tripcoil CrewAI agent", default=None)
_usage: ContextVar[list[Any] | None] = ContextVar("tripcoil CrewAI usage", default=None)  # of the running model call


def guarded(crew: C, guard: Guard, *, wait: float | None = None) -> C:
    """`crew = guarded(Crew(...), guard)`. It takes an `Agent` or a `Flow` too, and covers all that runs in it."""
    if not isinstance(crew, Crew | Agent | Flow):
        raise TypeError("guarded takes a Crew, an Agent or a Flow; for a @CrewBase class, give it `.crew()`")
    for kind, names in {Crew: ("kickoff",), Agent: ("kickoff", "execute_task")}.items():
        intercept(kind, "copy", _copy)
        for name in names:
            intercept(kind, name, _work)
    for kind, name in (Crew, "akickoff"), (Agent, "kickoff_async"), (Agent, "aexecute_task"), (Flow, "kickoff_async"):
        intercept(kind, name, _awork)
    return _marked(crew, shared.Adapter(guard, wait))


def _marked(crew: C, adapter: shared.Adapter) -> C:
    _adapters[id(crew)] = adapter
    weakref.finalize(crew, _adapters.pop, id(crew), None)
    return crew


def _copy(method: Any, crew: Any, *args: Any, **options: Any) -> Any:
    copied = method(*args, **options)
    return _marked(copied, _adapters[id(crew)]) if id(crew) in _adapters else copied


def _work(method: Any, owner: Any, *args: Any, **options: Any) -> Any:
    if isinstance(owner, Agent) and method.__name__ == "kickoff" and is_inside_event_loop():
        return method(*args, **options)  # which hands over to `kickoff_async`
    with _working(owner, [*args, *options.values()]):
        return method(*args, **options)


async def _awork(method: Any, owner: Any, *args: Any, **options: Any) -> Any:
    with _working(owner, [*args, *options.values()]):
        return await method(*args, **options)


@contextmanager
def _working(owner: Any, given: list[Any]) -> Iterator[None]:
    """Around a kickoff or an agent's task. With `stream`, a kickoff starts another that does the work."""
    outer, adapter, role = _current.get(), _adapters.get(id(owner)), getattr(owner, "role", None)
    if getattr(owner, "stream", False) or not (adapter or (outer and role)):
        yield
        return
    _intercept_calls()
    work = next((each for each in given if isinstance(each, str) or hasattr(each, "description")), None)
    if outer is None:
        assert adapter
        inputs = next((each for each in given if isinstance(each, dict)), None)
        said = [getattr(each, "description", each) for each in getattr(owner, "tasks", [work]) if each]
        run = adapter.begin(None, role, "\n".join([*said, repr(inputs)]))
    else:
        adapter, run = outer.adapter, outer.run
    state = _AgentState(adapter, run, run.agent(role, getattr(work, "id", None) or object()))
    token = _current.set(state)
    try:
        yield
        with _aborting():
            _raise_pause(state)
            shared.raise_if_stopped(state.caller, list)
    except _Aborted as aborted:
        if not aborted.tripped.messages:
            shared.set_transcript(aborted.tripped, state.messages, lambda text: {"role": "assistant", "content": text})
        if outer is None:
            raise aborted.tripped from None
        if isinstance(aborted.tripped, Paused) and running_call.get():  # a delegation would swallow it
            outer.pause = aborted.tripped
        raise
    finally:
        _current.reset(token)
        if outer is None:
            run.end()


def _intercept_calls() -> None:
    """For each task, since CrewAI imports a provider's class only when it is needed."""
    intercept(BaseLLM, "call", _call_model)
    intercept(BaseLLM, "acall", _acall_model)
    intercept(BaseLLM, "_track_token_usage_internal", _note_usage)
    intercept(BaseTool, "run", _run_tool)
    intercept(CrewStructuredTool, "invoke", _invoke_tool)
    intercept(CrewStructuredTool, "ainvoke", _ainvoke_tool)
    intercept(CacheHandler, "read", _read_cache)


@contextmanager
def _aborting() -> Iterator[None]:
    try:
        yield
    except Tripped as tripped:
        raise _Aborted(tripped) from None


def _raise_pause(state: _AgentState) -> None:
    if state.pause:
        raise state.pause


def _call_model(method: Any, llm: Any, messages: Any, *args: Any, **options: Any) -> Any:
    if (state := _current.get()) is None or _usage.get() is not None:
        return method(messages, *args, **options)
    with _aborting(), (request := _Request(state, llm, messages, options)).call, request.sending() as (llm, messages):
        return request.record(llm.call(messages, *args, **options))


async def _acall_model(method: Any, llm: Any, messages: Any, *args: Any, **options: Any) -> Any:
    if (state := _current.get()) is None or _usage.get() is not None:
        return await method(messages, *args, **options)
    with _aborting():
        async with (request := _Request(state, llm, messages, options)).call:
            with request.sending() as (llm, messages):
                return request.record(await llm.acall(messages, *args, **options))


class _Request:
    """One that no agent makes, as for memory or a guardrail, is charged and capped, and is no step of the agent's."""

    def __init__(self, state: _AgentState, llm: Any, messages: Any, options: dict[str, Any]) -> None:
        _raise_pause(state)
        self._state, self._llm, self._options, self._usage = state, llm, options, list[Any]()
        self._messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        self._is_agents = options.get("from_agent") is not None
        self.call = shared.model_call(state.caller if self._is_agents else state.run.agent("crew"), llm.model, llm)
        state.messages = self._messages if self._is_agents else state.messages

    @contextmanager
    def sending(self) -> Iterator[tuple[Any, list[Any]]]:
        call, llm, options = self.call, self._llm, self._options
        if options.get("tools"):
            kept = [each for each in options["tools"] if call.offers(each.get("function", each).get("name", ""))]
            options["tools"] = kept or None
        if call.last_turn:
            options.pop("response_model", None)
        if call.switched:  # LiteLLM's names begin with the provider
            llm, (provider, slash, _) = copy.copy(llm), ("", "", "") if "/" in call.model else llm.model.rpartition("/")
            llm.model = f"{provider}{slash}{call.model}"
        token = _usage.set(self._usage)
        try:
            yield llm, self._messages + [{"role": "user", "content": call.advice}] * bool(call.advice)
        finally:
            _usage.reset(token)

    def record(self, reply: Any) -> Any:
        text, asked = None, None
        if self._is_agents:
            calls = [*filter(None, map(extract_tool_call_info, reply))] if isinstance(reply, list) else []
            self._state.asked, self._state.failed, text = calls, None, reply if isinstance(reply, str) else None
            asked = None if text and "Action Input:" in text else [name for _, name, _ in calls]
        used = UsageMetrics.from_provider_dict(self._usage[-1]) if self._usage else None
        usage = used and {**used.model_dump(), "cached_tokens": used.cached_prompt_tokens}
        self.call.record(usage=usage, text=text, tools=asked)
        return reply


def _note_usage(method: Any, llm: Any, usage_data: Any) -> Any:
    if (usage := _usage.get()) is not None:
        usage.append(usage_data)
    return method(usage_data)


def _run_tool(method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _call_tool(tool.name, {**kwargs, "args": args} if args else kwargs, partial(method, *args, **kwargs))


def _invoke_tool(method: Any, tool: Any, input: Any, *args: Any, **options: Any) -> Any:
    return _call_tool(tool.name, _decoded(input), partial(method, input, *args, **options))


def _read_cache(method: Any, cache: Any, tool: str, input: str) -> Any:
    """A result from the crew's cache is a call too, or a loop of such calls would go unseen."""
    found = method(tool, input)
    return None if found is None else _call_tool(tool, _decoded(input or "{}"), lambda: found)


def _call_tool(name: str, arguments: object, body: Callable[[], Any]) -> Any:
    if (found := _tool_call(name, arguments)) is None:
        return body()
    state, call = found
    try:
        outcome = shared.call_tool(call, partial(_unwrapping, body), _read)
    except Paused as pause:
        outcome = pause
    return _answer(state, outcome)


async def _ainvoke_tool(method: Any, tool: Any, input: Any, *args: Any, **options: Any) -> Any:
    if (found := _tool_call(tool.name, _decoded(input))) is None:
        return await method(input, *args, **options)
    state, call = found
    try:
        outcome = await shared.acall_tool(call, partial(method, input, *args, **options), _read)
    except Paused as pause:
        outcome = pause
    return _answer(state, outcome)


def _tool_call(name: str, arguments: object) -> tuple[_AgentState, ToolCall] | None:
    """None outside a guarded run, and for what a tool's own code calls."""
    state, outer, name = _current.get(), running_call.get(), sanitize_tool_name(name)
    if state is None or (outer and outer.caller is state.caller):
        return None
    ids = (id for id, tool, given in state.asked if (tool, _decoded(given)) == (name, arguments))
    call = state.adapter.tool_call(state.caller, name, arguments, next(ids, None))
    # For a model that writes its calls as text, CrewAI itself tries a failing tool up to six times.
    call.nested, state.failed = not state.asked and state.failed == (name, arguments), (name, arguments)
    return state, call


def _unwrapping(body: Callable[[], Any]) -> Any:
    try:
        return body()
    except _Aborted as aborted:  # of a crew that the tool ran
        raise aborted.tripped from None


def _answer(state: _AgentState, outcome: Any) -> Any:
    state.failed = None
    if isinstance(outcome, Paused):  # CrewAI swallows what a tool raises, so the next model call raises it
        state.pause, outcome = outcome, shared.RefusalResult(str(outcome))
    if not isinstance(outcome, shared.RefusalResult):
        return outcome
    return ToolFailure(message=outcome.text) if outcome.failed else outcome.text


def _read(result: Any) -> tuple[object, str | None]:
    return (None, result.as_agent_message()) if isinstance(result, ToolFailure) else (result, None)


def _decoded(arguments: Any) -> Any:
    with suppress(ValueError, TypeError):
        return json.loads(arguments)
    return arguments
