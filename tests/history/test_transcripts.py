from itertools import pairwise

import pytest

from tests.history import saved
from tests.history.saved import LOOPED, ROUNDS, iso, replayed, totals, write
from tripcoil.collector.files import read_batches

TWICE = 2 * ROUNDS, 2 * ROUNDS, 2000 * ROUNDS, 40 * ROUNDS


@pytest.mark.parametrize(
    ("text", "flags", "is_a_persons"),
    [
        ("<system-reminder>Mind the list.</system-reminder>", {}, False),
        ("<task-notification><status>done</status></task-notification>", {}, False),
        ("Here is a summary.", {"isCompactSummary": True}, False),
        ("The skill says so.", {"isMeta": True}, False),
        ("<system-reminder>Mind the list.</system-reminder>\nTry once more.", {}, True),
        ("<command-name>/retry</command-name>", {}, True),
        ("<div>Why is this red?</div>", {}, True),
    ],
)
def test_only_a_person_starts_a_turn(tmp_path, text, flags, is_a_persons):
    file = write(tmp_path / "s1.jsonl", saved.claude_code(between=[(text, flags)]))
    prompts = [span for batch in read_batches([file]) for span in batch.spans if span.name == "prompt"]
    assert len(prompts) == 1 + ROUNDS * is_a_persons


def test_sub_agents_count_in_their_session_and_are_judged_apart(tmp_path):
    write(tmp_path / "s1.jsonl", saved.claude_code(rounds=2))
    for agent, rounds in {"a1": 2, "a2": ROUNDS}.items():
        records = saved.claude_code(rounds=rounds, seed=agent, at=1, isSidechain=True, agentId=agent)
        write(tmp_path / f"s1/subagents/agent-{agent}.jsonl", records)
        write(tmp_path / f"s1/subagents/agent-{agent}.meta.json", [{"agentType": "Explore"}])
    (report,) = replayed(tmp_path).values()
    assert report["tool_calls"] == ROUNDS + 4
    assert {each.agent for each in report["commands"] if each.action.halts} == {"Explore-a2"}


def test_sub_agents_in_one_file_are_told_apart_by_their_parents(tmp_path):
    chains = [list(saved.claude_code(rounds=2, seed=seed, isSidechain=True)) for seed in "abc"]
    for chain in chains:
        for before, record in pairwise(chain):
            record["parentUuid"] = before["uuid"]
    file = write(tmp_path / "s1.jsonl", [record for records in zip(*chains, strict=True) for record in records])
    assert totals(replayed(file)["s1"]) == (*LOOPED[:4], None)


def test_what_a_fork_copied_counts_once(tmp_path):
    write(tmp_path / "z.jsonl", saved.claude_code("first", rounds=2))
    fork = write(tmp_path / "a.jsonl", saved.claude_code("fork", rounds=3))
    assert {name: each["tool_calls"] for name, each in replayed(tmp_path).items()} == {"first": 2, "fork": 1}
    assert replayed(fork)["fork"]["tool_calls"] == 3


@pytest.mark.parametrize("restamped", [False, True])
def test_codex_forks_and_sub_agents_leave_out_their_parents_history(tmp_path, restamped):
    parent = list(saved.codex())
    copy = [each | {"timestamp": iso(100)} for each in parent] if restamped else parent
    write(tmp_path / "parent.jsonl", parent)
    spawned = {"source": {"subagent": {"thread_spawn": {"parent_thread_id": "s1"}}}}
    for name, meta in {"fork": {"forked_from_id": "s1"}, "resumed": {}, "helper": spawned}.items():
        head, *own = saved.codex(name, at=100, **meta)
        write(tmp_path / f"{name}.jsonl", [head, *copy, *own])
    assert {name: totals(each)[:4] for name, each in replayed(tmp_path).items()} == {
        "s1": TWICE,
        "fork": LOOPED[:4],
        "resumed": LOOPED[:4],
    }


def test_the_earliest_codex_rollouts(tmp_path):
    records = [{"id": "s1", "timestamp": iso(0), "instructions": None}, {"record_type": "state"}]
    for n in range(ROUNDS):
        output = f'{{"output": "no such target", "metadata": {{"exit_code": 2, "duration_seconds": 0.{n}}}}}'
        records.append({"type": "local_shell_call", "call_id": f"c{n}", "action": {"command": ["make", "test"]}})
        records.append({"type": "function_call_output", "call_id": f"c{n}", "output": output})
    assert totals(replayed(write(tmp_path / "r.jsonl", records))["s1"]) == (ROUNDS, ROUNDS, 0, 0, "repeat")


def test_gemini_sub_agents_and_saved_chats(tmp_path):
    write(tmp_path / "chats/session-1.jsonl", saved.gemini_log())
    write(tmp_path / "chats/s1/helper.jsonl", saved.gemini_log("helper", kind="subagent"))
    asked = {"role": "model", "parts": [{"functionCall": {"name": "read_file", "args": {"path": "a"}}}]}
    answered = {"role": "user", "parts": [{"functionResponse": {"name": "read_file", "response": {"error": "gone"}}}]}
    write(tmp_path / "checkpoint-x.json", [{"history": [asked, answered] * ROUNDS}])
    found = {name: totals(each) for name, each in replayed(tmp_path).items()}
    assert found == {"s1": (*TWICE, "repeat"), "checkpoint-x": (ROUNDS, ROUNDS, 0, 0, "repeat")}


def test_atif_counts_embedded_sub_agents_and_not_copied_context(tmp_path):
    run = saved.atif(subagent_trajectories=[saved.atif(trajectory_id="helper")])
    run["steps"][:0] = [step | {"is_copied_context": True} for step in run["steps"]]
    assert totals(replayed(write(tmp_path / "trajectory.json", [run]))["s1"])[:4] == TWICE


def test_a_call_that_was_never_answered_counts_and_an_api_error_does_not(tmp_path):
    *records, _ = saved.claude_code(rounds=1)
    records.append(records[-1] | {"message": {"id": "x", "model": "<synthetic>", "content": "API Error: 529"}})
    assert totals(replayed(write(tmp_path / "s1.jsonl", records))["s1"]) == (1, 1, 1000, 20, None)


def test_joined_rollouts_stay_apart(tmp_path):
    file = write(tmp_path / "all.jsonl", [*saved.codex("a"), *saved.codex("b", at=100)])
    assert {name: totals(each) for name, each in replayed(file).items()} == {"a": LOOPED, "b": LOOPED}
