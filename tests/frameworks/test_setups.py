"""Each example runs with its real framework, and exports to a real server."""

from urllib.parse import quote

import pytest

from tests.frameworks.environments import node_environment, python_environment
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.frameworks.stuck_run import EXAMPLES, assert_counted_and_halted, stuck_script
from tests.support.servers import serving

pytestmark = pytest.mark.slow

SESSION = "ticket-42"
TOKEN = "agent-token-for-tests"
SETUPS = sorted(path.name for path in EXAMPLES.glob("*.*") if SESSION in path.read_text())


def environment_for(example):
    if example.endswith(".mjs"):
        return node_environment()
    return python_environment("crewai" if example.startswith("crewai") else "frameworks")


@pytest.mark.parametrize("example", SETUPS)
def test_stuck_agent_is_counted_and_halted(example, tmp_path):
    script = stuck_script(lambda id: call("fetch_invoice", id=id))
    with serving(tmp_path, env={"TRIPCOIL_AGENT_TOKEN": TOKEN}) as server, ScriptedModel(script) as model:
        settings = {
            "OTEL_SERVICE_NAME": "billing",
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.otlp_http,
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=" + quote(f"Bearer {TOKEN}"),
            "OPENAI_AGENTS_DISABLE_TRACING": "0",  # its example replaces the export to OpenAI
        }
        done = environment_for(example).run(EXAMPLES / example, env=model.env | settings)
        assert "Done." in done.stdout
        assert_counted_and_halted(server, SESSION, model)
        assert {command["workflow"] for command in server.session(SESSION)["commands"]} == {"billing"}
