"""Gemini CLI's events. Its spans repeat them, with no id to match them by, and are not read."""

from typing import ClassVar

from tripcoil.collector.dialects.base import Call, Spans
from tripcoil.collector.dialects.events import EventDialect
from tripcoil.collector.dialects.values import count
from tripcoil.detectors.step import Kind


class GeminiCLI(EventDialect):
    title = "Gemini CLI"
    scopes = ("gemini-cli",)

    kinds: ClassVar = {
        "gemini_cli.user_prompt": Kind.USER,
        "gemini_cli.api_response": Kind.MODEL,
        "gemini_cli.api_error": Kind.MODEL,
        "gemini_cli.tool_call": Kind.TOOL,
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

    def read_model(self, call: Call, spans: Spans) -> None:
        super().read_model(call, spans)
        call.usage.output += count(call.span.attributes.get("thoughts_token_count"))  # billed as output
