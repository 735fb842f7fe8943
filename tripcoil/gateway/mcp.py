"""Stands between an MCP client and its server. A Guard decides on each `tools/call`, and all else is passed on."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from tripcoil.detectors.bounded import put
from tripcoil.detectors.decisions.outcomes import mcp_error
from tripcoil.detectors.session_key import MAX_NAME
from tripcoil.guard import sansio
from tripcoil.guard.admission import admit_tool_call
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import ToolTimeout, Tripped
from tripcoil.guard.running import awithin
from tripcoil.guard.tool_call import FallbackResult, ToolCall
from tripcoil.integrations import shared

Json = dict[str, Any]
Send = Callable[[Json], Awaitable[None]]
RequestId = int | str

CANCELLED = "notifications/cancelled"
INVALID_PARAMS, CONNECTION_CLOSED, NEEDS_A_BROWSER = -32602, -32000, -32042
_MAX_TOOLS = _MAX_ABANDONED = 10_000
_MAX_ASKING = 64


class McpRelay:
    """One connection is one session. MCP shows no prompts, so a turn ends after `turn_gap` seconds with no call."""

    def __init__(
        self, guard: Guard, session: str, labels: Mapping[str, str], wait: float | None, turn_gap: float
    ) -> None:
        self._adapter, self._turn_gap = shared.Adapter(guard, wait), turn_gap
        self._begin = partial(self._adapter.begin, session, "", None, labels)
        self._caller: AgentContext | None = None
        self._turn_timer: asyncio.TimerHandle | None = None
        self.tools: dict[str, Json] = {}  # as the server listed them
        self.methods: dict[RequestId, str] = {}  # of the client's requests that are not answered yet
        self._calls: dict[RequestId, asyncio.Task[None]] = {}
        self._replies: dict[RequestId, asyncio.Future[Json]] = {}  # to the calls that the server has been sent
        self._asking: dict[bytes, ToolCall] = {}  # writes whose server has a question, and that the client will resend
        self._abandoned: dict[RequestId, None] = {}  # calls that timed out, and so already have an answer

    def connect(self, to_client: Send, to_server: Send) -> None:
        self._to_client, self._to_server = to_client, to_server

    async def from_client(self, message: Json) -> None:
        method, id, params = message.get("method"), message.get("id"), message.get("params") or {}
        if method and id is not None:
            self.methods[id] = method
        if method == "tools/call":
            if id is not None:  # without one it is no request, and must not get past the Guard
                self._calls[id] = asyncio.create_task(self._answer(message))
                await asyncio.sleep(0)  # a call that need not wait is sent before the client's next message
            return
        if method == CANCELLED and isinstance(id := params.get("requestId"), int | str):
            self.methods.pop(id, None)
            if call := self._calls.get(id):
                call.cancel()
        await self._to_server(message)

    async def from_server(self, message: Json) -> None:
        if "method" in message or (id := message.get("id")) is None:
            await self._to_client(message)
        elif (reply := self._replies.get(id)) and not reply.done():
            reply.set_result(message)
        elif id in self._abandoned and id not in self.methods:
            del self._abandoned[id]
        else:
            if self.methods.pop(id, None) == "tools/list" and isinstance(tools := _result(message).get("tools"), list):
                for tool in tools:
                    if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                        put(self.tools, tool["name"], tool, _MAX_TOOLS)
            await self._to_client(message)

    async def close(self, why: str) -> None:
        """Every open request gets an error. A write that was under way has an unknown outcome."""
        await asyncio.sleep(0)  # a call whose reply has come takes it
        for call in (calls := list(self._calls.values())):
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        self._end_turn()
        for id in list(self.methods):
            await self._to_client({"jsonrpc": "2.0", "id": id, **_error(CONNECTION_CLOSED, why)})

    def _caller_now(self) -> AgentContext:
        if self._turn_timer:
            self._turn_timer.cancel()
        self._caller = self._caller or self._begin().caller
        return self._caller

    def _end_turn(self) -> None:
        if self._caller and not self._calls:
            while self._asking:
                self._asking.popitem()[1].withdraw()
            self._caller.end()
            self._caller = None

    async def _answer(self, request: Json) -> None:
        id = request["id"]
        try:
            reply = await self._guarded(request, self._caller_now())
        finally:
            self._calls.pop(id, None)
            if not self._calls:
                self._turn_timer = asyncio.get_running_loop().call_later(self._turn_gap, self._end_turn)
        self.methods.pop(id, None)
        await self._to_client({"jsonrpc": "2.0", "id": id, **reply})

    async def _guarded(self, request: Json, caller: AgentContext) -> Json:
        params = request.get("params") or {}
        if not isinstance(name := params.get("name"), str) or not name:
            return _error(INVALID_PARAMS, "tools/call needs the name of a tool")
        tool, arguments = self.tools.get(name, {}), params.get("arguments") or {}
        key = msgspec.json.encode((name, arguments), order="sorted")
        try:
            # An approval is good for one call, so all the rounds of a write are one.
            call = self._asking.pop(key, None) or await self._admitted(caller, name, arguments, params.get("_meta"))
            if call.fallback_result:
                return _in_place_of_a_call(call.fallback_result, tool)
            reply = await self._ask_server(request, call)
        except ToolTimeout as error:
            put(self._abandoned, request["id"], None, _MAX_ABANDONED)
            cancel = {"requestId": request["id"], "reason": str(error)}
            await self._to_server({"jsonrpc": "2.0", "method": CANCELLED, "params": cancel})
            return _refusal(str(error), params)
        except Tripped as refusal:
            approval = refusal.command.approval
            return _refusal(f"{refusal} The approval's id is {approval}." if approval else str(refusal), params)
        if not _asks_for_input(reply):
            await sansio.arun(call.finish(*_read(call, reply)))
        elif not (call.is_claimed and len(self._asking) < _MAX_ASKING and self._asking.setdefault(key, call) is call):
            call.withdraw()
        content = _result(reply).get("content")
        if isinstance(content, list) and (advice := shared.advice_for(caller)):
            return {"result": {**reply["result"], "content": [*content, _text(advice)]}}
        return reply

    async def _admitted(self, caller: AgentContext, name: str, arguments: object, meta: object) -> ToolCall:
        call_id = meta.get("claudecode/toolUseId") if isinstance(meta, dict) else None  # as its logs name the call
        hints = hints if isinstance(hints := self.tools.get(name, {}).get("annotations"), dict) else None
        call = self._adapter.tool_call(caller, name, arguments, str(call_id or "")[:MAX_NAME], hints)
        await sansio.arun(admit_tool_call(call))
        return call

    async def _ask_server(self, request: Json, call: ToolCall) -> Json:
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._replies[request["id"]] = reply
        try:
            await self._to_server(request)
            await (awithin(call.timeout, call.tool.name, lambda: reply) if call.timeout else reply)
            return reply.result()
        except BaseException as error:
            await sansio.arun(call.finish(None, error))
            raise
        finally:
            self._replies.pop(request["id"], None)


def _asks_for_input(reply: Json) -> bool:
    """The tool has not run: its server wants something from the person first."""
    return _result(reply).get("resultType") == "input_required" or reply.get("error", {}).get("code") == NEEDS_A_BROWSER


def _read(call: ToolCall, reply: Json) -> tuple[object, str | None]:
    """A result that may answer a later call is kept whole. Otherwise it is read as a model reads it."""
    if "error" in reply:
        return None, msgspec.json.encode(reply["error"]).decode()
    result = _ServerResult({key: value for key, value in reply["result"].items() if key != "_meta"})
    if (error := mcp_error(result)) is not None:
        return None, error
    if call.write or call.resolved.rules.tool.fallback:
        return result, None
    match result.get("content"):
        case [{"type": "text", "text": str(text)}]:
            return text, None
    return result, None


class _ServerResult(dict[str, Any]):
    """Tells a stored result from one that the policy gives."""


def _in_place_of_a_call(fallback: FallbackResult, tool: Json) -> Json:
    note, value = fallback.note, fallback.value
    if not isinstance(value, _ServerResult):  # a client rejects a success that does not fit the tool's schema
        return {"result": _text_result(f"{note} {shared.as_text(value)}", failed="outputSchema" in tool)}
    content = value.get("content")
    return {"result": {**value, "content": [_text(note), *content]} if isinstance(content, list) else dict(value)}


def _refusal(text: str, params: Json) -> Json:
    """It is the tool's error, which the model reads. A client that asked for a task can take no tool result."""
    return _error(INVALID_PARAMS, text) if "task" in params else {"result": _text_result(text, failed=True)}


def _text_result(text: str, failed: bool) -> Json:
    return {"content": [_text(text)], "isError": failed, "resultType": "complete"}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _error(code: int, message: str) -> Json:
    return {"error": {"code": code, "message": message}}


def _result(reply: Json) -> Json:
    return reply.get("result") or {}
