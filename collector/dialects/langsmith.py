"""LangSmith's OpenTelemetry export."""

from typing import ClassVar

from tripcoil.collector.dialects.base import END, MODEL, TOOL, SpanCall, Spans
from tripcoil.collector.dialects.langchain import LangChainAware, is_graph
from tripcoil.collector.dialects.messages import answer, transcript
from tripcoil.collector.dialects.usage import response_facts
from tripcoil.collector.dialects.values import decoded
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind
from tripcoil.detectors.usage import read_usage


class LangSmith(LangChainAware):
    title = "LangSmith"
    scopes = ("langsmith",)
    marker = kind_key = "langsmith.span.kind"
    detached = True

    kinds: ClassVar = {"llm": MODEL, "embedding": MODEL, "tool": TOOL}
    embeddings = ("embedding",)
    metadata_prefix = "langsmith.metadata."
    provider = ("langsmith.metadata.ls_provider", *LangChainAware.provider)
    arguments = ("gen_ai.prompt",)
    result = ("gen_ai.completion",)

    content_fix = "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS"
    session_fix = 'pass config={"configurable": {"thread_id": ...}}, or session_id in the run\'s metadata'

    def kind(self, span: Span) -> Kind | None:
        return super().kind(span) or (END if is_graph(span.name, self.metadata(span)) else None)

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        result = decoded(call.result)
        if result == {} and call.arguments == {}:  # hidden inputs and outputs
            call.arguments = None
        if type(result) is dict and result.keys() <= {"output"}:
            call.result = result.get("output")

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        get = call.span.attributes.get
        response = decoded(get("gen_ai.completion"))
        call.inputs, call.output = transcript(get("gen_ai.prompt")), answer(response)
        call.call_id, usage = response_facts(response)
        call.usage = call.usage.fuller(usage or read_usage(decoded(call.metadata("usage_metadata"))))
