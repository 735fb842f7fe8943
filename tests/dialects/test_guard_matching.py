"""A call that a Guard sends and a span shows counts once, in any order of arrival."""

import random

import msgspec
import pytest
from msgspec import structs

from tripcoil.detectors.content import tool_content
from tripcoil.detectors.deduplication import REBUILT, TOTALS, Deduplicator
from tripcoil.detectors.guard_matching import GUARD, MAX_UNMATCHED, REPORT
from tripcoil.detectors.step import Kind, Step


def step(kind, start, end, source, arguments=None, **fields):
    made = Step(kind, "", f"{source}{start}{end}", start, end, 1000.0, "s", source=source, turn=1.0, **fields)
    made.tool = tool_content(made.name, arguments, "ok", None, excerpts=False) if kind is Kind.TOOL else None
    return made


def counted(*steps):
    seen, kept = Deduplicator(), []
    for number, each in enumerate(steps):
        kept.append(seen.deduplicate(structs.replace(each)))
        if number % 16 == 0:
            seen = msgspec.msgpack.decode(msgspec.msgpack.encode(seen), type=Deduplicator)
    return [each for each in kept if each]


def one_call(chance, number, start, seconds, style):
    """The Guard's report and the span. A framework's span is around the Guard, a client's inside it."""
    margin = chance.uniform(0, seconds / 10)
    span_times = {
        "around": (start - margin, start + seconds + margin),
        "inside": (start + margin, start + seconds - margin),
        "after": (start + seconds + 1e-4, start + seconds + 2e-4),
    }[style]
    ids = [f"call_{number:08}" if chance.random() < 0.5 else "" for _ in range(2)]
    if chance.random() < 0.5:
        kind, told = Kind.MODEL, {"input_tokens": 100 + number, "output_tokens": 1 + number, "cost_usd": number / 64}
    else:
        kind, told = Kind.TOOL, {"name": chance.choice(["fetch", "search"]), "arguments": {"id": number}}
    return (
        step(kind, start, start + seconds, GUARD, call_id=ids[0], **told),
        step(kind, *span_times, "spans", call_id=ids[1], **told),
    )


@pytest.mark.parametrize("seed", range(60))
def test_each_call_counts_once_whoever_saw_it_and_whichever_came_first(seed):
    chance, now, sides, truth = random.Random(seed), 100.0, ([], []), []
    style = chance.choice(["around", "inside", "after"])
    parallel = style != "after" and seed % 2
    for number in range(80):
        seconds = chance.choice([0.001, 0.05, 3.0])
        reports = one_call(chance, number, now, seconds, style)
        now += chance.uniform(0, 0.02) + (0 if parallel and chance.random() < 0.7 else seconds * 1.3)
        truth.append(reports[0])
        for side in (0, 1) if parallel else chance.choice([(0, 1), (0, 1), (0,), (1,)]):
            sides[side].append(reports[side])
    queues, arrived = [sorted(side, key=lambda each: each.end) for side in sides], []
    while any(queues):
        queue, size = chance.choice(queues), chance.choice([1, 3, 50])
        arrived, queue[:] = arrived + queue[:size], queue[size:]
    steps = counted(*arrived)
    calls = [each for each in steps if not each.usage_only]
    for kind in Kind.MODEL, Kind.TOOL:
        assert sum(each.kind is kind for each in calls) == sum(each.kind is kind for each in truth)
    assert sorted(each.tool.call for each in calls if each.tool) == sorted(
        each.tool.call for each in truth if each.tool
    )
    assert sum(each.cost_usd or 0 for each in steps) == sum(each.cost_usd or 0 for each in truth)


def both_orders(guard, *others):
    return [counted(*guard, *others), counted(*others, *guard)]


@pytest.mark.parametrize(
    ("guard", "span", "total"),
    [
        ({"cost_usd": 0.5, "estimated_tokens": 900}, {"input_tokens": 80, "cost_usd": 0.75}, (80, 0.5, 0, 0)),
        ({"input_tokens": 80, "cost_usd": 0.5}, {"input_tokens": 80, "cost_usd": 0.25}, (80, 0.5, 0, 0)),
        ({"input_tokens": 40, "cost_usd": 0.25}, {"input_tokens": 80, "cost_usd": 0.5}, (80, 0.5, 0, 0)),
        (
            {"cost_usd": 1.0, "estimated_calls": 1, "estimated_tokens": 900},
            {"input_tokens": 80, "cost_usd": 0.25},
            (80, 0.25, 0, 0),
        ),
        (
            {"input_tokens": 80, "cost_usd": 0.25},
            {"cost_usd": 1.0, "estimated_calls": 1, "estimated_tokens": 900},
            (80, 0.25, 0, 0),
        ),
    ],
)
def test_the_better_usage_counts(guard, span, total):
    for steps in both_orders([step(Kind.MODEL, 1, 4, GUARD, **guard)], step(Kind.MODEL, 2, 3, "spans", **span)):
        names = "input_tokens", "cost_usd", "estimated_calls", "estimated_tokens"
        assert tuple(sum(getattr(each, name) for each in steps) for name in names) == total


def test_a_second_instrumentation_adds_nothing_to_what_the_guard_reported():
    usage = {"input_tokens": 80, "output_tokens": 5, "cost_usd": 0.5}
    framework = step(Kind.MODEL, 1, 4, "framework", cost_usd=0.0)
    client = step(Kind.MODEL, 1.2, 3.9, "client", parent_id=framework.span_id, **usage)
    for steps in both_orders([step(Kind.MODEL, 1.1, 3.95, GUARD, **usage)], framework, client):
        assert (sum(each.input_tokens for each in steps), sum(each.cost_usd for each in steps)) == (80, 0.5)


def test_a_call_that_waited_and_then_ran_is_one_refusal_and_one_call():
    waited = step(Kind.TOOL, 2, 2, GUARD, name="pay", refused=True, paused=True)
    for steps in both_orders(
        [waited, step(Kind.TOOL, 8, 9, GUARD, name="pay")], step(Kind.TOOL, 1, 9, "x", name="pay")
    ):
        assert sorted(each.refused for each in steps) == [False, True]


def test_a_call_that_only_a_transcript_shows_is_matched_however_late_and_however_spelt():
    rebuilt = step(Kind.TOOL, 90, 90, REBUILT, {"id": 1, "full": False}, name="fetch", call_id="call_a1b2c3d4")
    assert list(map(len, both_orders([step(Kind.TOOL, 1, 2, GUARD, {"id": 1}, name="fetch")], rebuilt))) == [1, 1]


def test_a_call_that_the_two_spell_differently_counts_once():
    guard = [step(Kind.TOOL, at, at + 1, GUARD, {"id": 7}, name="fetch_invoice") for at in (1, 3, 5)]
    spans = [step(Kind.TOOL, at - 0.01, at + 1.01, "spans", 7, name="Fetch Invoice") for at in (1, 3, 5)]
    assert list(map(len, both_orders(guard, *spans))) == [3, 3]


def test_a_prompt_begins_one_turn():
    for steps in both_orders([step(Kind.USER, 1, 1, GUARD)], step(Kind.USER, 4, 4, "logs")):
        assert len(steps) == 1


def test_an_agent_keeps_one_key_and_siblings_keep_theirs():
    guard = [step(Kind.TOOL, at, at + 1, GUARD, at, name="fetch", agent=f"own-{at % 4}") for at in (0, 2, 4, 6)]
    spans = [step(Kind.TOOL, at, at + 1, "spans", at, name="fetch", agent=f"span-{at % 4}") for at in (0, 2, 8, 10)]
    for steps in counted(*guard, *spans), counted(*spans, *guard):
        assert len(steps) == 6 and len({each.agent for each in steps}) == 2


def test_what_waits_for_a_match_is_bounded():
    seen = Deduplicator()
    for at in range(MAX_UNMATCHED + 50):
        seen.deduplicate(step(Kind.MODEL, at, at, GUARD))
    assert len(seen.guard.from_guard) == MAX_UNMATCHED
    seen.deduplicate(structs.replace(step(Kind.MODEL, 9000, 9000, GUARD), received=9000))
    assert len(seen.guard.from_guard) == 1


@pytest.mark.parametrize(("tokens", "calls"), [((0, 0), 2), ((10, 0), 2), ((0, 10), 2), ((10, 11), 2), ((10, 10), 1)])
def test_a_report_just_after_a_guards_model_call_is_that_call_only_if_their_tokens_say_so(tokens, calls):
    guarded = step(Kind.MODEL, 100.0, 101.0, GUARD, output_tokens=tokens[0], cost_usd=0.5)
    reported = step(Kind.MODEL, 101.3, 101.3, REPORT, output_tokens=tokens[1], cost_usd=0.5)
    assert sum(each.cost_usd for each in counted(guarded, reported)) == calls * 0.5


@pytest.mark.parametrize("place", range(4))
def test_a_run_s_totals_and_the_guard_s_calls_in_it_count_once_in_any_order(place):
    steps = [step(Kind.MODEL, at, at + 1, GUARD, input_tokens=100) for at in (10, 12, 14, 30)]
    steps.insert(place, step(Kind.MODEL, 9, 16, TOTALS, input_tokens=300, usage_only=True, call_counts=(3, 0)))
    assert sum(each.input_tokens for each in counted(*steps)) == 400
