"""Dialects that follow OpenTelemetry's GenAI conventions, some with additions of their own."""

from tripcoil.collector.dialects.base import END, MODEL, TOOL, WORK, WRAPPER, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.values import name
from tripcoil.collector.records import Span
from tripcoil.detectors.deduplication import STANDBY
from tripcoil.detectors.step import Kind, LinkFlags
from tripcoil.detectors.usage import amount

_MODEL_NODE = "invoke_agent model"


class GenAI(Dialect):
    """Spans that follow the GenAI conventions as they stand: the official instrumentations, and hand-written ones."""

    marker = "gen_ai.operation.name"

    session = (*Dialect.session, "traceloop.association.properties.session_id")

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call = super().call(kind, span, spans)
        if call.session and not span.parent_id and kind is not END:  # no span above it can tell agents apart
            call.agent = name(span.attributes.get("gen_ai.agent.id")) or call.agent_name
        return call

    def kind(self, span: Span) -> Kind | None:
        return super().kind(span) or (TOOL if span.attributes.get(MCP.marker) == "tools/call" else None)


class MCP(GenAI):
    """The spans of MCP's own clients and servers."""

    title = "MCP"
    scopes = ("mcp-python-sdk", "fastmcp")
    marker = "mcp.method.name"

    content_fix = "trace the agent's framework or model client too: MCP's own spans have no arguments or results"
    session_fix = "trace the agent too, whose client passes its trace on to the server"


class AutoGen(GenAI):
    title = "AutoGen"
    scopes = ("autogen-core",)

    content_fix = "add OpenInference's OpenAIInstrumentor or AutogenAgentChatInstrumentor: AutoGen exports no content"
    session_fix = "wrap the run in openinference.instrumentation.using_session(...)"


class SemanticKernel(GenAI):
    title = "Semantic Kernel"
    scopes = ("semantic_kernel.", "Microsoft.SemanticKernel.")

    content_fix = "set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true"


class OpenLIT(GenAI):
    title = "OpenLIT"
    scopes: tuple[str, ...] = ("openlit.",)
    omits_requests = True

    content_fix = "leave capture_message_content on in openlit.init"
    session_fix = 'wrap the run in openlit.using_attributes({"session.id": ...}), or pass LangGraph a thread_id'
    unmask_fix = "leave max_content_length unset in openlit.init, and unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"


class OpenLITLangChain(OpenLIT):
    title = "LangChain through OpenLIT"
    scopes = ("openlit.instrumentation.langchain", "openlit.instrumentation.langgraph")
    omits_requests = False

    usage_fix = "give the model stream_usage=True"

    def kind(self, span: Span) -> Kind | None:
        kind = super().kind(span)
        if span.scope.endswith("langgraph") and kind not in WORK:  # it calls each node of a graph an agent
            # Some calls' own spans are never exported, so the node that calls the model stands in for them.
            return END if span.name.startswith("invoke_workflow") else MODEL if span.name == _MODEL_NODE else None
        return kind

    def read_model(self, call: SpanCall, spans: Spans) -> None:
        super().read_model(call, spans)
        if call.span.name == _MODEL_NODE:
            has_own_span = any(self.kind(child) is MODEL for child in spans.children(call.span))  # it names the model
            call.name, call.source = "" if has_own_span else "unknown", STANDBY + call.source
        if took := amount(call.span.attributes.get("gen_ai.client.operation.duration")):
            call.end = min(call.end, call.span.start + took)  # in a stream, the span stays open until the run ends


class SpringAI(GenAI):
    title = "Spring AI"
    scopes = ("org.springframework.", "io.micrometer", "io.micrometer.")
    marker = "spring.ai.kind"

    session = (*GenAI.session, "spring.ai.chat.client.conversation.id")

    content_fix = "set spring.ai.tools.observations.include-content=true"
    session_fix = "pass ChatMemory.CONVERSATION_ID as an advisor parameter"
    delay_fix = "set management.opentelemetry.tracing.export.schedule-delay=500ms"

    def kind(self, span: Span) -> Kind | None:
        return {"tool_call": TOOL, "chat_client": END}.get(name(span.attributes.get(self.marker))) or super().kind(span)


class OpenClaw(GenAI):
    title = "OpenClaw"
    scopes = ("openclaw",)

    kinds_by_name = {"openclaw.tool.execution": TOOL, "openclaw.model.usage": MODEL, "openclaw.run": END}
    session = (*GenAI.session, "openclaw.sessionId", "openclaw.sessionKey")
    tool_name = (*GenAI.tool_name, "openclaw.toolName")
    model = (*GenAI.model, "openclaw.model")
    input_tokens = (*GenAI.input_tokens, "openclaw.tokens.input")
    output_tokens = (*GenAI.output_tokens, "openclaw.tokens.output")
    cached_tokens = (*GenAI.cached_tokens, "openclaw.tokens.cache_read")
    cache_written = (*GenAI.cache_written, "openclaw.tokens.cache_write")
    total_tokens = ("openclaw.tokens.total",)

    content_fix = "set diagnostics.otel.captureContent in openclaw.json"
    session_fix = "send its model calls through `tripcoil gateway`: OpenClaw exports no session id"

    def read_model(self, call: SpanCall, spans: Spans) -> None:
        super().read_model(call, spans)
        if call.span.name == "openclaw.model.usage":
            call.make_totals()


class Mastra(GenAI):
    title = "Mastra"
    scopes = ("@mastra/",)
    marker = "mastra.span.type"
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    kinds = {**GenAI.kinds, "agent_step": WRAPPER, "model_step": WRAPPER}
    metadata_prefix = "mastra.metadata."
    metadata_session = ("threadId", "sessionId")

    content_fix = "leave hideInput and hideOutput off in tracingOptions"
    session_fix = "pass memory: {thread, resource} to the agent, or tracingOptions: {metadata: {threadId}}"
    unmask_fix = "raise the limits in serializationOptions, and narrow SensitiveDataFilter's sensitiveFields"


class Logfire(GenAI):
    """Logfire's instrumentations of model clients and of the OpenAI Agents SDK."""

    title = "Logfire"
    scopes = ("logfire.",)

    inputs = (*GenAI.inputs, "raw_input", "input", "request_data")
    outputs = (*GenAI.outputs, "response", "output", "response_data")
    usage = ("gen_ai.usage.raw", "usage")

    content_fix = "leave content on in the call that instruments the library, such as logfire.instrument_openai()"
    session_fix = 'wrap the run in logfire.set_baggage(**{"gen_ai.conversation.id": ...})'
    unmask_fix = "pass logfire.configure a ScrubbingOptions(callback=...) that keeps these values, or scrubbing=False"

    def read(self, span: Span, spans: Spans) -> list[SpanCall]:
        """A stream has a span for its request, with no answer, and then another with all of the call."""
        calls = super().read(span, spans)
        only_asks = calls and calls[0].kind is MODEL and not (calls[0].output or calls[0].usage or calls[0].call_id)
        return [] if only_asks and not (self.traces_tools or span.failed or span.start == span.end) else calls


class LogfireAgents(Logfire):
    title = "OpenAI Agents SDK through Logfire"
    scopes = ("logfire.openai_agents",)
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    session = (*Logfire.session, "group_id")
    tool_name = ("name",)
    arguments = ("input",)
    result = ("output",)

    content_fix = "leave trace_include_sensitive_data on in RunConfig"
    usage_fix = "give the agent ModelSettings(include_usage=True)"

    def kind(self, span: Span) -> Kind | None:
        first_word = span.name.partition(" ")[0]
        kinds = {"Function:": TOOL, "Chat": MODEL, "Responses": MODEL, "Turn": WRAPPER, "Agent": END}
        return kinds.get(first_word) or super().kind(span)

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call = super().call(kind, span, spans)
        if kind is END:
            call.agent_name = name(span.attributes.get("name"))
        return call
