"""Coding agents, which report each call as one log record."""

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from tripcoil.collector.dialects.base import END, MODEL, TOOL, USER, Dialect, Keys, SpanCall, Spans, error_of
from tripcoil.collector.dialects.messages import Message
from tripcoil.collector.dialects.values import count, decoded, dig, first, first_name, name, text
from tripcoil.collector.records import LogRecord, Span
from tripcoil.detectors.deduplication import HOOKED, STANDBY
from tripcoil.detectors.envelopes import codex_result
from tripcoil.detectors.step import Kind
from tripcoil.detectors.usage import amount

_CUT_AT = 512  # characters of each argument that Claude Code exports


class EventDialect(Dialect):
    """`kinds` is by event name. A record is read as a span that ended when it was logged."""

    traces_tools = True
    kinds: dict[str, Kind] = {}
    error: Keys = ("error",)
    prompt: Keys = ("prompt",)

    result_fix = "run `tripcoil hook install`, since the events have no results"
    usage_fix = "none in the agent, which logs what it is told; let any proxy in front of the model pass usage on"
    delay_fix = "set OTEL_BLRP_SCHEDULE_DELAY=500"

    def event_kind(self, event: str, record: LogRecord) -> Kind | None:
        return self.kinds.get(event)

    def read_event(self, event: str, record: LogRecord) -> SpanCall | None:
        kind = self.event_kind(event, record)
        if kind is None:
            return None
        get = record.attributes.get
        # A record's own span id is that of whatever span was open, so it gets one that a retry would get again.
        identity = text(
            [event, record.time, get("event.sequence"), first(get, self.call_id), first(get, self.arguments)]
        )
        span_id = xxh3_64_hexdigest(identity.encode())
        run = first_name(get, (*self.session, "prompt.id")) or span_id
        trace_id = record.trace_id or xxh3_128_hexdigest(run.encode())
        start = max(record.time - amount(get("duration_ms")) / 1000, 0.0)
        span = Span(trace_id, span_id, "", event, start, record.time, record.attributes, record.resource, record.scope)
        call = self.call(kind, span, Spans())
        call.agent = name(get("agent_id"))
        if get("success") in (False, "false") or (kind is MODEL and first(get, self.error)):
            call.error = ": ".join(text(value) for key in self.error if (value := get(key)))
        if kind is USER and (prompt := text(first(get, self.prompt))):
            call.output = Message("user", prompt)
        return call


class ClaudeCode(EventDialect):
    """Claude Code and the Claude Agent SDK: their events, and their spans where no events are sent."""

    title = "Claude Code"
    scopes = ("com.anthropic.claude_code", "com.anthropic.claude_code.")

    kinds = {"user_prompt": USER, "api_request": MODEL, "api_error": MODEL, "tool_result": TOOL}
    kinds_by_name = {"claude_code.llm_request": MODEL, "claude_code.tool": TOOL, "claude_code.interaction": END}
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
        if call.name == "mcp_tool" and (tool := name(dig(known := decoded(get("tool_parameters")), "mcp_tool_name"))):
            call.name = f"mcp__{name(dig(known, 'mcp_server_name'))}__{tool}"  # as its hooks and its model name it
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


class Codex(EventDialect):
    """Codex's events. Its spans repeat them without their content, and are not read."""

    title = "Codex"

    kinds = {"codex.user_prompt": USER, "codex.sse_event": MODEL, "codex.tool_result": TOOL}
    session = ("conversation.id",)
    tool_name = ("tool_name",)
    call_id = ("call_id",)
    arguments = ("arguments",)
    result = ("output",)
    model = ("model",)
    input_tokens = ("input_token_count",)
    output_tokens = ("output_token_count",)
    cached_tokens = ("cached_token_count",)
    error = ("error.message",)

    content_fix = "set exporter, not only trace_exporter, under [otel] in config.toml"

    def event_kind(self, event: str, record: LogRecord) -> Kind | None:
        if event == "codex.sse_event" and "input_token_count" not in record.attributes:  # one for each streamed piece
            return None
        return super().event_kind(event, record)

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        if call.name == "exec_command":  # no hook follows a failed call of another tool
            call.source = HOOKED + call.source
        call.result, error = codex_result(call.result)
        call.error = error or call.error


class GeminiCLI(EventDialect):
    """Gemini CLI's events. Its spans repeat them, with no id to match them by, and are not read."""

    title = "Gemini CLI"
    scopes = ("gemini-cli",)

    kinds = {
        "gemini_cli.user_prompt": USER,
        "gemini_cli.api_response": MODEL,
        "gemini_cli.api_error": MODEL,
        "gemini_cli.tool_call": TOOL,
    }
    session = ("session.id",)
    tool_name = ("function_name",)
    arguments = ("function_args",)
    model = ("model",)
    input_tokens = ("input_token_count",)
    output_tokens = ("output_token_count",)
    cached_tokens = ("cached_content_token_count",)
    error = ("error.type", "error.message")

    content_fix = 'set "logPrompts": true under "telemetry" in settings.json'

    def read_model(self, call: SpanCall, spans: Spans) -> None:
        super().read_model(call, spans)
        get = call.span.attributes.get
        call.usage.input += count(get("tool_token_count"))
        call.usage.output += count(get("thoughts_token_count"))  # billed as output
