"""tripcoil as a user installs it: in a clean venv, outside the checkout."""

import subprocess

import pytest

from tests.support import servers
from tests.support.parts import ROOT, program
from tests.support.traffic import Run

pytestmark = pytest.mark.slow


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_and_serve_work(tmp_path, monkeypatch, source):
    uv = program("uv", "see the README")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(uv, "build", "--out-dir", tmp_path / "dist", cwd=ROOT)  # by way of the sdist
        (package,) = (tmp_path / "dist").glob("*.whl")
    run(uv, "venv", "venv", cwd=tmp_path)
    run(uv, "pip", "install", "--python", "venv", package, cwd=tmp_path)
    tripcoil = tmp_path / "venv" / "bin" / "tripcoil"

    shown = run(tripcoil, "demo", "--fast", cwd=tmp_path)
    assert "finished all 40 steps" in shown
    assert "stopped by the server" in shown
    assert "replay" in run(tripcoil, "--help", cwd=tmp_path)

    monkeypatch.setattr(servers, "TRIPCOIL", [tripcoil])
    monkeypatch.chdir(tmp_path)
    with servers.serving(tmp_path / "server") as server:
        agent = Run()
        for _ in range(3):
            agent.tool("fetch", {"id": 7}, error="boom")
        server.export(agent.take())
        assert server.session(agent.session)["commands"][-1]["action"] == "block"
        assert "<script" in server.as_agent("/")
