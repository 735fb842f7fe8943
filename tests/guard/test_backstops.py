import itertools

import pytest

import tripcoil
from tests.support.traffic import words


def test_a_batch_of_model_calls_finishes_and_one_that_repeats_itself_does_not():
    guard = tripcoil.Guard()

    def run(answer):
        with guard.session(words(1)) as session:
            for row in range(4100):
                with session.model_call("gpt-4o-mini") as call:
                    call.record(text=answer(row), input_tokens=5, output_tokens=5)

    run(lambda row: f"Row {row} is in order.")
    with pytest.raises(tripcoil.Stopped, match="without progress"):
        run(lambda row: "Let me think.")


def test_a_fork_bomb_ends_although_each_agent_reads_something_new():
    guard, started = tripcoil.Guard(), itertools.count()
    read = guard.tool(lambda path: words(8), name="read")

    def work(session, depth):
        assert next(started) < 600
        read(words(1))
        for _ in range(3 * (depth < 9)):
            with session.agent("worker"):
                work(session, depth + 1)

    with pytest.raises(tripcoil.Stopped) as stopped, guard.session("bomb") as session:
        work(session, 0)
    assert stopped.value.command.rule == "cap.fan_out"
