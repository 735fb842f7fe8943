import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dialects.spans import answered, chat, event, hex_id, sessions, span, steps_of, tool, totals, user, work
from tripcoil.collector.linker import LinkState, link
from tripcoil.detectors.step import Kind

STRANDS, ADK = "strands.telemetry.tracer", "gcp.vertex.agent"
MADE_UP = "470ae29f-d7d8-4f6d-8c17-e398fdae4826"


def counts(found):
    return {session: totals(steps) for session, steps in found.items()}


def agents(found):
    (steps,) = found.values()
    return [step.agent for step in work(steps)]


def test_a_step_that_names_its_session_skips_the_linker():
    assert steps_of(chat(1, session="s", parent="agent"))[0].link == ""


def test_a_later_span_without_the_id_joins_its_trace():
    assert counts(sessions(chat(1, session="s", parent="a"), tool(2, parent="a"))) == {"s": (1, 1, 1000)}


@pytest.mark.parametrize("rounds", [3, 100])
def test_an_id_that_comes_late_takes_all_the_work_along_once(rounds):
    done = [each for at in range(rounds) for each in (chat(2 * at, parent="r"), tool(2 * at + 1, parent="r"))]
    found = sessions(*done, done, span("request", 2 * rounds, {"session.id": "s"}, id="r"), done)
    assert counts(found) == {"s": (rounds, rounds, rounds * 1000)}
    assert sum(step.cost_usd or 0 for step in found["s"]) == pytest.approx(rounds * 0.00021)
    assert all(step.relinked for step in found["s"])


def test_distinct_ids_in_one_trace_stay_distinct():
    found = sessions(chat(1, session="a", parent="x"), chat(2, session="b", parent="y"), tool(3, parent="x"))
    assert counts(found) == {"a": (1, 1, 1000), "b": (1, 0, 1000)}


@pytest.mark.parametrize(("second_agent", "expected"), [("researcher", {"s"}), ("main", {"s", MADE_UP})])
def test_adk_gives_a_sub_agent_an_id_of_its_own(second_agent, expected):
    first = chat(1, {"gen_ai.agent.name": "main"}, session="s", parent="x", scope=ADK)
    second = chat(2, {"gen_ai.agent.name": second_agent}, session=MADE_UP, parent="y", scope=ADK)
    assert sessions(first, second).keys() == expected


def plain_loop(name, rounds, start=0, window=1000, call_id="call_{}{}a1b2c3d4"):
    """Each model call is a trace of its own."""
    history = []
    for at in range(rounds):
        call = call_id.format(name, at)
        yield chat(start + at, inputs=[user("Go"), *history[-2 * window :]], asks=call, trace=f"{name}{at}")
        history += answered(call)


@pytest.mark.parametrize("window", [1, 3, 1000])
def test_calls_in_traces_of_their_own_are_joined_by_their_transcripts(window):
    both = zip(plain_loop("a", 9, window=window), plain_loop("b", 9, window=window), strict=True)
    found = sessions(*(each for pair in both for each in pair))
    assert counts(found) == {hex_id("a0", 32): (9, 8, 9000), hex_id("b0", 32): (9, 8, 9000)}


def test_such_a_conversation_has_one_link_key():
    assert len({step.link for step in steps_of(*plain_loop("a", 5))}) == 1


def test_runs_are_not_joined_by_an_id_that_the_provider_reuses():
    found = sessions(*plain_loop("a", 4, call_id="call_0"), *plain_loop("b", 4, start=100, call_id="call_0"))
    assert list(counts(found).values()) == [(4, 3, 4000)] * 2


def test_a_model_call_tried_again_does_not_repeat_the_tools_before_it():
    inputs = [user("Go"), *answered("call_a1b2c3d4")]
    assert counts(sessions(chat(1, session="s", inputs=inputs), chat(2, session="s", inputs=inputs)))["s"][1] == 1


def logged_call(at):
    ids = {"scope": "opentelemetry.instrumentation.openai_v2", "trace": f"t{at}", "id": f"s{at}"}
    bodies = [("user.message", {"content": "Go"})]
    for earlier in range(at + 1):
        request = {"tool_calls": [{"id": f"call_a1b2c3d{earlier}", "function": {"name": "fetch", "arguments": "{}"}}]}
        bodies += [("assistant.message", request), ("tool.message", {"id": f"call_a1b2c3d{earlier}", "content": "no"})]
    inputs = [event(f"gen_ai.{name}", at - 0.5, {}, body=body, **ids) for name, body in bodies[:-2]]
    return [inputs, [event("gen_ai.choice", at, {}, body={"message": request}, **ids)], [chat(at, **ids)]]


@settings(max_examples=60)
@given(st.permutations([request for at in range(4) for request in logged_call(at)]))
def test_logs_and_spans_make_one_session_in_any_order(requests):
    assert list(counts(sessions(*requests)).values()) == [(4, 3, 4000)]


def wrapped_round(agent, number, at, scope=STRANDS, name="execute_event_loop_cycle"):
    wrapper = f"{agent}{number}"
    return [
        chat(at + 0.8, parent=wrapper, took=0.8, scope=scope),
        tool(at + 0.99, parent=wrapper, scope=scope),
        span(name, at + 0.999, id=wrapper, parent=agent, took=0.999, scope=scope),
    ]


@pytest.mark.parametrize("per_request", [1, 2, 5, 100])
def test_siblings_under_per_round_wrappers_keep_their_identities(per_request):
    spans = [each for at in range(5) for lag, who in enumerate("abc") for each in wrapped_round(who, at, at + lag / 10)]
    spans.sort(key=lambda each: each.end)
    (steps,) = sessions(*(spans[at : at + per_request] for at in range(0, len(spans), per_request))).values()
    pairs = {(bytes.fromhex(step.parent_id)[-2], step.agent) for step in work(steps)}
    assert len(pairs) == len({agent for _, agent in pairs}) == 3


def test_an_application_s_own_span_around_each_round_is_no_agent():
    requests = [wrapped_round("loop", at, at, scope="test", name="iteration") for at in range(4)]
    assert set(agents(sessions(*requests))) == {hex_id("loop")}


def test_an_application_s_own_span_around_each_worker_is_one():
    def worker(name):
        return [chat(1, parent=name), tool(2, parent=name), chat(3, parent=name), span("work", 4, id=name, parent="r")]

    assert len(set(agents(sessions(worker("a") + worker("b"))))) == 2


def test_with_no_spans_above_them_agents_go_by_name():
    calls = [tool(at, {"gen_ai.agent.name": name}, session="s") for at, name in enumerate(["writer", "critic"] * 2)]
    assert agents(sessions(calls)) == ["writer", "critic"] * 2


def test_a_root_span_around_each_round_does_not_end_the_run():
    steps = steps_of(chat(1, parent="r", asks="call_1"), tool(2, parent="r"), span("round", 3, id="r", took=3))
    assert [step.kind for step in steps] == [Kind.MODEL, Kind.TOOL]


def test_state_is_bounded():
    state = LinkState()
    for at in range(3000):
        for step in steps_of(chat(at, parent=f"a{at}", scope=STRANDS)):
            link(state, step)
    assert len(msgspec.msgpack.encode(state)) < 40_000
