"""LlamaIndex through OpenInference."""

import re

from tripcoil.collector.dialects.base import END, MODEL, TOOL, WRAPPER, SpanCall, Spans
from tripcoil.collector.dialects.openinference import OpenInference
from tripcoil.collector.dialects.values import decoded
from tripcoil.collector.link_flags import LinkFlags
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind

_REACHES_THE_MODEL = re.compile(r"a?(stream_)?(chat|complete)")  # every method of a model's class has the kind LLM


class LlamaIndex(OpenInference):
    title = "LlamaIndex through OpenInference"
    scopes = ("openinference.instrumentation.llama_index",)
    marker = ""
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    def kind(self, span: Span) -> Kind | None:
        kind = super().kind(span)
        owner, _, method = span.name.rpartition(".")
        if kind is MODEL:
            return kind if _REACHES_THE_MODEL.fullmatch(method) or self.is_embedding(span) else None
        if kind is TOOL:
            return kind
        if method in ("run_agent_step", "call_tool"):
            return WRAPPER
        return END if method == "run" and "Agent" in owner else None

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        if type(output := decoded(call.result)) is dict and "raw_output" in output:
            call.result = output["raw_output"]
            if output.get("is_error") is True and call.error is None:
                call.error = ""
