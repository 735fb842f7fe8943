"""Dialects of frameworks whose own tracing adds its own span names, attributes or events to the GenAI conventions."""

from typing import Any

from tripcoil.collector.dialects.base import END, MODEL, TOOL, WRAPPER, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.message_logs import CHOICE, DETAILS
from tripcoil.collector.dialects.messages import Message, Transcript, answer, message, transcript
from tripcoil.collector.dialects.values import Lookup, decoded, dig, first, name
from tripcoil.collector.records import Event, Span
from tripcoil.detectors.step import Kind, LinkFlags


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
        call.result = decoded(call.result or _in_event(span, CHOICE, "message")) or dig(
            decoded(_in_event(span, DETAILS, "gen_ai.output.messages")), 0, "parts", 0, "response"
        )
        if call.error is None and span.attributes.get("gen_ai.tool.status") == "error":
            call.error = ""

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        super().read_messages(call, spans)
        span = call.span
        if said := _in_event(span, CHOICE, "message"):
            call.output = message({"role": "assistant", "content": decoded(said)})
        call.output = call.output or answer(_in_event(span, DETAILS, "gen_ai.output.messages"))
        if events := [event for event in span.events if event.name.endswith(".message")]:
            call.inputs = Transcript(events, _event_message)
        call.inputs = transcript(_in_event(span, DETAILS, "gen_ai.input.messages")) or call.inputs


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
