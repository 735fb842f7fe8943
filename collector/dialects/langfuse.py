"""The Langfuse SDK: its decorator, its OpenAI wrapper and its LangChain handler."""

from typing import Any, ClassVar

from tripcoil.collector.dialects.base import END, MODEL, TOOL, SpanCall, Spans
from tripcoil.collector.dialects.envelopes import call_arguments
from tripcoil.collector.dialects.langchain import LangChainAware, is_graph
from tripcoil.collector.dialects.values import Lookup, amount, count, decoded, first, name, text
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind
from tripcoil.detectors.usage import MAX_DOLLARS, Usage, read_usage


class Langfuse(LangChainAware):
    title = "Langfuse"
    scopes = ("langfuse-sdk",)
    marker = kind_key = "langfuse.observation.type"

    kinds: ClassVar = {"generation": MODEL, "embedding": MODEL, "tool": TOOL, "agent": END}
    embeddings = ("embedding",)
    session = ("session.id", "langfuse.session.id")
    metadata_session = ()
    arguments = inputs = ("langfuse.observation.input",)
    result = outputs = ("langfuse.observation.output",)
    model = ("langfuse.observation.model.name",)
    template = ("langfuse.observation.prompt.version",)

    content_fix = "leave capture_input and capture_output on in @observe"
    session_fix = "wrap the run in propagate_attributes(session_id=...)"
    delay_fix = "set LANGFUSE_FLUSH_INTERVAL=0.5"

    def kind(self, span: Span) -> Kind | None:
        kind, metadata = super().kind(span), self.metadata(span)
        if kind in (MODEL, TOOL):
            return kind
        if is_graph(span.name, metadata):
            return END
        return None if metadata("langgraph_node") else kind  # a node is typed `agent` if its name has that word

    def metadata(self, span: Span) -> Lookup:
        get = span.attributes.get
        return lambda key: decoded(get("langfuse.observation.metadata." + key) or get("langfuse.trace.metadata." + key))

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call = super().call(kind, span, spans)
        call.session = call.session or name(call.metadata("thread_id"))
        if call.error is None and span.attributes.get("langfuse.observation.level") == "ERROR":
            call.error = text(span.attributes.get("langfuse.observation.status_message"))
        if kind is END:
            call.agent_name = call.agent_name or name(span.name)
        return call

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        call.arguments = call_arguments(call.arguments)

    def read_model(self, call: SpanCall, spans: Spans) -> None:
        super().read_model(call, spans)
        get = call.span.attributes.get
        details = decoded(get("langfuse.observation.usage_details"))
        call.usage = _own_usage(details) if type(details) is dict and "input" in details else read_usage(details)
        if type(costs := decoded(get("langfuse.observation.cost_details"))) is dict:
            stated = costs.get("total") or sum(amount(each) for each in costs.values())
            call.usage.cost_usd = amount(stated, MAX_DOLLARS) or None


def _own_usage(details: dict[str, Any]) -> Usage:
    """Langfuse's own counts do not overlap: `input` leaves out `input_cache_read`."""

    def total(side: str) -> int:
        return sum(count(value) for key, value in details.items() if side in key and "priority" not in key)

    cached = first(details.get, ("input_cache_read", "input_cached_tokens", "cache_read_input_tokens"))
    written = first(details.get, ("input_cache_creation", "cache_creation_input_tokens"))
    hour, minutes = (count(details.get(f"input_ephemeral_{ttl}_input_tokens")) for ttl in ("1h", "5m"))
    return Usage(total("input"), total("output"), count(cached), count(written) or hour + minutes, hour)
