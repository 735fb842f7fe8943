"""The instrumentations of LangChain and LangGraph. All but the first also trace other code."""

from typing import Any

from tripcoil.collector.dialects.base import END, LINK, MODEL, TOOL, WRAPPER, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.flattened import Fields, Flattened
from tripcoil.collector.dialects.messages import answer, message, transcript
from tripcoil.collector.dialects.openinference import OpenInference, json_metadata
from tripcoil.collector.dialects.values import (
    Lookup,
    count,
    decoded,
    dig,
    first,
    name,
    read_response,
    text,
)
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind
from tripcoil.detectors.usage import MAX_DOLLARS, Usage, amount, read_usage

_NAMESPACE = "langgraph_checkpoint_ns"  # such as "tools:1f|model:9c": a part for each graph, naming its running node
_LONG_STATE = 4000  # characters; a shorter transcript cannot have passed the attribute limit
_FIELDS = Fields("role", "content", "tool_call_id", "tool_calls.{}.", "name", "arguments")
_PROMPT = Flattened("gen_ai.prompt", _FIELDS)
_COMPLETION = Flattened("gen_ai.completion", _FIELDS)
_LIBRARIES = ("langchain", "openai.v1", "anthropic", "bedrock", "crewai", "llamaindex", "openai_agents", "groq")


class LangChainAware(Dialect):
    """A dialect whose spans may come from LangChain, and then carry its run metadata."""

    metadata_session: tuple[str, ...] = ("session_id", "thread_id", "conversation_id")

    usage_fix = f"give a LangChain model stream_usage=True; in a bare client, {Dialect.usage_fix}"

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call = super().call(kind, span, spans)
        get = call.metadata
        agent_name, namespace = name(get("lc_agent_name")), text(get(_NAMESPACE))
        if namespace or agent_name or (kind is END and "LangGraph" in span.name):
            graph = namespace if kind is END else namespace.rpartition("|")[0]
            call.agent = name(graph.rpartition(":")[2] or f"{span.trace_id[:16]}{agent_name and '/'}{agent_name}")
            call.agent_name = agent_name or call.agent_name
        if kind is TOOL:
            call.call_id = call.call_id or name(get("lc_tool_call_id") or get("tool_call_id"))
        return call


def is_graph(run_name: object, metadata: Lookup) -> bool:
    """Whether a chain is a whole agent, and not one of its nodes."""
    return run_name == "LangGraph" or run_name == metadata("lc_agent_name")


class OpenInferenceLangChain(LangChainAware, OpenInference):
    title = "LangChain through OpenInference"
    scopes = ("openinference.instrumentation.langchain",)
    detached = True

    metadata_session = ()
    session_fix = 'pass config={"configurable": {"thread_id": ...}}'

    def kind(self, span: Span) -> Kind | None:
        kind = super().kind(span)
        if kind in (MODEL, TOOL):
            return kind
        # The kind is AGENT for any chain with that word in its name, a node too.
        metadata = text(span.attributes.get("metadata"))
        named = f'"lc_agent_name": "{span.name}"' in metadata or f'"lc_agent_name":"{span.name}"' in metadata
        return END if named or span.name in ("LangGraph", "AgentExecutor") else None

    def read(self, span: Span, spans: Spans) -> list[SpanCall]:
        return super().read(span, spans) or self._usage_of_earlier_child(span, spans)

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        # A lone argument comes without its name, which the node that ran the tool still has.
        if type(call.arguments) is str and (node := spans.parent(call.span)):
            state = decoded(node.attributes.get("input.value"))
            asking = message(dig(state, "messages", -1)).requests
            requests = [{"args": each.arguments} for each in asking] or state
            requests = dig(state, "tool_call") or dig(state, "lg_tool_call") or requests
            for request in requests if type(requests) is list else [requests]:
                arguments = dig(request, "args")
                if type(arguments) is dict and [text(value) for value in arguments.values()] == [call.arguments]:
                    call.arguments = arguments
                    return

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        super().read_messages(call, spans)
        if call.span.dropped_attributes and not call.call_id and (node := spans.parent(call.span)):
            self._recover(call, node)
            call.inputs = call.inputs or transcript(node.attributes.get("input.value"))

    def _usage_of_earlier_child(self, span: Span, spans: Spans) -> list[SpanCall]:
        """A node's output has the usage that the attribute limit took from a model span in an earlier request."""
        get = span.attributes.get
        if spans.children(span) or len(text(get("input.value"))) < _LONG_STATE or not span.parent_id:
            return []
        call = self.call(LINK, span, spans)
        call.kind, call.usage_only, call.source = MODEL, True, f"{call.source}/node"
        self._recover(call, span)
        return [call] if call.usage else []

    def _recover(self, call: SpanCall, node: Span) -> None:
        reply = _last_message(decoded(node.attributes.get("output.value")))
        if read_response(reply).usage:
            self.read_response(call, reply)
            call.output = message(reply)


def _last_message(output: Any) -> Any:
    """A node returns commands or an update to the state; a chain inside it, the message itself."""
    output = dig(output, "output") or output
    update = dig(output, 0, "update") or dig(output, "update") or output
    return dig(update, "messages", -1) or update


class LangSmith(LangChainAware):
    title = "LangSmith"
    scopes = ("langsmith",)
    marker = kind_key = "langsmith.span.kind"
    detached = True

    kinds = {"llm": MODEL, "embedding": MODEL, "tool": TOOL}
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
        call.call_id = ""  # the attribute may be no response's id
        self.read_response(call, response)
        call.usage = call.usage.fuller(read_usage(decoded(call.metadata("usage_metadata"))))


class MLflow(LangChainAware):
    """MLflow's tracing, in its own format and in the GenAI conventions."""

    title = "MLflow"
    scopes = ("mlflow.",)
    marker = "mlflow.spanType"

    call_id = (*Dialect.call_id, "tool_call_id")
    arguments = (*Dialect.arguments, "mlflow.spanInputs")
    result = (*Dialect.result, "mlflow.spanOutputs")
    inputs = (*Dialect.inputs, "mlflow.spanInputs")
    outputs = (*Dialect.outputs, "mlflow.spanOutputs")
    usage = ("mlflow.chat.tokenUsage", "usage")
    model = (*Dialect.model, "mlflow.llm.model", "model")
    provider = (*Dialect.provider, "mlflow.llm.provider")

    content_fix = "remove the span processors in mlflow.tracing.configure that clear inputs and outputs"
    session_fix = 'pass LangGraph a thread_id, or set "session.id" on a span around the run'

    def kind(self, span: Span) -> Kind | None:
        own = {"LLM": MODEL, "CHAT_MODEL": MODEL, "EMBEDDING": MODEL, "TOOL": TOOL, "AGENT": END}
        kind = own.get(name(span.attributes.get(self.marker))) or super().kind(span)
        return kind or (END if is_graph(span.name, self.metadata(span)) else None)

    def is_embedding(self, span: Span) -> bool:
        return name(span.attributes.get(self.marker)) == "EMBEDDING" or super().is_embedding(span)

    def metadata(self, span: Span) -> Lookup:
        return json_metadata(span)


class Langfuse(LangChainAware):
    """The Langfuse SDK: its decorator, its OpenAI wrapper and its LangChain handler."""

    title = "Langfuse"
    scopes = ("langfuse-sdk",)
    marker = kind_key = "langfuse.observation.type"

    kinds = {"generation": MODEL, "embedding": MODEL, "tool": TOOL, "agent": END}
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


class OpenLLMetry(LangChainAware):
    """Traceloop's OpenLLMetry, before and after it took up the GenAI conventions."""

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
        if get("llm.request.type") in ("chat", "completion", "embedding") or _is_cut_model_span(span):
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
        if type(result := decoded(call.result)) is dict and result.keys() == {"output", "kwargs"}:
            call.result = result["output"]

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        super().read_messages(call, spans)
        attributes = call.span.attributes
        read = _PROMPT.partial_transcript if call.span.dropped_attributes else _PROMPT.transcript
        call.inputs = call.inputs or read(attributes)
        call.output = call.output or _COMPLETION.answer(attributes)


def _is_cut_model_span(span: Span) -> bool:
    """Past the attribute limit a model span loses its first attributes: its kind, its session and its agent."""
    attributes = span.attributes
    return span.dropped_attributes > 0 and ("gen_ai.completion.0.role" in attributes or span.name.endswith(".chat"))
