"""OpenInference's LangChain and LangGraph instrumentation."""

from typing import Any

from tripcoil.collector.dialects.base import END, LINK, MODEL, TOOL, SpanCall, Spans
from tripcoil.collector.dialects.langchain import LangChainAware
from tripcoil.collector.dialects.messages import message, transcript
from tripcoil.collector.dialects.openinference import OpenInference
from tripcoil.collector.dialects.usage import response_facts
from tripcoil.collector.dialects.values import decoded, dig, name, text
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind

_LONG_STATE = 4000  # characters; a shorter transcript cannot have passed the attribute limit


class OpenInferenceLangChain(LangChainAware, OpenInference):
    title = "LangChain through OpenInference"
    scopes = ("openinference.instrumentation.langchain",)
    marker = ""
    detached = True

    metadata_session = ()
    session_fix = 'pass config={"configurable": {"thread_id": ...}}'

    def kind(self, span: Span) -> Kind | None:
        kind = super().kind(span)
        if kind in (MODEL, TOOL):
            return kind
        # The kind is AGENT for any chain with that word in its name, a node too.
        named = f'"lc_agent_name": "{span.name}"' in text(span.attributes.get("metadata"))
        return END if named or span.name in ("LangGraph", "AgentExecutor") else None

    def read(self, span: Span, spans: Spans) -> list[SpanCall]:
        return super().read(span, spans) or self._usage_of_earlier_child(span, spans)

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        # A lone argument comes without its name, which the node that ran the tool still has.
        if type(call.arguments) is str and (node := spans.parent(call.span)):
            state = decoded(node.attributes.get("input.value"))
            requests = dig(state, "messages", -1, "data", "tool_calls") or dig(state, "tool_call") or state
            for request in requests if type(requests) is list else [requests]:
                arguments = dig(request, "args")
                if type(arguments) is dict and [text(value) for value in arguments.values()] == [call.arguments]:
                    call.arguments = arguments
                    return

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        super().read_messages(call, spans)
        if call.span.dropped_attributes and not call.call_id and (node := spans.parent(call.span)):
            self._recover(call, node)
            call.inputs = call.inputs or transcript(node.attributes.get("input.value"))

    def _usage_of_earlier_child(self, span: Span, spans: Spans) -> list[SpanCall]:
        """A node's output has the usage that the attribute limit took from a model span in an earlier request."""
        get = span.attributes.get
        if spans.children(span) or len(text(get("input.value"))) < _LONG_STATE or not span.parent_id:
            return []
        call = self.call(LINK, span, spans)
        call.kind, call.supplement, call.source = MODEL, True, f"{call.source}/node"
        self._recover(call, span)
        return [call] if call.usage else []

    def _recover(self, call: SpanCall, node: Span) -> None:
        reply = _last_message(decoded(node.attributes.get("output.value")))
        response_id, usage = response_facts(reply)
        if usage:
            call.call_id, call.usage, call.output = response_id, call.usage.fuller(usage), message(reply)
            call.name = call.name or name(dig(reply, "data", "response_metadata", "model_name"))


def _last_message(output: Any) -> Any:
    """A node returns commands or an update to the state; a chain inside it, the message itself."""
    update = dig(output, 0, "update") or dig(output, "update") or output
    return dig(update, "messages", -1) or update
