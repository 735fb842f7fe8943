"""Every story, as each set-up's real library exported it."""

import json

import pytest

from tests.frameworks.matrix import recording
from tests.frameworks.matrix.setups import EXAMPLE, SETUPS
from tests.frameworks.matrix.verdict import faults
from tests.support.cli import cli


@pytest.mark.slow
@pytest.mark.parametrize("name", SETUPS)
def test_each_run_is_one_session_with_the_right_totals_and_only_loops_are_halted(name, tmp_path):
    (exports := tmp_path / "exports").write_bytes(recording.exports_of(name))
    done = cli("replay", "--json", exports)
    assert done.exit_code == 0, done.output
    reports = {report["session"]: report for report in map(json.loads, done.stdout.splitlines())}
    setup, runs = SETUPS[name], recording.runs_of(name)
    truths = {
        ticket: runs[ticket] for ticket in [cell.ticket for cell in setup.cells()] + [EXAMPLE] * (EXAMPLE in runs)
    }
    if found := faults(setup, truths, reports):
        pytest.fail("\n".join(f"{ticket}: {'; '.join(wrong)}" for ticket, wrong in found.items()), pytrace=False)
