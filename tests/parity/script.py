"""A story as plain events, which any driver can play, with what must come of them."""

import itertools
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tests.loops.story import Story

MODEL = "gpt-4o-mini"
DOLLARS_IN, DOLLARS_OUT = 0.15e-6, 0.6e-6  # its price for a token


@dataclass
class Event:
    kind: str  # model, tool, end or override
    number: int  # its place in the story
    start: float
    end: float
    turn: int
    agent: str = "main"  # "name" or "name#instance"
    name: str = ""  # of the tool, or the kind of override
    arguments: Any = None
    result: Any = None  # of a tool, or what the model said
    failed: bool = False
    asked: tuple = ()
    tokens: tuple = (0, 0)
    queued: float = 0.0
    group: int | None = None  # the calls of one group are in flight at once

    @property
    def agent_name(self):
        return self.agent.split("#")[0]


@dataclass
class Outcome:
    commands: list = field(default_factory=list)  # (event number, rule, action); a shadow action is in brackets
    refused: dict | None = None  # the rule by event number, for a driver that is asked first
    totals: dict | None = None


class Script(Story):
    """A `Story` that also keeps what was said and called, and not only its digests."""

    def __init__(self, story):
        super().__init__()
        self.name = story.__name__
        self.workflow = self.name if hasattr(story, "policy") else "loops"
        self._tools = getattr(story, "policy", {}).get("tools", {})
        self.events, self.prompts = [], {}
        self.tokens = (100, 10)  # of each model call from here on
        self.expected = Outcome(refused={})
        self._group = None
        story(self)

    def user(self, text, after=30.0):
        super().user(text, after)
        self.prompts[self.turn] = text

    def say(self, text, agent="main", asked=()):
        super().say(text, agent, asked)
        self._note("model", agent, result=text, asked=asked, tokens=self.tokens)

    def tool(self, tool, arguments, result, *, failed=False, agent="main", queued=0.0, **fields):
        step = super().tool(tool, arguments, result, failed=failed, agent=agent, **fields)
        self._note("tool", agent, name=tool, arguments=arguments, result=result, failed=failed, queued=queued)
        return step

    def end(self, agent="main"):
        super().end(agent)
        self._note("end", agent)

    def read(self, tool="read_file", **options):
        """A call whose arguments and result are both new."""
        self.tool(tool, {"path": self.word()}, self.text(2), **options)

    def override(self, kind, **fields):
        """An operator acts on this session, or with `approve` on its staged call."""
        self.events.append(Event("override", len(self.events), self.now, self.now, self.turn, "", kind, fields))

    @contextmanager
    def in_flight_together(self):
        self._group = len(self.events)
        yield
        self._group = None

    def triggers(self, rule, action):
        """The last event triggers this command."""
        self.expected.commands.append((len(self.events) - 1, rule, action))

    def is_refused(self, rule, action=None):
        """The last call does not run if the agent asks first."""
        self.expected.refused[len(self.events) - 1] = rule
        if action:
            self.triggers(rule, action)

    @property
    def is_playable(self):
        """False for a story that edits its steps by hand, which no agent can do."""
        prompted = [step.trace_id for step in self.steps if step.prompt]
        same_times = [step.start for step in self.steps] == [event.start for event in self.events]
        return same_times and len(prompted) == len(set(prompted))

    def turns(self):
        """Each turn's prompt, and its events in groups that are in flight at once."""
        for turn, events in itertools.groupby(self.events, lambda event: event.turn):
            groups = itertools.groupby(events, lambda event: event.number if event.group is None else event.group)
            yield self.prompts.get(turn), [list(group) for _, group in groups]

    def totals(self, without=()):
        ran = [event for event in self.events if event.number not in without]
        sent, received = (sum(event.tokens[side] for event in ran) for side in (0, 1))
        for_tools = sum(self._tools.get(event.name, {}).get("cost_usd", 0) for event in ran)
        return {
            "cost_usd": sent * DOLLARS_IN + received * DOLLARS_OUT + for_tools,
            "model_calls": sum(event.kind == "model" for event in ran),
            "tool_calls": sum(event.kind == "tool" for event in ran),
            "input_tokens": sent,
            "output_tokens": received,
        }

    def _note(self, kind, agent, **fields):
        step = self.steps[-1]
        self.events.append(
            Event(kind, len(self.events), step.start, step.end, self.turn, agent, group=self._group, **fields)
        )
