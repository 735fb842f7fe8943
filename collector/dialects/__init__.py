"""A dialect reads the spans or logs of one instrumentation. This module picks the dialect for each record."""

from functools import lru_cache

from tripcoil.collector.dialects.base import Dialect, SpanCall, Spans
from tripcoil.collector.dialects.events import ClaudeCode, Codex, EventDialect, GeminiCLI
from tripcoil.collector.dialects.frameworks import (
    GoogleADK,
    Haystack,
    LiteLLM,
    Microsoft,
    PydanticAI,
    Strands,
    Vercel,
    VercelLegacy,
)
from tripcoil.collector.dialects.genai import (
    MCP,
    AutoGen,
    GenAI,
    Logfire,
    LogfireAgents,
    Mastra,
    OpenClaw,
    OpenLIT,
    OpenLITLangChain,
    SemanticKernel,
    SpringAI,
)
from tripcoil.collector.dialects.langchain import Langfuse, LangSmith, MLflow, OpenInferenceLangChain, OpenLLMetry
from tripcoil.collector.dialects.message_logs import MESSAGE_EVENTS, MessageLogs
from tripcoil.collector.dialects.openinference import (
    ClaudeAgentSDK,
    CrewAI,
    DSPy,
    LlamaIndex,
    OpenAIAgents,
    OpenInference,
    Smolagents,
)
from tripcoil.collector.dialects.transcribed import Transcribed
from tripcoil.collector.dialects.values import name
from tripcoil.collector.records import Batch, LogRecord, Span
from tripcoil.collector.time_slices import Job

OWN_SCOPE = "tripcoil"
CONVENTIONS = GenAI()
# A span is read by the first dialect that lists its scope, else by the first whose marker attribute it has,
# else by the one that lists its name.
DIALECTS: tuple[Dialect, ...] = (
    PydanticAI(),
    Microsoft(),
    GoogleADK(),
    Strands(),
    Vercel(),
    VercelLegacy(),
    OpenInferenceLangChain(),
    OpenAIAgents(),
    Smolagents(),
    LlamaIndex(),
    CrewAI(),
    ClaudeAgentSDK(),
    DSPy(),
    OpenInference(),
    MLflow(),
    LangSmith(),
    Langfuse(),
    LiteLLM(),
    OpenLLMetry(),
    LogfireAgents(),
    Logfire(),
    OpenLITLangChain(),
    OpenLIT(),
    AutoGen(),
    SemanticKernel(),
    SpringAI(),
    Mastra(),
    Haystack(),
    OpenClaw(),
    MCP(),
    ClaudeCode(),
    GeminiCLI(),
    Codex(),
    Transcribed(),
    CONVENTIONS,
)
_BY_MARKER = [(dialect.marker, dialect) for dialect in DIALECTS if "marker" in vars(type(dialect))]
_BY_NAME = {name: dialect for dialect in DIALECTS if not dialect.scopes for name in dialect.kinds_by_name}
_BY_EVENT = {event: each for each in DIALECTS if isinstance(each, EventDialect) for event in each.kinds if "." in event}
_MESSAGE_LOGS = MessageLogs()
# What a value of an unexpected shape can raise. Only that record is rejected.
UNREADABLE = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)


def read_spans(batch: Batch, spans: Spans) -> Job[list[SpanCall]]:
    calls: list[SpanCall] = []
    marked: dict[str, Dialect] = {}  # the dialect that each unknown scope last used
    for span in batch.spans:
        if span.start == span.end and span.attributes.get("logfire.span_type") == "pending_span":
            continue  # it only announces a span that is still open
        if dialect := _of_scope(span.scope) or _of_marker(span, marked) or _BY_NAME.get(span.name):
            try:
                calls += dialect.read(span, spans)
            except UNREADABLE as error:
                batch.reject(f"span {span.span_id} is not {dialect.title} as tripcoil knows it: {type(error).__name__}")
        yield
    return calls


def read_logs(batch: Batch, received: float | None) -> Job[list[SpanCall]]:
    calls: list[SpanCall] = []
    transcripts: dict[tuple[str, str], list[LogRecord]] = {}
    for record in batch.logs:
        yield
        record.time = record.time or received or 0.0
        dialect = _of_scope(record.scope)
        if record.event_name in MESSAGE_EVENTS:
            if record.span_id and record.trace_id and not (dialect and dialect.traces_tools):
                transcripts.setdefault((record.trace_id, record.span_id), []).append(record)
            continue
        event = name(record.attributes.get("event.name") or record.event_name).removeprefix("claude_code.")
        if isinstance(dialect := _BY_EVENT.get(event, dialect), EventDialect):
            try:
                calls += filter(None, [dialect.read_event(event, record)])
            except UNREADABLE as error:
                batch.reject(f"an event is not {dialect.title} as tripcoil knows it: {type(error).__name__}")
    return calls + [_MESSAGE_LOGS.read_logs(records) for records in transcripts.values()]


@lru_cache(256)
def _of_scope(scope: str) -> Dialect | None:
    if scope.startswith("@arizeai/"):  # OpenInference for JavaScript
        scope = scope.removeprefix("@arizeai/").replace("-", ".", 2).replace("-", "_")
    for dialect in DIALECTS:
        if any(scope == known or (known[-1] in "./" and scope.startswith(known)) for known in dialect.scopes):
            return dialect
    return None


def _of_marker(span: Span, marked: dict[str, Dialect]) -> Dialect | None:
    attributes = span.attributes
    if (likely := marked.get(span.scope)) and likely.marker in attributes:
        return likely
    for marker, dialect in _BY_MARKER:
        if marker in attributes and span.scope != OWN_SCOPE:
            marked[span.scope] = dialect
            return dialect
    return None
