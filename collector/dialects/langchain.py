"""What LangChain and LangGraph look like through any of their four instrumentations."""

from typing import Any

from tripcoil.collector.dialects.base import END, TOOL, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.values import Lookup, decoded, dig, name, text
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind

_NAMESPACE = "langgraph_checkpoint_ns"  # such as "tools:1f|model:9c": a part for each graph, naming its running node


class LangChainAware(Dialect):
    """A dialect whose spans may come from LangChain, and then carry its run metadata."""

    metadata_session: tuple[str, ...] = ("session_id", "thread_id", "conversation_id")

    def call(self, kind: Kind, span: Span, spans: Spans) -> SpanCall:
        call = super().call(kind, span, spans)
        get = call.metadata
        agent_name, namespace = name(get("lc_agent_name")), text(get(_NAMESPACE))
        if namespace or agent_name or (kind is END and "LangGraph" in span.name):
            graph = namespace if kind is END else namespace.rpartition("|")[0]
            call.agent = name(graph.rpartition(":")[2] or f"{span.trace_id[:16]}{agent_name and '/'}{agent_name}")
            call.agent_name = agent_name or call.agent_name
        if kind is TOOL:
            _unwrap_result(call)
            call.call_id = call.call_id or name(get("lc_tool_call_id") or get("tool_call_id"))
        return call


def is_graph(run_name: object, metadata: Lookup) -> bool:
    """Whether a chain is a whole agent, and not one of its nodes."""
    return run_name == "LangGraph" or run_name == metadata("lc_agent_name")


def _unwrap_result(call: SpanCall) -> None:
    """A ToolMessage has fresh ids, which would make every result look new."""
    if type(call.result) is str and "tool_call_id" not in call.result:
        return
    found = _tool_message(decoded(call.result))
    if found is not None:
        call.result = found.get("content")
        call.call_id = name(found["tool_call_id"]) or call.call_id
        if found.get("status") == "error" and call.error is None:
            call.error = ""


def _tool_message(value: Any) -> dict[str, Any] | None:
    value = dig(value, "update", "messages", -1) or value  # a tool may return a Command
    value = dig(value, "kwargs") or dig(value, "data") or value
    return value if type(value) is dict and "tool_call_id" in value and "content" in value else None
