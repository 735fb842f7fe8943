"""Strands Agents, which keeps content in span events."""

from typing import Any, ClassVar

from tripcoil.collector.dialects.base import WRAPPER, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.messages import Message, Transcript, answer, message, transcript
from tripcoil.collector.dialects.values import decoded, dig
from tripcoil.collector.link_flags import LinkFlags
from tripcoil.collector.records import Event, Span
from tripcoil.detectors.step import Kind

_DETAILS = "gen_ai.client.inference.operation.details"  # replaces the other events under the latest conventions


class Strands(Dialect):
    title = "Strands Agents"
    scopes = ("strands.",)
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    kinds: ClassVar = {**Dialect.kinds, "execute_event_loop_cycle": WRAPPER}

    content_fix = "export span events, and do not redact them: Strands keeps content there"
    session_fix = 'pass trace_attributes={"session.id": ...} to Agent'

    def kind(self, span: Span) -> Kind | None:
        return WRAPPER if span.name == "execute_event_loop_cycle" else super().kind(span)

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        span = call.span
        if call.arguments is None:
            call.arguments = decoded(_in_event(span, "gen_ai.tool.message", "content"))
        call.result = decoded(call.result or _in_event(span, "gen_ai.choice", "message")) or dig(
            decoded(_in_event(span, _DETAILS, "gen_ai.output.messages")), 0, "parts", 0, "response"
        )
        if call.error is None and span.attributes.get("gen_ai.tool.status") == "error":
            call.error = ""

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        super().read_messages(call, spans)
        span = call.span
        if said := _in_event(span, "gen_ai.choice", "message"):
            call.output = message({"role": "assistant", "content": decoded(said)})
        call.output = call.output or answer(_in_event(span, _DETAILS, "gen_ai.output.messages"))
        if events := [event for event in span.events if event.name.endswith(".message")]:
            call.inputs = Transcript(events, _event_message)
        call.inputs = transcript(_in_event(span, _DETAILS, "gen_ai.input.messages")) or call.inputs


def _in_event(span: Span, event_name: str, key: str) -> Any:
    for event in reversed(span.events):
        if event.name == event_name and key in event.attributes:
            return event.attributes[key]
    return None


def _event_message(event: Event) -> Message:
    role = event.name.removeprefix("gen_ai.").removesuffix(".message")
    return message({"role": role, "content": decoded(event.attributes.get("content"))})
