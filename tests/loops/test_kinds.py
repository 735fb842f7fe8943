import pytest

from tests.loops.kinds import HEALTHY, STUCK
from tests.loops.story import Played, Story
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.session import SessionState, after_gap, judge

SEEDS = range(2)


def told(story, seed):
    written = Story(seed)
    story(written)
    return written


@pytest.mark.parametrize("story", STUCK)
def test_a_loop_is_halted_in_time_and_then_ended(story):
    for seed in SEEDS:
        written = told(story, seed)
        played = Played(written.steps)
        assert played.halts
        assert written.earliest <= int(played.halts[0].span_id) <= written.latest
        assert {"stop", "pause"} & set(played.actions)


@pytest.mark.parametrize("story", HEALTHY)
def test_healthy_work_is_not_halted(story):
    for seed in SEEDS:
        assert [command.reason for command in Played(told(story, seed).steps).halts] == []


@pytest.mark.parametrize("story", [each for each in HEALTHY if "listed" in each.__name__])
def test_work_through_a_list_is_not_halted_after_the_servers_downtime(story):
    session, compiled = SessionState("s", 0.0), CompiledPolicy()
    for at, step in enumerate(told(story, 0).steps):
        if at == 5:
            after_gap(session, step.received + 0.001)
        assert [each.reason for each in judge(session, step, compiled).commands if each.action.halts] == []
    assert session.gap_ended
