"""From a false alarm to the narrowest change of policy that spares it."""

import json

import pytest

from tests.console.fleet import read, repeat
from tests.support.cli import cli
from tests.support.parts import eventually
from tests.support.servers import HOSTS, serving
from tests.support.traffic import Run
from tests.telemetry.receiver import receiving
from tests.tuning.history import NO_EMBEDDINGS
from tripcoil import Blocked, Guard
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.file import PolicyError, parse_policy, policy_from_json, policy_to_json
from tripcoil.detectors.policy.writing import policy_for, yaml_lines

LAYERS = """
loops: {patience: 2, same_answers: 9}
workflows:
  "*": {tools: {"fetch*": {loops: {patience: 1, same_failures: 4}}, click: {loops: false}}}
  shop: {loops: {cycle_rounds: 5}, tools: {fetch: {loops: {same_failures: 3}}, click: {loops: {patience: 3}}}}
"""


@pytest.mark.parametrize(
    "carried",
    [
        lambda policy: policy,
        lambda policy: policy_from_json(policy_to_json(policy)),
        lambda policy: parse_policy("\n".join(yaml_lines(policy_for(policy, "shop"), {}))),
    ],
    ids=["read", "sent to a Guard", "written"],
)
def test_a_tools_settings_are_merged_over_its_workflows(carried):
    rules = CompiledPolicy(carried(parse_policy(LAYERS))).rules_for("shop")
    keys = "patience", "same_failures", "same_answers", "cycle_rounds"
    found = {
        tool: [getattr(rules.loops_for(tool), key) for key in keys] for tool in ("fetch", "fetch_all", "click", "x")
    }
    assert found == {"fetch": [1, 3, 9, 5], "fetch_all": [1, 4, 9, 5], "click": [3, 3, 9, 5], "x": [2, 3, 9, 5]}


@pytest.mark.parametrize(
    ("written", "error"),
    [("{enabled: true}", "write `loops: false`"), ("{patiense: 2}", "`patience`"), ("3", "expected `bool`")],
)
def test_what_a_tool_cannot_set_is_named(written, error):
    with pytest.raises(PolicyError, match=error):
        parse_policy(f"workflows: {{shop: {{tools: {{fetch: {{loops: {written}}}}}}}}}")


def test_a_guard_is_patient_with_one_tool_only(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("workflows: {shop: {tools: {flaky: {loops: {same_failures: 4}}}}}")
    guard, ran = Guard(policy=policy), []

    def fail(name):
        ran.append(name)
        raise LookupError("no such page")

    for name in ("flaky", "other"):
        with guard.session(name, workflow="shop"), pytest.raises(Blocked):
            for _ in range(9):
                with pytest.raises(LookupError):
                    guard.tool(fail, name=name)(name)
    assert ran == ["flaky"] * 4 + ["other"] * 3


def fix_of(history, session, *arguments, policy=NO_EMBEDDINGS):
    given = history.folder / "traces.jsonl", "--policy", history.write("policy.yaml", policy)
    steps = map(json.loads, cli("explain", session, *given, "--json", *arguments).stdout.splitlines())
    return next((step["fix"] for step in steps if "fix" in step), None)


def halted(history, policy):
    done = cli("replay", history.folder / "traces.jsonl", "--policy", history.write("fixed.yaml", policy), "--json")
    reports = map(json.loads, done.stdout.splitlines())
    return {each["session"] for each in reports if any(its["action"] in ("block", "stop") for its in each["commands"])}


def test_explain_offers_the_least_change_to_one_tool_and_its_effect(history):
    for session, calls, label in [("flaky", 3, ""), ("alike", 3, "healthy"), ("short", 3, "stuck"), ("long", 9, "")]:
        history.failing(session, calls, label, workflow="team[*]")
    history.failing("elsewhere", 3)
    history.working("fine")
    history.traces()
    fix = fix_of(history, "flaky", "--labels", history.labels_file())
    path = ["workflows", "team[[][*]]", "tools", "fetch", "loops", "same_failures"]
    assert fix["changes"] == [{"path": path, "was": 3, "now": 4}]
    assert fix["effect"]["summary"].endswith(
        "3 other halted runs, it spares 2 (1 healthy, 1 stuck) and halts 1 later, by 2 calls in all."
    )
    assert halted(history, NO_EMBEDDINGS + fix["yaml"]) == {"long", "elsewhere"}
    assert "flaky" in halted(history, NO_EMBEDDINGS + fix["yaml"].replace(": 4", ": 3"))
    assert fix_of(history, "flaky")["effect"] is None and fix_of(history, "fine") is None
    assert fix_of(history, "flaky", policy=NO_EMBEDDINGS + "mode: shadow")["changes"] == fix["changes"]


def cycle(run):
    for _ in range(5):
        for tool in ("open", "close"):
            run.tool(tool, {"door": 1}, result=f"The door is {tool}, as the sensor in the frame confirms.")


def monologue(run):
    for _ in range(7):
        run.model("I will now think about how best to approach this request.")


def endless(run):
    for _ in range(150):
        run.tool("fetch", {"id": 7}, error="boom")


@pytest.mark.parametrize(("story", "tools"), [(cycle, {"open", "close"}), (monologue, {None}), (endless, {"fetch"})])
def test_the_fix_spares_a_run_whatever_halted_it(history, story, tools):
    story(history.run("run"))
    history.traces()
    fix = fix_of(history, "run")
    assert {each["path"][3] if each["path"][2] == "tools" else None for each in fix["changes"]} <= tools
    assert (halted(history, NO_EMBEDDINGS), halted(history, NO_EMBEDDINGS + fix["yaml"])) == ({"run"}, set())


@pytest.mark.parametrize("host", HOSTS)
def test_a_verdict_of_false_alarm_brings_the_fix_to_the_api_and_the_webhook(tmp_path, host):
    with receiving() as (url, posts):
        env = {"TRIPCOIL_WEBHOOK_URL": url, "TRIPCOIL_WEBHOOK_SECRET": "a-key-for-the-tests"}
        with serving(tmp_path, host=host, policy=NO_EMBEDDINGS, env=env) as server:
            for session, times in [("stuck", 8), ("flaky", 3)]:
                repeat(server, Run(session, "billing"), times)
                eventually(
                    lambda session=session, times=times: (server.session(session) or {}).get("tool_calls") == times
                )
            server.as_operator("/v1/labels", {"session": "flaky", "label": "healthy"})
            (post,) = eventually(lambda: [json.loads(each.body) for each in posts if b'"false_alarm"' in each.body])
            assert "workflows.billing.tools.fetch_invoice.loops.same_failures: 4 (was 3)" in post["text"]
            assert post["data"]["fix"]["effect"]["calls_later"] == 2
            assert eventually(lambda: read(server, "fix", session="flaky")["fix"]) == post["data"]["fix"]
            if host == "embedded":
                given = "--data-dir", server.data_dir, "--policy", tmp_path / "policy.yaml"
                assert post["data"]["fix"]["effect"]["summary"] in cli("explain", "flaky", *given).stdout
