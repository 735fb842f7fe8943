"""Traceloop's OpenLLMetry, before and after it took up the GenAI conventions."""

from tripcoil.collector.dialects.base import END, MODEL, TOOL, WRAPPER, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.envelopes import call_arguments
from tripcoil.collector.dialects.flattened import Fields, Flattened
from tripcoil.collector.dialects.langchain import LangChainAware, is_graph
from tripcoil.collector.dialects.values import decoded
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind

_FIELDS = Fields("role", "content", "tool_call_id", "tool_calls.{}.", "name", "arguments")
_PROMPT = Flattened("gen_ai.prompt", _FIELDS)
_COMPLETION = Flattened("gen_ai.completion", _FIELDS)
_LIBRARIES = ("langchain", "openai.v1", "anthropic", "bedrock", "crewai", "llamaindex", "openai_agents", "groq")


class OpenLLMetry(LangChainAware):
    title = "OpenLLMetry"
    scopes = ("traceloop.tracer", *(f"opentelemetry.instrumentation.{library}" for library in _LIBRARIES))
    marker = "llm.request.type"

    metadata_prefix = "traceloop.association.properties."
    agent_name = (*Dialect.agent_name, "traceloop.workflow.name")
    tool_name = (*Dialect.tool_name, "traceloop.entity.name")
    arguments = (*Dialect.arguments, "traceloop.entity.input")
    result = (*Dialect.result, "traceloop.entity.output")
    template = ("traceloop.prompt.version",)

    content_fix = "set TRACELOOP_TRACE_CONTENT=true"
    session_fix = 'call Traceloop.set_association_properties({"session_id": ...})'

    def kind(self, span: Span) -> Kind | None:
        get = span.attributes.get
        entity = get("traceloop.span.kind")
        if entity == "task":
            return END if is_graph(get("traceloop.entity.name"), self.metadata(span)) else None
        if entity is not None:
            return TOOL if entity == "tool" else END if entity in ("workflow", "agent") else None
        if get("llm.request.type") in ("chat", "completion", "embedding") or _lost_its_head(span):
            return MODEL
        # LangGraph's `invoke_agent` span repeats the workflow or task span, and holds none of the work.
        return None if "gen_ai.workflow.nodes" in span.attributes else super().kind(span)

    def is_embedding(self, span: Span) -> bool:
        return span.attributes.get("llm.request.type") == "embedding" or super().is_embedding(span)

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call = super().call(kind, span, spans)
        if kind is MODEL and span.dropped_attributes and call.agent is None and (parent := spans.parent(span)):
            node = super().call(WRAPPER, parent, spans)
            call.session = call.session or node.session
            call.agent, call.agent_name, call.metadata = node.agent, node.agent_name, node.metadata
        return call

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        if type(call.arguments) is dict and "input_str" in call.arguments:  # with a step number and checkpoint ids
            inputs = call.arguments.get("inputs")
            call.arguments = call.arguments["input_str"] if inputs is None else inputs
        else:
            call.arguments = call_arguments(call.arguments)
        if type(result := decoded(call.result)) is dict and result.keys() == {"output", "kwargs"}:
            call.result = result["output"]

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        super().read_messages(call, spans)
        attributes = call.span.attributes
        read = _PROMPT.remains if call.span.dropped_attributes else _PROMPT.transcript
        call.inputs = call.inputs or read(attributes)
        call.output = call.output or _COMPLETION.answer(attributes)


def _lost_its_head(span: Span) -> bool:
    """Past the attribute limit a model span loses its first attributes: its kind, its session and its agent."""
    attributes = span.attributes
    return span.dropped_attributes > 0 and ("gen_ai.completion.0.role" in attributes or span.name.endswith(".chat"))
