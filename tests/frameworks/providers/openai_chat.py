"""OpenAI's Chat Completions API."""

import json
import time
from uuid import uuid4

from tests.frameworks.transcript import Call, Message, Rejected, arguments_of, text_of


def read(body):
    """The names of the tools on offer, and the transcript."""
    tools = [tool["function"]["name"] for tool in body.get("tools") or []]
    if body.get("tool_choice") not in (None, "none") and not tools:
        raise Rejected("tool_choice is only allowed when tools are given")
    return tools, [_message(message) for message in body["messages"]]


def answer(request):
    message = {"role": "assistant", "content": request.reply.text or None}
    if request.reply.calls:
        message["tool_calls"] = [_tool_call(call) for call in request.reply.calls]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(request)}
    return {**_head(request, "chat.completion"), "choices": [choice], "usage": _usage(request.usage)}


def events(request):
    head = _head(request, "chat.completion.chunk")

    def chunk(delta, finish_reason=None):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk({"role": "assistant", "content": request.reply.text or None})
    for index, call in enumerate(request.reply.calls):
        whole = _tool_call(call)
        yield chunk({"tool_calls": [{**whole, "index": index, "function": {"name": call.name, "arguments": ""}}]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": whole["function"]["arguments"]}}]})
    yield chunk({}, _finish_reason(request))
    if (request.body.get("stream_options") or {}).get("include_usage"):
        yield {**head, "choices": [], "usage": _usage(request.usage)}
    yield "[DONE]"


def _message(message):
    if message.get("tool_calls") == []:
        raise Rejected("tool_calls must not be an empty array")
    calls = tuple(
        Call(call["function"]["name"], arguments_of(call["function"]["arguments"]), call["id"])
        for call in message.get("tool_calls") or []
    )
    if message.get("content") is None and not calls:
        raise Rejected(f"a {message['role']} message has no content")
    role = "system" if message["role"] == "developer" else message["role"]
    return Message(role, text_of(message.get("content")), calls, message.get("tool_call_id", ""))


def _head(request, kind):
    return {"id": f"chatcmpl-{uuid4().hex}", "object": kind, "created": int(time.time()), "model": request.model}


def _tool_call(call):
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}


def _finish_reason(request):
    return "tool_calls" if request.reply.calls else "stop"


def _usage(usage):
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
    }
