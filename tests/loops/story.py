"""Writes a run step by step, and plays it through the loop detectors."""

import random
from datetime import UTC, datetime

from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.content import text_content, tool_content
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import LoopState, observe
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.step import Kind, Step


class Story:
    def __init__(self, seed=0):
        self.random = random.Random(seed)
        self.steps = []
        self.now = 1_800_000_000.0
        self.turn = 0
        self.prompt = None
        self.earliest = self.latest = None
        self.vocabulary = [self.word() for _ in range(600)]

    def user(self, text, after=30.0):
        self.now += after
        self.turn += 1
        self.prompt = text_content(text)

    def say(self, text, agent="main", asked=()):
        step = self.add(Kind.MODEL, agent, 2.0, asked=asked, said=text_content(text) if text else None)
        step.prompt, self.prompt = self.prompt, None

    def call(self, tool, arguments, result, *, failed=False, took=0.2, agent="main", saying="", after=0.0):
        self.say(saying, agent, (tool,))
        self.now += after
        self.tool(tool, arguments, result, failed=failed, took=took, agent=agent)

    def batch(self, calls, *, failed=False, agent="main"):
        self.say("", agent, tuple(tool for tool, _, _ in calls))
        for call in calls:
            self.tool(*call, failed=failed, agent=agent)

    def tool(self, tool, arguments, result, *, failed=False, took=0.2, agent="main", **fields):
        content = tool_content(tool, arguments, result, "" if failed else None)
        return self.add(Kind.TOOL, agent, took, name=tool, failed=failed, tool=content, **fields)

    def end(self, agent="main"):
        self.add(Kind.END, agent, 0.0, parent_id="" if agent == "main" else "parent")

    def add(self, kind, agent, took, **fields):
        start, self.now = self.now + 0.02, self.now + 0.02 + took
        place = (f"trace-{self.turn}", str(len(self.steps)), start, self.now, self.now, "session")
        step = Step(kind, *place, agent=f"{self.turn}/{agent}", agent_name=agent.split("#")[0], **fields)
        self.steps.append(step)
        return step

    def loop(self, earliest, latest, rounds=30):
        """Numbers the rounds of a loop from 1. It must be halted from round `earliest` to the end of round `latest`."""
        for number in range(1, rounds + 1):
            if number == earliest:
                self.earliest = len(self.steps)
            yield number
            if number == latest:
                self.latest = len(self.steps) - 1

    def word(self):
        return "".join(self.random.choice("bdfgklmnprstvz") + self.random.choice("aeiou") for _ in range(3))

    def words(self, count):
        return [self.word() for _ in range(count)]

    def text(self, lines=12):
        return "\n".join(" ".join(self.random.choices(self.vocabulary, k=8)) for _ in range(lines))

    def hex(self, digits=16):
        return f"{self.random.getrandbits(4 * digits):0{digits}x}"

    def pick(self, *choices):
        return self.random.choice(choices)

    def clock(self, ahead=0.0):
        return datetime.fromtimestamp(self.now + ahead, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Played:
    def __init__(self, steps, encoder=None, policy=None, explain=False, **settings):
        rules = CompiledPolicy(policy or Policy(loops=LoopSettings(**settings))).rules_for("")
        self.state = LoopState()
        self.commands = []
        self.seen = [
            observe(self.state, step, CommandBuilder(step, rules, self.commands), encoder, explain) for step in steps
        ]
        self.halts = [command for command in self.commands if command.action.halts]
        self.actions = [command.action.value for command in self.commands]
