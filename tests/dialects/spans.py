"""Short ways to write spans, and the path from them to the steps that sessions count."""

import json
import math
from collections import defaultdict
from itertools import count

import msgspec

from tripcoil.collector.linker import LinkState, link
from tripcoil.collector.records import Batch, LogRecord, Span
from tripcoil.collector.translate import translate
from tripcoil.detectors.deduplication import Deduplicator
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.session.completion import IncompleteCalls
from tripcoil.detectors.step import Kind
from tripcoil.streams.replay import replay

NOW = 1_800_000_000
RESOURCE = {"service.name": "billing"}
_numbers = count(1)


def hex_id(label, digits=16):
    return label and label.encode().hex().rjust(digits, "0")[-digits:]


def span(name, at, attributes=None, *, id=None, parent="", trace="t", scope="test", took=0.5, **fields):
    """It ends `at` seconds after NOW. Ids are short labels."""
    values = {key: json.dumps(v) if isinstance(v, dict | list) else v for key, v in (attributes or {}).items()}
    ids = hex_id(trace, 32), hex_id(id or str(next(_numbers))), hex_id(parent)
    return Span(*ids, name, NOW + at - took, NOW + at, values, fields.pop("resource", RESOURCE), scope, **fields)


def chat(at, attributes=None, *, session=None, inputs=None, asks=None, **fields):
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 100,
        "gen_ai.conversation.id": session,
        "gen_ai.input.messages": inputs,
        "gen_ai.output.messages": asks and [asking(asks)],
    }
    return span("chat", at, _present(values | (attributes or {})), **fields)


def tool(at, attributes=None, *, session=None, name="fetch", call=None, result="found", took=0.1, **fields):
    values = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call,
        "gen_ai.tool.call.arguments": {"id": "INV-7"},
        "gen_ai.tool.call.result": result,
        "gen_ai.conversation.id": session,
    }
    return span(f"execute_tool {name}", at, _present(values | (attributes or {})), took=took, **fields)


def event(name, at, attributes, *, scope, body=None, trace="", id=""):
    return LogRecord(NOW + at, name, body, attributes, RESOURCE, scope, hex_id(trace, 32), hex_id(id))


def user(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def asking(call):
    return {"role": "assistant", "parts": [{"type": "tool_call", "id": call, "name": "fetch", "arguments": {"id": 7}}]}


def answered(call, result="found"):
    return [asking(call), {"role": "tool", "parts": [{"type": "tool_call_response", "id": call, "response": result}]}]


def as_batch(records):
    spans = [each for each in records if isinstance(each, Span)]
    return Batch(spans, [each for each in records if isinstance(each, LogRecord)])


def steps_of(*records, policy=None):
    """Of one request, without the linker's hints."""
    batch = as_batch(records)
    steps = translate(batch, policy or Policy(), None)
    assert not batch.rejected, batch.complaint
    return [step for step in steps if step.kind is not Kind.LINK]


def sessions(*requests, policy=None):
    """The steps that each session counts. A request is a Batch, a list of records, or one record."""
    links, seen, counted = defaultdict(LinkState), defaultdict(Deduplicator), defaultdict(list)
    incomplete = defaultdict(IncompleteCalls)

    def count(session, steps):
        for kept in filter(None, map(seen[session].deduplicate, steps)):
            assert kept.kind is not Kind.LINK
            counted[session].append(kept)

    for request in requests:
        batch = request if isinstance(request, Batch) else as_batch(request if isinstance(request, list) else [request])
        pending = translate(batch, policy or Policy(), None)[::-1]
        assert not batch.rejected, batch.complaint
        while pending:
            step = pending.pop()
            if step.link:
                pending += link(links[step.link], step)[::-1]
                links[step.link] = stored(links[step.link])
            elif step.kind is Kind.MOVED:
                counted.pop(step.session, None), seen.pop(step.session, None), incomplete.pop(step.session, None)
            else:
                count(step.session, incomplete[step.session].take(step))
                incomplete[step.session] = stored(incomplete[step.session])
    for session, calls in incomplete.items():
        count(session, calls.overdue(math.inf))
    return dict(counted)


def replayed(*requests):
    """By session, its summary as the stages leave it."""
    return {summary.session: summary for summary in _history(requests).summaries()}


def halts(*requests):
    history = _history(requests)
    return [each for summary in history.summaries() for each in history.commands(summary.session) if each.action.halts]


def _history(requests):
    batches = (as_batch(request if isinstance(request, list) else [request]) for request in requests)
    return replay((translate(batch, Policy(), None) for batch in batches), CompiledPolicy(Policy()), None)


def stored(state):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=type(state))


def work(steps):
    return [step for step in steps if step.kind <= Kind.TOOL and not step.usage_only]


def totals(steps):
    """Model calls, tool calls and input tokens."""
    kinds = [step.kind for step in work(steps)]
    return (
        kinds.count(Kind.MODEL) + sum(step.call_counts[0] for step in steps),
        kinds.count(Kind.TOOL) + sum(step.call_counts[1] for step in steps),
        sum(step.input_tokens for step in steps),
    )


def _present(values):
    return {key: value for key, value in values.items() if value is not None}
