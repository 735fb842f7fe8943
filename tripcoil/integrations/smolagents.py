"""Hugging Face's smolagents. It has no hook before a call, so the agent's own methods are wrapped."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from smolagents import ChatMessage, FinalAnswerStep, MessageRole
from smolagents.local_python_executor import LocalPythonExecutor
from smolagents.models import agglomerate_stream_deltas
from smolagents.utils import AgentError, parse_code_blobs, parse_json_blob

from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import NotCommitted, Paused, Stopped, Tripped
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.tool_call import ToolCall
from tripcoil.integrations import shared

A = TypeVar("A")
_FINAL_TOOL = "final_answer"  # carries the answer, and is no call
_END_OF_PLAN = "<end_plan>"  # the stop sequence of a planning step


def guarded(agent: A, guard: Guard, *, wait: float | None = None) -> A:
    """`agent = guarded(CodeAgent(...), guard)`. It covers the managed agents too."""
    _GuardedAgent.of(agent).adapter = shared.Adapter(guard, wait)
    return agent


class _GuardedAgent:
    adapter: shared.Adapter
    caller: AgentContext  # in its latest run

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._ending: Tripped | None = None  # raised after the step, since smolagents swallows most errors in one
        self._asked: list[Any] = []
        agent._run_stream = self._run
        if hasattr(agent, "execute_tool_call"):
            agent.execute_tool_call = self._execute

    @classmethod
    def of(cls, agent: Any) -> "_GuardedAgent":
        if "_tripcoil" not in vars(agent):
            agent._tripcoil = cls(agent)
        found: _GuardedAgent = agent._tripcoil
        return found

    def _run(self, task: str, *args: Any, **options: Any) -> Iterator[Any]:
        agent = self._agent
        run = self.adapter.begin(None, agent.name, task)
        self.caller, self._ending = run.agent(agent.name), None
        if type(agent.model) is not _Model or agent.model.owner is not self:
            agent.model = _Model(agent.model.real if type(agent.model) is _Model else agent.model, self)
        for managed in agent.managed_agents.values():
            self.of(managed).adapter = self.adapter
        if isinstance(getattr(agent, "python_executor", None), LocalPythonExecutor):
            tools = {**agent.tools, **agent.managed_agents}
            agent.python_executor.send_tools(
                {name: each if name == _FINAL_TOOL else self._for_code(name, each) for name, each in tools.items()}
            )
        return self._steps(run, type(agent)._run_stream(agent, task, *args, **options))

    def _steps(self, run: shared.Run, steps: Any) -> Iterator[Any]:
        try:
            for step in steps:
                if isinstance(step, FinalAnswerStep):
                    self._raise_ending()
                    shared.raise_if_stopped(self.caller, self._agent.write_memory_to_messages)
                yield step
        except AgentError:
            self._raise_ending()
            raise
        finally:
            run.end()

    def _raise_ending(self) -> None:
        if ending := self._ending:
            shared.set_transcript(ending, self._agent.write_memory_to_messages(), partial(_message, "assistant"))
            raise ending from None

    def _execute(self, name: str, arguments: Any) -> Any:
        execute = partial(type(self._agent).execute_tool_call, self._agent, name, arguments)
        if name == _FINAL_TOOL:
            return execute()
        asked = next(
            (each for each in self._asked if (each.function.name, each.function.arguments) == (name, arguments)), None
        )
        call = self.adapter.tool_call(self.caller, name, arguments, asked and asked.id)

        def body() -> Any:
            try:
                return execute()
            except AgentError as error:
                if isinstance(tripped := error.__cause__, Tripped):  # of a managed agent
                    raise tripped from None
                did_run = type(error).__name__ != "AgentToolCallError" and error.__cause__
                call.raised = call.raised or did_run or NotCommitted(error)
                raise

        outcome = self._call(call, body)
        return outcome.text if isinstance(outcome, shared.RefusalResult) else outcome

    def _for_code(self, name: str, tool: Any) -> Callable[..., Any]:
        """Code would take a refusal's text for data, so there a refusal is raised."""

        def function(*args: Any, **kwargs: Any) -> Any:
            is_one_dict = len(args) == 1 and isinstance(args[0], Mapping) and args[0].keys() <= tool.inputs.keys()
            names = [*tool.inputs, *map(str, range(len(args)))]
            given = {**(args[0] if is_one_dict else dict(zip(names, args, strict=False))), **kwargs}
            outcome = self._call(
                call := self.adapter.tool_call(self.caller, name, given, None), partial(tool, *args, **kwargs)
            )
            if not isinstance(outcome, shared.RefusalResult):
                return outcome
            if call.fallback_result:
                return call.fallback_result.value
            raise RuntimeError(outcome.text)

        return function

    def _call(self, call: ToolCall, body: Callable[[], Any]) -> Any:
        try:
            return shared.call_tool(call, body)
        except Paused as pause:
            self._ending = pause
            return shared.RefusalResult(str(pause))

    @contextmanager
    def asking(self, model: Any, messages: list[Any], options: dict[str, Any]) -> Iterator[tuple[Any, Any, ModelCall]]:
        """The model and the messages to send. It takes tools out of `options`."""
        self._raise_ending()
        try:
            with shared.model_call(self.caller, model.model_id or "", model) as call:
                if offered := options.get("tools_to_call_from"):
                    options["tools_to_call_from"] = [each for each in offered if call.offers(each.name)] or None
                if call.last_turn:
                    options.pop("response_format", None)
                if call.switched:
                    model = copy.copy(model)
                    model.model_id = call.model
                yield model, [*messages, _message("user", call.advice)] if call.advice else messages, call
        except (Stopped, Paused) as ending:
            self._ending = ending
            raise

    def record(self, call: ModelCall, reply: Any, options: dict[str, Any]) -> None:
        self._asked = reply.tool_calls or []
        asked = [each.function.name for each in self._asked]
        text = reply.content if isinstance(reply.content, str) else None
        is_plan = _END_OF_PLAN in (options.get("stop_sequences") or ())
        is_known = asked or (text and not is_plan and self._is_only_prose(text))  # else the calls are in its text
        call.record(
            usage=getattr(reply.raw, "usage", None) or reply.token_usage,  # only the first shows the cache
            model=getattr(reply.raw, "model", None),
            text=text,
            tools=[name for name in asked if name != _FINAL_TOOL] if is_known else None,
            response_id=getattr(reply.raw, "id", None),
        )

    def _is_only_prose(self, text: str) -> bool:
        """Whether smolagents will find nothing to run in it, and ask again."""
        with suppress(ValueError):
            parse_json_blob(text)
            return False
        if tags := getattr(self._agent, "code_block_tags", None):
            with suppress(ValueError):
                parse_code_blobs(text + tags[1], tags)  # the closing tag is a stop sequence, so it may be missing
                return False
        return True


class _Model(shared.Proxy):
    def __init__(self, real: Any, owner: _GuardedAgent) -> None:
        super().__init__(real)
        vars(self)["owner"] = owner

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.real(*args, **options)

    def generate(self, messages: list[Any], **options: Any) -> Any:
        with self.owner.asking(self.real, messages, options) as (model, sent, call):
            self.owner.record(call, reply := model.generate(sent, **options), options)
        return reply

    def generate_stream(self, messages: list[Any], **options: Any) -> Iterator[Any]:
        deltas = []
        with (
            self.owner.asking(self.real, messages, options) as (model, sent, call),
            closing(model.generate_stream(sent, **options)) as stream,
        ):
            for delta in stream:
                deltas.append(delta)
                yield delta
            self.owner.record(call, agglomerate_stream_deltas(deltas), options)


def _message(role: str, text: str) -> Any:
    return ChatMessage(role=MessageRole(role), content=[{"type": "text", "text": text}])
