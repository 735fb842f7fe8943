"""OpenAI's Responses API, with the whole transcript in each request."""

import json
import time
from dataclasses import replace
from uuid import uuid4

from tests.frameworks.transcript import Call, Message, arguments_of, text_of


def read(body):
    """The names of the tools on offer, and the transcript."""
    messages = [Message("system", body["instructions"])] if body.get("instructions") else []
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    for item in items:
        match item.get("type", "message"):
            case "message":
                role = "system" if item["role"] == "developer" else item["role"]
                messages.append(Message(role, text_of(item["content"])))
            case "function_call":
                # Calls that were asked for together are separate items here.
                asking = messages.pop() if messages and messages[-1].role == "assistant" else Message("assistant")
                call = Call(item["name"], arguments_of(item["arguments"]), item["call_id"])
                messages.append(replace(asking, calls=(*asking.calls, call)))
            case "function_call_output":
                messages.append(Message("tool", text_of(item["output"]), answers=item["call_id"]))
    return [name for tool in body.get("tools") or [] for name in _names(tool)], messages


def _names(tool):
    if tool["type"] == "namespace":
        return [f"{tool['name']}/{each['name']}" for each in tool["tools"]]
    return [tool.get("name", tool["type"])]


def answer(request):
    usage = request.usage
    return {
        "id": f"resp_{uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": request.model,
        "status": "completed",
        "output": list(_output(request.reply)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.body.get("tools") or [],
        "usage": {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cached},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input + usage.output,
        },
    }


def events(request):
    for number, event in enumerate(_events(answer(request))):
        yield {**event, "sequence_number": number}


def _events(response):
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            (part,) = item["content"]
            yield {"type": "response.output_item.added", **place, "item": {**item, "content": []}}
            yield {"type": "response.content_part.added", **place, "content_index": 0, "part": {**part, "text": ""}}
            yield {"type": "response.output_text.delta", **place, "content_index": 0, "delta": part["text"]}
        else:
            yield {"type": "response.output_item.added", **place, "item": {**item, "arguments": ""}}
            yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
        yield {"type": "response.output_item.done", **place, "item": item}
    yield {"type": "response.completed", "response": response}


def _output(reply):
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield _item("msg", type="message", role="assistant", content=content)
    for call in reply.calls:
        namespace, _, name = call.name.rpartition("/")
        named = {"name": name, **({"namespace": namespace} if namespace else {})}
        yield _item("fc", type="function_call", call_id=call.id, **named, arguments=json.dumps(call.arguments))


def _item(prefix, **fields):
    return {"id": f"{prefix}_{uuid4().hex}", "status": "completed", **fields}
