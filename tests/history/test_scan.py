import json
import socket

import pytest

from tests.history import saved
from tests.history.saved import iso, write
from tests.support.cli import cli
from tripcoil.tuning import sources

ROUND = (100 * 3 + 900 * 0.3 + 20 * 15) / 1e6  # dollars, at Claude Sonnet's prices


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(variable, raising=False)
    return tmp_path


def scan(*arguments):
    done = cli("scan", "--json", *arguments)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def test_it_finds_each_agents_transcripts_and_lists_the_worst_loop_first(home, monkeypatch):
    write(home / ".claude/projects/-app/long.jsonl", saved.claude_code("long", rounds=40))
    write(home / ".claude/projects/-app/calm.jsonl", saved.claude_code("calm", rounds=2, seed="calm"))
    write(home / ".codex/sessions/2026/05/28/rollout-1.jsonl", saved.codex("codex"))
    write(home / ".gemini/tmp/app/chats/session-1.jsonl", saved.gemini_log("gemini"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    found = scan()
    assert (found["sessions"], found["remedy"]) == (4, "tripcoil hook install claude-code")
    assert [each["session"] for each in found["loops"]] == ["long", "gemini", "codex"]
    worst = found["loops"][0]
    # The first failure was news, and the third is blocked.
    assert worst["wasted"] == pytest.approx({"calls": 78, "seconds": 390, "cost_usd": 39 * ROUND}, rel=1e-3)
    assert worst["after_halt"] == pytest.approx({"calls": 74, "seconds": 370, "cost_usd": 37 * ROUND}, rel=1e-3)
    printed = cli("scan").stdout
    assert "3 loops wasted" in printed and "block repeat: Bash" in printed and found["remedy"] in printed
    monkeypatch.setattr(sources, "WORTH_A_PROCESS", 1)
    monkeypatch.setattr(sources, "cores", lambda: 2)
    assert scan()["loops"] == found["loops"]


def test_work_after_a_loop_and_a_wait_for_a_person_are_not_waste(home):
    looping, later = list(saved.claude_code()), list(saved.claude_code(rounds=1, seed="later", at=90_000))[1:]
    looping[-1]["timestamp"] = iso(80_000)
    later[1]["message"]["content"][0] |= {"name": "Read", "input": {"file_path": "Makefile"}}
    later[2]["message"]["content"][0] |= {"content": "check: build\n\tpytest -q tests/unit", "is_error": False}
    (loop,) = scan(write(home / "s1.jsonl", looping + later))["loops"]
    assert (loop["wasted"]["calls"], round(loop["wasted"]["seconds"])) == (10, 644)
    assert [each["part"] for each in loop["timeline"]] == ["progress", "loop", "halt", *["after_halt"] * 3, "progress"]


def test_since_leaves_out_earlier_calls(home):
    file = write(home / "s1.jsonl", saved.claude_code())
    assert (scan(file, "--since", iso(-1))["loops_found"], scan(file, "--since", iso(45))["loops_found"]) == (1, 0)


def test_with_no_transcripts_it_says_where_it_looked(home):
    done = cli("scan")
    assert (done.exit_code, str(home / ".claude" / "projects") in done.stderr) == (0, True)
    assert scan()["sessions"] == 0


def test_text_from_a_transcript_stays_text(home, monkeypatch):
    monkeypatch.setattr(saved, "ARGUMENTS", {"command": "<script>alert(1)</script>\x1b[2J"})
    file = write(home / "s1.jsonl", saved.claude_code("<img src=x>\x1b[2J"))
    done = cli("scan", file, "--report", home / "scan.html")
    page = (home / "scan.html").read_text()
    assert "<svg" in page and "&lt;script&gt;" in page
    assert not any(each in page for each in ("<script", "<img", "\x1b", "http://", "https://"))
    assert "\x1b" not in done.stdout
    assert cli("scan", file, "--report", file).exit_code == 2
