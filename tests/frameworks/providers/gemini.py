"""Google's Gemini API."""

import json
from uuid import uuid4

from tests.frameworks.transcript import Call, Message, text_of


def read(body):
    """The names of the tools on offer, and the transcript."""
    messages = [Message("system", text_of(body.get("systemInstruction", {}).get("parts")))]
    for content in body["contents"]:
        messages += _messages("assistant" if content["role"] == "model" else content["role"], content["parts"])
    tools = [each["name"] for tool in body.get("tools") or [] for each in tool.get("functionDeclarations", [])]
    return tools, messages


def answer(request):
    reply, usage = request.reply, request.usage
    parts = [{"text": reply.text}] if reply.text else []
    parts += [{"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}} for call in reply.calls]
    return {
        "responseId": uuid4().hex,
        "modelVersion": request.model,
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "cachedContentTokenCount": usage.cached,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.input + usage.output,
        },
    }


def events(request):
    yield answer(request)


def _messages(role, parts):
    for result in (part["functionResponse"] for part in parts if "functionResponse" in part):
        yield Message("tool", json.dumps(result["response"]), answers=result.get("id", ""))
    asked = (part["functionCall"] for part in parts if "functionCall" in part)
    calls = tuple(Call(call["name"], call["args"], call.get("id", "")) for call in asked)
    if text_of(parts) or calls:
        yield Message(role, text_of(parts), calls)
