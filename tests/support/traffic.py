"""Writes an agent's run as OTLP/JSON in the GenAI conventions."""

import json
import secrets
import time


def unique(prefix="s"):
    return f"{prefix}-{secrets.token_hex(4)}"


class Run:
    """`take()` gives the spans made since it was last called, as one export request."""

    def __init__(self, session=None, workflow="agent", start=None, **attributes):
        self.session, self.workflow = session or unique(), workflow
        self.clock = time.time() if start is None else start
        self._shared = {"gen_ai.conversation.id": self.session, **attributes}
        self._spans = []
        self.turn("Please handle my request.")

    def turn(self, prompt):
        self._trace, self._root, self._prompt = secrets.token_hex(16), secrets.token_hex(8), prompt
        return self

    def model(self, text="", asks=None, tokens=(100, 10), model="gpt-4o-mini", seconds=0.01):
        parts = [{"type": "text", "content": text}] if text else []
        parts += [{"type": "tool_call", "id": unique("call"), "name": asks, "arguments": {}}] if asks else []
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            "gen_ai.usage.input_tokens": tokens[0],
            "gen_ai.usage.output_tokens": tokens[1],
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
        }
        if self._prompt:
            message = {"role": "user", "parts": [{"type": "text", "content": self._prompt}]}
            attributes["gen_ai.input.messages"], self._prompt = json.dumps([message]), None
        return self._span(f"chat {model}", seconds, attributes)

    def tool(self, name, arguments=None, result=None, error=None, seconds=0.01, call_id=None, tokens=(100, 10)):
        """With the model call that asks for it. By default, the call and its result are both new."""
        self.model(asks=name, tokens=tokens)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id or unique("call"),
            "gen_ai.tool.call.arguments": json.dumps({"subject": words(2)} if arguments is None else arguments),
            "gen_ai.tool.call.result": error or result or words(8),
        }
        return self._span(f"execute_tool {name}", seconds, attributes, error)

    def take(self):
        spans, self._spans = self._spans, []
        resource = {"attributes": _attributes({"service.name": self.workflow})}
        return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "test"}, "spans": spans}]}]}

    def _span(self, name, seconds, attributes, error=None):
        start, self.clock = self.clock, self.clock + seconds
        span = {
            "traceId": self._trace,
            "spanId": secrets.token_hex(8),
            "parentSpanId": self._root,
            "name": name,
            "startTimeUnixNano": str(int(start * 1e9)),
            "endTimeUnixNano": str(int(self.clock * 1e9)),
            "attributes": _attributes(self._shared | attributes),
            "status": {"code": 2, "message": error} if error else {},
        }
        self._spans.append(span)
        return span["spanId"]


def words(count):
    return " ".join("".join(secrets.choice("ghjklmnpqrstvwz") for _ in range(7)) for _ in range(count))


def _attributes(values):
    return [
        {"key": key, "value": {"intValue": value} if isinstance(value, int) else {"stringValue": value}}
        for key, value in values.items()
    ]
