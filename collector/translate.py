"""Turns one export request into Steps."""

import msgspec

from tripcoil.collector.records import Batch, Span
from tripcoil.detectors.content import text_content, tool_content
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Kind, Step

_KINDS = {"chat": Kind.MODEL, "generate_content": Kind.MODEL, "execute_tool": Kind.TOOL, "invoke_agent": Kind.END}


def translate(batch: Batch, policy: Policy, received: float | None) -> list[Step]:
    """The batch's steps, by end time. With no `received`, each was received when it ended."""
    steps = [step for span in batch.spans if (step := _step(span, policy, received))]
    return sorted(steps, key=lambda step: step.end)


def _step(span: Span, policy: Policy, received: float | None) -> Step | None:
    get = span.attributes.get
    kind = _KINDS.get(get("gen_ai.operation.name", ""))
    if kind is None:
        return None
    step = Step(kind, span.trace_id, span.span_id, span.start, span.end, received or span.end, source=span.scope)
    step.session = get("gen_ai.conversation.id") or span.trace_id
    step.parent_id = span.parent_id
    step.agent = span.span_id if kind is Kind.END else span.parent_id
    step.agent_name = get("gen_ai.agent.name", "")
    step.workflow = get("tripcoil.workflow") or span.resource.get("service.name", "")
    step.tenant = get("tripcoil.tenant", "")
    step.failed = span.failed
    if kind is Kind.TOOL:
        step.name, step.call_id = get("gen_ai.tool.name", ""), get("gen_ai.tool.call.id", "")
        arguments = msgspec.json.decode(get("gen_ai.tool.call.arguments", "null"))
        error = span.status_message if span.failed else None
        step.tool = tool_content(step.name, arguments, get("gen_ai.tool.call.result"), error, excerpts=policy.excerpts)
    elif kind is Kind.MODEL:
        step.name = get("gen_ai.request.model", "")
        step.input_tokens = get("gen_ai.usage.input_tokens", 0)
        step.output_tokens = get("gen_ai.usage.output_tokens", 0)
        for message in msgspec.json.decode(get("gen_ai.output.messages", "[]"))[:1]:
            step.asked = tuple(part["name"] for part in message["parts"] if part["type"] == "tool_call")
            if said := "".join(part["content"] for part in message["parts"] if part["type"] == "text"):
                step.said = text_content(said, excerpts=policy.excerpts)
        for message in msgspec.json.decode(get("gen_ai.input.messages", "[]"))[-1:]:
            if message["role"] == "user":
                step.prompt = text_content(message["parts"][0].get("content", ""), excerpts=policy.excerpts)
    return step
