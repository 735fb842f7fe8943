"""The default limits on counts end a runaway, and never work that is still making progress."""

from collections import deque

import pytest

from tests.loops.story import Story
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.file import parse_policy
from tripcoil.detectors.session import SessionState, judge
from tripcoil.detectors.step import Kind

NO_LOOPS = "loops: {enabled: false}"


def first_halt(story, policy="{}"):
    compiled, session = CompiledPolicy(parse_policy(policy)), SessionState("session", story.steps[0].received)
    for step in story.steps:
        for command in judge(session, step, compiled).commands:
            if command.action.halts:
                return command.rule, session.counts.tool_calls, session.loops.fan_out
    return None


def begun():
    story = Story()
    story.user("Please work through the backlog.")
    return story


def rows(result, count=2100):
    story = begun()
    for row in range(count):
        story.call("update_row", {"id": row, "note": story.word()}, result(row))
    return story


@pytest.mark.parametrize(
    ("result", "policy"),
    [
        (lambda row: {"id": row, "total": row * 7}, "{}"),
        (lambda row: "ok", NO_LOOPS),
        (lambda row: None, "{}"),
        (lambda row: "ok", "workflows: {'*': {tools: {update_row: {loops: false}}}}"),
    ],
)
def test_a_long_batch_finishes(result, policy):
    assert first_halt(rows(result), policy) is None


def test_a_limit_in_the_policy_counts_progress_too():
    assert first_halt(rows(str), "workflows: {'*': {budgets: {steps: 2050}}}")[:2] == ("budget.steps", 2051)


def test_the_dollar_backstop_counts_progress_too():
    assert first_halt(rows(str, 300), "workflows: {'*': {tools: {'*': {cost_usd: 1}}}}")[:2] == ("cap.cost_usd", 251)


@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("uses_tools", [True, False])
def test_sub_agents_one_after_another_finish(ends, uses_tools):
    story = begun()
    for number in range(600):
        story.say("", asked=("task",))
        if uses_tools:
            story.call("read", {"path": story.word()}, story.text(1), agent=f"helper#{number}")
        story.say(report := story.text(1), f"helper#{number}")
        if ends:
            story.end(f"helper#{number}")
        story.tool("task", {"brief": story.text(1)}, report)
    assert first_halt(story) is None


def test_a_deep_chain_that_works_at_every_level_finishes():
    story = begun()
    for depth in range(30):
        story.call("read", {"path": story.word()}, story.text(1), agent=f"helper#{depth}")
        story.say("", f"helper#{depth}", ("task",))
    assert first_halt(story) is None


def test_a_loop_is_ended_with_loop_detection_off_however_it_talks():
    story = begun()
    for _ in range(2100):
        story.say(story.text(1))
        story.call("status", {}, "the same")
    assert first_halt(story, NO_LOOPS)[:2] == ("cap.steps", 2001)


def test_calls_with_no_content_show_no_progress():
    story = Story()
    for _ in range(2100):
        story.add(Kind.MODEL, "main", 1.0)
        story.tool("work", None, None)
    assert first_halt(story)[:2] == ("cap.steps", 2001)


def test_sub_agents_that_repeat_one_another_are_ended():
    story = begun()
    for number in range(600):
        story.say("", asked=("task",))
        story.call("read", {"path": "a.txt"}, "the same text", agent=f"helper#{number}")
        story.end(f"helper#{number}")
        story.tool("task", {"brief": "Read it"}, "the same report")
    assert first_halt(story, NO_LOOPS)[0] == "cap.fan_out"


@pytest.mark.parametrize("depth_first", [True, False])
@pytest.mark.parametrize("works", [True, False])
def test_a_fork_bomb_is_ended(depth_first, works):
    story, waiting = begun(), deque(["main"])
    for number in range(700):
        agent = waiting.pop() if depth_first else waiting.popleft()
        if works:
            story.call("read", {"path": story.word()}, story.text(1), agent=agent)
        story.say("", agent, ("task",) * 3)
        waiting += [f"helper#{number}.{child}" for child in range(3)]
    rule, _, agents = first_halt(story)
    assert rule in ("cap.depth", "cap.fan_out")
    assert agents < 550
