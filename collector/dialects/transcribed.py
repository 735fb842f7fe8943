"""The spans that `collector/history` makes of a coding agent's transcript."""

from tripcoil.collector.dialects.base import MODEL, TOOL, USER, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.messages import answer
from tripcoil.collector.dialects.values import name
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind
from tripcoil.detectors.usage import read_usage

SCOPE = "tripcoil.transcript"


class Transcribed(Dialect):
    """The GenAI conventions, with a span for each prompt, and with usage as the provider worded it."""

    title = "a saved transcript"
    scopes = (SCOPE,)
    traces_tools = True
    kinds = {"chat": MODEL, "execute_tool": TOOL, "prompt": USER}

    content_fix = usage_fix = unmask_fix = "none: the agent did not save it"

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call, get = super().call(kind, span, spans), span.attributes.get
        call.agent = name(get("gen_ai.agent.id"))
        if kind is MODEL:
            call.usage = read_usage(get("usage"), call.name)
        elif kind is USER:
            call.output = answer(get("gen_ai.output.messages"))
        return call
