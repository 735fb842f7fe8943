"""One file for each way of spelling an agent's work, and the choice between them."""

from functools import lru_cache

from tripcoil.collector.dialects import message_logs
from tripcoil.collector.dialects.base import Dialect, SpanCall, Spans
from tripcoil.collector.dialects.claude_code import ClaudeCode
from tripcoil.collector.dialects.codex import Codex
from tripcoil.collector.dialects.crewai import CrewAI
from tripcoil.collector.dialects.events import EventDialect
from tripcoil.collector.dialects.gemini_cli import GeminiCLI
from tripcoil.collector.dialects.genai import GenAI
from tripcoil.collector.dialects.google_adk import GoogleADK
from tripcoil.collector.dialects.langfuse import Langfuse
from tripcoil.collector.dialects.langsmith import LangSmith
from tripcoil.collector.dialects.llamaindex import LlamaIndex
from tripcoil.collector.dialects.microsoft import Microsoft
from tripcoil.collector.dialects.openai_agents import OpenAIAgents
from tripcoil.collector.dialects.openinference import OpenInference
from tripcoil.collector.dialects.openinference_langchain import OpenInferenceLangChain
from tripcoil.collector.dialects.openllmetry import OpenLLMetry
from tripcoil.collector.dialects.pydantic_ai import PydanticAI
from tripcoil.collector.dialects.smolagents import Smolagents
from tripcoil.collector.dialects.strands import Strands
from tripcoil.collector.dialects.values import name
from tripcoil.collector.dialects.vercel import Vercel, VercelLegacy
from tripcoil.collector.records import Batch, LogRecord, Span
from tripcoil.collector.scheduler import Job

OWN_SCOPE = "tripcoil"
CONVENTIONS = GenAI()
# The first whose scope matches reads a span, else the first whose marker it has.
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
    OpenInference(),
    LangSmith(),
    Langfuse(),
    OpenLLMetry(),
    ClaudeCode(),
    GeminiCLI(),
    Codex(),
    CONVENTIONS,
)
_BY_MARKER = [(dialect.marker, dialect) for dialect in DIALECTS if dialect.marker]
_BY_EVENT = {event: each for each in DIALECTS if isinstance(each, EventDialect) for event in each.kinds if "." in event}
_MESSAGE_LOGS = message_logs.MessageLogs()
# What a value of an unforeseen shape can raise. It costs that record alone.
UNREADABLE = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)


def read_spans(batch: Batch, spans: Spans) -> Job[list[SpanCall]]:
    calls: list[SpanCall] = []
    marked: dict[str, Dialect] = {}  # what each unknown scope last spoke
    for span in batch.spans:
        if dialect := _of_scope(span.scope) or _of_marker(span, marked):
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
        if record.event_name in message_logs.EVENTS:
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
    for dialect in DIALECTS:
        if any(scope == known or (known.endswith(".") and scope.startswith(known)) for known in dialect.scopes):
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
