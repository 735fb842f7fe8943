"""Each example runs with its real framework, and exports to a real server."""

import shutil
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


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), env={"TRIPCOIL_AGENT_TOKEN": TOKEN}) as server:
        yield server


@pytest.mark.parametrize("example", SETUPS)
def test_stuck_agent_is_counted_and_halted(example, server, tmp_path):
    # They share a server, so each runs from a copy with a session of its own.
    session, copy = f"ticket-{SETUPS.index(example)}", shutil.copytree(EXAMPLES, tmp_path / "examples") / example
    copy.write_text(copy.read_text().replace(SESSION, session))
    script = stuck_script(lambda id: call("fetch_invoice", id=id))
    with ScriptedModel(script) as model:
        settings = {
            "OTEL_SERVICE_NAME": "billing",
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.otlp_http,
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=" + quote(f"Bearer {TOKEN}"),
            "OPENAI_AGENTS_DISABLE_TRACING": "0",  # its example replaces the export to OpenAI
        }
        done = environment_for(example).run(copy, env=model.env | settings)
        assert "Done." in done.stdout
        assert_counted_and_halted(server, session, model)
        assert {command["workflow"] for command in server.session(session)["commands"]} == {"billing"}
