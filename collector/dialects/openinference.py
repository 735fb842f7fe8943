"""OpenInference's instrumentations of model clients, and of every framework but LangChain."""

import re

from msgspec import structs

from tripcoil.collector.dialects.base import END, MODEL, TICK, TOOL, WRAPPER, Dialect, SpanCall, Spans
from tripcoil.collector.dialects.flattened import Fields, Flattened
from tripcoil.collector.dialects.messages import answer, transcript
from tripcoil.collector.dialects.values import Lookup, decoded, dig, name, nothing, structure, text
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind, LinkFlags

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
_MAX_DEPTH = 4  # of a model span under its round
_REACHES_THE_MODEL = re.compile(r"a?(stream_)?(chat|complete)")  # LlamaIndex gives other methods the kind LLM too
_ANSWER = "final_answer"  # smolagents gives its answer as a call of this tool
_DELEGATED = "You have been submitted this task by your manager"


def json_metadata(span: Span) -> Lookup:
    values = decoded(span.attributes.get("metadata"))
    return values.get if type(values) is dict else nothing


class OpenInference(Dialect):
    title = "OpenInference"
    scopes: tuple[str, ...] = ("openinference.",)
    marker = kind_key = "openinference.span.kind"

    kinds = {"LLM": MODEL, "EMBEDDING": MODEL, "TOOL": TOOL, "AGENT": END}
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
    unmask_fix = f"{content_fix}, or {Dialect.unmask_fix}"
    session_fix = "wrap the run in openinference.instrumentation.using_session(...)"

    def metadata(self, span: Span) -> Lookup:
        return json_metadata(span)

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        attributes = call.span.attributes
        response = structure(attributes.get("output.value"))
        self.read_response(call, response)
        # Past the attribute limit the newest flattened messages go, and the raw request and response may stay.
        if not call.span.dropped_attributes:
            call.inputs = _INPUTS.transcript(attributes)
        if call.inputs and call.inputs.last.role == "tool" and not call.inputs.last.results:  # flattened with no ids
            call.inputs = transcript(attributes.get("input.value")) or call.inputs
        call.inputs = call.inputs or transcript(attributes.get("input.value"))
        call.output = _OUTPUTS.answer(attributes)
        if call.output is None or (call.span.dropped_attributes and call.call_id):
            call.output = answer(response)
        elif any(not request.id for request in call.output.requests) and (whole := answer(response)) and whole.requests:
            call.output = whole


class CrewAI(OpenInference):
    title = "CrewAI through OpenInference"  # its model spans come from the client's own instrumentation
    scopes = ("openinference.instrumentation.crewai",)
    traces_tools = True


class ClaudeAgentSDK(OpenInference):
    title = "Claude Agent SDK through OpenInference"
    scopes = ("openinference.instrumentation.claude_agent_sdk",)
    traces_tools = True

    def read(self, span: Span, spans: Spans) -> list[SpanCall]:
        """It has no model spans. The agent's span has their usage, and each message that they gave."""
        calls = super().read(span, spans)
        if calls and calls[0].kind is END and (totals := self.call(MODEL, span, spans)).usage:
            messages = _OUTPUTS.partial_transcript(span.attributes) or ()
            totals.make_totals(1 + sum(bool(each.requests) for each in messages))
            totals.agent, totals.end = span.span_id, span.end - TICK
            calls.append(totals)
        return calls


class DSPy(OpenInference):
    title = "DSPy through OpenInference"
    scopes = ("openinference.instrumentation.dspy",)
    traces_tools = True

    usage_fix = "add OpenInference's LiteLLMInstrumentor: older DSPy's own spans have no token counts"

    def kind(self, span: Span) -> Kind | None:
        return (
            None if span.name.partition(".")[0] in ("finish", "submit") else super().kind(span)
        )  # ReAct's way to answer

    def read_tool(self, call: SpanCall, spans: Spans) -> None:
        super().read_tool(call, spans)
        call.name = call.name.removesuffix(".__call__").removesuffix(".acall")


class OpenAIAgents(OpenInference):
    title = "OpenAI Agents SDK through OpenInference"
    scopes = ("openinference.instrumentation.openai_agents",)
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER
    kinds_by_name = {"turn": WRAPPER}

    content_fix = "leave trace_include_sensitive_data on in RunConfig, and unset OPENINFERENCE_HIDE_INPUTS"
    usage_fix = "give the agent ModelSettings(include_usage=True)"

    def kind(self, span: Span) -> Kind | None:
        return None if span.name == "mcp_tools" else super().kind(span)  # it only lists a server's tools


class LlamaIndex(OpenInference):
    title = "LlamaIndex through OpenInference"
    scopes = ("openinference.instrumentation.llama_index",)
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    usage_fix = 'give the LLM additional_kwargs={"stream_options": {"include_usage": True}}'

    def kind(self, span: Span) -> Kind | None:
        kind = super().kind(span)
        owner, _, method = span.name.rpartition(".")
        if kind is MODEL:
            return kind if _REACHES_THE_MODEL.fullmatch(method) or self.is_embedding(span) else None
        if kind is TOOL:
            return kind
        if method in ("run_agent_step", "call_tool"):
            return WRAPPER
        return END if method == "run" and "Agent" in owner else None

    def read_model(self, call: SpanCall, spans: Spans) -> None:
        """A stream's span ends before its first word. The model's time would then pass for a wait between tries."""
        super().read_model(call, spans)
        around = call.span if "stream" in call.span.name else None
        for _ in range(_MAX_DEPTH):
            if (around := around and spans.parent(around)) and around.name.endswith(".run_agent_step"):
                call.end = max(call.end, around.end - TICK)
                break


class Smolagents(OpenInference):
    title = "smolagents through OpenInference"
    scopes = ("openinference.instrumentation.smolagents",)
    traces_tools = True
    link_flags = LinkFlags.IN_WRAPPER

    def kind(self, span: Span) -> Kind | None:
        if span.attributes.get("tool.name") == _ANSWER:
            return None
        return super().kind(span) or (WRAPPER if span.name.startswith("Step ") else None)

    def read(self, span: Span, spans: Spans) -> list[SpanCall]:
        calls = super().read(span, spans)
        if calls and calls[0].kind is END:
            agent = calls[0]
            agent.agent_name = name(span.name.removesuffix(".run"))
            task = text(dig(decoded(span.attributes.get("input.value")), "task"))
            if span.parent_id and _DELEGATED in task:  # the manager's call has no tool span
                delegation = structs.replace(agent, kind=TOOL, name=agent.agent_name, agent_name="")
                delegation.arguments = {"task": task.partition("Task:\n")[2].rpartition("\n---\n")[0] or task}
                delegation.result = span.attributes.get("output.value")
                calls.append(delegation)
        return calls

    def read_messages(self, call: SpanCall, spans: Spans) -> None:
        super().read_messages(call, spans)
        if (output := call.output) and [request.name for request in output.requests] == [_ANSWER]:
            output.text = text(dig(decoded(output.requests.pop().arguments), "answer"))
