"""Every driver gives a story the same commands at the same calls, the same totals, and the verdict that it expects."""

import json
from dataclasses import dataclass, field, replace

import pytest

from tests.loops.kinds import HEALTHY, STUCK
from tests.loops.story import Played
from tests.parity.clock import ServerClock
from tests.parity.drivers import (
    HALTS,
    CheckDriver,
    ConnectedGuardDriver,
    GuardDriver,
    OtlpDriver,
    ReplayDriver,
    entry,
    is_triggered,
)
from tests.parity.script import Script
from tests.parity.stories import SERVICES, STORIES
from tests.support.servers import serving

GUARDS = ("guard", "connected_guard")
ASKING = (*GUARDS, "check")
TRACES = ("embedded", "kafka", "replay")
LONGEST = 150  # events; the detectors' own tests play longer stories


@dataclass
class Difference:
    drivers: tuple
    stories: str
    reason: str
    instead: dict = field(default_factory=dict)  # what to expect; with nothing, the driver cannot tell that story


# One difference runs through every story: a driver that is asked first refuses the call that would pass a limit, and
# counts nothing for it, while spans report that call after it ran. The command and its call are the same.
DIFFERENCES = [
    Difference(
        TRACES,
        "a_budget_raised_and_passed_again",
        "The call that passed the first limit ran, so the raised one is passed a call sooner.",
        {"commands": [(3, "budget.steps", "stop"), (6, "budget.steps", "stop")]},
    ),
    Difference(
        TRACES,
        "a_write_waits_for_approval",
        "Spans cannot be paused. The write has run, and is reported as unapproved.",
        {"commands": [(1, "risk.unapproved", "block")]},
    ),
    Difference(
        TRACES,
        "a_sessions_limit_spans_turns",
        "A limit that was really passed stops the session once. One that was only foreseen stops each turn anew.",
        {"commands": [(5, "budget.steps", "stop")]},
    ),
    Difference(
        TRACES,
        "a_second_r4_action",
        "Spans cannot be paused. The action has run, and further ones are blocked.",
        {"commands": [(2, "risk.r4_limit", "block")]},
    ),
    Difference(TRACES, "an_approved_write_runs", "Nothing is staged, so there is nothing to approve."),
    Difference(("replay",), "a_budget_raised_and_passed_again killed_and_reset", "Replay has no operator."),
    Difference(
        GUARDS,
        "a_write_repeated",
        "A Guard has the first result, and returns it in place of an error.",
        {"refused": {2: "the first result"}},
    ),
    Difference(GUARDS, "queueing_passed", "A Guard is not told how long a call was queued."),
    Difference(
        ("guard",),
        "failure_with_content_off tool_breaks_with_content_off",
        "A Guard always sees arguments and results.",
    ),
    Difference(("connected_guard",), "wall_clock_passed no_progress_passed", "A test cannot move its clock."),
    Difference(
        ("connected_guard",),
        "killed_and_reset a_budget_raised_and_passed_again",
        "It hears of an override a moment later, so the next call may come first.",
    ),
]


def loop_script(story):
    """Up to its first halt, after which drivers that refuse and drivers that cannot see different runs."""
    script = Script(story)
    triggered = [each for each in Played(script.steps).commands if is_triggered(each.rule, each.action)]
    commands = [entry(int(each.span_id), each.rule, each.action, each.shadow) for each in triggered]
    last = next((number for number, _, action in commands if action in HALTS), len(script.events))
    script.expected.commands = [each for each in commands if each[0] <= last]
    del script.events[last + 1 :], script.steps[last + 1 :]
    return script


LOOPS = [each for each in map(loop_script, STUCK + HEALTHY) if each.is_playable and len(each.events) <= LONGEST]
SCRIPTS = {script.name: script for script in [*map(Script, STORIES), *LOOPS]}
POLICY = json.dumps(
    {
        "loops": {"embeddings": None},  # a Guard has no encoder
        "services": SERVICES,
        "workflows": {story.__name__: story.policy for story in STORIES},
    }
)


def cases():
    for driver in ASKING + TRACES:
        for name, script in SCRIPTS.items():
            changes = [each.instead for each in DIFFERENCES if driver in each.drivers and name in each.stories.split()]
            if not all(changes) or (driver == "connected_guard" and script.workflow == "loops"):  # many need a clock
                continue
            expected = replace(script.expected, **(changes[0] if changes else {}))
            if driver == "connected_guard":
                expected.commands = [(None, rule, action) for _, rule, action in expected.commands]
            # Two requests for each call add up, so the default suite asks through the API only in the shorter stories.
            marks = [pytest.mark.slow] if driver == "kafka" or (driver == "check" and len(script.events) > 40) else []
            yield pytest.param(driver, script, expected, id=f"{driver}-{name}", marks=marks)


@pytest.fixture(scope="module")
def policy_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("parity") / "policy.yaml"
    file.write_text(POLICY)
    return file


@pytest.fixture(scope="module")
def guard(policy_file):
    return GuardDriver(policy_file)


@pytest.fixture(scope="module")
def connected_guard(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("connected"), policy=POLICY) as server:
        yield ConnectedGuardDriver(server)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    clock = ServerClock(tmp_path_factory.mktemp("clock"))
    with serving(tmp_path_factory.mktemp("check"), policy=POLICY, env=clock.env) as server:
        yield CheckDriver(server, clock)


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("embedded"), policy=POLICY) as server:
        yield OtlpDriver(server)


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("kafka"), host="kafka", policy=POLICY) as server:
        yield OtlpDriver(server)


@pytest.fixture(scope="module")
def replay(policy_file):
    return ReplayDriver(policy_file, SCRIPTS.values())


@pytest.mark.parametrize(("driver", "script", "expected"), list(cases()))
def test_a_driver_gives_what_the_story_expects(request, driver, script, expected):
    outcome = request.getfixturevalue(driver).play(script)
    assert outcome.commands == expected.commands
    if outcome.refused is not None:
        assert outcome.refused == expected.refused
    if outcome.totals is not None:
        assert outcome.totals == pytest.approx(script.totals(without=outcome.refused or ()), abs=1e-6)


def test_what_is_expected_of_the_loop_stories_is_their_own_verdict():
    assert len(LOOPS) > 0.8 * len(STUCK + HEALTHY)
    for script in LOOPS:
        halts = [number for number, _, action in script.expected.commands if action in HALTS]
        if script.earliest is None:
            assert halts == [], script.name
        else:
            assert script.earliest <= halts[0] <= script.latest, script.name


def test_the_tables_name_only_stories_that_are_played():
    assert {name for each in DIFFERENCES for name in each.stories.split()} <= set(SCRIPTS)
