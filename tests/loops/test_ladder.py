import logging
import sys

from tests.loops.story import Played, Story
from tripcoil.detectors.command import MARKER
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.loops.watch import observe
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.policy.schema import Tool, Workflow
from tripcoil.detectors.step import Kind


def failing(times, story=None, **options):
    story = story or Story()
    for _ in range(times):
        story.call("fetch_invoice", {"id": "INV-7"}, "the ledger is broken", failed=True, **options)
    return story


def refuse(story, times=1):
    for _ in range(times):
        story.say("", asked=("fetch_invoice",))
        story.tool("fetch_invoice", {"id": "INV-7"}, f"{MARKER} refused", refused=True)


def test_three_identical_failures_block_that_call():
    assert Played(failing(2).steps).commands == []
    (block,) = Played(failing(3).steps).commands
    assert (block.action, block.scope, block.rule, block.agent) == ("block", "call", "repeat", "main")
    assert block.call == call_signature("fetch_invoice", {"id": "INV-7"})
    assert block.reason == "fetch_invoice(id=INV-7) failed the same way 3 times"
    assert "ledger" not in block.message


def test_with_content_off_the_failing_tool_is_blocked():
    story = Story()
    for _ in range(5):
        story.tool("fetch_invoice", None, None, failed=True)
    block = Played(story.steps).halts[0]
    assert (block.scope, block.tool, block.call) == ("tool", "fetch_invoice", None)


def test_unknown_content_is_never_equal():
    story = Story()
    for _ in range(50):
        story.call("step", None, None)
        story.call("step", {"n": 1}, None)
        story.call("step", None, "ok")
    assert Played(story.steps).commands == []


def test_refusals_climb_to_a_stop_and_are_no_progress():
    story = failing(3)
    refuse(story, 2)
    assert Played(story.steps).actions == ["block"]
    refuse(story, 4)
    played = Played(story.steps)
    assert played.actions == ["block", "stop"]
    assert (played.commands[1].scope, played.commands[1].rule) == ("turn", "repeat")
    assert not played.seen[-1].progress


def test_progress_releases_a_block_and_a_retest_after_an_edit_is_allowed():
    story = failing(3)
    story.call("edit", {"path": "ledger.cfg", "new": "fixed"}, "Updated")
    block, release = Played(failing(1, story).steps).commands
    assert (release.action, release.releases, release.call) == ("release", block.id, block.call)


def test_talk_does_not_release_a_block():
    story = failing(3)
    story.say("Let me think about something else entirely.")
    played = Played(story.steps)
    assert played.actions == ["block"]
    assert not played.seen[-1].progress


def test_a_failed_probe_doubles_the_cooldown():
    first, second = Played(failing(1, failing(3), after=130).steps).commands
    assert second.expires_at - second.step_time == 2 * (first.expires_at - first.step_time)


def test_a_person_speaking_releases_and_forgets():
    story = failing(3)
    story.user("Try again.")
    assert Played(failing(2, story).steps).actions == ["block", "release"]


def test_a_loop_that_is_less_certain_is_warned_first():
    story = Story()
    for _ in range(16):
        story.call("status", {}, "running")
    assert Played(story.steps).actions == ["nudge", "degrade", "block", "stop"]


def test_soft_mode_still_warns_of_what_it_would_halt():
    played = Played(failing(4).steps, policy=Policy(mode="soft"))
    assert [(each.action, each.shadow) for each in played.commands] == [
        ("block", True),
        ("nudge", False),
        ("degrade", False),
    ]


def test_an_endless_rate_limit_pauses_rather_than_stops():
    story = Story()
    for _ in range(16):
        story.call("export", {}, "429 Too Many Requests", failed=True, after=5)
    assert Played(story.steps).halts[-1].action == "pause"


def test_patience_and_the_off_switches():
    steps = failing(8).steps
    assert Played(steps, patience=2).halts[0].span_id == "11"
    assert Played(steps, enabled=False).commands == []
    exempt = Policy(workflows={"*": Workflow(tools={"fetch_*": Tool(loops=False)})})
    assert Played(steps, policy=exempt).commands == []


def test_one_failure_again_and_again_is_a_loop_in_any_order():
    steps = failing(6).steps
    assert Played([step for step in reversed(steps) if step.kind is Kind.TOOL]).halts


def test_checks_that_the_edits_between_them_overtook_are_no_loop():
    story = Story()
    for _ in range(6):
        story.tool("edit_file", {"path": "a.py", "text": story.text(1)}, "ok")
        story.tool("run_tests", {}, "1 failed", failed=True)
    assert Played(sorted(story.steps, key=lambda step: step.name)).commands == []


def test_three_rewordings_with_stale_results_draw_a_nudge():
    story = Story()
    hits = story.text()
    for query in ("refund policy for damaged goods", "damaged goods refund rules", "policy refund damaged item"):
        story.call("search", {"query": query}, hits)
    (nudge,) = Played(story.steps, similarity=0.5).commands
    assert (nudge.action, nudge.rule) == ("nudge", "near_duplicate")
    assert 0.5 <= nudge.evidence["similarity"] <= 1


def test_a_declared_write_is_watched_whatever_its_name():
    story = Story()
    for number in range(3):
        story.tool("zahlung", {"an": "K-1"}, f"Beleg Z-{number}", risk=3)
    assert Played(story.steps).halts[0].rule == "duplicate_effect"


def test_explaining_gives_the_features_and_each_finding():
    notes = Played(failing(2).steps, explain=True).seen[-1].notes
    assert (notes["why"], notes["features"]["idle_attempts"], notes["features"]["new_words"]) == ("repeated", 2, 0)
    assert notes["findings"]["repeat"]["evidence"]["attempts"] == 2


def test_an_installed_detector_runs_and_a_missing_one_is_reported(tmp_path, monkeypatch, caplog):
    (tmp_path / "no_deletes.py").write_text(
        "from tripcoil.detectors.loops.detector import Finding\n"
        "class NoDeletes:\n"
        "    rule = 'deletes'\n"
        "    def inspect(self, scene):\n"
        "        return Finding(1, 'it deleted', 'Stop.', {}) if scene.step.name == 'delete' else None\n"
    )
    package = tmp_path / "no_deletes-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: no-deletes\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[tripcoil.detectors]\ndeletes = no_deletes:NoDeletes\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    story = Story()
    story.tool("delete", {"id": 1}, "gone")
    with caplog.at_level(logging.WARNING):
        assert [each.rule for each in Played(story.steps, plugins=["absent", "deletes"]).halts] == ["deletes"]
    assert "'absent'" in caplog.text


def test_a_halt_outlasts_the_upgrade_that_drops_its_evidence():
    story = Story()
    for _ in range(5):
        story.call("fetch", {"id": 7}, "500 Internal Server Error", failed=True)
    played, commands = Played(story.steps[:6]), []
    (agent,) = played.state.agents.values()
    agent.old_trail, agent.trail, agent.words = agent.trail, [], b""
    agent.__post_init__()
    for step in story.steps[6:]:
        observe(played.state, step, CommandBuilder(step, CompiledPolicy().rules_for(""), commands), None)
    assert played.actions == ["block"]
    assert "release" not in [each.action.value for each in commands]
