"""smolagents through OpenInference."""

from msgspec import structs

from tripcoil.collector.dialects.base import END, TOOL, WRAPPER, SpanCall, Spans
from tripcoil.collector.dialects.openinference import OpenInference
from tripcoil.collector.dialects.values import decoded, dig, name, text
from tripcoil.collector.link_flags import LinkFlags
from tripcoil.collector.records import Span
from tripcoil.detectors.step import Kind

_ANSWER = "final_answer"  # a tool in name only
_DELEGATED = "You have been submitted this task by your manager"


class Smolagents(OpenInference):
    title = "smolagents through OpenInference"
    scopes = ("openinference.instrumentation.smolagents",)
    marker = ""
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
