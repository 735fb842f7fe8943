"""A tool call whose content is spread over several reports counts once, with all of it."""

import pytest

from tests.dialects.spans import answered, chat, halts, replayed, sessions, span, tool, totals, user, work
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.session.completion import LONGEST_WAIT, MAX_WAITING, IncompleteCalls
from tripcoil.detectors.step import Kind, Step

FETCH = call_signature("fetch", {"id": 7})
NO_CONTENT = {"gen_ai.tool.call.arguments": None}
SCRUBBED = {"gen_ai.tool.call.arguments": {"id": "[Scrubbed due to 'auth']"}}
BATCHINGS = pytest.mark.parametrize("size", [1, 2, 3, 100])


def batched(records, size):
    return [records[at : at + size] for at in range(0, len(records), size)]


def run(rounds, tool_span=None, history=answered, **fields):
    """Its last tool call is followed by no model call."""
    records, inputs = [], [user("Go")]
    for n in range(rounds):
        call = f"call_a1b2c3d{n}"
        records.append(chat(n + 0.8, inputs=list(inputs), asks=call, session="s", parent="agent", **fields))
        records += [tool_span(n + 1, call)] if tool_span else []
        inputs += history(call)
    return records


def tools(steps):
    return [step for step in work(steps) if step.kind is Kind.TOOL]


@BATCHINGS
@pytest.mark.parametrize("library", ["autogen", "logfire"])
def test_a_span_with_no_content_gets_it_from_the_next_model_call(size, library):
    fields = {"scope": "pydantic-ai", "resource": {"logfire.version": "6"}} if library == "logfire" else {}

    def empty(at, call):
        attributes = SCRUBBED if fields else NO_CONTENT
        return tool(at, attributes, result=None, call=call, session="s", parent="agent", **fields)

    records = run(12, empty, **fields)
    found = tools(sessions(*batched(records, size))["s"])
    assert [step.tool.call for step in found] == [FETCH] * 11 + [""]
    assert [step.span_id for step in found] == [each.span_id for each in records[1::2]]
    assert halts(*batched(records, size))
    assert replayed(*batched(records, size))["s"].counts.tool_calls == 12


def test_it_does_not_wait_where_messages_are_not_recorded():
    calls = IncompleteCalls()
    step = Step(Kind.TOOL, "t", "a", 1, 2, 3, name="fetch", incomplete=True)
    assert [each.span_id for each in calls.take(step)] == ["a"]


def test_it_waits_for_a_bounded_time_and_in_bounded_numbers():
    calls = IncompleteCalls(has_messages=True)
    steps = [Step(Kind.TOOL, "t", f"{n}", n, n, 100, name="fetch", incomplete=True) for n in range(MAX_WAITING + 5)]
    assert len([each for step in steps for each in calls.take(step)]) == 5
    assert (calls.due(), calls.overdue(100)) == (100 + LONGEST_WAIT, [])
    assert len(calls.overdue(calls.due())) == MAX_WAITING


@BATCHINGS
def test_arguments_in_one_model_span_join_their_result_in_the_next(size):
    records = run(12, history=lambda call: answered(call)[1:], scope="openlit.instrumentation.openai")
    for n, each in enumerate(records):  # nothing but its messages ties a call to the others
        each.trace_id, each.parent_id = f"{n + 1:032x}", ""
        del each.attributes["gen_ai.conversation.id"]
    (steps,) = sessions(*batched(records, size)).values()
    assert [step.tool.call for step in tools(steps)] == [FETCH] * 11
    assert halts(*batched(records, size))


def mcp(side, at, **fields):
    name = "tools/call fetch" if side == "server" else "MCP send tools/call fetch"
    attributes = {"mcp.method.name": "tools/call"} | ({"gen_ai.tool.name": "fetch"} if side == "server" else {})
    return span(name, at, attributes, took=0.05, scope="mcp-python-sdk", resource={"service.name": side}, **fields)


@pytest.mark.parametrize("name", ["fetch", "billing_fetch", "mcp__billing__fetch", "billing-fetch"])
@pytest.mark.parametrize("order", ["server first", "server last", "by call"])
@pytest.mark.parametrize("framework", [True, False])
def test_mcp_s_own_spans_count_once_in_any_order(name, order, framework):
    served = [mcp("server", n - 0.02, parent=f"c{n}") for n in (1, 2, 3)]
    sent = [[mcp("client", n - 0.01, id=f"c{n}", parent=f"f{n}")] for n in (1, 2, 3)]
    for n, request in enumerate(sent if framework else (), 1):
        request.append(tool(n, name=name, id=f"f{n}", parent="agent", session="s", call=f"call_a1b2c3d{n}"))
    by_call = [each for pair in zip(served, sent, strict=True) for each in pair]
    requests = {"server first": [served, *sent], "server last": [*sent, served], "by call": by_call}[order]
    (steps,) = sessions(*requests).values()
    assert [step.name for step in tools(steps)] == [name if framework else "fetch"] * 3


@pytest.mark.parametrize("server_first", [True, False])
def test_a_server_s_span_and_a_transcript_are_one_call_under_two_names(server_first):
    served = [tool(n + 1, {"mcp.method.name": "tools/call"}, name="invoice", session="s", trace="m") for n in range(3)]
    agent = run(4)
    for each in agent:
        each.attributes = {
            key: str(value).replace('"fetch"', '"erp_invoice"') for key, value in each.attributes.items()
        }
    assert totals(sessions(*([served, agent] if server_first else [agent, served]))["s"])[:2] == (4, 3)


def test_an_mcp_request_that_nothing_ties_to_an_agent_is_no_session():
    assert not replayed(mcp("server", 1, parent="c"), mcp("client", 1.1, id="c"))
