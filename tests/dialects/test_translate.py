import copy
import json
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dialects.spans import NOW, answered, asking, chat, event, span, steps_of, tool, user
from tripcoil.collector.dialects import DIALECTS
from tripcoil.collector.records import Batch, Event
from tripcoil.collector.traffic_stats import TrafficStats
from tripcoil.collector.translate import translate
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.schema import Attributes
from tripcoil.detectors.step import Kind, Step


def test_a_model_call_is_priced_and_says_what_it_asked_for():
    cached = {"gen_ai.usage.cache_read.input_tokens": 400, "gen_ai.prompt.version": "v3"}
    (step,) = steps_of(chat(1, cached, session="s", inputs=[user("Find INV-7")], asks="call_1"))
    assert (step.session, step.workflow, step.asked, step.template) == ("s", "billing", ("fetch",), "v3")
    assert step.cost_usd == pytest.approx((600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6)
    assert (step.prompt.excerpt, bool(step.prompt.words)) == ("", True)
    assert step.received == NOW + 1


@pytest.mark.parametrize("asks", [None, "transfer_to_billing", "fetch"])
def test_what_a_model_says_is_shown_and_digested(asks):
    parts = [{"type": "text", "content": "One moment"}] + [{"type": "tool_call", "name": asks}] * bool(asks)
    (step,) = steps_of(chat(1, {"gen_ai.output.messages": [{"role": "assistant", "parts": parts}]}))
    assert (step.said.excerpt, bool(step.said.words)) == ("One moment", True)


@pytest.mark.parametrize(("thought", "repeats"), [("Wait, let me check again. " * 400, True), ("It is paid.", False)])
def test_a_reasoning_block_that_repeats_itself_is_noted(thought, repeats):
    parts = [{"type": "reasoning", "content": thought}, {"type": "text", "content": "Done"}]
    (step,) = steps_of(chat(1, {"gen_ai.output.messages": [{"role": "assistant", "parts": parts}]}))
    assert bool(step.said.repeated) == repeats


@pytest.mark.parametrize(
    ("reason", "model", "scope", "asked"),
    [
        (["stop"], "gpt-4o", "app", ()),
        ('["end_turn"]', "claude", "app", ()),
        (["tool_calls"], "gpt-4o", "app", None),
        (["stop"], "gemini-2.5-pro", "app", None),
        (["stop"], "gpt-4o", "gcp.vertex.agent", None),
    ],
)
def test_with_content_off_the_finish_reason_shows_an_answer(reason, model, scope, asked):
    steps = steps_of(chat(1, {"gen_ai.response.finish_reasons": reason, "gen_ai.request.model": model}, scope=scope))
    assert [step.asked for step in steps if step.kind is Kind.MODEL] == [asked]


@pytest.mark.parametrize(
    ("sent", "turn"), [(NOW + 0.5, NOW + 0.5), (str(NOW), NOW), (math.inf, 0), ("soon", 0), (-1, 0)]
)
def test_the_application_may_say_when_its_turn_began(sent, turn):
    assert [step.turn for step in steps_of(tool(1, {"tripcoil.turn": sent}))] == [turn]


def test_other_spans_and_our_own_are_dropped():
    assert translate(Batch([span("GET /", 1), tool(2, scope="tripcoil")]), Policy(), None) == []


@pytest.mark.parametrize(
    "inputs",
    [
        [user("Go"), *answered("call_1")],
        [user("Go"), *answered("call_1"), user("Analyze the tool result.")],
        [user("Go"), {"role": "assistant", "content": "Done"}, user("[tripcoil] Try something else.")],
        [user("Go"), {"role": "assistant", "content": "Action: fetch"}, user("Observation: not found")],
    ],
)
def test_only_a_person_prompts(inputs):
    assert steps_of(chat(1, inputs=inputs, scope="pydantic-ai"))[0].prompt is None


@pytest.mark.parametrize(
    ("result", "refused"),
    [
        ("[tripcoil] Stop calling this.", True),
        ("Error: Blocked - [tripcoil] Stop calling this.", True),
        ("ToolFailed: [tripcoil] Stop calling this.", True),
        ({"error": "[tripcoil] Stop calling this."}, True),
        ({"content": [{"type": "text", "text": "[tripcoil] Stop calling this."}], "isError": True}, True),
        ("guard.py:3: MARKER = [tripcoil]", False),
        ("Error log:\n[tripcoil] Stop calling this.", False),
    ],
)
def test_a_refusal_is_known_by_its_first_words(result, refused):
    (step,) = steps_of(tool(1, result=result))
    assert (step.refused, step.failed) == (refused, False)


def test_a_refusal_raised_as_an_exception_is_no_failure():
    raised = Event("exception", {"exception.type": "tripcoil.Blocked", "exception.message": "[tripcoil] Stop."})
    (step,) = steps_of(tool(1, result=None, failed=True, events=[raised]))
    assert (step.refused, step.failed) == (True, False)


def test_a_refusal_with_no_span_is_rebuilt_even_where_tools_are_traced():
    steps = steps_of(chat(1, inputs=[user("Go"), *answered("call_1", "[tripcoil] No.")], scope="pydantic-ai"))
    assert [(step.kind, step.refused) for step in steps] == [(Kind.TOOL, True), (Kind.MODEL, False)]


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("Error: unavailable", True),
        ("Error executing tool: boom", True),
        ("ValueError: bad id", True),
        ({"error": "boom"}, True),
        ({"error": None, "rows": 3}, False),
        ("Error handling in Go: a guide", False),
        ("errors: 0", False),
    ],
)
def test_a_rebuilt_call_failed_if_its_result_begins_like_a_failure(result, failed):
    assert steps_of(chat(1, inputs=[user("Go"), *answered("call_1", result)]))[0].failed is failed


@pytest.mark.parametrize("arguments", [None, "", "null"])
def test_absent_arguments_are_unknown(arguments):
    assert steps_of(tool(1, {"gen_ai.tool.call.arguments": arguments}))[0].tool.call == ""


def test_an_interrupt_is_no_failure():
    assert not steps_of(tool(1, {"error.type": "langgraph.errors.GraphInterrupt"}, failed=True))[0].failed


@pytest.mark.parametrize(
    ("attributes", "risk"),
    [
        ({}, None),
        ({"tripcoil.risk": "R4"}, 4),
        ({"tripcoil.risk": 0}, 0),
        ({"tripcoil.risk": "high"}, None),
        ({"mcp.tool.annotations": {"readOnlyHint": True, "openWorldHint": False}}, 0),
        ({"mcp.tool.annotations": {"destructiveHint": True}}, 2),
    ],
)
def test_risk(attributes, risk):
    assert steps_of(tool(1, attributes))[0].risk == risk


def test_the_policy_names_our_own_attributes():
    policy = Policy(attributes=Attributes(["ticket"], ["flow"], ["org"], ["who"]))
    own = {"ticket": 42, "flow": "refunds", "who": "ann"}
    (step,) = steps_of(chat(1, own, session="other", resource={"org": "acme"}), policy=policy)
    assert (step.session, step.workflow, step.tenant, step.user) == ("42", "refunds", "acme", "ann")


def test_excerpts_can_be_turned_off():
    steps = steps_of(chat(1, inputs=[user("INV-7")]), tool(2, result="INV-7"), policy=Policy(excerpts=False))
    assert b"INV-7" not in msgspec.msgpack.encode(steps)


def test_the_root_span_ends_the_run_with_its_outcome():
    queued = chat(1, {"tripcoil.queued_seconds": 2.5}, parent="root")
    model, end = steps_of(queued, span("job", 2, {"tripcoil.outcome": "solved"}, id="root"))
    assert (model.queued, end.kind, end.outcome) == (2.5, Kind.END, "solved")


@pytest.mark.parametrize("tokens", [-5, 10**18, "many", math.nan, [1], b"\xff"])
def test_absurd_token_counts_spend_nothing(tokens):
    (step,) = steps_of(chat(1, {"gen_ai.usage.input_tokens": tokens}))
    assert (step.input_tokens, step.output_tokens) == (0, 100)


def test_long_names_are_cut_and_stay_distinct():
    one, other = (steps_of(tool(1, session="s" * 9000 + end, name="n" * 9000))[0] for end in "ab")
    assert one.session != other.session
    assert len(msgspec.msgpack.encode(one)) < 1500


def test_cut_off_or_endless_messages_cost_only_themselves():
    cut = json.dumps([user("Go"), asking("call_1")])[:-20]
    assert [step.input_tokens for step in steps_of(chat(1, inputs=cut), chat(2, inputs="[" * 100_000))] == [1000] * 2


def test_parents_in_a_cycle_do_not_hang():
    assert len(steps_of(tool(1, parent="a"), span("x", 2, id="a", parent="b"), span("y", 3, id="b", parent="a"))) == 1


TABLES = [
    "session",
    "agent_name",
    "tool_name",
    "call_id",
    "arguments",
    "result",
    "model",
    "input_tokens",
    "inputs",
    "outputs",
]
FIELDS = [
    "role",
    "type",
    "parts",
    "content",
    "kwargs",
    "data",
    "id",
    "name",
    "tool_calls",
    "function",
    "usage",
    "output",
    "messages",
    "text",
    "args",
]
WORDS = st.sampled_from(
    ["user", "tool", "assistant", "tool_call", "tool_call_response", "[tripcoil]", "", "call_1a2b3c4d"]
)
VALUES = st.recursive(
    WORDS | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
    max_leaves=8,
)


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: type(dialect).__name__)
@settings(max_examples=20)
@given(values=st.lists(VALUES | VALUES.map(json.dumps) | st.binary(max_size=2), min_size=1, max_size=4))
def test_any_value_in_any_attribute_gives_storable_steps(dialect, values):
    keys = [key for table in TABLES for key in getattr(dialect, table)] + ["metadata", "tripcoil.risk", "error.type"]
    scope = next(iter(dialect.scopes), "test")
    batch = Batch()
    for shift, kind in enumerate([*dialect.kinds, "unknown"]):
        attributes = {key: values[(position + shift) % len(values)] for position, key in enumerate(keys)}
        batch.spans.append(span(kind, shift, parent="unknown", id=kind, scope=scope, dropped_attributes=shift % 2))
        batch.spans[-1].attributes = attributes | {dialect.kind_key: kind}
        batch.logs.append(event(kind, shift, attributes, scope=scope))
        batch.logs.append(event("gen_ai.tool.message", shift, attributes, scope="", body=values[0], trace="t", id="a"))
    batch.spans[-1].parent_id = ""
    TrafficStats().add(copy.copy(batch), Policy(), None)
    steps = translate(batch, Policy(), None)
    assert not batch.rejected, batch.complaint
    assert steps == sorted(steps, key=lambda step: step.end)
    assert len(msgspec.msgpack.decode(msgspec.msgpack.encode(steps), type=list[Step])) == len(steps)
