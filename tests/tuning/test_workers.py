"""Large files are read in a second process. Nothing may show it but the time."""

import multiprocessing
import os
from functools import partial
from itertools import count

import pytest

from tests.support.servers import tripcoil
from tripcoil.tuning import TuningError
from tripcoil.tuning.prefetch import prefetch
from tripcoil.tuning.sources import WORTH_A_PROCESS

POLICY = "loops: {embeddings: null}\nworkflows: {agent: {budgets: {steps: 3, wall_clock: 5m}}}"


@pytest.mark.parametrize(("ending", "status", "said"), [(b'{"resourceSp', 0, "cut off"), (b"{]\n{}\n", 2, "line")])
def test_a_large_file_gives_a_small_ones_verdicts_warnings_and_errors(history, ending, status, said):
    history.working("calm")
    history.failing("stuck")
    file, policy = history.traces(), history.write("policy.yaml", POLICY)
    first, rest = file.read_bytes().rstrip().split(b"\n", 1)
    results = []
    for padding in (0, WORTH_A_PROCESS):
        file.write_bytes(first + b" " * padding + b"\n" + rest + b"\n" + ending)
        done = tripcoil("replay", "--json", file, "--policy", policy, "--against", policy)
        results.append((done.returncode, done.stdout, done.stderr))
    assert results[0] == results[1]
    assert (done.returncode, said in done.stderr, "repeat" in done.stdout) == (status, True, status == 0)


def test_the_process_ends_when_its_items_are_no_longer_wanted():
    numbers = prefetch(count)
    assert [next(numbers), next(numbers)] == [0, 1]
    numbers.close()
    assert multiprocessing.active_children() == []


def test_a_process_that_dies_is_not_taken_for_the_end_of_the_input():
    with pytest.raises(TuningError, match="killed"):
        list(prefetch(partial(os._exit, 0)))
