import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.loops.story import Story
from tests.support.cli import cli
from tests.support.parts import ROOT, recorded
from tests.tuning.history import NO_EMBEDDINGS, counted
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.weights import Features
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.policy.file import parse_policy
from tripcoil.detectors.policy.loop_changes import Setting, with_changes
from tripcoil.detectors.policy.schema import Limit, Tool, Workflow
from tripcoil.detectors.policy.writing import yaml_lines
from tripcoil.streams.replay import Replay
from tripcoil.tuning import silently
from tripcoil.tuning.labels import RunLabel
from tripcoil.tuning.runs import runs_of
from tripcoil.tuning.search.examples import Example, Variant, measured, unmeasured
from tripcoil.tuning.search.reruns import reruns_of
from tripcoil.tuning.search.trials import Trials, changes, refitted
from tripcoil.tuning.sources import FileSource, HistorySource, replay_under

BASE = parse_policy(NO_EMBEDDINGS)


def tune(history, *arguments, policy=NO_EMBEDDINGS):
    out, labels = history.folder / "tuned.yaml", ["--labels", history.labels_file()] * bool(history.labels)
    start = history.write("start.yaml", policy)
    done = cli("tune", history.traces(), *labels, "--policy", start, "--out", out, *arguments)
    assert done.exit_code == 0, done.output
    return parse_policy(out.read_bytes()), done.stdout


def halts(history, *names):
    arguments = "--labels", history.labels_file(), "--policy", history.folder / "tuned.yaml"
    total = history.scorecard(history.folder / "traces.jsonl", *arguments)["total"]
    return [counted(total, name)[0] for name in names]


def healthy_runs(history, count=50):
    for number in range(count):
        history.working(f"good-{number}", calls=1, label="healthy")


def test_loops_that_the_base_misses_are_caught(history):
    healthy_runs(history)
    for number in range(12):
        history.rereading(f"bad-{number}", calls=4, label="stuck")
    policy, said = tune(history)
    assert "tuned settings cut more waste" in said
    assert policy.version == "default-tuned-1"
    assert "# was " in (history.folder / "tuned.yaml").read_text()
    assert halts(history, "false_alarms", "misses") == [0, 0]


@pytest.mark.slow
def test_healthy_work_that_the_base_halts_is_spared_in_its_own_workflow(history):
    healthy_runs(history, 40)
    for number in range(12):
        history.rereading(f"patient-{number}", calls=6, label="healthy")
        history.rereading(f"bad-{number}", calls=20, label="stuck")
    policy, said = tune(history, "--workflow", "agent", policy=NO_EMBEDDINGS + "workflows: {'*': {fallback: stage}}")
    assert "fewer healthy runs" in said
    assert (policy.loops, CompiledPolicy(policy).rules_for("agent").fallback.action) == (BASE.loops, "stage")
    assert halts(history, "false_alarms", "misses") == [0, 0]


def test_a_few_false_alarms_are_enough_to_loosen_by_the_least_that_spares_them(history):
    for number in range(12):
        history.rereading(f"patient-{number}", calls=5, label="healthy")
    policy, _ = tune(history)
    assert policy.loops == BASE.loops
    assert policy.workflows["agent"] == Workflow(tools={"read_page": Tool(loops=LoopSettings(same_answers=6))})
    assert halts(history, "false_alarms") == [0]


@pytest.mark.parametrize("alarms", [20, 3], ids=["past the ceiling", "under it"])
def test_false_alarms_on_one_tool_change_that_tool_and_lose_no_other_waste(history, alarms):
    healthy_runs(history)
    for number in range(alarms):
        history.failing(f"flaky-{number}", calls=3, label="healthy")
    for number in range(12):
        history.rereading(f"bad-{number}", calls=12, label="stuck")
    policy, said = tune(history)
    assert policy.loops.patience <= 1 and "fewer healthy runs" in said
    assert {name: tool.loops.same_failures for name, tool in policy.workflows["agent"].tools.items()} == {"fetch": 4}
    before, after = map(int, re.findall(r"(\d+) of 288", said))
    assert after >= before > 0 and halts(history, "false_alarms", "misses") == [0, 0]


def test_a_stray_false_alarm_beside_those_of_one_tool_does_not_loosen_all_tools(history):
    for number in range(20):
        history.failing(f"flaky-{number}", calls=3, label="healthy")
    stray = history.run("stray", "healthy")
    for _ in range(5):
        stray.tool("render", {"id": 7}, error="boom")
    for number in range(12):
        history.rereading(f"bad-{number}", calls=12, label="stuck")
    policy, said = tune(history)
    assert policy.loops.patience <= 1 and policy.loops.same_failures == BASE.loops.same_failures
    tools = policy.workflows["agent"].tools
    assert {name: tool.loops.same_failures for name, tool in tools.items()} == {"fetch": 4, "render": 6}
    before, after = map(int, re.findall(r"(\d+) of 288", said))
    assert after >= before > 0 and halts(history, "false_alarms", "misses") == [0, 0]


def test_false_alarms_on_a_different_tool_each_loosen_all_tools(history):
    for number in range(12):
        run = history.run(f"flaky-{number}", "healthy")
        for _ in range(3):
            run.tool(f"fetch_{number}", {"id": 7}, error="boom")
    policy, _ = tune(history)
    assert policy.loops != BASE.loops and not policy.workflows


def test_a_weight_that_hides_a_loop_is_refitted():
    base, quiet = LoopSettings(weights={"same_answers": 0}), Features(*[0.0] * len(Features._fields))
    stuck = Example("stuck", "", RunLabel("stuck"), 0, 24, 0.9, [0], [quiet._replace(same_answers=9)] * 8)
    healthy = Example("healthy", "", RunLabel("healthy"), 0, 24, 0.4, [0], [quiet._replace(same_answers=1)] * 8)
    assert refitted(base, [healthy] * 10) == base
    few, many = (refitted(base, [stuck, healthy] * runs) for runs in (10, 100))
    assert 0 < few.weights["same_answers"] < many.weights["same_answers"]
    assert "weights.same_answers" in changes(base, few)


@pytest.mark.slow
def test_outcomes_alone_are_enough_and_a_stated_ceiling_is_spent(history):
    for number in range(48):
        history.working(f"good-{number}", calls=1, **{"tripcoil.outcome": "success"})
    for number in range(14):
        history.rereading(f"alike-{number}", 4, **{"tripcoil.outcome": "success" if number < 2 else "failure"})
    policy, said = tune(history, "--max-false-alarms", "10%")
    assert "Failed runs halted" in said
    assert policy.loops != BASE.loops


def test_the_base_stays_when_stuck_runs_look_like_healthy_ones(history):
    healthy_runs(history)
    for number in range(24):
        history.rereading(f"alike-{number}", calls=4, label="stuck" if number % 2 else "healthy")
    policy, said = tune(history)
    assert (policy, "No other settings" in said) == (BASE, True)


@pytest.mark.slow
def test_the_base_stays_when_the_gain_is_in_one_task(history):
    healthy_runs(history)
    for number in range(12):
        history.rereading(f"retry-{number}", calls=4, label="stuck,the same task")
        history.working(f"subtle-{number}", calls=2, label="stuck")
    history.labels_file = lambda: history.write("labels.csv", "\n".join(["session,label,task", *history.labels]))
    policy, said = tune(history)
    assert (policy, "out of sample the gain was small or uncertain" in said) == (BASE, True)


@pytest.mark.slow
def test_the_base_stays_when_the_labels_are_noise(history):
    for number in range(24):
        history.rereading(f"alike-{number}", calls=6, label="stuck" if number % 2 else "healthy")
    policy, said = tune(history)
    assert (policy, "check the labels" in said) == (BASE, True)


def test_the_base_stays_when_the_data_is_thin(history):
    healthy_runs(history, 5)
    history.rereading("bad", calls=4, label="stuck")
    policy, said = tune(history)
    assert (policy, "5 healthy runs, and a ceiling of 2.0% on false alarms needs 49" in said) == (BASE, True)


def test_with_no_labels_budgets_lie_just_above_untroubled_runs(history):
    for number in range(32):
        history.working(f"run-{number}", calls=1 + number % 8, workflow="team*")
    history.failing("runaway", calls=60, workflow="team*")
    history.rereading("borderline", calls=4, workflow="team*")
    own_limit = "workflows: {'*': {agents: {checker: {budgets: {cost_usd: 1}}}}}"
    policy, said = tune(history, policy=NO_EMBEDDINGS + own_limit)
    workflow = policy.workflows["team[*]"]
    assert "budget.cost_usd" not in workflow.rules
    assert workflow.budgets.steps == Limit(soft=9, hard=10)
    assert workflow.budgets.tokens.hard == 1100
    assert cli("policy", "test", "--enforce", "--policy", history.folder / "tuned.yaml").exit_code == 0
    assert set(workflow.rules.values()) == {"shadow"}
    assert said.partition("Worth labelling")[2].splitlines()[1].split()[0] == "borderline"


def test_the_report_stands_alone_and_keeps_trace_text_as_text(history):
    hostile = "</td><script>alert(1)</script><img src=x>\n- mode: shadow"
    for number in range(30):
        history.working(f"run-{number}", calls=1, workflow=hostile)
    history.rereading(hostile, calls=5, workflow=hostile)
    policy, _ = tune(history)
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), text.append
    parser.feed((history.folder / "tuned.html").read_text(encoding="utf-8"))
    assert (policy.mode, len(policy.workflows)) == ("enforce", 1)
    assert "<script>alert(1)</script>" in "".join(text)
    assert {"svg", "table"} <= {name for name, _ in tags}
    assert not {"script", "img", "link"} & {name for name, _ in tags}
    assert all(value.startswith("#") for _, pairs in tags for key, value in pairs if key.endswith(("href", "src")))


def test_no_input_is_overwritten(history):
    policy = history.write("policy.yaml", "# mine\nversion: 1")
    done = cli("tune", history.traces(), "--policy", policy, "--out", policy)
    assert (done.exit_code, policy.read_text()) == (2, "# mine\nversion: 1")


def test_without_the_extra_it_is_named(history, monkeypatch):
    monkeypatch.setattr("tripcoil.cli.commands.tune.find_spec", lambda name: None)
    assert "tripcoil[tune]" in cli("tune", "traces.jsonl", "--out", history.folder / "out.yaml").stderr


@pytest.mark.parametrize("path", sorted((ROOT / "examples" / "policies").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_policy_is_written_as_it_was_read(path):
    policy = parse_policy(path.read_bytes())
    assert parse_policy("\n".join(yaml_lines(policy, {}))) == policy


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.text(max_size=12) | st.sampled_from(["no", "null", "1.0", "a: b", "#"]), st.floats(0, 1e15))
def test_any_name_and_amount_survives_writing(name, amount):
    workflow = Workflow(tools={name: Tool(cost_usd=amount)}, allowed_tools=[name])
    policy = Policy(version=name, workflows={name: workflow, "empty": Workflow()})
    assert parse_policy("\n".join(yaml_lines(policy, {}))) == policy


@pytest.mark.parametrize("nested", [False, True])
def test_the_search_finds_a_halt_only_where_replay_does(nested):
    story = Story()
    story.user("Find the invoice.")
    for _ in range(6):
        story.tool("fetch", {"id": 7}, "no such invoice", failed=True, nested=nested)
    replay = Replay(CompiledPolicy(BASE), None)
    replay.add(story.steps)
    replay.flush()
    with reruns_of(replay, 0) as reruns:
        (example,) = measured(reruns, [unmeasured(each, {}) for each in replay.history.summaries()], BASE, silently)
    (run,) = runs_of(replay, {})
    assert (example.peak >= 1, run.halt is not None) == (not nested, not nested)


@pytest.mark.slow
def test_the_searchs_shortcuts_agree_with_full_replays_of_real_runs(tmp_path):
    sources = [recorded("data", "runs", f"{name}.jsonl.xz") for name in ("tau2", "react_webshop", "sola_repairagent")]
    with (tmp_path / "runs.jsonl").open("w") as file:
        subprocess.run([sys.executable, recorded("tools", "runs_to_otlp.py"), *sources], stdout=file, check=True)
    (replay,) = replay_under(FileSource([file.name]), [BASE])
    summaries = list(replay.history.summaries())
    labels = {each.session: RunLabel("stuck") for each in summaries}
    with reruns_of(replay, 10**6) as reruns:  # on every core
        examples = measured(reruns, [unmeasured(each, labels) for each in summaries], BASE, silently)
        halts = (run.halt for run in runs_of(replay, {}) if run.halt and run.halt.tool)
        of_tools = {Setting("patience", each.workflow, each.tool): 2 for each in halts}
        trials = Trials(reruns, examples, BASE.loops)
        trials.try_moves(BASE.loops, [[Variant(BASE.loops, of_tools)]], lambda _: None)
    differing = []
    for trial in [*range(0, len(trials.variants), 45), -10]:
        loops, of_tools = trials.variants[trial]
        (full,) = replay_under(HistorySource(replay.history), [with_changes(Policy(loops=loops), of_tools)])
        found = {run.session: (run.halt is not None, run.cut.calls) for run in runs_of(full, {})}
        told = zip(examples, trials.halted[trial], trials.cut[trial], strict=True)
        differing += [each.session for each, *verdict in told if tuple(verdict) != found[each.session]]
    assert len(set(differing)) <= 2  # of thousands; a halt can change what later steps are taken for
