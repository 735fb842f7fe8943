"""Each adapter with its real framework. One process plays every scenario, since importing a framework is slow."""

import json
from pathlib import Path

import pytest

from tests.frameworks.environments import python_environment
from tests.integrations.scenarios import SCENARIOS
from tests.support.parts import DAY
from tests.support.servers import OPERATOR_TOKEN, serving

pytestmark = pytest.mark.slow

DRIVERS = ["create_agent", "hand_built_graph", "pydantic_ai", "openai_agents", "google_adk", "strands"]
POLICY = "loops: {embeddings: null}\nusers: {thrifty: {daily_tokens: 2000}}\nattributes: {tenant: [org.slug]}"


def play(server, driver, *names):
    env = {
        **dict.fromkeys(["OPENAI_API_KEY", "GEMINI_API_KEY"], "scripted"),
        "CONTROL": server.control,
        "OPERATOR_TOKEN": OPERATOR_TOKEN,
        "SERVER_PID": str(server.process.pid),
        "OTEL_EXPORTER_OTLP_ENDPOINT": server.otlp_http,
        **({"KAFKA": server.kafka.url, **server.kafka.env} if server.kafka else {}),
    }
    done = python_environment().run(Path(__file__).with_name("scenarios.py"), driver, *names, env=env)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module", params=DRIVERS[DAY % 2 :: 2])  # they take turns, to save time
def failures(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), policy=POLICY) as server:
        return play(server, request.param)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(failures, scenario):
    if failures[scenario]:
        pytest.fail(failures[scenario], pytrace=False)


def test_a_langgraph_loop_is_stopped_by_a_command_that_came_through_kafka(tmp_path):
    """OTLP -> Apache Kafka -> Faust -> the control topic -> a Guard whose own loop rules are off."""
    scenario = "the_server_stops_a_loop_that_it_sees_in_the_traces"
    with serving(tmp_path, host="kafka", policy=POLICY) as server:
        failure = play(server, "create_agent", scenario)[scenario]
        assert failure is None, failure
        commands = [json.loads(record.value) for record in server.kafka.read("control") if record.value]
    assert "stop" in {command.get("action") for command in commands}


def test_only_the_declared_errors_of_a_real_mcp_server_allow_a_retry_and_a_corrected_refund_is_approved():
    keys = dict.fromkeys(["OPENAI_API_KEY", "GEMINI_API_KEY"], "scripted")
    python_environment().run(
        Path(__file__).with_name("mcp_agents.py"), "openai_agents", "strands", "google_adk", env=keys
    )
