"""A number that describes the work is progress, however it is worded and whatever its pace."""

import pytest

from tests.loops.story import Played, Story

VALUES = {
    "counts up": lambda number: 50 + number,
    "rises by fractions": lambda number: round(0.5 + number * 0.013, 3),
    "decays": lambda number: round(2 * 0.93**number, 4),
    "falls slowly from far up": lambda number: 90_000 - 50 * number,
}
FORMS = {
    "bare": str,
    "a sentence": lambda value: f"The current measured value for the selected job is {value}.",
    "a record": lambda value: {"job": "nightly-import", "state": "ok", "value": value, "region": "eu"},
}
ROUNDS = {
    "work, then measure": lambda s, answer: (s.call("advance", {}, "ok"), s.call("measure", {}, answer)),
    "one call": lambda s, answer: s.call("process_chunk", {}, answer, took=1),
    "a poll": lambda s, answer: s.call("job_status", {"id": "j1"}, answer, after=30),
}


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("each_round", ROUNDS)
def test_a_figure_that_moves_one_way_is_left_alone(each_round, form, value):
    story = Story()
    story.user("Keep going until it is done.")
    for number in range(28):
        ROUNDS[each_round](story, FORMS[form](VALUES[value](number)))
    assert [command.reason for command in Played(story.steps).halts] == []


WORDY_FORMS = FORMS | {
    "a long record": lambda value: {"value": value} | dict.fromkeys(Story().words(16), "set"),
}
MEASURES = {
    "a count": lambda s, number: 50 + number,
    "a noisy loss": lambda s, number: round(2 * 0.96**number + s.random.uniform(-0.08, 0.08), 4),
    "a noisy score that sometimes stays": lambda s, number: round(0.5 + number / 100 + s.pick(-0.01, 0, 0.02), 2),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("form", WORDY_FORMS)
def test_a_figure_that_each_round_of_work_moves_is_left_alone(form, measure, seed):
    story = Story(seed)
    story.user("Train until it is good enough.")
    for number in range(28):
        story.call("train_one_epoch", {}, "ok", took=3)
        story.call("get_metrics", {}, WORDY_FORMS[form](MEASURES[measure](story, number)))
    assert [command.reason for command in Played(story.steps).halts] == []


@pytest.mark.parametrize("form", WORDY_FORMS)
def test_work_that_has_stopped_moving_its_figure_is_halted(form):
    story = Story()
    story.user("Train until it is good enough.")
    for number in range(20):
        story.call("train_one_epoch", {}, "ok", took=3)
        story.call("get_metrics", {}, WORDY_FORMS[form](round(0.5 + min(number, 5) * 0.013, 3)))
    assert Played(story.steps).halts


def test_a_count_of_the_loops_own_reads_is_no_progress():
    story = Story()
    story.user("What does the notice say?")
    for number in range(28):
        story.call("get_page", {"id": 7}, {"title": "The office is closed on public holidays", "views": 50 + number})
    assert Played(story.steps).halts
