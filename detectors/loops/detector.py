"""The protocol that every detector follows: it reads a Scene, changes nothing, and returns evidence."""

from collections.abc import Sequence
from operator import mul
from typing import Any, Protocol

from msgspec import Struct

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.state import Agent, LoopState, Mark, Remark
from tripcoil.detectors.step import Step


class Encoder(Protocol):
    def encode(self, text: str) -> Sequence[float] | None:
        """A unit vector, or None while no model is loaded and for text that it cannot read."""


class Scene(Struct, gc=False):
    """A step that has been weighed, and is already the last of `agent.trail` or of `state.remarks`."""

    step: Step
    mark: Mark | None  # None for a model call
    agent: Agent
    state: LoopState
    settings: LoopSettings
    encoder: Encoder | None
    case: str = ""  # of a tool call; see cases.py
    batched: bool = False  # it was asked for before the last answer was seen, so it wastes nothing
    remark: Remark | None = None  # for a model call that asked for no tool
    risk: int | None = None
    delegation: str | None = None  # the tool with which the step asks for a sub-agent

    @property
    def content(self) -> ToolContent:
        return self.step.tool or ToolContent()

    @property
    def call(self) -> str:
        """The call, as a person would write it."""
        shown = self.content.arguments_excerpt
        return f"{self.step.name}({shown})" if shown else self.step.name

    @property
    def helpers_progressed(self) -> float:
        """When an agent further down last did. The progress of an agent's helpers is its own; its siblings' is not."""
        if len(self.state.agents) == 1:
            return 0
        depth = self.agent.depth
        return max((each.progressed for each in self.state.agents.values() if each.depth > depth), default=0)

    @property
    def idle_seconds(self) -> float:
        agent = self.agent
        return self.step.end - max(agent.progressed or agent.trail[0].end, self.helpers_progressed)

    def likeness(self, one: str, other: str) -> float:
        """How alike two excerpts are in meaning, or 0 if that cannot be told. It costs milliseconds."""
        if self.encoder is None or not one or not other:
            return 0.0
        first, second = self.encoder.encode(one), self.encoder.encode(other)
        return 0.0 if first is None or second is None else float(sum(map(mul, first, second)))


class Finding(Struct, gc=False):
    pressure: float  # 1 is enough to halt, before `patience` is applied
    reason: str  # for people
    advice: str  # for the model: never any tool output, which could be hostile
    evidence: dict[str, Any]
    waiting: bool = False  # on something outside, so the run is paused and not stopped
    everyone: bool = False  # no one agent is to blame


class Detector(Protocol):
    rule: str  # with no dot

    def inspect(self, scene: Scene) -> Finding | None:
        """None when the step is nothing like this kind of loop."""
