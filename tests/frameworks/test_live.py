"""The part of the matrix that runs with a real framework and a real server. It changes with the date."""

import pytest

from tests.frameworks.matrix.live import faults_live
from tests.frameworks.matrix.setups import SETUPS, Cell
from tests.support.parts import DAY

pytestmark = pytest.mark.slow

# Other tests install these frameworks anyway.
ROTATION = [setup for setup in SETUPS.values() if setup.environment == "frameworks"]
TODAYS = ROTATION[DAY % len(ROTATION)]


@pytest.mark.parametrize("setup", [TODAYS], ids=[f"day {DAY}, {TODAYS.name}"])
def test_every_story_on_todays_setup(setup, tmp_path):
    variants = sorted({(cell.mcp, cell.stream) for cell in setup.cells()})
    todays = variants[DAY // len(ROTATION) % len(variants)]
    cells = [cell for cell in setup.cells() + setup.cells(guarded=True) if (cell.mcp, cell.stream) == todays]
    assert faults_live(setup, cells, tmp_path) == {}


def test_a_guarded_langchain_agent_is_stopped_when_an_mcp_tool_gives_one_answer_under_fresh_ids(tmp_path):
    cells = [Cell(story, mcp=True, guarded=True) for story in ("succeeding_loop", "healthy_poll")]
    assert faults_live(SETUPS["langgraph_openinference_mcp"], cells, tmp_path) == {}
