"""Pydantic AI."""

from tripcoil.collector.dialects.base import END, TOOL, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.values import name
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind


class PydanticAI(Dialect):
    title = "Pydantic AI"
    scopes = ("pydantic-ai",)
    traces_tools = True

    session = ("pydantic_ai.root_conversation_id", *Dialect.session)  # a sub-agent has a conversation id of its own
    arguments = (*Dialect.arguments, "tool_arguments")
    result = (*Dialect.result, "tool_response")
    cached_tokens = (*Dialect.cached_tokens, "gen_ai.usage.details.cache_read_tokens")
    cache_written = (*Dialect.cache_written, "gen_ai.usage.details.cache_write_tokens")

    content_fix = "leave include_content=True in InstrumentationSettings"
    session_fix = "pass conversation_id= to agent.run"

    def kind(self, span: Span) -> Kind | None:
        return super().kind(span) or _KINDS_OF_VERSION_1.get(span.name)

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call = super().call(kind, span, spans)
        call.agent = name(span.attributes.get("gen_ai.agent.call.id")) or None
        return call


_KINDS_OF_VERSION_1 = {"running tool": TOOL, "agent run": END}
