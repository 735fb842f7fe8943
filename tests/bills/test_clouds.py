import json
from pathlib import Path

import pytest

from tests.frameworks.environments import python_environment

pytestmark = pytest.mark.slow

EXPECTED = {
    "strands_default": [3, "budget.cost_usd"],  # $0.33 a call
    "langchain_azure": [4, "budget.cost_usd"],  # $0.25 a call, since a degrade cannot move it
    "langchain_azure_with_a_model": [4, "budget.cost_usd"],
    "openai_agents_azure": [4, "budget.cost_usd"],
    "pydantic_ai_ollama": [12, "done"],
}


def test_a_cap_of_one_dollar_stops_each_framework_at_what_its_cloud_charges():
    done = python_environment().run(Path(__file__).with_name("clouds.py"), *EXPECTED)
    assert json.loads(done.stdout.splitlines()[-1]) == EXPECTED
