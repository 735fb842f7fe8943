"""`tripcoil hook install` and `uninstall`, in a home of their own."""

import json
import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.parts import ROOT
from tripcoil import hook
from tripcoil.hook import AGENTS, json_text

FILES = {
    "claude-code": ".claude/settings.json",
    "gemini-cli": ".gemini/settings.json",
    "codex": ".codex/hooks.json",
}
THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint // all"}]}
SETTINGS = {"model": "größer", "hooks": {"PreToolUse": [THEIRS], "AfterAgent": [], "Other": [THEIRS]}, "n": 1.5}
PRETTY = json.dumps(SETTINGS, indent=4, ensure_ascii=False) + "\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in ("XDG_STATE_HOME", *(agent.settings[0] for agent in AGENTS.values())):
        monkeypatch.delenv(variable, raising=False)
    return tmp_path


def saved(home, name, content):
    (path := home / FILES[name]).parent.mkdir()
    path.write_bytes(content)
    return path


def commands(path):
    settings = json.loads(json_text.without_comments((raw := path.read_bytes()).decode(json.detect_encoding(raw))))
    found = (
        (event, each) for event, groups in settings["hooks"].items() for group in groups for each in group["hooks"]
    )
    return [(event, each["command"]) for event, each in found if "tripcoil" in each["command"]]


@pytest.mark.parametrize("name", AGENTS)
def test_a_new_file_is_the_example_with_a_full_path_and_goes_again(home, name):
    assert hook.main(["install", name]) == 0
    program = shlex.split(commands(path := home / FILES[name])[0][1])[0]
    assert os.path.isabs(program) and os.access(program, os.X_OK)
    example = (ROOT / "examples" / "hooks" / f"{name}.json").read_text()
    assert json.loads(path.read_text().replace(shlex.quote(program), "tripcoil")) == json.loads(example)
    assert hook.main(["uninstall"]) == 0
    assert not path.exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, text.encode()) for name in AGENTS for text in (PRETTY, json.dumps(SETTINGS), "{}", '{"hooks": {}}')),
        ("codex", PRETTY.replace("\n", "\r\n").replace("    ", "\t").encode()),
        ("claude-code", PRETTY.encode("utf-8-sig")),
        ("claude-code", PRETTY.encode("utf-16")),
        ("gemini-cli", b'// mine\n{\n  "url": "http://a/*b", /* "hooks": 1, */\n  "n": 1e3 // last ]\n}\n'),
        ("gemini-cli", b'{"hooks": {\n  // none yet\n}}'),
    ],
)
def test_what_is_there_is_kept_to_the_byte(home, name, content):
    path = saved(home, name, content)
    path.chmod(0o640)
    assert hook.main(["install", name, "--workflow", "first"]) == hook.main(["install", "--tenant", "Ann's; co"]) == 0
    once = path.read_bytes()
    assert sorted(event for event, _ in commands(path)) == sorted(AGENTS[name].events)
    words = {tuple(shlex.split(command)[1:]) for _, command in commands(path)}
    assert words == {("hook", name, "--workflow=first", "--tenant=Ann's; co")}
    assert hook.main(["install"]) == 0
    assert path.read_bytes() == once
    assert hook.main(["uninstall", name]) == 0
    assert (path.read_bytes(), path.stat().st_mode & 0o777, os.listdir(path.parent)) == (content, 0o640, [path.name])


@pytest.mark.parametrize("content", [b"", b" \n", PRETTY.encode("utf-8-sig"), PRETTY.encode("utf-16")])
def test_codex_gets_the_plain_utf_8_that_it_can_read(home, content):
    path = saved(home, "codex", content)
    assert hook.main(["install", "codex"]) == 0
    assert set(AGENTS["codex"].events) <= set(json.loads(path.read_text("utf-8"))["hooks"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n// mine\n"a": 1}', "line 2 is not JSON that claude-code can read: remove the comment"),
        (b'{"a": 1,}', "remove the comma"),
        (b'{"a": [1,\n]}', "remove the comma"),
        (b'{"a": ', "line 1"),
        (b"[]", "must each be a JSON object"),
        (b'{"hooks": {"Stop": {}}}', "`hooks.Stop` must be a list"),
        (b'{"a": "\xe9"}', "line 1 is not UTF-8"),
        ("{}".encode("utf-16-le"), "save the file as UTF-8"),
        ("{“a”: 1}".encode(), "retype the left double quotation mark"),
    ],
)
def test_a_file_that_the_agent_cannot_read_is_left_alone(home, capsys, content, cause):
    path = saved(home, "claude-code", content)
    assert hook.main(["install", "claude-code"]) == 1
    assert cause in capsys.readouterr().err
    assert path.read_bytes() == content


def test_a_link_stays_and_hooks_written_by_hand_are_not_doubled(home):
    wrapped = "TRIPCOIL_AGENT_TOKEN=$(pass tripcoil) tripcoil hook codex"
    mixed = [*THEIRS["hooks"], {"type": "command", "command": "tripcoil hook codex"}]
    hooks = {"PreToolUse": [{"hooks": mixed}], "Stop": [{"hooks": [{"type": "command", "command": wrapped}]}]}
    (target := home / "dotfile").write_text(json.dumps({"hooks": hooks}))
    (link := home / "link").symlink_to(target)
    assert hook.main(["install", "codex", "--settings", str(link)]) == 0
    assert link.is_symlink()
    assert sorted(event for event, _ in commands(target)) == sorted(AGENTS["codex"].events)
    assert hook.main(["uninstall", "codex", "--settings", str(link)]) == 0
    assert json.loads(target.read_text()) == {"hooks": hooks | {"PreToolUse": [{"hooks": THEIRS["hooks"]}]}}


def test_a_hook_written_by_hand_keeps_its_server(home):
    by_hand = {"type": "command", "command": "tripcoil hook codex --url http://127.0.0.1:9"}
    path = saved(home, "codex", json.dumps({"hooks": {"Stop": [{"hooks": [by_hand]}]}}).encode())
    assert hook.main(["install"]) == 0
    assert {shlex.split(command)[-1] for _, command in commands(path)} == {"--url=http://127.0.0.1:9"}


def test_a_write_that_fails_leaves_the_file_whole(home, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = saved(home, "codex", PRETTY.encode())
    monkeypatch.setattr(os, "fsync", full)
    assert hook.main(["install"]) == 1
    assert (path.read_text(), os.listdir(path.parent)) == (PRETTY, [path.name])


GAPS = st.lists(st.sampled_from(["", " ", "\n", "\r\n\t", ' // a, "b" ]\n', "/* [1], */"]), min_size=12, max_size=12)


@given(st.lists(st.sampled_from([1, "//,]", [], {"a": [2]}]), min_size=1, max_size=4), GAPS, st.integers(0, 3))
def test_edits_change_one_item_whatever_lies_between(items, gaps, at):
    def read(text):
        return json.loads(json_text.without_comments(text))["k"]

    written = ",".join(gaps[2 * index] + json.dumps(item) + gaps[2 * index + 1] for index, item in enumerate(items))
    text, at = f'{gaps[8]}{{{gaps[9]}"k"{gaps[10]}:{gaps[11]}[{written}]}}', at % len(items)
    assert read(longer := json_text.appended(text, ("k",), {"new": True})) == [*items, {"new": True}]
    assert read(json_text.removed(longer, ("k", len(items)))) == items
    assert read(json_text.removed(text, ("k", at))) == items[:at] + items[at + 1 :]
