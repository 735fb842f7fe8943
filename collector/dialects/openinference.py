"""OpenInference, as its instrumentations of model clients spell it. Those of frameworks build on this."""

from typing import ClassVar

from tripcoil.collector.dialects.base import END, MODEL, TOOL, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.envelopes import call_arguments
from tripcoil.collector.dialects.flattened import Fields, Flattened
from tripcoil.collector.dialects.messages import answer, transcript
from tripcoil.collector.dialects.usage import response_facts
from tripcoil.collector.dialects.values import Lookup, decoded, nothing
from tripcoil.collector.records import Span

_FIELDS = Fields(
    "message.role",
    "message.content",
    "message.tool_call_id",
    "message.tool_calls.{}.tool_call.",
    "function.name",
    "function.arguments",
    "message.contents.{}.message_content.text",
)
_INPUTS = Flattened("llm.input_messages", _FIELDS)
_OUTPUTS = Flattened("llm.output_messages", _FIELDS)
_REDACTED = "__REDACTED__"


class OpenInference(Dialect):
    title = "OpenInference"
    scopes: tuple[str, ...] = ("openinference.",)
    marker = kind_key = "openinference.span.kind"

    kinds: ClassVar = {"LLM": MODEL, "EMBEDDING": MODEL, "TOOL": TOOL, "AGENT": END}
    embeddings = ("EMBEDDING",)
    session = ("session.id", "gen_ai.conversation.id")
    agent_name = ("agent.name", "graph.node.id")
    tool_name = ("tool.name",)
    call_id = ("tool.id", "tool_call.id")
    arguments = ("input.value",)
    result = ("output.value",)
    model = ("llm.model_name", "embedding.model_name")
    provider = ("llm.provider", "llm.system")
    response_id = ()
    input_tokens = ("llm.token_count.prompt",)
    output_tokens = ("llm.token_count.completion",)
    total_tokens = ("llm.token_count.total",)
    cached_tokens = ("llm.token_count.prompt_details.cache_read",)
    cache_written = ("llm.token_count.prompt_details.cache_write",)
    cost = ("llm.cost.total",)
    finish_reason = ("llm.finish_reason",)
    template = ("llm.prompt_template.version",)

    content_fix = "unset OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_OUTPUTS"
    session_fix = "wrap the run in openinference.instrumentation.using_session(...)"

    def metadata(self, span: Span) -> Lookup:
        values = decoded(span.attributes.get("metadata"))
        return values.get if type(values) is dict else nothing

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        call.arguments = None if call.arguments == _REDACTED else call_arguments(call.arguments)
        call.result = None if call.result == _REDACTED else call.result

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        attributes = call.span.attributes
        response = decoded(attributes.get("output.value"))
        call.call_id, usage = response_facts(response)
        call.usage = call.usage.fuller(usage)
        # Past the attribute limit the newest flattened messages go, and the raw request and response may stay.
        if not call.span.dropped_attributes:
            call.inputs = _INPUTS.transcript(attributes)
        call.inputs = call.inputs or transcript(attributes.get("input.value"))
        call.output = _OUTPUTS.answer(attributes)
        if response != _REDACTED and (call.output is None or (call.span.dropped_attributes and call.call_id)):
            call.output = answer(response)
        elif call.output and call.output.text == _REDACTED:
            call.output.text = ""
