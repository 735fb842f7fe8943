"""Real clients, which are given nothing but a base URL. Only the model is scripted."""

import json
import sys
from pathlib import Path

import pytest

from tests.frameworks import coding_agents
from tests.frameworks.environments import python_environment
from tests.frameworks.matrix.gateway import faults_through_gateway
from tests.frameworks.matrix.setups import SETUPS, Cell
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.frameworks.test_live import TODAYS
from tests.gateway.parts import gateway, in_place_of, write_policy
from tests.support.parts import DAY
from tests.support.servers import TRIPCOIL, tripcoil
from tripcoil.detectors.command import MARKER

pytestmark = pytest.mark.slow
SHELLS = {
    "claude_code": call("Bash", command="cat missing.txt"),
    "codex": call("exec_command", cmd="cat missing.txt"),
    "gemini_cli": call("run_shell_command", command="cat missing.txt"),
}
LOOPING = """
import os, sys
from tests.gateway.clients import Agent
agent = Agent(os.environ["OPENAI_BASE_URL"].removesuffix("/v1"), tools={"fetch": lambda id: "the same"})
print(agent.run("Loop."), os.environ.get("no_proxy"))
sys.exit(7)
"""


def script(request):
    if "Loop" in request.text:
        return call("fetch", id=1)
    return call("fetch", id=len(request.results)) if len(request.results) < 12 else "Fine."


@pytest.fixture
def alone(tmp_path):
    """With a policy, it does not look for a server."""
    return "run", "--gateway", "--policy", write_policy(tmp_path, "version: test")


def test_the_providers_sdks_finish_healthy_work_take_a_stop_for_an_answer_and_do_not_retry(alone):
    environment = python_environment()
    command = [*TRIPCOIL, *alone, "--", environment.interpreter, Path(__file__).with_name("sdks.py"), "Loop.", "Count."]
    with ScriptedModel(script) as model, environment.start_command(command, env=model.env) as process:
        printed, log = process.communicate(timeout=240)
    runs = [json.loads(line) for line in printed.splitlines()]
    assert (process.returncode, len(runs), log.count("stop in session")) == (0, 8, 8), log
    for run in runs:
        loop = run["Loop."]
        assert run["Count."] == {"answer": "Fine.", "ran": 12}
        assert loop["answer"].startswith(f"{MARKER} Stopped") and f"{MARKER} Stopped" in loop["error"]
        assert (loop["ran"] < 8, loop["tries"]) == (True, 1)


def test_run_takes_an_upstream_as_clients_write_it_and_keeps_loopback_from_a_proxy(alone):
    with ScriptedModel(script) as model:
        env = {"http_proxy": model.url, "no_proxy": "localhost"}
        done = tripcoil(*alone, "--upstream", model.url, "--", sys.executable, "-c", LOOPING, env=env)
    assert (done.returncode, done.stdout.split()[1], done.stdout.split()[-1]) == (7, "Stopped", "localhost,127.0.0.1")
    assert "no model call" not in done.stderr


def test_run_says_so_if_it_saw_nothing(alone):
    done = tripcoil(*alone, "--upstream", "http://127.0.0.1:9", "--", "true")
    assert (done.returncode, "no model call came through" in done.stderr) == (0, True)


@pytest.mark.parametrize("agent", ["claude_code", "codex", "gemini_cli"])
def test_a_coding_agents_turn_ends_with_the_stop(tmp_path, agent):
    def loop(request):
        return SHELLS[agent] if request.tools and len(request.results) < 15 else "Done."

    with ScriptedModel(loop) as model, gateway(model) as proxy:
        provider = in_place_of(model, proxy.url)
        provider.env["CODEX_API_KEY"] = "scripted"
        if agent == "codex":  # whose own provider tries a WebSocket first
            session = coding_agents.codex(provider, tmp_path, "", provider="openai")
        elif agent == "gemini_cli":
            settings = {"tools": {"allowed": ["run_shell_command"]}, "model": {"disableLoopDetection": True}}
            coding_agents.gemini_cli(provider, tmp_path, settings)
            session = f"call:{model.calls[0].id}"
        else:
            session = coding_agents.claude_code(provider, tmp_path, {})
    assert [command.action for command in proxy.commands][-2:] == ["block", "stop"]
    assert "No such file" in model.requests[-1].results[0] and all(step.failed for step in proxy.tools())
    assert (proxy.sessions(), len(proxy.tools()) < len(model.calls) < 12) == ({session}, True)


@pytest.mark.parametrize("setup", [TODAYS, SETUPS["vercel_ai_otel"]], ids=[f"day {DAY}, {TODAYS.name}", "JavaScript"])
def test_the_matrixs_stories_get_the_verdicts_that_their_traces_get(setup, tmp_path):
    cells = [Cell(story, setup.mcp[0], setup.stream[DAY % len(setup.stream)]) for story in setup.stories]
    assert faults_through_gateway(setup, cells, tmp_path) == {}


def test_calls_that_claude_code_also_logs_count_once(tmp_path):
    cells = [Cell("failing_loop", mcp=True, stream=True)]
    assert faults_through_gateway(SETUPS["claude_code"], cells, tmp_path, traced=True) == {}
