"""Codex's events. Its spans repeat them without their content, and are not read."""

import re
from typing import ClassVar

from tripcoil.collector.dialects.base import MODEL, TOOL, USER, SpanCall, Spans
from tripcoil.collector.dialects.events import EventDialect
from tripcoil.collector.records import LogRecord
from tripcoil.detectors.seen import HOOKED
from tripcoil.detectors.step import Kind

# A command's output follows a header with a fresh id and a time. It counts as a success whatever the exit code.
_HEADER = re.compile(r"(?:(?:Chunk ID|Wall time|Exit code|Process|Original token|Total output)\b.*\n)+Output:\n?")
_FAILED = re.compile(r"(?:Exit code:|exited with code) (-?[1-9]\d*)")


class Codex(EventDialect):
    title = "Codex"

    kinds: ClassVar = {"codex.user_prompt": USER, "codex.sse_event": MODEL, "codex.tool_result": TOOL}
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
        if type(call.result) is str and (header := _HEADER.match(call.result)):
            call.result = call.result[header.end() :]
            if failed := _FAILED.search(header[0]):
                call.error = f"exit code {failed[1]}"
