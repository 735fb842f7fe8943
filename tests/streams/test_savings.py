"""What a halt is said to have saved. Every model call here costs a dollar."""

import pytest

from tests.core.bench import Bench
from tripcoil.detectors.command import Action
from tripcoil.detectors.command_builder import release
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.step import Kind
from tripcoil.streams.events import Saved
from tripcoil.streams.savings import MOST_CALLS
from tripcoil.streams.stage import ControlRecord, Outbox
from tripcoil.streams.stages.sessions import SessionStage


class Agent(Bench):
    def __init__(self, workflow="{}"):
        super().__init__(workflow)
        self.stage, self.state, self.out = SessionStage(self.compiled, None), None, Outbox()

    def send(self, record):
        self.state = self.stage.apply("s", self.state, record, self.out)

    def work(self, rounds=1, **call):
        for _ in range(rounds):
            self.send(self.step(Kind.MODEL, "m", cost_usd=1.0, asked=("read",)))
            self.send(self.tool_step(**call))

    def loop(self, rounds=1):
        self.work(rounds, arguments={"id": 7}, error="no such invoice")

    def loop_until(self, action):
        """How many rounds it took."""
        for rounds in range(1, 30):
            self.loop()
            if any(command.action is action for command in self.out.commands):
                return rounds
        raise AssertionError(f"no {action}")

    @property
    def totals(self):
        """The books and the metrics must agree."""
        events = [event for event in self.out.events if type(event) is Saved]
        books, metrics = (
            (sum(each.saved_usd for each in rows), sum(each.ignored_usd for each in rows))
            for rows in (self.state.spend.values(), events)
        )
        assert books == pytest.approx(metrics)
        return books


def test_an_obeyed_block_saves_at_most_what_the_loop_had_cost_and_later_work_changes_nothing():
    agent = Agent()
    agent.work(8)
    rounds = agent.loop_until(Action.BLOCK)
    assert rounds - 1 <= (saved := agent.totals[0]) <= rounds
    agent.work(5)
    assert agent.totals == (saved - 1, 0)  # less the model call that chose something else


def test_an_ignored_halt_saves_nothing_and_what_follows_is_counted_apart():
    agent = Agent()
    agent.loop_until(Action.BLOCK)
    agent.loop(12)
    assert agent.totals == (0, 12)
    agent.send(agent.step(Kind.USER))
    agent.work(3)
    assert agent.totals == (0, 12)


def test_a_budgets_stop_of_useful_work_saves_one_call_and_nothing_once_it_is_lifted():
    agent = Agent("{budgets: {steps: {hard: 5, action: stop}}}")
    agent.work(6)
    assert agent.totals == (1, 0)
    agent.send(ControlRecord(release(agent.out.commands[-1], agent.now, "a false alarm", Rule.RESET)))
    agent.work(1)
    assert agent.totals[1] == 0 and agent.state.savings.earlier == (0, 0)


def test_the_estimate_is_bounded_however_long_the_run_had_stalled():
    agent = Agent("{budgets: {model_calls: 100}}")
    for _ in range(101):
        agent.send(agent.step(Kind.MODEL, "m", cost_usd=1.0, asked=("read",)))
    assert agent.totals == (MOST_CALLS, 0)


def test_shadow_mode_saves_nothing():
    agent = Agent("{mode: shadow}")
    agent.loop(12)
    assert agent.out.commands and agent.totals == (0, 0)
