"""The Claude Agent SDK. Claude Code makes the calls, so hooks decide on them, and its messages show what they cost."""

import dataclasses
import json
import os
from collections.abc import AsyncIterator
from contextvars import copy_context
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher
from claude_agent_sdk._internal.query import Query

from tripcoil.detectors.bounded import put
from tripcoil.guard import sansio, tracing
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import NotCommitted, Paused, Tripped
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.patching import intercept
from tripcoil.guard.tool_call import ToolCall
from tripcoil.hook.agents import ClaudeCodeFormat
from tripcoil.integrations import shared

Json = dict[str, Any]
_FORMAT = ClaudeCodeFormat()
_EVENTS = "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch"
_FINAL_TOOL = "StructuredOutput"  # carries the answer, and is no call
_HOOK_TIMEOUT = 120.0  # seconds, besides `wait`
_CHARACTERS_PER_TOKEN = 4
_MAX_REMEMBERED = 1024


def guarded(options: Any, guard: Guard, *, wait: float | None = None) -> Any:
    """`options = guarded(ClaudeAgentOptions(...), guard)`, for `query` or a `ClaudeSDKClient`."""
    intercept(Query, "start", _start)
    options = options or ClaudeAgentOptions()
    ours = HookMatcher(hooks=[_Setup(shared.Adapter(guard, wait), options)], timeout=_HOOK_TIMEOUT + (wait or 0))
    theirs = options.hooks or {}
    hooks = {**theirs, **{event: [*theirs.get(event, ()), ours] for event in _EVENTS}}
    return dataclasses.replace(options, hooks=hooks, include_partial_messages=True)  # only those have the whole usage


@dataclasses.dataclass(eq=False)
class _Setup:
    """Holds a hook's place in the options, which several connections may share."""

    adapter: shared.Adapter
    options: Any


def _start(method: Any, query: Any) -> Any:
    connection = None
    for matcher in (matcher for matchers in query.hooks.values() for matcher in matchers):
        if matcher["hooks"] and isinstance(setup := matcher["hooks"][0], _Setup):
            connection = connection or _Connection(setup, query)
            matcher["hooks"] = [connection.hook]
    return method()


class _Check(ModelCall):
    """Whether Claude Code may make its next request. Its tools cannot be taken away, so it gets no last turn."""

    def _has_last_turn(self, commands: object) -> bool:
        return False

    def _reserve(self) -> None:
        pass


class _Transport(shared.Proxy):
    """Sees messages in their order with the hooks, however slowly the program reads them."""

    def __init__(self, real: Any, connection: "_Connection") -> None:
        super().__init__(real)
        vars(self)["connection"] = connection

    async def write(self, data: str) -> None:
        if '"user"' in data and json.loads(data).get("type") == "user":
            self.connection.context = copy_context()
        await self.real.write(data)

    async def read_messages(self) -> AsyncIterator[Json]:
        try:
            async for message in self.real.read_messages():
                if self.connection.hear(message):
                    yield message
        finally:
            self.connection.end_turn()


class _Connection:
    def __init__(self, setup: _Setup, query: Any) -> None:
        self._adapter, self._options = setup.adapter, setup.options
        self.context = copy_context()  # of the code that sent the latest prompt, which may name the session
        self._run: shared.Run | None = None
        self._agents: dict[str, tuple[str, str]] = {}  # each sub-agent's type and id, by the call that started it
        self._replies: dict[str | None, Json] = {}  # not yet recorded, likewise
        self._recorded: dict[str, None] = {}  # their ids
        self._calls: dict[str, ToolCall | None] = {}  # by id, until their batch is over; None once recorded
        self._ending: Tripped | None = None
        receive = query.receive_messages

        async def receive_messages() -> AsyncIterator[Json]:
            async for message in receive():
                if ending := message.get("tripcoil"):
                    raise ending
                yield message

        query.transport, query.receive_messages = _Transport(query.transport, self), receive_messages

    async def hook(self, event: Json, *_: object) -> Json:
        kind = event["hook_event_name"]
        if kind == "UserPromptSubmit" and not event.get("agent_id"):
            self._begin(event["session_id"], event.get("prompt"))
        caller = self._caller(event["session_id"], event.get("agent_type"), event.get("agent_id"))
        try:
            if kind == "PreToolUse":
                return await self._before(event, caller)
            if kind in ("PostToolUse", "PostToolUseFailure"):
                return await self._after(event)
            self._record_replies(caller)
            for each in event.get("tool_calls", ()):
                await self._never_ran(each, caller)
            advice = (await _Check(caller, self._options.model or "", 0, 0, None, "").__aenter__()).advice
            return _FORMAT.advise(event, advice) if advice else {}
        except Tripped as tripped:
            if isinstance(tripped, Paused) or not event.get("agent_id"):  # a stopped sub-agent's parent goes on
                self._ending = tripped
            refusal = _FORMAT.refuse(event, str(tripped)) if kind == "PreToolUse" else {}
            return refusal | _FORMAT.end(event, str(tripped))

    def hear(self, message: Json) -> bool:
        """Whether the program is to get the message."""
        parent = message.get("parent_tool_use_id")
        match message:
            case {"type": "system", "subtype": "task_started", "task_id": id, "tool_use_id": call_id}:
                put(self._agents, call_id, (message.get("subagent_type") or "agent", id), _MAX_REMEMBERED)
            case {"type": "stream_event", "event": {"type": "message_start", "message": reply}}:
                self._reply(message, reply)
            case {"type": "stream_event", "event": {"type": "message_delta", "usage": usage}} if (
                parent in self._replies
            ):
                self._replies[parent]["usage"] |= {key: count for key, count in usage.items() if count}
            case {"type": "stream_event", "event": {"type": "message_stop"}}:
                self._record(parent)
            case {"type": "assistant", "message": reply} if reply.get("model") != "<synthetic>":
                self._reply(message, reply)["content"] += reply.get("content") or []
            case {"type": "result"}:
                self.end_turn()
                if self._ending:
                    message["tripcoil"], self._ending = self._ending, None
        return message.get("type") != "stream_event" or bool(self._options.include_partial_messages)

    def end_turn(self) -> None:
        """A sub-agent in the background goes on, so only the main agent's open calls were cut short."""
        for parent in list(self._replies):
            self._record(parent)
        if self._run:
            for id, call in list(self._calls.items()):
                if call and call.caller is self._run.agent("main"):
                    del self._calls[id]
                    sansio.run(call.finish(None, GeneratorExit()))
            self._run.end()

    def _begin(self, session: str, prompt: str | None) -> shared.Run:
        resource = tracing.resource_in({**os.environ, **self._options.env})  # as on Claude Code's own telemetry
        self._run = self.context.copy().run(self._adapter.begin, session, "main", prompt, resource)
        return self._run

    def _caller(self, session: str, kind: str | None, id: str | None) -> AgentContext:
        run = self._run or self._begin(session, None)
        return run.agent(f"{kind or 'agent'}-{id}") if id else run.agent("main")

    async def _before(self, event: Json, caller: AgentContext) -> Json:
        if event["tool_name"] == _FINAL_TOOL:
            return {}
        id = event["tool_use_id"]
        self._calls[id] = None
        call = self._adapter.tool_call(caller, event["tool_name"], event.get("tool_input"), id)
        if refusal := await sansio.arun(shared.admit(call)):
            return _FORMAT.refuse(event, refusal.text)
        self._calls[id] = call
        return {}

    async def _after(self, event: Json) -> Json:
        if call := self._calls.get(event["tool_use_id"]):
            self._calls[call.call_id], outcome = None, _FORMAT.outcome(event)
            error = GeneratorExit() if event.get("is_interrupt") else outcome.get("error")
            await sansio.arun(call.finish(outcome.get("result"), "" if error is True else error))
        return {}

    async def _never_ran(self, asked: Json, caller: AgentContext) -> None:
        """A call that was denied permission has no event after it, and one that was invalid has none at all."""
        id, said = asked["tool_use_id"], str(asked.get("tool_response"))
        if id not in self._calls and said.startswith("<tool_use_error>"):
            self._calls[id] = self._adapter.tool_call(caller, asked["tool_name"], asked.get("tool_input"), id)
        if call := self._calls.pop(id, None):
            await sansio.arun(call.finish(None, NotCommitted(said)))

    def _reply(self, message: Json, reply: Json) -> Json:
        """A reply comes as one message for each of its blocks."""
        parent, id = message.get("parent_tool_use_id"), reply.get("id")
        if id in self._recorded:
            return {"content": []}
        if parent in self._replies and self._replies[parent]["id"] != id:
            self._record(parent)
        caller = self._caller(message.get("session_id", ""), *self._agents.get(parent or "", (None, parent)))
        first = {"id": id, "model": reply.get("model") or "", "usage": dict(reply.get("usage") or {}), "caller": caller}
        return self._replies.setdefault(parent, first | {"content": []})

    def _record_replies(self, caller: AgentContext) -> None:
        for parent in [parent for parent, reply in self._replies.items() if reply["caller"] is caller]:
            self._record(parent)

    def _record(self, parent: str | None) -> None:
        if (reply := self._replies.pop(parent, None)) is None:
            return
        put(self._recorded, reply["id"], None, _MAX_REMEMBERED)
        blocks, usage = reply["content"], reply["usage"]
        if parent:  # a sub-agent's messages have only the count from before it spoke
            written = sum(len(str(each.get("text") or each.get("thinking") or each.get("input"))) for each in blocks)
            usage["output_tokens"] = max(usage.get("output_tokens") or 0, written // _CHARACTERS_PER_TOKEN)
        call = shared.model_call(reply["caller"], reply["model"])
        call.record(
            usage=usage,
            text="\n".join(each["text"] for each in blocks if each.get("type") == "text"),
            tools=[each["name"] for each in blocks if each.get("type") == "tool_use" and each["name"] != _FINAL_TOOL],
            response_id=reply["id"],
        )
        call.__exit__(None, None, None)
