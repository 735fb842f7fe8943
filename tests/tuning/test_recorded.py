"""What a server recorded, judged again."""

import json
import time

import pytest

from tests.support.cli import cli
from tests.support.parts import eventually, recorded
from tests.support.servers import HOSTS, serving
from tests.support.traffic import Run
from tests.tuning.history import NO_EMBEDDINGS, counted
from tripcoil.detectors.policy.file import parse_policy
from tripcoil.tuning.sources import FileSource, HistorySource, replay_under


def reports(*arguments, **options):
    done = cli("replay", "--json", *arguments, **options)
    assert done.exit_code == 0, done.stderr
    return {each["session"]: each for each in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize("host", HOSTS)
def test_a_running_servers_history_is_judged_under_another_policy(history, host):
    with serving(history.folder / "server", host=host, policy=NO_EMBEDDINGS) as server:
        source, env = ["--data-dir", server.data_dir], {}
        if host == "kafka":
            source, env = ["--kafka", server.kafka.address], server.kafka.env
        old, new = Run("old"), Run("new")
        for _ in range(3):
            old.tool("fetch", {"id": 7}, error="boom")
            new.tool("look")
        server.export(old.take())
        eventually(lambda: (report := server.session("old")) and report["commands"])
        between = time.time()
        server.export(new.take())
        eventually(lambda: server.session("new"))
        server.as_operator("/v1/labels", {"session": "old", "label": "stuck"})

        same = reports(*source, env=env)
        assert same == {name: server.session(name) for name in ("old", "new")}
        policy = history.write(
            "policy.yaml",
            "prices: {'gpt-*': {input: 1000, output: 0}}\nworkflows: {agent: {budgets: {cost_usd: 0.15}}}",
        )
        since = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(between))}.{int(between % 1 * 1e6):06}"
        (other,) = reports(*source, "--policy", policy, "--since", since, env=env).values()
        assert (other["session"], other["cost_usd"]) == ("new", 0.3)
        assert [each["rule"] for each in other["commands"]] == ["budget.cost_usd"]
        assert "Halted at call 6" in cli("explain", "old", *source, env=env).stdout
        cli("replay", *source, "--scorecard", history.folder / "card.json", env=env)
        assert counted(json.loads((history.folder / "card.json").read_text())["total"], "misses") == (0, 1)


def test_with_no_recording_the_choices_are_named(tmp_path):
    done = cli("replay", "--data-dir", tmp_path)
    assert (done.exit_code, "--kafka" in done.stderr) == (2, True)


@pytest.mark.slow
def test_recorded_steps_of_every_framework_give_what_their_spans_gave():
    policy = parse_policy(NO_EMBEDDINGS + "workflows: {'*': {budgets: {tokens: 1500}}}")
    files = [str(each) for each in recorded("data", "captures").glob("*/*.jsonl")]
    (first,) = replay_under(FileSource(files), [policy])
    (second,) = replay_under(HistorySource(first.history), [policy])
    found = [{each.session: one.history.report(each) for each in one.history.summaries()} for one in (first, second)]
    assert len(found[0]) > 50
    assert found[1] == found[0]
