"""tripcoil as a user installs it: in a clean venv, outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.support import servers
from tests.support.parts import ROOT, program
from tests.support.traffic import Run

pytestmark = pytest.mark.slow

GUARDED = """
import sys, tripcoil

for guard in (tripcoil.Guard(), tripcoil.Guard(sys.argv[1])):
    sent = []

    @guard.tool(risk="R3")
    def send(to):
        sent.append(to)

    with guard.session("mail") as session:
        with session.model_call("gpt-4o-mini") as call:
            call.record(input_tokens=1000, output_tokens=10)
        send("a@example.com"), send("a@example.com")
    assert len(sent) == 1
"""


@pytest.fixture
def uv():
    return program("uv", "see the README")


def run(*command, cwd, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def clone(folder, *settings):
    """With the changes that are not committed yet."""
    run("git", *settings, "clone", "--quiet", ROOT, folder, cwd=ROOT)
    changes = subprocess.run(["git", "diff", "--binary", "HEAD"], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["git", "apply", "--allow-empty"], cwd=folder, input=changes, check=True)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git", "lowest versions"])
def test_demo_serve_replay_and_a_guard_work(uv, tmp_path, monkeypatch, source):
    install = [f"git+{ROOT.as_uri()}"]
    if source == "wheel":
        run(uv, "build", "--out-dir", tmp_path / "dist", cwd=ROOT)  # by way of the sdist
        install = list((tmp_path / "dist").glob("*.whl"))
    elif source == "lowest versions":
        extras = [f"--extra={extra}" for extra in ("embeddings", "kafka", "mcp", "tune")]
        install = ["--resolution=lowest-direct", "-r", ROOT / "pyproject.toml", *extras, ROOT]
    run(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(uv, "pip", "install", "--python", "venv", *install, cwd=tmp_path)
    python, tripcoil = (tmp_path / "venv" / "bin" / name for name in ("python", "tripcoil"))

    shown = run(tripcoil, "demo", "--fast", cwd=tmp_path)
    assert "finished all 40 steps" in shown
    assert "stopped by the server" in shown
    assert "replay" in run(tripcoil, "--help", cwd=tmp_path)
    assert "--kafka" in run(tripcoil, "serve", "--help", cwd=tmp_path)

    monkeypatch.setattr(servers, "TRIPCOIL", [tripcoil])
    monkeypatch.chdir(tmp_path)
    with servers.serving(tmp_path / "server") as server:
        agent = Run()
        agent.model(model="us.anthropic.claude-sonnet-4-6")
        for _ in range(3):
            agent.tool("fetch", {"id": 7}, error="boom")
        server.export(spans := agent.take())
        report = server.session(agent.session)
        assert report["commands"][-1]["action"] == "block"
        assert report["cost_usd"] > 0 and not report["unpriced_calls"]
        assert "<script" in server.as_agent("/")
        assert "tripcoil_otlp_requests" in server.as_operator("/metrics")
        assert servers.request(f"{server.control}/v1/check", {"session": [7]})[0] == 400
        run(python, "-c", GUARDED, server.control, cwd=tmp_path)
    assert "Traceback" not in server.log
    if source != "lowest versions":
        assert server.log.count("Install tripcoil[embeddings]") == 1
        assert "tripcoil[mcp]" in servers.tripcoil("mcp", "--", "a-server").stderr
    (tmp_path / "bad.yaml").write_text("workflows: {a: {budgets: {steps: six}}}")
    assert "bad.yaml:1: workflows.a.budgets.steps" in servers.tripcoil("policy", "check", "bad.yaml").stderr
    (tmp_path / "spans.json").write_text(json.dumps(spans, indent=2))
    assert servers.replay("spans.json")[agent.session]["commands"][-1]["action"] == "block"


def test_every_dependency_has_a_wheel_for_alpine(uv, tmp_path):
    alpine = ["--python-platform=x86_64-unknown-linux-musl", "--python-version=3.13", "--only-binary=:all:"]
    assert "grpcio==" in run(uv, "pip", "compile", *alpine, ROOT / "pyproject.toml", cwd=tmp_path)


def test_a_clone_without_symbolic_links_works(uv, tmp_path):
    folder = clone(tmp_path / "clone", "-c", "core.symlinks=false", "-c", "core.autocrlf=true")
    assert (folder / "tripcoil" / "detectors").is_file()
    env = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")}
    assert "stopped by the server" in run(uv, "run", "tripcoil", "demo", "--fast", cwd=folder, env=env)
    run(uv, "run", "pytest", "tests/core/test_policy_file.py", cwd=folder, env=env)
    run(uv, "build", "--out-dir", tmp_path / "dist", cwd=folder, env=env)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "tripcoil/detectors/step.py" in names and "tripcoil/detectors" not in names
