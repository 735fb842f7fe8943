"""Every story, with its model calls and its tool calls timed by two clocks and sent by two exporters."""

import math
import random
from itertools import groupby

import pytest
from msgspec import msgpack, structs

from tests.loops.kinds import HEALTHY, STUCK
from tests.loops.story import Played, Story
from tests.loops.test_kinds import told
from tripcoil.detectors.command import Action
from tripcoil.detectors.command_builder import as_datetime
from tripcoil.detectors.deduplication import REBUILT
from tripcoil.detectors.loops.requests import number_of
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.file import parse_policy
from tripcoil.detectors.session.reorder import MAX_WAITING
from tripcoil.detectors.step import Kind
from tripcoil.streams.replay import replay
from tripcoil.streams.stage import ControlRecord, Outbox
from tripcoil.streams.stages.sessions import SessionStage

COMPILED = CompiledPolicy()
GATEWAY, TOOL_SERVER = 1, 2


def with_call_ids(steps):
    """Each tool call gets the id of its agent's oldest request for that tool, and its next model call answers that."""
    asked, returned = {}, {}
    for step in steps:
        if step.kind is Kind.MODEL:
            asked[step.agent] = [(tool, f"call_{step.span_id}_{at}") for at, tool in enumerate(step.asked or ())]
            step.asked_ids = tuple(number_of(call_id) for _, call_id in asked[step.agent])
            step.answers = 0 if step.prompt else returned.get(step.agent, 0)
            returned[step.agent] = 0
        elif request := next((each for each in asked.get(step.agent, ()) if each[0] == step.name), None):
            asked[step.agent].remove(request)
            step.call_id = request[1]
            returned[step.agent] = number_of(step.call_id)
    return steps


def skewed(steps, seconds):
    return [
        step if step.kind is Kind.TOOL else structs.replace(step, start=step.start + seconds, end=step.end + seconds)
        for step in steps
    ]


def exported(steps, tools=0.0, models=0.0, phase=0.0, skew=0.0):
    """As they arrive from two hosts, each of which sends a batch every so many seconds."""
    sent = []
    for step in skewed(steps, skew):
        host, every = (TOOL_SERVER, tools) if step.kind is Kind.TOOL else (GATEWAY, models)
        wait = every and every - (step.received - steps[0].start + phase) % every
        sent.append(structs.replace(step, host=host, received=round(step.received + wait, 4)))
    return sorted(sent, key=lambda step: step.received)


class Server:
    """The sessions stage with its timers, and with its state stored after each batch."""

    def __init__(self, book=COMPILED, knows_the_hosts=False):
        self.stage = SessionStage(book, None)
        if knows_the_hosts:
            story = Story()
            story.call("read", {}, "text")
            self.play(exported(story.steps))

    def play(self, steps, until=math.inf):
        self.state, self.out = None, Outbox()
        for now, batch in groupby(steps, key=lambda step: step.received):
            self.wait(now)
            for step in batch:
                self.state = self.stage.apply("session", self.state, structs.replace(step), self.out)
            self.stage.finish("session", self.state, self.out)
            if self.state.buffer.waiting:
                self.state = msgpack.decode(msgpack.encode(self.state), type=self.stage.state_type)
        self.wait(until)
        return self

    def wait(self, until):
        while self.state and self.state.buffer.waiting and (due := self.stage.due(self.state)) <= until:
            self.state = self.stage.wake("session", self.state, due, self.out)
            self.stage.finish("session", self.state, self.out)

    @property
    def verdict(self):
        return next(((each.rule, each.span_id) for each in self.out.commands if each.action.halts), None)


def first_halt(steps):
    return min((int(each.span_id) for each in Played(steps).halts), default=None)


@pytest.mark.parametrize("story", STUCK + HEALTHY)
def test_skew_changes_nothing(story):
    rng, steps = random.Random(story.__name__), told(story, 0).steps
    steps = with_call_ids(steps) if rng.random() < 0.5 else steps
    seconds = rng.choice([0.3, 3, 30, 100])
    assert first_halt(skewed(steps, seconds)) == first_halt(skewed(steps, -seconds)) == first_halt(steps)


@pytest.mark.parametrize("story", STUCK + HEALTHY)
def test_a_slower_exporter_changes_no_verdict(story):
    rng, steps = random.Random(story.__name__), told(story, 0).steps
    steps = with_call_ids(steps) if rng.random() < 0.5 else steps
    expected = Server().play(steps).verdict
    for lag in ({"tools": 5}, {"models": 5}):
        late = exported(steps, **lag, phase=rng.uniform(0, 5), skew=rng.choice([0, 3, -3]))
        assert Server(knows_the_hosts=True).play(late).verdict == expected, lag


@pytest.mark.parametrize("story", STUCK[::3] + HEALTHY)
def test_the_first_session_of_two_hosts_ends_the_same(story):
    """Until its second exporter is heard it looks like a session with one, so a halt may have to be released."""
    steps = with_call_ids(told(story, 0).steps)
    for lag in ({"tools": 5}, {"models": 5}):
        commands = Server().play(exported(steps, **lag)).out.commands
        halts = {each.id for each in commands if each.action.halts}
        assert halts if story in STUCK else halts <= {each.releases for each in commands}, lag


@pytest.mark.parametrize("story", STUCK[::3] + HEALTHY[::3])
def test_a_linker_that_lags_changes_no_verdict(story):
    rng, steps = random.Random(story.__name__), with_call_ids(told(story, 1).steps[:120])
    lagging = rng.choice([TOOL_SERVER, GATEWAY])
    late = exported(steps, **{"tools" if lagging == TOOL_SERVER else "models": 5})
    late = [structs.replace(step, host=GATEWAY, linked=step.host == lagging) for step in late]
    assert Server(knows_the_hosts=True).play(late).verdict == Server().play(steps).verdict


@pytest.mark.parametrize(
    "story", [each for each in STUCK + HEALTHY if "agent" in each.__name__ or "node" in each.__name__]
)
def test_agents_may_end_on_the_host_of_their_tools(story):
    steps = with_call_ids(told(story, 0).steps)
    late = [
        structs.replace(step, host=GATEWAY, received=step.received // 5 * 5 + 5)
        if step.kind is Kind.MODEL
        else structs.replace(step, host=TOOL_SERVER)
        for step in steps
    ]
    late.sort(key=lambda step: step.received)
    assert Server(knows_the_hosts=True).play(late).verdict == Server().play(steps).verdict


def failing_reads(rounds):
    story = Story()
    story.call("list", {}, story.text())
    for _ in range(rounds):
        story.call("read", {"path": "a"}, "no such file", failed=True)
    return exported(with_call_ids(story.steps))


def at_once(steps):
    return [structs.replace(step, received=steps[-1].received) for step in steps]


@pytest.mark.parametrize("story", STUCK[::4] + HEALTHY[::4])
def test_nothing_waits_with_one_exporter_or_with_tool_spans_alone(story):
    steps, server = with_call_ids(told(story, 0).steps[:40]), Server()
    for some in (steps, [step for step in steps if step.kind is Kind.TOOL]):
        server.play([structs.replace(step, host=GATEWAY) for step in some], until=0)
        assert not (server.state and server.state.buffer.waiting)


@pytest.mark.parametrize("lost", [2, 3])
def test_a_lost_span_delays_the_verdict_by_seconds_and_replay_agrees(lost):
    steps = failing_reads(5)
    del steps[lost]
    steps = at_once(steps)
    assert Server().play(steps, until=steps[0].received + 6).verdict is None
    assert (verdict := Server().play(steps, until=steps[0].received + 7).verdict)
    halts = [each for each in replay([steps], COMPILED, None).commands("session") if each.action.halts]
    assert (halts[0].rule, halts[0].span_id) == verdict


def test_what_waits_is_counted_and_capped_at_once():
    steps = [structs.replace(step, cost_usd=float(step.kind is Kind.MODEL)) for step in failing_reads(2)]
    steps = at_once([*steps[:3], steps[4]])
    server = Server().play(steps, until=0)
    summary, spend = server.out.history[-1].summary, server.out.history[-1].spend
    assert server.state.buffer.waiting
    assert summary.counts.cost_usd == summary.ledger.accounts["session"].cost_usd == spend[0].cost_usd == 3
    server.wait(math.inf)
    assert server.out.history[-1].summary.counts == summary.counts
    capped = CompiledPolicy(parse_policy("workflows: {'*': {budgets: {cost_usd: 2.5}}}"))
    assert Server(capped).play(steps, until=0).verdict == ("budget.cost_usd", "4")


def test_steps_that_waited_through_downtime_are_judged_before_it_and_a_reset_spares_them():
    steps = failing_reads(5)
    del steps[3]
    steps, now = at_once(steps), steps[-1].received
    server = Server().play(steps, until=0)
    server.stage.after_gap(server.state, now + 60)
    server.wait(math.inf)
    assert server.verdict
    assert server.state.session.gap_ended == now + 60
    halt = next(each for each in server.out.commands if each.action.halts)
    reset = structs.replace(halt, action=Action.RELEASE, rule="override.reset", step_time=as_datetime(now + 1))
    server = Server().play(steps, until=0)
    server.stage.apply("session", server.state, ControlRecord(reset), server.out)
    server.wait(math.inf)
    assert server.verdict is None


def test_the_steps_that_wait_are_bounded():
    steps = failing_reads(MAX_WAITING + 50)
    server = Server().play(at_once([*steps[:2], *steps[2::2]]), until=0)
    assert 0 < len(server.state.buffer.waiting) <= MAX_WAITING


def test_calls_that_turn_out_to_be_one_batch_are_released():
    story = Story()
    story.batch([("read", {"path": name}, "no such file") for name in story.words(6)], failed=True)
    asking, *calls = with_call_ids(story.steps)
    played = Played([*calls, asking])
    assert {each.id for each in played.halts} <= {each.releases for each in played.commands}
    assert not played.state.agents[asking.agent].held


def test_a_span_around_each_round_does_not_make_each_a_new_agent():
    story = Story()
    for number in range(5):
        story.call("read", {"path": "a"}, "no such file", failed=True, agent=f"main#{number}")
    steps = with_call_ids(story.steps)
    for call, answer in zip(steps[1::2], steps[2::2], strict=False):
        answer.answers = number_of(call.call_id)
    assert first_halt(steps) == 5


def test_calls_of_earlier_turns_that_come_late_are_no_loop_in_the_latest():
    story = Story()
    for _ in range(6):
        story.user(story.text(1), after=3)
        story.call("door", {}, "sensor offline", failed=True)
        story.say("It is offline.")
    steps = [structs.replace(step, agent="main", trace_id="one") for step in with_call_ids(story.steps)]
    assert Played(sorted(skewed(steps, -50), key=lambda step: step.kind)).commands == []


@pytest.mark.parametrize("overtaken_by", range(8))
def test_a_transcripts_first_message_begins_no_second_turn_when_its_calls_overtake_it(overtaken_by):
    story = Story()
    story.user("Fetch the invoice.")
    for _ in range(8):
        story.call("fetch", {"id": 7}, "no such invoice", failed=True)
    first = story.steps[0]
    message = structs.replace(first, kind=Kind.USER, end=first.start, source=REBUILT)
    calls = [structs.replace(step, source=REBUILT) for step in story.steps if step.kind is Kind.TOOL]
    played = Played([*calls[:overtaken_by], message, *calls[overtaken_by:]])
    assert played.actions == ["block", "stop"]
    assert played.state.prompts == [message.prompt.gist]
    later = structs.replace(message, start=story.now + 30, end=story.now + 30)
    assert Played([*calls, later]).seen[-1].new_turn
