"""Google's Agent Development Kit, in its default and its legacy schema."""

from tripcoil.collector.dialects.base import MODEL, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.values import decoded
from tripcoil.collector.link_flags import LinkFlags
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind


class GoogleADK(Dialect):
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
