"""`tripcoil scan`, as someone runs it in their first minute."""

import json
import os

import pytest

from tests.history import saved
from tests.history.saved import ROUNDS, START, lines, write
from tests.support.cli import cli
from tripcoil.collector.files import zstd

ELSEWHERE = dict.fromkeys(["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"], "")


@pytest.fixture
def scan(tmp_path):
    write(tmp_path / ".claude/projects/app/long.jsonl", saved.claude_code("long", rounds=10))
    write(tmp_path / ".claude/projects/app/fine.jsonl", saved.claude_code("fine", rounds=2, seed="fine"))
    write(tmp_path / ".gemini/tmp/p/chats/session-1.jsonl", saved.gemini_log("gemini"))
    rollout = write(tmp_path / ".codex/sessions/2026/05/28/rollout-1.jsonl.zst", [])
    rollout.write_bytes(zstd.compress(lines(saved.codex("codex")).encode()))
    return lambda *arguments: cli("scan", *arguments, env={"HOME": str(tmp_path), **ELSEWHERE})


def test_it_finds_every_agents_loops_and_what_they_wasted(scan):
    found = json.loads(scan("--json").stdout)
    assert (found["sessions"], found["loops_found"]) == (4, 3)
    assert found["remedy"].split()[:3] == ["tripcoil", "hook", "install"] and len(found["remedy"].split()) == 6
    loops = {each["session"]: each for each in found["loops"]}
    costs = [each["wasted"]["cost_usd"] for each in found["loops"]]
    assert costs == sorted(costs, reverse=True)
    a_round = (100 * 3 + 900 * 0.3 + 20 * 15) / 1e6  # the first is no waste, and the third is halted
    assert loops["long"]["wasted"] == pytest.approx({"calls": 18, "seconds": 90, "cost_usd": 9 * a_round}, rel=1e-3)
    assert loops["long"]["after_halt"]["cost_usd"] == pytest.approx(7 * a_round)
    assert loops["codex"]["wasted"]["calls"] == 2 * (ROUNDS - 1)


def test_since_goes_by_the_calls_and_passes_over_older_files(scan, tmp_path):
    assert json.loads(scan("--json", "--since", "2026-06-01").stdout)["sessions"] == 0
    os.utime(tmp_path / ".claude/projects/app/long.jsonl", (START - 86400 * 9,) * 2)
    assert json.loads(scan("--json", "--since", "2026-05-27").stdout)["sessions"] == 3


def test_the_report_is_private_and_keeps_text_as_text(scan, tmp_path):
    hostile = lines(saved.claude_code("<b>s")).replace("make test", "<script>make")
    (file := tmp_path / "hostile.jsonl").write_text(hostile)
    report = tmp_path / "scan.html"
    assert "1 loop wasted" in scan(str(file), "--report", str(report)).stdout
    page = report.read_text()
    assert "&lt;script&gt;make" in page and "<script" not in page and "<b>s" not in page
    assert "tripcoil hook install claude-code" in page and "<code>tripcoil serve</code>" in page
    assert report.stat().st_mode & 0o077 == 0


def test_with_no_transcripts_it_says_where_it_looked(tmp_path):
    assert ".codex/sessions" in cli("scan", env={"HOME": str(tmp_path), **ELSEWHERE}).stderr


def test_it_offers_no_hook_for_a_loop_that_a_hook_would_not_have_stopped(scan, tmp_path):
    traced = write(tmp_path / "phoenix.jsonl", saved.phoenix_spans())
    said = scan(str(traced), str(tmp_path / ".claude/projects/app/fine.jsonl")).stdout
    assert "give the agent a Guard" in said and "hook install" not in said
