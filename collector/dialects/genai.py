"""Spans that follow the GenAI conventions as they stand: the official instrumentations, and hand-written ones."""

from tripcoil.collector.dialects.base import END, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.values import name
from tripcoil.collector.records import Span
from tripcoil.detectors.seen import STANDBY
from tripcoil.detectors.step import Kind


class GenAI(Dialect):
    marker = "gen_ai.operation.name"

    session = (*Dialect.session, "traceloop.association.properties.session_id")

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call = super().call(kind, span, spans)
        if call.session and not span.parent_id and kind is not END:  # no span above it can tell agents apart
            call.agent = name(span.attributes.get("gen_ai.agent.id")) or call.agent_name
        return call

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        # An MCP client and its server may each trace a call that the framework traces too.
        if "mcp.method.name" in call.span.attributes:
            call.source = f"{STANDBY}mcp/{name(call.span.resource.get('service.name'))}"
