"""What real frameworks exported, however the exporter might have batched it."""

import json

import pytest

from tests.dialects.spans import sessions, totals, work
from tests.support.parts import ROOT, recorded
from tripcoil.collector.files import read_batches
from tripcoil.collector.records import Batch
from tripcoil.collector.translate import translate
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Kind

STACKS = sorted(path.parent.name for path in ROOT.parent.glob("shared/data/captures/*/expected.json")) or ["any"]


def runs(stack):
    folder = recorded("data", "captures", stack)
    for name, expected in json.loads((folder / "expected.json").read_text())["runs"].items():
        batches = list(read_batches([str(path) for path in sorted(folder.glob(f"{name}.*.jsonl"))]))
        yield name, expected, " ".join(expected["not_recoverable"]), batches


def span_by_span(batches):
    for batch in batches:
        grouped_by_scope = len({span.scope for span in batch.spans}) > 1
        for span in sorted(batch.spans, key=lambda span: span.end) if grouped_by_scope else batch.spans:
            yield Batch([span])
        yield Batch(logs=batch.logs)


DELIVERIES = {
    "as sent": list,
    "twice": lambda batches: [batch for batch in batches for _ in range(2)],
    "span by span": span_by_span,
    "in reverse": lambda batches: batches[::-1],
}


@pytest.mark.parametrize("stack", STACKS)
def test_every_call_counts_once_in_one_session(stack):
    for name, expected, lost, batches in runs(stack):
        for delivery, deliver in DELIVERIES.items():
            if (name, delivery) == ("subagent", "in reverse") and stack.startswith("google_adk"):
                continue  # only its coming second shows that a sub-agent's id is not a session's
            found = sessions(*deliver(batches))
            assert len(found) == 1, (name, delivery)
            ((session, steps),) = found.items()
            models, tools, tokens = totals(steps)
            assert (models, tools) == (expected["model_calls"], expected["tool_calls"]), (name, delivery)
            assert tokens == expected["input_tokens"] or "token counts" in lost, (name, delivery)
            assert session == expected["session_id"] or "session id" in lost, (name, delivery)


@pytest.mark.parametrize("stack", STACKS)
def test_tool_calls_have_their_own_arguments_failures_and_agents(stack):
    for name, expected, lost, batches in runs(stack):
        (steps,) = sessions(*batches).values()
        tools = [step for step in work(steps) if step.kind is Kind.TOOL]
        truth = expected["tool_call_details"]
        if "tool arguments" in lost and "from the traces alone: tool names, count, arguments" not in lost:
            assert {step.tool.call for step in tools} == {""}, name
        else:
            signatures = sorted(call_signature(call["name"], call["arguments"]) for call in truth)
            assert sorted(step.tool.call for step in tools) == signatures, name
        if stack != "openai_v2_default":
            assert sum(step.failed for step in tools) == len(expected["failed_tool_indexes"]), name
        assert len({step.agent for step in work(steps)}) == (2 if name == "subagent" else 1), name
        assert sum(step.prompt is not None for step in steps) <= (2 if name == "subagent" else 1), name


@pytest.mark.parametrize("stack", STACKS)
def test_hints_to_the_linker_name_their_sender_so_that_a_backlog_gives_them_its_turns(stack):
    for _, _, _, batches in runs(stack):
        steps = [step for batch in batches for step in translate(batch, Policy(), None)]
        assert len({bool(step.workflow) for step in steps}) == 1
