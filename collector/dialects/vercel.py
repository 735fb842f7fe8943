"""The Vercel AI SDK, in its GenAI and its legacy format."""

from typing import ClassVar

from tripcoil.collector.dialects.base import END, MODEL, TOOL, WRAPPER, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.messages import message
from tripcoil.collector.dialects.values import Lookup, decoded, first
from tripcoil.collector.link_flags import LinkFlags
from tripcoil.collector.records import Span


class Vercel(Dialect):
    title = "Vercel AI SDK"
    scopes = ("gen_ai",)
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    kinds: ClassVar = {**Dialect.kinds, "agent_step": WRAPPER}
    metadata_prefix = "ai.settings.context."
    metadata_session = ("sessionId", "session_id", "conversationId", "threadId", "chatId")

    content_fix = "leave recordInputs and recordOutputs on in the call's telemetry settings"
    session_fix = (
        "pass runtimeContext: {sessionId} and telemetry: {includeRuntimeContext: {sessionId: true}},"
        " and register new OpenTelemetry({runtimeContext: true})"
    )

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        if type(call.result) is str and call.result.startswith('"'):  # text is sent as a JSON string
            call.result = decoded(call.result)


class VercelLegacy(Vercel):
    title = "Vercel AI SDK, legacy format"
    scopes = ("ai",)
    marker = kind_key = "ai.operationId"

    kinds: ClassVar = {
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
        call.link_flags = (
            LinkFlags.ENDS_WRAPPER
        )  # the model span lasts for the whole round, and may be the tools' parent
