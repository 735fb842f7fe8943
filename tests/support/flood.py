"""Makes protobuf requests of many sessions quickly, so that the sender is not the bottleneck."""

import json
import random
import struct
import time

from tests.otlp import requests

_TO_LETTERS = bytes.maketrans(b"0123456789abcdef", b"ghjklmnpqrstvwxz")
_SESSION, _TENANT, _CALL, _TEXT = "S" * 16, "@" * 4, "C" * 16, "W" * 48
_TRACE, _MODEL, _TOOL, _START, _MIDDLE, _END = b"\xf1" * 16, *(bytes([0xE0 + n]) * 8 for n in range(5))


def _template(stuck):
    def span(span_id, start, end, attributes, **fields):
        return requests.span(
            attributes={"gen_ai.conversation.id": _SESSION, "tripcoil.tenant": _TENANT, **attributes},
            trace_id=_TRACE,
            span_id=span_id,
            parent_span_id=b"\x01" * 8,
            start_time_unix_nano=int.from_bytes(start),
            end_time_unix_nano=int.from_bytes(end),
            **fields,
        )

    arguments = {"id": "INV-7" if stuck else _TEXT}
    asked = {"type": "tool_call", "id": _CALL, "name": "fetch", "arguments": arguments}
    model = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [asked]}]),
    }
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "fetch",
        "gen_ai.tool.call.id": _CALL,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
        "gen_ai.tool.call.result": "no such invoice" if stuck else "R" * 96,
    }
    failure = {"status": {"code": 2, "message": "no such invoice"}} if stuck else {}
    spans = span(_MODEL, _START, _MIDDLE, model), span(_TOOL, _MIDDLE, _END, tool, **failure)
    return requests.as_protobuf(requests.traces(*spans))


_TEMPLATES = {stuck: _template(stuck) for stuck in (False, True)}


def name(session):
    return f"flood-{session:010d}"


def turn(session, stuck=False):
    """A request with a model call and its tool call, which end now. Requests joined end to end are one request."""
    noise, now = random.randbytes(24), time.time_ns()
    words = random.randbytes(64).hex(" ", 4).encode().translate(_TO_LETTERS).ljust(144)
    body = _TEMPLATES[stuck]
    for mark, value in [
        (_SESSION.encode(), name(session).encode()),
        (_TENANT.encode(), b"t%03d" % (session % 100)),
        (_CALL.encode(), noise[16:].hex().encode()),
        (_TEXT.encode(), words[:48]),
        (b"R" * 96, words[48:]),
        (_TRACE, (session + 1).to_bytes(16)),
        (_START, struct.pack("<Q", now - 2000)),
        (_MIDDLE, struct.pack("<Q", now - 1000)),
        (_END, struct.pack("<Q", now)),
        (_MODEL, noise[:8]),
        (_TOOL, noise[8:16]),
    ]:
        body = body.replace(mark, value)
    return body


def request(sessions):
    return b"".join(map(turn, sessions))
