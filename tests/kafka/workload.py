"""A fleet of scripted agents, as the OTLP requests that they send. Every third session loops.

Every fifth names itself only in its first request, so that the rest of it goes by the linker.
"""

import json
import time

import msgspec

from tests.otlp import requests
from tripcoil.collector.otlp.decode import decode
from tripcoil.collector.translate import translate
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.streams.replay import replay
from tripcoil.streams.stage import Outbox

BEGAN = int(time.time()) - 1000
WORDS = ["amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heron", "inlet", "jetty", "knoll"]


def name(session):
    return f"session-{session}"


def loops(session):
    return session % 3 == 0


def turn(session, number):
    """A model call and the tool call that it asks for."""
    call_id = f"call-{session}-{number}"
    subject = "INV-7" if loops(session) else f"{WORDS[number % 11]}-{WORDS[number // 11 % 11]}-{number}"
    asked = {"type": "tool_call", "id": call_id, "name": "fetch", "arguments": {"id": subject}}
    model = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.response.id": f"response-{session}-{number}",
        "gen_ai.usage.input_tokens": 100 + number,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [asked]}]),
    }
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "fetch",
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": json.dumps({"id": subject}),
    }
    if loops(session):
        failure = {"status": {"code": 2, "message": "no such invoice"}}
        return [_span(session, 2 * number, model), _span(session, 2 * number + 1, tool, **failure)]
    tool["gen_ai.tool.call.result"] = " ".join(
        f"{word}{WORDS[(number * n) % 11]}{subject}" for n, word in enumerate(WORDS)
    )
    return [_span(session, 2 * number, model), _span(session, 2 * number + 1, tool)]


def request(sessions, number):
    """One turn of each session."""
    return request_of((session, number) for session in sessions)


def request_of(turns):
    return requests.as_protobuf(requests.traces(*(span for each in turns for span in turn(*each))))


def steps(body, received=None):
    return translate(decode(body, "traces", "protobuf"), Policy(), received)


def outbox(body):
    out = Outbox()
    out.send_steps(steps(body, time.time()))
    return out


def verdict(report):
    """What must be the same whatever happened on the way: the ledger, and the ids of loop commands."""
    ledger = {key: report[key] for key in ("model_calls", "tool_calls", "input_tokens", "output_tokens", "cost_usd")}
    return ledger, sorted(command["id"] for command in report["commands"] if "." not in command["rule"])


def verdicts(archive):
    return {each.session: verdict(msgspec.to_builtins(archive.report(each))) for each in archive.summaries()}


def undisturbed(bodies):
    return verdicts(replay((steps(body, time.time()) for body in bodies), CompiledPolicy(), None))


def _span(session, position, attributes, **fields):
    start = BEGAN * 10**9 + position * 10**8
    named = {"gen_ai.conversation.id": name(session)} if session % 5 or position == 0 else {}
    return requests.span(
        attributes=attributes | named | {"tripcoil.tenant": f"tenant-{session % 2}"},
        trace_id=(session + 1).to_bytes(16),
        span_id=(session << 32 | position + 2).to_bytes(8),
        parent_span_id=(session << 32 | 1).to_bytes(8),
        name=attributes["gen_ai.operation.name"],
        start_time_unix_nano=start,
        end_time_unix_nano=start + 9 * 10**7,
        **fields,
    )
