"""CrewAI, smolagents, LlamaIndex and the Claude Agent SDK under their adapters. One process plays every scenario."""

import json

import pytest

from tests.frameworks.environments import python_environment
from tests.integrations.guarded.scenarios import SCENARIOS
from tests.support.parts import DAY

pytestmark = pytest.mark.slow

ENVIRONMENTS = {
    "smolagents": "frameworks",
    "llama_index": "frameworks",
    "crewai": "crewai",
    "claude_agent_sdk": "claude-agent-sdk",
}
# To save time the last three take turns. MATRIX_DAY=0, 1 or 2 picks one.
ALWAYS, *ROTATION = ENVIRONMENTS


@pytest.fixture(scope="module", params=[ALWAYS, ROTATION[DAY % len(ROTATION)]])
def failures(request):
    done = python_environment(ENVIRONMENTS[request.param]).run(
        "-m", "tests.integrations.guarded.scenarios", request.param
    )
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(failures, scenario):
    if failures[scenario]:
        pytest.fail(failures[scenario], pytrace=False)
