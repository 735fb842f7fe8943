import itertools

import pytest

import tripcoil

_numbers = itertools.count()


@pytest.fixture
def session_id():
    return f"ticket-{next(_numbers)}"


@pytest.fixture
def rehearse(tmp_path):
    """Makes a Guard in test mode from a workflow's YAML, and returns it with its rehearsal."""
    entered = []

    def make(workflow="{}", top=""):
        file = tmp_path / "policy.yaml"
        file.write_text(f"version: test\n{top}\nworkflows:\n  '*': {workflow}\n")
        guard = tripcoil.Guard(policy=file)
        entered.append(guard.testing())
        return guard, entered[-1].__enter__()

    yield make
    for testing in entered:
        testing.__exit__(None, None, None)
