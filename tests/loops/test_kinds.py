import pytest

from tests.loops.kinds import HEALTHY, STUCK
from tests.loops.story import Played, Story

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
