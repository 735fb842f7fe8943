"""Each coding agent runs with the documented settings, and exports its logs to a real server."""

import json

import pytest

from tests.frameworks import coding_agents
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.frameworks.stuck_run import EXAMPLES, assert_counted_and_halted, stuck_script
from tests.support.servers import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def invoices(tmp_path):
    folder = tmp_path / "invoices"
    folder.mkdir()
    for number in range(1, 7):
        (folder / f"INV-{number}.txt").write_text(f"Invoice {number}: {100 + 17 * number} EUR\n")
    return folder


def documented(name, server):
    return (EXAMPLES / name).read_text().replace("http://127.0.0.1:4318", server.otlp_http)


def test_claude_code(server, invoices):
    with ScriptedModel(stuck_script(lambda id: call("Read", file_path=str(invoices / f"{id}.txt")))) as model:
        settings = json.loads(documented("claude_code_settings.json", server))
        session = coding_agents.claude_code(model, invoices, settings)
    assert_counted_and_halted(server, session, model)


def test_gemini_cli(server, invoices):
    with ScriptedModel(stuck_script(lambda id: call("read_file", file_path=f"{id}.txt"))) as model:
        settings = json.loads(documented("gemini_cli_settings.json", server))
        session = coding_agents.gemini_cli(model, invoices, settings)
    assert_counted_and_halted(server, session, model)


def test_codex(server, invoices):
    with ScriptedModel(stuck_script(lambda id: call("exec_command", cmd=f"cat {id}.txt"))) as model:
        session = coding_agents.codex(model, invoices, documented("codex_config.toml", server))
    assert_counted_and_halted(server, session, model)
