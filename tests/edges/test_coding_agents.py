"""The real Claude Code, Gemini CLI and Codex, with the installed hooks and the documented export of their logs."""

import json

import pytest

from tests.edges import scripts
from tests.edges.relay import Relay
from tests.frameworks import coding_agents
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.support.parts import ROOT, eventually
from tests.support.servers import tripcoil
from tests.support.traffic import unique, words
from tripcoil.detectors.command import MARKER

pytestmark = pytest.mark.slow


class CodingAgent:
    def __init__(self, name, folder, server):
        self.name, self.folder, self.server, self.workflow = name, folder, server, unique()
        for number in (1, *range(101, 116)):
            (folder / f"INV-{number}.txt").write_text(f"Invoice INV-{number}: {words(6)}\n")

    def fetch(self, id):
        if self.name == "codex":
            return call("exec_command", cmd=f"cat {id}.txt")
        return call("Read" if self.name == "claude-code" else "read_file", file_path=str(self.folder / f"{id}.txt"))

    def run(self, script, url=None):
        """The model, and the server's report of the session."""
        options = ["--url", url or self.server.control, "--workflow", self.workflow]
        home = {"HOME": str(self.folder), "XDG_STATE_HOME": ""}
        installed = tripcoil("hook", "install", self.name, "--settings", self.folder / "hooks", *options, env=home)
        assert installed.returncode == 0, installed.stderr
        hooks = (self.folder / "hooks").read_text()
        with ScriptedModel(script) as model:
            if self.name == "claude-code":
                settings = json.loads(self._example("frameworks/claude_code_settings.json")) | json.loads(hooks)
                session = coding_agents.claude_code(model, self.folder, settings)
            elif self.name == "gemini-cli":
                settings = json.loads(self._example("frameworks/gemini_cli_settings.json")) | json.loads(hooks)
                settings["model"] = {"disableLoopDetection": True}  # its own would end an exact repeat first
                session = coding_agents.gemini_cli(model, self.folder, settings)
            else:
                (home := self.folder / "home/.codex").mkdir(parents=True)
                (home / "hooks.json").write_text(hooks)
                settings = self._example("frameworks/codex_config.toml")
                # A person trusts the hooks once, under /hooks.
                session = coding_agents.codex(model, self.folder, settings, "--dangerously-bypass-hook-trust")
        return model, eventually(lambda: self.server.session(session))

    def _example(self, name):
        return (ROOT / "examples" / name).read_text().replace("http://127.0.0.1:4318", self.server.otlp_http)


@pytest.fixture(params=["claude-code", "gemini-cli", "codex"])
def agent(request, tmp_path, server):
    return CodingAgent(request.param, tmp_path, server)


def test_a_loop_is_nudged_refused_and_stopped(agent):
    model, report = agent.run(scripts.stubborn(agent.fetch))
    scripts.assert_climbed(report, model)
    if agent.name != "codex":  # no hook can end its turn
        assert len(model.requests) < scripts.GIVES_UP_AFTER


def test_a_model_that_heeds_the_nudge_finishes(agent):
    model, report = agent.run(scripts.heedful(agent.fetch))
    assert model.requests[-1].reply.text == "Heeded."
    assert model.requests[-1].text.count(MARKER) == 1
    assert scripts.actions(report) == ["nudge"]


def test_a_healthy_run_is_untouched_and_counted_once(agent):
    model, report = agent.run(scripts.diligent(agent.fetch, 15))
    assert MARKER not in model.requests[-1].text
    assert (report["tool_calls"], report["commands"]) == (15, [])
    assert report["model_calls"] > 0, "the logs did not arrive"


def test_an_operators_kill_arrives_mid_run(agent):
    kill = lambda request: agent.server.override("kill", workflow=agent.workflow)  # noqa: E731
    model, report = agent.run(scripts.diligent(agent.fetch, 5, on_third=kill))
    assert report["tool_calls"] == 2
    assert len(model.requests) == (6 if agent.name == "codex" else 3)


def test_the_server_dying_mid_run_harms_nothing(agent):
    with Relay(agent.server.control) as relay:
        model, _ = agent.run(scripts.diligent(agent.fetch, 5, on_third=lambda request: relay.cut()), relay.url)
    assert model.requests[-1].reply.text == "Done."
    assert sum("Invoice INV-" in result for result in model.requests[-1].results) == 5


def test_claude_code_ends_a_loop_of_edits_that_never_reach_a_tool_hook(tmp_path, server):
    edit = call("Edit", file_path=str(tmp_path / "INV-1.txt"), old_string="not there", new_string="x")
    model, report = CodingAgent("claude-code", tmp_path, server).run(scripts.stubborn(lambda id: edit))
    assert "stop" in scripts.actions(report)
    assert len(model.requests) < scripts.GIVES_UP_AFTER


def test_claude_code_still_needs_permission(tmp_path, server):
    write = call("Write", file_path=str(tmp_path / "new.txt"), content="x")
    model, _ = CodingAgent("claude-code", tmp_path, server).run([write, "Done."])
    assert "permission" in model.requests[-1].results[0]
    assert not (tmp_path / "new.txt").exists()


def test_claude_code_goes_on_when_its_sub_agent_is_stopped(tmp_path, server):
    agent = CodingAgent("claude-code", tmp_path, server)
    delegate = call(
        "Agent",
        description="Read",
        prompt="Read the first bill.",
        subagent_type="general-purpose",
        run_in_background=False,
    )
    main, sub = iter([delegate, agent.fetch("INV-101"), "Done."]), scripts.stubborn(agent.fetch)
    model, report = agent.run(lambda request: next(main) if coding_agents.TASK in request.text else sub(request))
    assert "stop" in scripts.actions(report)
    assert len(model.requests) < scripts.GIVES_UP_AFTER
    assert "Invoice INV-101" in model.requests[-1].results[-1]
