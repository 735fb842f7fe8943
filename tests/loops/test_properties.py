import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.loops.kinds import STUCK
from tests.loops.story import Played, Story
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.loops.settings import TUNABLE, LoopSettings
from tripcoil.detectors.loops.watch import LoopState, observe
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.step import Kind

AGENTS = st.sampled_from(["main", "", "helper#1", "helper#2", "other"])
TEXTS = st.sampled_from(
    ["", "ok", "running", "no results", "error: 503", "sent id-7", "the very same long brief", "x " * 300]
)
MOVES = st.tuples(
    st.sampled_from(["call", "call", "call", "tool", "refused", "say", "user", "bare user", "end"]),
    AGENTS,
    st.sampled_from(["read", "edit", "task", "send", "sleep", "transfer_to_b", "think", "done", "sh", ""]),
    st.none() | st.dictionaries(st.sampled_from(["q", "page"]), TEXTS | st.integers(0, 3), max_size=2),
    st.none() | TEXTS,
    st.booleans(),
    st.sampled_from([0, 0, 0, -10, 60, 9000]),
)


def written(moves):
    story = Story()
    for move, agent, tool, arguments, text, failed, wait in moves:
        story.now += wait
        if move == "call":
            story.call(tool, arguments, text, failed=failed, agent=agent)
        elif move in ("tool", "refused"):
            story.tool(tool, arguments, text, failed=failed, agent=agent, refused=move == "refused")
        elif move == "say":
            story.say(text, agent)
        elif move == "user":
            story.user(text or "", after=0)
        else:
            story.add(Kind.END if move == "end" else Kind.USER, agent, 0)
    return story.steps


def played_with_restarts(steps):
    stored, commands, rules = msgspec.msgpack.encode(LoopState()), [], CompiledPolicy().rules_for("")
    for step in steps:
        state = msgspec.msgpack.decode(stored, type=LoopState)
        observe(state, step, CommandBuilder(step, rules, commands), None)
        stored = msgspec.msgpack.encode(state)
    return commands


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.lists(st.tuples(MOVES, st.integers(1, 5)), max_size=15))
def test_any_steps_give_the_same_commands_across_restarts(runs):
    steps = written([move for move, times in runs for _ in range(times)])
    commands = Played(steps, explain=True).commands
    assert commands == played_with_restarts(steps)
    assert len({each.id for each in commands}) == len(commands)
    assert all(steps[int(each.span_id)].kind in (Kind.MODEL, Kind.TOOL) for each in commands if each.action.halts)
    assert {each.releases for each in commands} <= {None, *(each.id for each in commands)}


def test_every_loop_is_judged_the_same_across_restarts():
    for write in STUCK:
        story = Story()
        write(story)
        assert Played(story.steps[:60]).commands == played_with_restarts(story.steps[:60])


@pytest.mark.parametrize(("agents", "kilobytes"), [(1, 16), (3, 32), (200, 60)])
def test_state_is_bounded(agents, kilobytes):
    story = Story()
    story.user(story.text(40))
    for number in range(600):
        agent = f"{'helper' * 10}{number % agents}"
        story.call("task", {"brief": story.text(8)}, story.text(20), agent=agent)
        for _ in range(3 * (agents > 1)):
            story.call(f"{'tool' * 15}{number}", {"q": "语" * 200}, "broken", failed=True, agent=agent)
    state, rules, largest = LoopState(), CompiledPolicy().rules_for(""), 0
    for step in story.steps:
        observe(state, step, CommandBuilder(step, rules, []), None)
        largest = max(largest, len(msgspec.msgpack.encode(state)))
    assert largest < kilobytes * 1024


def test_what_is_tunable_is_a_setting_within_its_bounds():
    for name, ends in TUNABLE.items():
        assert ends[0] <= getattr(LoopSettings(), name) <= ends[1]
        assert [getattr(msgspec.convert({name: end}, LoopSettings), name) for end in ends] == list(ends)
