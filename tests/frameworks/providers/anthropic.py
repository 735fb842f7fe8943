"""Anthropic's Messages API."""

import json
from uuid import uuid4

from tests.frameworks.transcript import Call, Message, text_of


def read(body):
    """The names of the tools on offer, and the transcript."""
    messages = [Message("system", text_of(body.get("system")))]
    for message in body["messages"]:
        messages += _messages(message["role"], message["content"])
    return [tool["name"] for tool in body.get("tools") or []], messages


def answer(request):
    reply, usage = request.reply, request.usage
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in reply.calls]
    return {
        "id": f"msg_{uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "usage": {
            "input_tokens": usage.input - usage.cached,  # unlike OpenAI's count, this leaves the cache out
            "cache_read_input_tokens": usage.cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.output,
        },
    }


def events(request):
    whole = answer(request)
    yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def _messages(role, content):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for block in blocks:
        if block["type"] == "tool_result":
            yield Message("tool", text_of(block.get("content")), answers=block["tool_use_id"])
    calls = tuple(Call(block["name"], block["input"], block["id"]) for block in blocks if block["type"] == "tool_use")
    if text_of(blocks) or calls:
        yield Message(role, text_of(blocks), calls)
