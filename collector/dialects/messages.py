"""One reader for the message formats of the conventions, the providers and the frameworks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from tripcoil.collector.dialects.values import decoded, dig, first, first_name, name, structure, text

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool", "toolResult": "tool"}
_ROLES |= {"HumanMessage": "user", "SystemMessage": "system", "ToolMessage": "tool"}
_ROLES |= {"AIMessage": "assistant", "AIMessageChunk": "assistant"}
_CALLS = {"tool_call", "tool-call", "toolCall", "tool_use", "function_call", "custom_tool_call"}
_RESULTS = {"tool_call_response", "tool-result", "tool_result", "function_call_output", "custom_tool_call_output"}
_RESULTS |= {"function_call_result"}
_CALL_KEYS = ("toolUse", "function_call", "functionCall", "tool_call")
_RESULT_KEYS = ("toolResult", "function_response", "functionResponse", "tool_call_result")
_CALLS |= {"ToolCall", "ToolCallPart"}  # these are the names of classes, in a `repr`
_RESULTS |= {"ToolCallResult"}
_TEXTS = {"text", "input_text", "output_text", "TextContent", "TextPart"}
_CALL_ID = ("call_id", "callId", "tool_call_id", "toolCallId", "toolUseId", "tool_use_id", "id")


class _ModelRequest(Struct, gc=False):
    messages: list[msgspec.Raw] = []


_split = msgspec.json.Decoder(list[msgspec.Raw] | _ModelRequest).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode = msgspec.json.Decoder().decode


class ToolRequest(Struct, gc=False):
    id: str
    name: str
    arguments: Any


class ToolResult(Struct, gc=False):
    id: str
    value: Any
    failed: bool = False


class Message(Struct, gc=False):
    role: str = ""
    text: str = ""
    requests: list[ToolRequest] = []
    results: list[ToolResult] = []
    reasoning: str = ""


class Transcript:
    """Messages that are read only when asked for, since every model call repeats all that came before."""

    __slots__ = ("_items", "_read", "last")

    def __init__(self, items: Sequence[Any], read: Callable[[Any], Message]) -> None:
        self._items = items
        self._read = read
        self.last = read(items[-1]) if items else Message()

    def __iter__(self) -> Iterator[Message]:
        yield from map(self._read, self._items[:-1])
        if self._items:
            yield self.last

    def __reversed__(self) -> Iterator[Message]:
        yield self.last
        yield from map(self._read, self._items[-2::-1])


def transcript(value: Any) -> Transcript | None:
    """The messages of a list, or of a request that holds one."""
    if type(value) is str and (items := _unparsed_messages(value)):
        return Transcript(items, _raw_message)
    value = decoded(value)
    if type(value) is dict:
        value = first(value.get, ("messages", "contents", "input"))
        value = [{"role": "user", "content": value}] if type(value) is str else value
    if type(dig(value, 0)) is list:  # LangChain sends a batch of one
        value = value[0]
    return Transcript(value, message) if type(value) is list else None


def message(item: Any) -> Message:
    if type(item) is not dict and type(item := structure(item)) is not dict:
        return Message()
    if type(inner := item.get("kwargs") or item.get("data")) is dict:  # LangChain's two envelopes
        item = {"type": dig(item, "id", -1), **inner}
    role = name(item.get("role") or item.get("type"))
    found = Message(_ROLES.get(role, role), reasoning=_thought(item.get("reasoning_content")))
    content = item.get("parts") or item.get("content")
    if role in _CALLS or role in _RESULTS:  # the Responses API lists these beside the messages
        found.role = "assistant" if role in _CALLS else "tool"
        _add_part(found, item)
    elif found.role == "tool" and (call_id := first(item.get, _CALL_ID)) and "parts" not in item:
        found.results.append(ToolResult(name(call_id), content, _has_failed(item)))
    elif type(content) is str:
        found.text = content
    elif type(content) is list:
        for part in content:
            _add_part(found, part)
        if found.role == "tool" and not found.results and (call_id := first(item.get, _CALL_ID)):  # as text parts
            found.results, found.text = [ToolResult(name(call_id), found.text, _has_failed(item))], ""
    if type(requests := item.get("tool_calls") or item.get("toolCalls")) is list and not found.requests:
        found.requests = [_request(request) for request in requests if type(request) is dict]
    return found


def answer(value: Any) -> Message | None:
    """What the model said, from a response body or a list of output messages."""
    value = structure(value)
    if type(value) is str:
        return Message("assistant", value) if value[:1] not in ("{", "[") else None
    if dig(value, 0, "choices"):
        value = value[0]
    if type(value) is dict:
        value = (
            dig(value, "choices", 0, "message")
            or dig(value, "generations", 0, 0, "message")
            or dig(value, "candidates", 0, "content")
            or dig(value, "output", "message")
            or first(value.get, ("output", "replies", "message"))
            or (value if "role" in value else _without_role(value))
        )
    items = map(structure, value if type(value) is list else [value])
    messages = [message(item) for item in items if type(item) is dict]
    if len(messages) < 2:
        return messages[0] if messages else None
    said = "".join(each.text for each in messages if each.role == "assistant")
    requests = [request for each in messages for request in each.requests]
    return Message("assistant", said, requests, reasoning="".join(each.reasoning for each in messages))


def _without_role(reply: dict[str, Any]) -> Any:
    if "text" in reply or "toolCalls" in reply or "tool_calls" in reply:
        return {"role": "assistant", "content": reply.get("text"), **reply}
    return reply.get("content")


def _unparsed_messages(json: str) -> list[msgspec.Raw]:
    """Each message as a slice of the text. Empty where the text has another shape."""
    try:
        found = _split(json)
        items = found.messages if isinstance(found, _ModelRequest) else found
        return _split_list(items[0]) if len(items) == 1 and memoryview(items[0])[0] == ord("[") else items
    except (ValueError, RecursionError):
        return []


def _raw_message(raw: msgspec.Raw) -> Message:
    try:
        return message(_decode(raw))
    except (ValueError, RecursionError):
        return Message()


def _add_part(found: Message, part: Any) -> None:
    if type(part) is not dict:
        found.text += part if type(part) is str else ""
        return
    kind = name(part.get("type"))
    if kind in _CALLS:
        found.requests.append(_request(part))
    elif kind in _RESULTS:
        found.results.append(_result(part))
    elif kind in _TEXTS:
        _add_text(found, part)
    elif kind in ("reasoning", "thinking"):
        found.reasoning += _thought(first(part.get, ("thinking", "reasoning", "content", "text")))
    elif not kind:
        _add_untyped_part(found, part)


def _add_untyped_part(found: Message, part: dict[str, Any]) -> None:
    """Bedrock, Gemini and Haystack tell a part's kind by its key."""
    if type(request := first(part.get, _CALL_KEYS)) is dict:
        found.requests.append(_request(request))
    elif type(result := first(part.get, _RESULT_KEYS)) is dict:
        found.results.append(_result(result))
    else:
        _add_text(found, part)


def _add_text(found: Message, part: dict[str, Any]) -> None:
    if part.get("thought"):
        found.reasoning += _thought(part.get("text"))
    else:
        found.text += text(part.get("content") or part.get("text"))


def _thought(value: Any) -> str:
    return value if type(value) is str else ""


def _request(item: dict[str, Any]) -> ToolRequest:
    function = inner if type(inner := item.get("function")) is dict else item
    tool = first_name(function.get, ("name", "toolName", "tool_name"))
    return ToolRequest(first_name(item.get, _CALL_ID), tool, first(function.get, ("arguments", "args", "input")))


def _result(item: dict[str, Any]) -> ToolResult:
    value = None
    for key in ("response", "result", "output", "content"):
        if key in item:
            value = item[key]
            break
    return ToolResult(first_name(item.get, _CALL_ID) or name(dig(item, "origin", "id")), value, _has_failed(item))


def _has_failed(result: dict[str, Any]) -> bool:
    return result.get("status") == "error" or first(result.get, ("is_error", "isError", "error")) is True
