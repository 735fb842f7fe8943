"""Gemini CLI's events. Its spans repeat them, with no id to match them by, and are not read."""

from typing import ClassVar

from tripcoil.collector.dialects.base import MODEL, TOOL, USER, SpanCall, Spans
from tripcoil.collector.dialects.events import EventDialect
from tripcoil.collector.dialects.values import count


class GeminiCLI(EventDialect):
    title = "Gemini CLI"
    scopes = ("gemini-cli",)

    kinds: ClassVar = {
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
