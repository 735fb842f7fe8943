import msgspec
from hypothesis import given
from hypothesis import strategies as st

from tests.dialects.spans import answered, chat, sessions, stored, tool, totals, user
from tripcoil.detectors.deduplication import WINDOW, Deduplicator
from tripcoil.detectors.step import Kind, Step


def report(kind, number, source="spans", call_id="", **fields):
    return Step(kind, "trace", f"{source}{number}", number, number + 0.5, 0, source=source, call_id=call_id, **fields)


def counted(*requests):
    return totals(sessions(*requests)["s"])


def test_a_span_is_known_for_the_whole_window_and_the_state_stays_small():
    seen = Deduplicator()
    steps = [report(Kind(1 + number % 2), number, call_id=f"call{number}") for number in range(WINDOW + 100)]
    assert all(seen.deduplicate(step) for step in steps[:200])
    assert len(msgspec.msgpack.encode(seen)) < 7000
    assert all(seen.deduplicate(step) for step in steps[200:])
    assert len(msgspec.msgpack.encode(seen)) < 35_000
    assert not any(map(stored(seen).deduplicate, steps[100:]))


@given(st.data(), st.sampled_from(["call_0", "call_{}a1b2c3d4"]), st.booleans())
def test_two_sources_count_each_tool_call_once_however_they_interleave(data, call_id, spans_have_ids):
    order = data.draw(st.permutations(["report", "spans"] * 5))
    seen, sent, kept = Deduplicator(), {"report": 0, "spans": 0}, 0
    for source in order:
        sent[source] += 1
        its_id = call_id.format(sent[source]) if spans_have_ids or source == "report" else ""
        kept += bool(seen.deduplicate(report(Kind.TOOL, sent[source], source, its_id, name="fetch")))
    assert kept == 5


def test_a_hook_s_report_with_no_id_stands_for_the_next_exported_call_of_its_tool():
    seen = Deduplicator()
    steps = [report(Kind.TOOL, at, source, name="fetch") for at, source in enumerate(["log", "report", "log", "log"])]
    assert [bool(seen.deduplicate(step)) for step in steps] == [True, True, False, True]


def test_one_source_reusing_an_id_reports_distinct_calls():
    seen = Deduplicator()
    assert all(
        seen.deduplicate(report(kind, at, call_id="call_0")) for at in range(3) for kind in (Kind.MODEL, Kind.TOOL)
    )


def test_tokens_that_only_the_second_report_has_count_once():
    def reported(scope, tokens):
        usage = {"gen_ai.response.id": "r1", "gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": None}
        return chat(1, usage, session="s", scope=scope)

    assert counted(reported("a", None), reported("b", 1000), reported("c", 1000)) == (1, 0, 1000)


def test_nested_reports_are_one_call_together_or_apart():
    inner, outer = chat(1, parent="outer", scope="client"), chat(1.1, session="s", id="outer", parent="a", took=0.7)
    assert counted([inner, outer]) == counted(inner, outer) == counted(outer, inner) == (1, 0, 1000)


def test_retries_under_one_outer_span_are_each_a_call():
    attempts = [chat(at, session="s", parent="outer", scope="client") for at in (1, 2)]
    assert counted([*attempts, chat(2.1, session="s", id="outer", parent="a", took=2)]) == (2, 0, 2000)


def test_simultaneous_calls_of_one_source_are_not_merged():
    assert counted(*(chat(1, session="s", parent="a") for _ in range(5))) == (5, 0, 5000)


def test_a_rebuilt_call_and_its_span_without_an_id_are_one_in_either_order():
    rebuilt = chat(2, session="s", inputs=[user("Go"), *answered("call_a1b2c3d4")])
    real = tool(1, session="s", scope="framework")
    assert counted(real, rebuilt) == counted(rebuilt, real) == (1, 1, 1000)
