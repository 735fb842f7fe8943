"""`tripcoil hook` against a real server, given events as the agents write them."""

import io
import json
import subprocess
import sys
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.edges.relay import Relay
from tests.support.parts import free_port
from tests.support.servers import tripcoil
from tests.support.traffic import unique, words
from tripcoil import hook
from tripcoil.cli.supervisor import HUNG, ComplianceMonitor
from tripcoil.detectors.command import MARKER
from tripcoil.hook import events

MAIL = {"tool_name": "mcp__mail__send", "tool_input": {"to": "ada"}}


class Session:
    def __init__(self, url, monkeypatch, capsys):
        self.id, self.url, self.agent, self.workflow = unique(), url, "claude-code", "writer"
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def status(self, event):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(event).encode())))
        return hook.main([self.agent, f"--url={self.url}", "--workflow", self.workflow])

    def send(self, name, **fields):
        assert self.status({"session_id": self.id, "hook_event_name": name, **fields}) == 0
        return json.loads(self._capsys.readouterr().out or "{}")

    def use(self, tool_name="Read", tool_input=None, result="the same", **fields):
        """What the hook said before the call if it refused, else after it."""
        call = {"tool_name": tool_name, "tool_input": tool_input or {"n": 1}, "tool_use_id": unique("toolu"), **fields}
        after = "PostToolUseFailure" if "error" in fields else "PostToolUse"
        return self.send("PreToolUse", **call) or self.send(after, **call, tool_response=result)

    def loop_until_stopped(self, **fields):
        assert any("continue" in self.use(**fields) for _ in range(15))


@pytest.fixture
def session(server, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(events, "TIMEOUT", 30)  # a busy machine is no outage
    return Session(server.control, monkeypatch, capsys)


def refusal(output):
    return output.get("hookSpecificOutput", {}).get("permissionDecisionReason", "")


def logged(session, event, **attributes):
    """One record of Claude Code's logs."""
    attributes |= {"event.name": event, "session.id": session.id}
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    record = {"timeUnixNano": str(time.time_ns()), "attributes": pairs}
    scope = {"scope": {"name": "com.anthropic.claude_code.events"}, "logRecords": [record]}
    return {"resourceLogs": [{"scopeLogs": [scope]}]}


def test_a_stop_holds_until_a_person_speaks_and_not_until_the_prompt_is_exported(session, server):
    session.send("UserPromptSubmit", prompt="Find it.")
    session.loop_until_stopped()
    server.export(logged(session, "user_prompt"), "logs")
    assert session.use(tool_input={"n": 2})["continue"] is False
    assert session.send("UserPromptSubmit", prompt="Look in the archive instead.") == {}
    assert session.use() == {}


def test_a_log_that_overtakes_the_hook_neither_counts_nor_hides_the_result(session, server):
    session.send("UserPromptSubmit", prompt="Find it.")
    for _ in range(6):
        call_id = unique("toolu")
        server.export(
            logged(session, "tool_result", tool_name="Read", tool_use_id=call_id, tool_input='{"n":1}'), "logs"
        )
        session.send("PostToolUse", tool_name="Read", tool_input={"n": 1}, tool_use_id=call_id, tool_response="same")
    report = server.session(session.id)
    assert (report["tool_calls"], report["commands"][0]["rule"]) == (6, "repeat")


def test_a_stopped_sub_agent_leaves_its_parent_and_its_siblings_alone(session):
    session.send("UserPromptSubmit", prompt="Find it.")
    session.loop_until_stopped(agent_id="a1", agent_type="Explore")
    assert session.use(agent_id="a2", agent_type="Explore", result=words(8)) == {}
    assert session.use(tool_input={"n": 2}, result=words(8)) == {}


def test_a_killed_session_takes_no_prompt_and_its_reason_stays_text(session, server):
    server.override("kill", session=session.id, reason="wrong \x1b[2J account")
    said = session.send("UserPromptSubmit", prompt="Go on.")
    assert said == {"continue": False, "stopReason": f"{MARKER} Stopped (override.kill): operator: wrong [2J account"}


def test_a_budget_refuses_the_call_that_would_pass_it(session, server):
    session.workflow = "capped"
    said = [session.use(tool_input={"n": n}, result=words(8)) for n in range(3)]
    assert said[:2] == [{}, {}]
    assert "budget.steps" in said[2]["stopReason"]
    assert server.session(session.id)["tool_calls"] == 2


def test_a_write_is_settled_and_not_repeated(session):
    assert session.use(**MAIL, error="400 invalid address") == {}
    assert session.use(**MAIL) == {}
    assert "already committed" in refusal(session.use(**MAIL))


def test_gemini_settles_a_write_with_no_call_id(session):
    session.agent = "gemini-cli"
    assert session.send("BeforeTool", **MAIL) == {}
    session.send("AfterTool", **MAIL, tool_response={"llmContent": "Sent."})
    assert "already committed" in session.send("BeforeTool", **MAIL)["reason"]


def test_a_write_that_was_denied_permission_may_be_tried_again_but_not_one_that_was_interrupted(session):
    session.send("PreToolUse", **MAIL, tool_use_id="toolu_1")
    session.send("PostToolBatch", tool_calls=[MAIL | {"tool_use_id": "toolu_1", "tool_response": "Not allowed."}])
    assert session.use(**MAIL, error="Interrupted", is_interrupt=True) == {}
    assert "may have taken effect" in refusal(session.use(**MAIL))


def test_a_staged_action_runs_once_approved(session, server):
    assert "waits for a person" in refusal(session.use("deploy"))
    server.override("approve", approval=server.session(session.id)["commands"][0]["evidence"]["approval"])
    assert session.use("deploy") == {}


@pytest.mark.parametrize("outage", ["dead", "frozen"])
@pytest.mark.parametrize(("workflow", "refused"), [("writer", True), ("shadowed", False)])
def test_in_an_outage_only_declared_writes_are_refused(session, server, monkeypatch, outage, workflow, refused):
    with Relay(server.control) as relay:
        session.url, session.workflow = relay.url, workflow
        session.send("UserPromptSubmit", prompt="Write to Ada.")
        monkeypatch.setattr(events, "TIMEOUT", 0.05)
        monkeypatch.setattr(events, "WRITE_TIMEOUT", 0.05)
        relay.cut() if outage == "dead" else setattr(relay, "frozen", True)
        assert session.use() == session.use("mcp__mail__search") == {}
        assert bool(refusal(session.use(**MAIL))) is refused
        assert "not watching" in session.send("UserPromptSubmit", prompt="Again.")["systemMessage"]


def test_one_late_answer_does_not_turn_the_watch_off_but_several_spare_the_wait(session, server, monkeypatch):
    with Relay(server.control) as relay:
        session.url = relay.url
        for late, counted in [(events.MAX_MISSES - 1, 1), (events.MAX_MISSES - 1, 2), (events.MAX_MISSES, 2)]:
            with monkeypatch.context() as patched:
                patched.setattr(events, "TIMEOUT", 0.05)
                patched.setattr(relay, "frozen", True)
                for _ in range(late):
                    session.send("Stop")
            session.use(result=words(8))
            assert server.session(session.id)["tool_calls"] == counted


def test_gemini_sees_one_failure_in_a_shell_and_the_advice_survives_an_error(session):
    session.agent = "gemini-cli"
    for group in range(3):
        shell = {"tool_name": "run_shell_command", "tool_input": {"command": "make"}}
        output = f"Output: no rule\nExit Code: 2\nProcess Group PGID: {group}"
        session.send("AfterTool", **shell, tool_response={"llmContent": output})
    assert "failed the same way" in session.send("BeforeTool", **shell)["reason"]
    session.id, failure = unique(), {"error": {"message": "File not found"}}
    said = [
        session.send("AfterTool", tool_name="read_file", tool_input={"file_path": name}, tool_response=failure)
        for name in ["config.yaml", "conf/app.toml", "settings.py", "etc/main.ini", "setup.cfg", "env.json"] * 2
    ]
    assert next(filter(None, said))["reason"].startswith(f"File not found\n\n{MARKER}")


@pytest.mark.parametrize("result", ["x" * 20_000_000, "half a pair \ud83d"], ids=["huge", "surrogate"])
def test_an_odd_result_is_still_counted(session, server, result):
    session.use(result=result)
    assert server.session(session.id)["tool_calls"] == 1


def test_it_works_where_it_cannot_keep_notes(session, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", __file__)
    session.loop_until_stopped()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["error", "llmContent", "x"]), inner),
    max_leaves=3,
)
FIELDS = ["tool_name", "tool_input", "tool_response", "tool_calls", "error", "duration_ms", "prompt", "session_id"]


@settings(derandomize=True, max_examples=50, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([(name, event) for name, each in hook.AGENTS.items() for event in each.events]),
    st.dictionaries(st.sampled_from(FIELDS), VALUES),
)
def test_no_event_crashes_it_or_gets_a_permission(session, capsys, kind, fields):
    session.agent = kind[0]
    assert session.status({"session_id": unique(), "hook_event_name": kind[1], "tool_name": "Read", **fields}) in (0, 1)
    said = capsys.readouterr().out
    assert '"allow"' not in said and '"approve"' not in said


@pytest.mark.parametrize(
    ("arguments", "given", "cause"),
    [
        ([], "{}", "name one agent"),
        (["codex", "--nope"], "{}", "--nope"),
        (["codex"], "{}", "hook_event_name"),
        (["codex", "--url", "localhost"], "{}", "expected a URL"),
    ],
)
def test_a_mistake_names_its_cause_and_does_not_block_the_agent(arguments, given, cause):
    done = tripcoil("hook", *arguments, input=given)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_it_loads_nothing_heavy(tmp_path):
    event = json.dumps({"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Read"})
    program = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); from tripcoil.cli import main; main()"
    command = [sys.executable, "-c", program, "hook", "codex", "--url", f"http://127.0.0.1:{free_port()}"]
    done = subprocess.run(command, input=event, capture_output=True, text=True, env={"XDG_STATE_HOME": str(tmp_path)})
    loaded = set(done.stdout.split())
    assert "tripcoil.hook.events" in loaded
    assert not loaded & {"typer", "typing", "msgspec", "ssl", "tripcoil.detectors"}


def test_its_marker_is_the_cores():
    assert events.MARKER == MARKER


def test_a_write_with_no_later_event_is_unknown_after_the_next_prompt_unless_one_still_comes(session):
    session.send("PreToolUse", **MAIL, tool_use_id="toolu_1")
    assert "under way" in refusal(session.use(**MAIL))
    own, session.id = session.id, unique()
    session.send("UserPromptSubmit", prompt="Another session.")
    session.id = own
    assert "under way" in refusal(session.use(**MAIL))
    assert session.send("UserPromptSubmit", prompt="Try again.") == {}
    assert "may have taken effect" in refusal(session.use(**MAIL))
    session.send("PostToolUse", **MAIL, tool_use_id="toolu_1", tool_response="Sent.")
    assert "already committed" in refusal(session.use(**MAIL))


def test_a_block_holds_when_only_the_description_is_reworded(session):
    def run_tests(**more):
        return session.use("Bash", {"command": "npm test", "description": words(3), **more}, error="Exit code 1")

    for _ in range(3):
        run_tests()
    assert MARKER in refusal(run_tests())
    assert not refusal(run_tests(timeout=600_000))


def is_working(server, run):
    return server.as_agent(f"/v1/runs/{run}")["working"]


@pytest.mark.parametrize(
    ("agent", "event", "fields", "ends"),
    [
        ("claude-code", "StopFailure", {"error": "rate_limit"}, True),
        ("claude-code", "StopFailure", {"error": "rate_limit", "agent_id": "a1"}, False),
        ("claude-code", "PostToolUseFailure", {"tool_name": "Bash", "error": "Aborted", "is_interrupt": True}, True),
        ("claude-code", "Notification", {"notification_type": "idle_prompt"}, True),
        ("claude-code", "Notification", {"notification_type": "permission_prompt"}, False),
        ("claude-code", "SessionEnd", {}, True),
        ("gemini-cli", "SessionEnd", {}, True),
        ("codex", "Interrupt", {}, True),
    ],
)
def test_a_turn_ends_on_an_interrupt_or_an_api_error(session, server, monkeypatch, agent, event, fields, ends):
    monkeypatch.setenv("TRIPCOIL_RUN", run := unique())
    session.agent = agent
    session.send(next(iter(hook.AGENTS[agent].events)), prompt="Find it.")
    assert is_working(server, run)
    assert session.send(event, **fields) == {}
    assert is_working(server, run) != ends


def test_an_agent_that_was_only_opened_and_closed_makes_no_session(session, server):
    session.send("SessionEnd")
    assert server.session(session.id) is None


@pytest.mark.parametrize(
    ("agent", "entry"),
    [
        ("claude-code", {"type": "user", "message": {"content": [{"text": "[Request interrupted by user]"}]}}),
        ("claude-code", None),
        ("gemini-cli", {"type": "info", "content": "Request cancelled."}),
        ("codex", {"type": "event_msg", "payload": {"type": "task_complete", "error": {"message": "400"}}}),
    ],
)
def test_run_spares_an_agent_whose_turn_ended_with_no_event(session, server, monkeypatch, tmp_path, agent, entry):
    monkeypatch.setenv("TRIPCOIL_RUN", run := unique())
    for folder in ("projects/work", "sessions"):
        (tmp_path / folder).mkdir(parents=True)
    (transcript := tmp_path / "projects/work/1.jsonl").write_text(ending := f"{json.dumps(entry)}\n{{}}\n")
    session.agent, monitor = agent, ComplianceMonitor(server.control, "", run, grace=30, silence=1)
    session.send(next(iter(hook.AGENTS[agent].events)), prompt="Again.", transcript_path=str(transcript))
    now = time.monotonic() + 100
    assert monitor.judge(monitor.ask(), now) is None
    assert monitor.judge(monitor.ask(), now + 100).status == HUNG, "the end of the turn before this one counted"

    transcript.write_text(ending * 2)
    if entry is None:
        status = {"sessionId": session.id, "status": "idle", "statusUpdatedAt": (time.time() + 1) * 1000}
        (tmp_path / "sessions/1.json").write_text(json.dumps(status))
    assert monitor.judge(monitor.ask(), now + 200) is None
    assert not is_working(server, run)
