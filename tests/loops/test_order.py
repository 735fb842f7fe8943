"""Every story, with its model calls and its tool calls timed by two clocks and sent by two exporters."""

import random

import pytest
from msgspec import structs

from tests.loops.kinds import HEALTHY, STUCK
from tests.loops.story import Played, Story
from tests.loops.test_kinds import told
from tripcoil.detectors.loops.requests import number_of
from tripcoil.detectors.step import Kind

# No step waits for another, so these are misjudged while the one kind of span that tells them apart is rounds behind.
NEED_TOOLS_FIRST = {"brief_passed_down_a_chain"}  # the brief is only in the call
NEED_MODELS_FIRST = {
    # A harness's prompt, and not a person's, begins each turn.
    "rereading_after_each_compaction_with_a_new_summary",
    "harness_counts_its_prompts_and_the_agent_only_looks",
    # The session opens with a batch whose calls run one after another. The halt is released by the model's span.
    "five_opinions_on_one_brief",
    "one_bad_batch_over_many_tools",
    "batch_is_rate_limited_and_tried_again",
    # What an agent said, or that it asked for a helper, is only in the model's span.
    "hand_offs_that_each_make_a_point",
    "sub_agent_asked_for_the_next_part_each_time",
}


def with_call_ids(steps):
    """Each tool call gets the id of its agent's oldest request for that tool."""
    asked = {}
    for step in steps:
        if step.kind is Kind.MODEL:
            asked[step.agent] = [(tool, f"call_{step.span_id}_{at}") for at, tool in enumerate(step.asked or ())]
            step.asked_ids = tuple(number_of(call_id) for _, call_id in asked[step.agent])
        elif request := next((each for each in asked.get(step.agent, ()) if each[0] == step.name), None):
            asked[step.agent].remove(request)
            step.call_id = request[1]
    return steps


def skewed(steps, seconds):
    return [
        step if step.kind is Kind.TOOL else structs.replace(step, start=step.start + seconds, end=step.end + seconds)
        for step in steps
    ]


def delayed(steps, tools, seconds):
    """The tool calls, or else the other steps, go out in a batch every so many seconds."""
    began = steps[0].start

    def sent(step):
        waits = (step.kind is Kind.TOOL) == tools
        return step.received + waits * (seconds - (step.received - began) % seconds)

    return sorted(steps, key=sent)


def first_halt(steps):
    return min((int(each.span_id) for each in Played(steps).halts), default=None)


@pytest.mark.parametrize("story", STUCK + HEALTHY)
def test_skew_changes_nothing(story):
    rng, steps = random.Random(story.__name__), told(story, 0).steps
    steps = with_call_ids(steps) if rng.random() < 0.5 else steps
    seconds = rng.choice([0.3, 3, 30, 100])
    assert first_halt(skewed(steps, seconds)) == first_halt(skewed(steps, -seconds)) == first_halt(steps)


@pytest.mark.parametrize("story", STUCK + HEALTHY)
def test_a_slower_exporter_changes_no_verdict(story):
    steps = with_call_ids(told(story, 0).steps)
    for tools in (True, False):
        if story.__name__ not in (NEED_TOOLS_FIRST if tools else NEED_MODELS_FIRST):
            assert bool(Played(delayed(steps, tools, 5)).halts) == (story in STUCK)


def test_calls_that_turn_out_to_be_one_batch_are_released():
    story = Story()
    story.batch([("read", {"path": name}, "no such file") for name in story.words(6)], failed=True)
    asking, *calls = with_call_ids(story.steps)
    played = Played([*calls, asking])
    assert {each.id for each in played.halts} <= {each.releases for each in played.commands}
    assert not played.state.agents[asking.agent].held


def test_a_span_around_each_round_does_not_make_each_a_new_agent():
    story = Story()
    for number in range(5):
        story.call("read", {"path": "a"}, "no such file", failed=True, agent=f"main#{number}")
    steps = with_call_ids(story.steps)
    for call, answer in zip(steps[1::2], steps[2::2], strict=False):
        answer.answers = number_of(call.call_id)
    assert first_halt(steps) == 5


def test_calls_of_earlier_turns_that_come_late_are_no_loop_in_the_latest():
    story = Story()
    for _ in range(6):
        story.user(story.text(1), after=3)
        story.call("door", {}, "sensor offline", failed=True)
        story.say("It is offline.")
    steps = [structs.replace(step, agent="main", trace_id="one") for step in with_call_ids(story.steps)]
    assert Played(sorted(skewed(steps, -50), key=lambda step: step.kind)).commands == []
