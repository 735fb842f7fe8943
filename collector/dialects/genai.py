"""Dialects that follow OpenTelemetry's GenAI conventions, some with additions of their own."""

from typing import Any

from tripcoil.collector.dialects.base import END, LINK, MODEL, TOOL, WORK, WRAPPER, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.messages import Message, Transcript, answer, message, transcript
from tripcoil.collector.dialects.values import Lookup, decoded, dig, first, first_name, name
from tripcoil.collector.records import Event, LogRecord, Span
from tripcoil.detectors.deduplication import STANDBY
from tripcoil.detectors.step import Kind, LinkFlags
from tripcoil.detectors.usage import amount

_DETAILS = "gen_ai.client.inference.operation.details"  # one event with all the messages, in the latest conventions
_MODEL_NODE = "invoke_agent model"
_CHOICE = "gen_ai.choice"
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
MESSAGE_EVENTS = {_DETAILS, _CHOICE, *_ROLES}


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


class Haystack(Dialect):
    """Haystack's own tracing of an agent, which goes to whichever tracer the application gives it."""

    title = "Haystack"
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    kinds_by_name = {
        "haystack.agent.run": END,
        "haystack.agent.step": WRAPPER,
        "haystack.agent.step.llm": MODEL,
        "haystack.agent.step.tool": TOOL,
        "haystack.chat_generator.run": MODEL,
        "haystack.component.run": MODEL,
    }
    inputs = ("haystack.agent.step.llm.input", "haystack.component.input")
    outputs = ("haystack.agent.step.llm.output", "haystack.component.output")

    content_fix = usage_fix = "set HAYSTACK_CONTENT_TRACING_ENABLED=true"

    def kind(self, span: Span) -> Kind | None:
        is_other = not name(span.attributes.get("haystack.component.type") or "Generator").endswith("Generator")
        return None if is_other else super().kind(span)

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        if call.error is None and call.span.attributes.get("haystack.tool.error"):
            call.error = ""


class MessageLogs(Dialect):
    """The messages that the official OpenAI instrumentation and others like it log beside a model span."""

    title = "OpenTelemetry GenAI logs"
    content_fix = "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true"

    def read_logs(self, records: list[LogRecord]) -> SpanCall:
        """The transcript in one model call's records. The call itself is counted from its span."""
        head = records[0]
        span = Span(
            head.trace_id, head.span_id, "", "", head.time, head.time, head.attributes, head.resource, head.scope
        )
        call = SpanCall(LINK, span, self, name(head.scope), head.time, agent="")
        call.session = first_name(head.attributes.get, self.session)
        if inputs := [record for record in records if record.event_name in _ROLES]:
            call.inputs = Transcript(inputs, _logged_message)
        for record in records:
            if record.event_name == _CHOICE:
                call.output = message(dig(decoded(record.body), "message"))
            elif record.event_name == _DETAILS:
                call.inputs = transcript(first(record.attributes.get, self.inputs))
                call.output = answer(first(record.attributes.get, self.outputs))
        return call


def _logged_message(record: LogRecord) -> Message:
    body = decoded(record.body)
    return message({**(body if type(body) is dict else {}), "role": _ROLES[record.event_name]})


class LiteLLM(Dialect):
    """Its `otel` callback. Under a span of the application's, it writes each call over that span's attributes."""

    title = "LiteLLM"
    scopes = ("litellm",)
    marker = "litellm.call_id"

    response_id = (*Dialect.response_id, marker)

    content_fix = "leave turn_off_message_logging off in LiteLLM"
    unmask_fix = f"{content_fix}, or {Dialect.unmask_fix}"

    def kind(self, span: Span) -> Kind | None:
        return super().kind(span) if self.marker in span.attributes else None


class Microsoft(Dialect):
    title = "Microsoft Agent Framework"
    scopes = ("agent_framework",)
    traces_tools = True

    content_fix = "set ENABLE_SENSITIVE_DATA=true"
    session_fix = "add a span processor that sets gen_ai.conversation.id: the framework does not export its session id"


class PydanticAI(Dialect):
    title = "Pydantic AI"
    scopes = ("pydantic-ai",)
    traces_tools = True

    kinds_by_name = {"running tool": TOOL, "agent run": END}  # version 1 of its format
    session = ("pydantic_ai.root_conversation_id", *Dialect.session)  # a sub-agent has a conversation id of its own
    arguments = (*Dialect.arguments, "tool_arguments")
    result = (*Dialect.result, "tool_response")
    cached_tokens = (*Dialect.cached_tokens, "gen_ai.usage.details.cache_read_tokens")
    cache_written = (*Dialect.cache_written, "gen_ai.usage.details.cache_write_tokens")

    content_fix = "leave include_content=True in InstrumentationSettings"
    session_fix = "pass conversation_id= to agent.run"

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call = super().call(kind, span, spans)
        call.agent = name(span.attributes.get("gen_ai.agent.call.id")) or None
        return call


class GoogleADK(Dialect):
    """Google's Agent Development Kit, in its default and its legacy schema."""

    title = "Google ADK"
    scopes = ("gcp.vertex.agent",)
    traces_tools = True
    link_flags = LinkFlags.MAYBE_SUB_SESSION

    session = (*Dialect.session, "gcp.vertex.agent.session_id")
    arguments = (*Dialect.arguments, "gcp.vertex.agent.tool_call_args")
    result = (*Dialect.result, "gcp.vertex.agent.tool_response")
    inputs = (*Dialect.inputs, "gcp.vertex.agent.llm_request")
    outputs = (*Dialect.outputs, "gcp.vertex.agent.llm_response")
    finish_reason = ()  # it says "stop" when any model asks for a tool

    content_fix = "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
    session_fix = "run the agent through a Runner, whose session id is exported"

    def kind(self, span: Span) -> Kind | None:
        if span.name.startswith("execute_tool (merged"):  # a summary of parallel calls
            return None
        return MODEL if span.name == "call_llm" else super().kind(span)

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        result = decoded(call.result)
        if result == call.arguments == {}:  # how the legacy schema says that content is off
            call.arguments = call.result = None
        elif type(result) is dict and len(result) == 1:
            call.result = result.get("result", result.get("error", result))
            if call.error is None and result.get("error"):
                call.error = ""

    def read_model(self, call: SpanCall, spans: Spans) -> None:
        super().read_model(call, spans)
        # The legacy schema puts `call_llm` around each model span, and around the tools in time.
        if call.span.name == "call_llm":
            call.source += "/call_llm"
            call.link_flags |= LinkFlags.ENDS_WRAPPER
        elif "gen_ai.system" in call.span.attributes:
            call.link_flags |= LinkFlags.IN_WRAPPER


class Strands(Dialect):
    """Strands Agents, which keeps content in span events."""

    title = "Strands Agents"
    scopes = ("strands.",)
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    kinds = {**Dialect.kinds, "execute_event_loop_cycle": WRAPPER}
    kinds_by_name = {"execute_event_loop_cycle": WRAPPER}

    content_fix = "export span events, and do not redact them: Strands keeps content there"
    session_fix = 'pass trace_attributes={"session.id": ...} to Agent'

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        span = call.span
        if call.arguments is None:
            call.arguments = decoded(_in_event(span, "gen_ai.tool.message", "content"))
        call.result = decoded(call.result or _in_event(span, _CHOICE, "message")) or dig(
            decoded(_in_event(span, _DETAILS, "gen_ai.output.messages")), 0, "parts", 0, "response"
        )
        if call.error is None and span.attributes.get("gen_ai.tool.status") == "error":
            call.error = ""

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        super().read_messages(call, spans)
        span = call.span
        if said := _in_event(span, _CHOICE, "message"):
            call.output = message({"role": "assistant", "content": decoded(said)})
        call.output = call.output or answer(_in_event(span, _DETAILS, "gen_ai.output.messages"))
        if events := [event for event in span.events if event.name.endswith(".message")]:
            call.inputs = Transcript(events, _event_message)
        call.inputs = transcript(_in_event(span, _DETAILS, "gen_ai.input.messages")) or call.inputs


def _in_event(span: Span, event_name: str, key: str) -> Any:
    for event in reversed(span.events):
        if event.name == event_name and key in event.attributes:
            return event.attributes[key]
    return None


def _event_message(event: Event) -> Message:
    role = event.name.removeprefix("gen_ai.").removesuffix(".message")
    return message({"role": role, "content": decoded(event.attributes.get("content"))})


class Vercel(Dialect):
    title = "Vercel AI SDK"
    scopes = ("gen_ai",)
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    kinds = {**Dialect.kinds, "agent_step": WRAPPER}
    metadata_prefix = "ai.settings.context."
    metadata_session = ("sessionId", "session_id", "conversationId", "threadId", "chatId")

    content_fix = "leave recordInputs and recordOutputs on in the call's telemetry settings"
    session_fix = (
        "pass runtimeContext: {sessionId} and telemetry: {includeRuntimeContext: {sessionId: true}},"
        " and register new OpenTelemetry({runtimeContext: true})"
    )


class VercelLegacy(Vercel):
    title = "Vercel AI SDK, legacy format"
    scopes = ("ai",)
    marker = kind_key = "ai.operationId"

    kinds = {
        "ai.toolCall": TOOL,
        **{f"ai.{verb}{what}": END for verb in ("generate", "stream") for what in ("Text", "Object")},
        **{f"ai.generate{what}.doGenerate": MODEL for what in ("Text", "Object")},
        **{f"ai.stream{what}.doStream": MODEL for what in ("Text", "Object")},
        "ai.embed.doEmbed": MODEL,
        "ai.embedMany.doEmbed": MODEL,
    }
    embeddings = ("ai.embed.doEmbed", "ai.embedMany.doEmbed")
    agent_name = ("ai.telemetry.functionId",)
    tool_name = ("ai.toolCall.name",)
    call_id = ("ai.toolCall.id",)
    arguments = ("ai.toolCall.args", "ai.toolCall.input")
    result = ("ai.toolCall.result", "ai.toolCall.output")
    model = ("ai.response.model", "ai.model.id")
    provider = ("ai.model.provider", *Dialect.provider)
    response_id = ("ai.response.id",)
    input_tokens = ("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens")
    output_tokens = ("ai.usage.outputTokens", "ai.usage.completionTokens")
    total_tokens = ("ai.usage.totalTokens",)
    cached_tokens = ("ai.usage.cachedInputTokens", "ai.usage.inputTokenDetails.cacheReadTokens")
    cache_written = ("ai.usage.inputTokenDetails.cacheWriteTokens",)
    inputs = ("ai.prompt.messages",)

    session_fix = "pass runtimeContext: {sessionId} and telemetry: {includeRuntimeContext: {sessionId: true}}"

    def metadata(self, span: Span) -> Lookup:
        get = span.attributes.get
        return lambda key: get(self.metadata_prefix + key) or get("ai.telemetry.metadata." + key)

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        super().read_messages(call, spans)
        get = call.span.attributes.get
        said, requests = first(get, ("ai.response.text", "ai.response.object")), decoded(get("ai.response.toolCalls"))
        if said or requests:
            call.output = message({"role": "assistant", "content": said, "tool_calls": requests})
        # The model span lasts for the whole round, and may be the tools' parent.
        call.link_flags = LinkFlags.ENDS_WRAPPER
