"""Spans that follow the GenAI conventions as they stand: the official instrumentations, and hand-written ones."""

from tripcoil.collector.dialects.base import Call, Dialect, Spans
from tripcoil.collector.dialects.values import name
from tripcoil.detectors.seen import STANDBY


class GenAI(Dialect):
    marker = "gen_ai.operation.name"

    def read_tool(self, call: Call, spans: Spans) -> None:
        super().read_tool(call, spans)
        # An MCP client and its server may each trace a call that the framework traces too.
        if "mcp.method.name" in call.span.attributes:
            call.source = f"{STANDBY}mcp/{name(call.span.resource.get('service.name'))}"
