"""Claude Code and the Claude Agent SDK: their events, and their spans where no events are sent."""

from typing import ClassVar

from tripcoil.collector.dialects.base import END, MODEL, TOOL, USER, SpanCall, Spans, error_of
from tripcoil.collector.dialects.events import EventDialect
from tripcoil.collector.dialects.values import count, decoded, first, name, text
from tripcoil.collector.records import Span
from tripcoil.detectors.seen import HOOKED, STANDBY
from tripcoil.detectors.step import Kind

_CUT_AT = 512  # characters of each argument that are exported
_SPAN_KINDS = {
    "claude_code.llm_request": MODEL,
    "claude_code.tool": TOOL,
    "claude_code.interaction": END,
}


class ClaudeCode(EventDialect):
    title = "Claude Code"
    scopes = ("com.anthropic.claude_code", "com.anthropic.claude_code.")

    kinds: ClassVar = {
        "user_prompt": USER,
        "api_request": MODEL,
        "api_error": MODEL,
        "tool_result": TOOL,
    }
    session = ("session.id",)
    agent_name = ("agent.name",)
    tool_name = ("tool_name",)
    call_id = ("tool_use_id",)
    arguments = ("tool_input",)
    model = ("model",)
    response_id = ("request_id", "client_request_id")
    input_tokens = ("input_tokens",)
    output_tokens = ("output_tokens",)
    cached_tokens = ("cache_read_tokens",)
    cache_written = ("cache_creation_tokens",)
    cache_apart = True
    cost = ("cost_usd",)
    error = ("error_type", "error")

    content_fix = "set OTEL_LOGS_EXPORTER=otlp and OTEL_LOG_TOOL_DETAILS=1"
    session_fix = "unset OTEL_METRICS_INCLUDE_SESSION_ID"
    delay_fix = "set OTEL_LOGS_EXPORT_INTERVAL=500"

    def kind(self, span: Span) -> Kind | None:
        return _SPAN_KINDS.get(span.name)

    def read(self, span: Span, spans: Spans) -> list[SpanCall]:
        calls = super().read(span, spans)
        for call in calls:
            call.source = STANDBY + "claude_code"  # the events say more
            call.agent = name(span.attributes.get("agent_id"))
            if call.kind is TOOL:
                _read_tool_span(call, spans)
        return calls

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        get = call.span.attributes.get
        call.source = HOOKED + call.source
        # Long values are cut, so two edits of one file could look the same.
        if type(call.arguments) is dict and any(len(text(value)) > _CUT_AT for value in call.arguments.values()):
            call.arguments["bytes"] = count(get("tool_input_size_bytes"))


def _read_tool_span(call: SpanCall, spans: Spans) -> None:
    span = call.span
    if call.arguments is None and (command := span.attributes.get("full_command")):
        call.arguments = {"command": decoded(command)}
    for event in span.events:
        if event.name == "tool.output":
            call.result = first(event.attributes.get, ("output", "content", "diff"))
    for child in spans.children(span):
        if child.name == "claude_code.tool.execution" and child.failed:
            call.error = text(child.attributes.get("error")) or error_of(child)
