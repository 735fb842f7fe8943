"""A dialect is a table of attribute names. It overrides methods only for what a table cannot express."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Struct, field

from tripcoil.collector.dialects.messages import Message, Transcript, answer, transcript
from tripcoil.collector.dialects.values import (
    Lookup,
    call_arguments,
    decoded,
    first,
    first_count,
    first_name,
    name,
    nothing,
    read_response,
    text,
)
from tripcoil.collector.records import Span
from tripcoil.detectors.deduplication import MCP, TOTALS
from tripcoil.detectors.step import Kind
from tripcoil.detectors.usage import MAX_DOLLARS, Usage, amount, read_usage, usage_from_counts

Keys = tuple[str, ...]

# Named here because Python 3.11 is slow to look a member up on its enum.
MODEL, TOOL, USER, END, LINK = Kind.MODEL, Kind.TOOL, Kind.USER, Kind.END, Kind.LINK
WRAPPER = LINK  # a span around one round of an agent's loop
WORK = (MODEL, TOOL)
TICK = 1e-6  # seconds added to a time so that one step sorts after another
_BILLED = re.compile(
    r"(?P<only_spends>embed|rerank|image|video|audio|speech|transcri)|(completions?|responses?|messages)$"
).search
# Instrumentations that pass on Bedrock's input tokens as they are, without the cache.
_CACHE_APART = ("opentelemetry.instrumentation.botocore", "opentelemetry.instrumentation.bedrock")
# How a library that has its own attributes for a tool call names them, as in `spring.ai.tool.call.arguments`.
_TOOL_FIELD = re.compile(
    r"(?:^|\.)(?:tool|function)(?:[._](?:call|definition))?[._]"
    r"(?:(?P<arguments>arguments|args|input)|(?P<result>result|output|response)|(?P<name>name)|(?P<id>id))$"
).search
_STACK_TRACE = re.compile(r"Traceback \(most recent call last\)|\n\n\w*Error\b.*\n +at |\n +at .*:\d+\)?\n")
# Frameworks raise these to hand over or to wait for a person.
_NOT_FAILURES = ("GraphInterrupt", "NodeInterrupt", "ParentCommand", "CallDeferred", "ApprovalRequired")


class Spans:
    """The spans of one request. A span's relatives may be among them, or may have gone in another."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._by_id = {(span.trace_id, span.span_id): span for span in spans}

    def parent(self, span: Span) -> Span | None:
        return self._by_id.get((span.trace_id, span.parent_id))

    def children(self, span: Span) -> list[Span]:
        return self._by_parent.get((span.trace_id, span.span_id), [])

    @cached_property
    def _by_parent(self) -> dict[tuple[str, str], list[Span]]:
        found: dict[tuple[str, str], list[Span]] = {}
        for span in self._by_id.values():
            found.setdefault((span.trace_id, span.parent_id), []).append(span)
        return found


class SpanCall(Struct, gc=False):
    """A span in a form that all dialects share. Unlike a Step it holds whole arguments and messages."""

    kind: Kind
    span: Span
    dialect: "Dialect"
    source: str
    end: float
    metadata: Lookup = nothing  # the application's own values
    session: str = ""
    agent: str | None = None  # None leaves it to the span's ancestors
    agent_name: str = ""
    link_flags: int = 0
    name: str = ""
    call_id: str = ""
    arguments: Any = None
    result: Any = None
    error: str | None = None
    provider: str = ""
    usage: Usage = field(default_factory=Usage)
    inputs: Transcript | None = None
    output: Message | None = None
    usage_only: bool = False
    embedding: bool = False  # a model call that costs money but is no part of a conversation
    stands_for: int = 0  # the model calls whose usage it totals

    def make_totals(self, model_calls: int = 1) -> None:
        """Its usage is that of a whole run, and counts only where the calls did not report their own."""
        self.usage_only, self.stands_for, self.source = True, model_calls, TOTALS + self.source
        self.inputs = self.output = self.error = None


class Dialect:
    """The defaults are OpenTelemetry's GenAI conventions, with their earlier names. The first key present counts."""

    title = "OpenTelemetry GenAI"
    scopes: Keys = ()  # instrumentation scopes, or prefixes that end in a dot or a slash
    marker = ""  # an attribute that identifies the dialect under an unknown scope; subclasses do not inherit it
    traces_tools = False  # if not, tool calls are rebuilt from the messages
    omits_requests = False  # its input messages leave out the tool calls that the model asked for earlier
    detached = False  # its spans are never current, so a client's own report of a call is in another trace
    link_flags = 0  # if any is set, all its steps go through the linker, which keeps them in order

    kind_key = "gen_ai.operation.name"
    kinds: dict[str, Kind] = {
        "chat": MODEL,
        "generate_content": MODEL,
        "text_completion": MODEL,
        "embeddings": MODEL,
        "execute_tool": TOOL,
        "invoke_agent": END,
    }
    kinds_by_name: dict[str, Kind] = {}  # by span name, for spans whose `kind_key` gives no kind
    embeddings: Keys = ("embeddings",)  # the values of `kind_key` that are embeddings
    session: Keys = ("gen_ai.conversation.id", "session.id")
    metadata_prefix = ""
    metadata_session: Keys = ()
    agent_name: Keys = ("gen_ai.agent.name",)
    tool_name: Keys = ("gen_ai.tool.name",)
    call_id: Keys = ("gen_ai.tool.call.id",)
    arguments: Keys = ("gen_ai.tool.call.arguments",)
    result: Keys = ("gen_ai.tool.call.result",)
    usage: Keys = ()  # an object with all the counts
    model: Keys = ("gen_ai.response.model", "gen_ai.request.model")
    provider: Keys = ("gen_ai.provider.name", "gen_ai.system")
    response_id: Keys = ("gen_ai.response.id",)
    input_tokens: Keys = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
    output_tokens: Keys = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
    total_tokens: Keys = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens")
    cached_tokens: Keys = (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.input_tokens.cached",
    )
    cache_written: Keys = (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.input_tokens.cache_write",
    )
    cache_apart = False  # its input tokens leave out the cache
    cost: Keys = ("gen_ai.usage.cost", "gen_ai.cost.total_cost", "operation.cost")
    finish_reason: Keys = ("gen_ai.response.finish_reasons",)
    inputs: Keys = ("gen_ai.input.messages",)
    outputs: Keys = ("gen_ai.output.messages",)
    template: Keys = ("gen_ai.prompt.version",)

    # What `tripcoil doctor` advises.
    content_fix = (
        "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only"
        " and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental"
    )
    session_fix = "set gen_ai.conversation.id on the spans, or name your own attribute under attributes.session"
    unmask_fix = (
        "let the scrubber pass these values or replace each with its hash,"
        " and unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT"
    )
    usage_fix = 'ask a stream for its usage, with stream_options={"include_usage": True}'
    result_fix = ""  # where turning content on does not bring results
    delay_fix = "set OTEL_BSP_SCHEDULE_DELAY=500"

    def read(self, span: Span, spans: Spans) -> list[SpanCall]:
        kind = self.kind(span)
        if kind is None:
            return []
        call = self.call(kind, span, spans)
        # With no usage, an embedding was made in the process or only wraps the one that has it.
        return [] if call.embedding and not (call.usage or call.usage.cost_usd) else [call]

    def kind(self, span: Span) -> Kind | None:
        kind = self.kinds.get(name(span.attributes.get(self.kind_key))) or self.kinds_by_name.get(span.name)
        return MODEL if kind is None and self._other_operation(span) else kind

    def is_embedding(self, span: Span) -> bool:
        if (kind := name(span.attributes.get(self.kind_key))) in self.kinds:
            return kind in self.embeddings
        return bool((found := self._other_operation(span)) and found["only_spends"])

    def _other_operation(self, span: Span) -> re.Match[str] | None:
        """The conventions let an instrumentation name further operations on a model, and those are billed too."""
        on_a_model = self.kind_key == Dialect.kind_key and "gen_ai.request.model" in span.attributes
        return _BILLED(name(span.attributes.get(self.kind_key))) if on_a_model else None

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        get, metadata = span.attributes.get, self.metadata(span)
        session = first_name(metadata, self.metadata_session) or first_name(get, self.session)
        call = SpanCall(kind, span, self, name(span.scope), span.end, metadata, session, link_flags=self.link_flags)
        if kind is not WRAPPER:
            call.agent_name = first_name(get, self.agent_name)
            call.error = error_of(span)
        if kind is TOOL:
            self.read_tool(call, spans)
        elif kind is MODEL:
            self.read_model(call, spans)
        return call

    def metadata(self, span: Span) -> Lookup:
        prefix, get = self.metadata_prefix, span.attributes.get
        return (lambda key: get(prefix + key)) if prefix else nothing

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        get = call.span.attributes.get
        call.name, call.call_id = first_name(get, self.tool_name), first_name(get, self.call_id)
        arguments, call.result = first(get, self.arguments), first(get, self.result, skip_empty=False)
        if arguments is None or not call.name:
            own = {field: get(key) for key in sorted(call.span.attributes) if (field := _tool_field(key))}
            arguments = (own.get("arguments") or None) if arguments is None else arguments
            call.result = own.get("result") if call.result is None else call.result
            call.call_id = call.call_id or name(own.get("id"))
            call.name = call.name or name(own.get("name")) or name(call.span.name.removeprefix("execute_tool "))
        call.arguments = call_arguments(arguments)
        if "mcp.method.name" in call.span.attributes:  # its client, its server and a framework may each trace the call
            call.name = call.name.rpartition("tools/call ")[2]
            call.source = f"{MCP}{name(call.span.resource.get('service.name'))}/{call.span.name.partition(' ')[0]}"

    def read_model(self, call: SpanCall, spans: Spans) -> None:
        get = call.span.attributes.get
        call.name = first_name(get, self.model)
        call.provider = first_name(get, self.provider)
        call.call_id = first_name(get, self.response_id)
        call.usage = usage_from_counts(
            first_count(get, self.input_tokens),
            first_count(get, self.output_tokens),
            first_count(get, self.cached_tokens),
            first_count(get, self.cache_written),
            first_count(get, self.total_tokens),
            call.name,
            self.cache_apart or call.span.scope.startswith(_CACHE_APART),
        )
        if self.usage:
            call.usage = call.usage.fuller(read_usage(decoded(first(get, self.usage)), call.name))
        call.usage.cost_usd = amount(first(get, self.cost), MAX_DOLLARS) or None  # 0 is sent for an unknown price
        if self.is_embedding(call.span):
            call.embedding = True
        else:
            self.read_messages(call, spans)

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        get = call.span.attributes.get
        if (inputs := first(get, self.inputs)) is not None:
            call.inputs = transcript(inputs)
        if (outputs := first(get, self.outputs)) is not None:
            call.output = answer(outputs := decoded(outputs))
            if type(outputs) is dict or not call.usage:
                self.read_response(call, outputs)
            if call.output and not call.output.requests and "tool" in text(first(get, self.finish_reason)):
                call.output = None  # it leaves out the tools that were asked for, and so would pass for an answer

    def read_response(self, call: SpanCall, body: Any) -> None:
        """Adds what the attributes lack."""
        response = read_response(body)
        call.call_id, call.name = call.call_id or response.id, call.name or response.model
        call.usage = call.usage.fuller(response.usage)


@lru_cache(1024)
def _tool_field(key: str) -> str | None:
    return found.lastgroup if len(key) < 100 and (found := _TOOL_FIELD(key)) else None


def error_of(span: Span) -> str | None:
    """None for a success, else the failure's type and message as far as they are known."""
    kind = span.attributes.get("error.type")
    if not (span.failed or kind):
        return None
    message = span.status_message
    for event in span.events:
        if event.name == "exception":
            kind = event.attributes.get("exception.type") or kind
            message = text(event.attributes.get("exception.message")) or message
    kind = "" if kind == "_OTHER" else name(kind).rpartition(".")[2]
    if kind in _NOT_FAILURES or message.startswith(_NOT_FAILURES):
        return None
    message = _STACK_TRACE.split(message, 1)[0].strip() or message
    return f"{kind}: {message}" if kind and message and not message.startswith(kind) else message or kind
