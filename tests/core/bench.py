"""Feeds hand-made steps to the core."""

from itertools import count

from tests.support.traffic import words
from tripcoil.detectors.admit import admit
from tripcoil.detectors.budgets.reservations import Reservations
from tripcoil.detectors.content import tool_content
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.file import parse_policy
from tripcoil.detectors.session import SessionState, judge
from tripcoil.detectors.step import Kind, Step

START = 1_800_000_000.0
_ids = count(1)


def compile_policy(policy):
    return CompiledPolicy(parse_policy(policy))


class Bench:
    """One session. `workflow` is the YAML of its workflow's section."""

    def __init__(self, workflow="{}", rest="", session="s"):
        self.compiled = compile_policy(f"workflows: {{w: {workflow}}}\n{rest}")
        self.session = SessionState(session, START)
        self.now = START

    def step(self, kind, name="", seconds=1.0, **fields):
        start, self.now = self.now, self.now + seconds
        ids = "t", f"{next(_ids):016x}"
        return Step(kind, *ids, start, self.now, self.now, self.session.id, workflow="w", name=name, **fields)

    def tool_step(self, name="read", arguments=None, result=None, error=None, **fields):
        content = tool_content(name, arguments or {"what": words(2)}, error or result or words(8), error)
        return self.step(Kind.TOOL, name, tool=content, failed=error is not None, **fields)

    def judge(self, step):
        return judge(self.session, step, self.compiled).commands

    def foresee(self, step):
        return admit(
            step, [], self.session.ledger, Reservations(), self.compiled.rules_for("w"), step.received
        ).triggered

    def tool(self, *arguments, **fields):
        return self.judge(self.tool_step(*arguments, **fields))

    def model(self, tokens=0, cost=0.0, **fields):
        return self.judge(self.step(Kind.MODEL, "m", input_tokens=tokens, cost_usd=cost, **fields))

    def user(self, seconds=30.0):
        return self.judge(self.step(Kind.USER, seconds=seconds))


def said(commands):
    return [f"{command.action} {command.scope} {command.rule}" for command in commands]
