"""Numbers in a failure are progress when they move toward an end, and noise when they do not."""

import pytest

from tests.loops.story import Played, Story

TRIES = 20
ADVANCING = {
    "fewer left": lambda s, n: f"Error: batch limit reached, {2300 - 100 * n:,} records remaining",
    "fewer left, in a field": lambda s, n: {"error": "incomplete", "left": 40 - n, "request_id": s.hex()},
    "fewer left, in German": lambda s, n: f"Abbruch: {60 - 3 * n} Dateien fehlen",
    "fewer failing tests": lambda s, n: f"{22 - n} failed, {n + 70} passed in {s.random.random():.2f}s",
    "a shorter list of them": lambda s, n: (
        "".join(f"FAILED tests/test_{name}.py::test_it - AssertionError\n" for name in s.vocabulary[n:30])
        + f"{30 - n} failed in 2.1s"
    ),
    "a later line": lambda s, n: f"import stopped at line {n * n + 7}: bad date",
    "a later place in a file": lambda s, n: f"main.c:{11 * n + 4}: error: expected a semicolon",
    "a greater share": lambda s, n: f"connection reset at {4 * n + 3}%",
    "more done": lambda s, n: {"error": "out of time", "processed": 430 * n + 7, "total": 9200},
    "more of a total, with stalls": lambda s, n: f"unhealthy: {(n + 2) // 3 + 1} of 12 replicas are up",
    "waiting, with stalls": lambda s, n: f"Waiting for rollout: {n // 4} of 12 replicas are up\nerror: timed out",
}
NOISY = {
    "a count of the attempts": lambda s, n: f"upload failed ({n + 1} attempts so far)",
    "a count of the retries": lambda s, n: f"upload failed, retry {n + 1}/50",
    "a serial number": lambda s, n: f"job {10231 + 7 * n} failed: disk is read-only",
    "a port": lambda s, n: f"cannot reach db.corp:{s.random.randrange(30000, 60000)}",
    "a worker": lambda s, n: f"worker {(3, 9, 4, 7)[n % 4]} crashed on start",
    "several at random": lambda s, n: f"task {s.random.randrange(99)} died at {s.random.randrange(90, 99)}% memory",
    "an allowance": lambda s, n: {"error": "unknown region", "calls_left_today": 4998 - n},
    "a wait that runs out": lambda s, n: {"error": "locked", "retry_after": 50 - 2 * n},
    "two lines in turn": lambda s, n: f"bad token at line {(12, 30)[n % 2]}",
}


def retried(told, arguments=lambda story: {}):
    story = Story()
    story.user("Get it done.")
    for number in range(TRIES):
        story.call("run", arguments(story), told(story, number), failed=True)
    return Played(story.steps)


@pytest.mark.parametrize("failure", ADVANCING)
def test_a_call_that_gets_further_each_time_is_left_alone(failure):
    assert retried(ADVANCING[failure]).halts == []


@pytest.mark.parametrize("failure", ["fewer failing tests", "a later line"])
def test_so_are_new_attempts_that_each_get_further(failure):
    assert retried(ADVANCING[failure], lambda story: {"code": story.text(2)}).halts == []


def test_new_attempts_may_lose_ground_on_the_way():
    counts = [12, 11, 11, 13, 9, 9, 8, 10, 7, 6, 6, 7, 5, 5, 4, 6, 3, 3, 2, 1]
    assert retried(lambda s, n: f"{counts[n]} checks failed", lambda story: {"code": story.text(2)}).halts == []


@pytest.mark.parametrize("failure", NOISY)
def test_numbers_that_near_no_end_excuse_nothing(failure):
    assert int(retried(NOISY[failure]).halts[0].span_id) < 2 * 6


def test_a_count_that_stops_falling_is_halted():
    played = retried(lambda s, n: f"{max(5, 9 - n)} checks failed")
    assert 2 * 7 < int(played.halts[0].span_id) < 2 * 14
