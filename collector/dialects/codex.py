"""Codex's events. Its spans repeat them without their content, and are not read."""

from typing import ClassVar

from tripcoil.collector.dialects.events import EventDialect
from tripcoil.collector.records import LogRecord
from tripcoil.detectors.step import Kind


class Codex(EventDialect):
    title = "Codex"

    kinds: ClassVar = {"codex.user_prompt": Kind.USER, "codex.sse_event": Kind.MODEL, "codex.tool_result": Kind.TOOL}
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
