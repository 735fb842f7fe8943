"""The protocol that every detector follows: it reads a Scene, changes nothing, and returns evidence."""

from collections.abc import Iterable, Sequence
from operator import mul
from typing import Any, Protocol

from msgspec import Struct

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.content.excerpts import is_withheld
from tripcoil.detectors.content.quotes import quote_arguments, quote_call, quote_result
from tripcoil.detectors.content.words import sketch
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.sketches import missing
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
        """The call, as a person would write it, with only the values that a command may quote."""
        return quote_call(self.step.name, self.content.arguments_excerpt, self.is_typed)

    @property
    def result(self) -> str:
        """What a command may quote of the result."""
        return quote_result(self.content.result_excerpt)

    def quote_all(self, marks: Iterable[Mark]) -> list[str]:
        return [quoted for each in marks if (quoted := quote_arguments(each.text, self.is_typed))]

    def is_typed(self, word: str) -> bool:
        """Whether a prompt held this word."""
        return not missing(sketch([word.lower().encode()], 1), self.state.given + self.agent.brief)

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
        if self.encoder is None or not one or not other or is_withheld(one) or is_withheld(other):
            return 0.0
        first, second = self.encoder.encode(one), self.encoder.encode(other)
        return 0.0 if first is None or second is None else float(sum(map(mul, first, second)))


class Finding(Struct, gc=False):
    pressure: float  # 1 is enough to halt, before `patience` is applied
    reason: str  # for people. It and the evidence travel, so they quote `scene.call` and `scene.result`, not excerpts
    advice: str  # for the model: never any tool output, which could be hostile
    evidence: dict[str, Any]
    waiting: bool = False  # on something outside, so the run is paused and not stopped
    everyone: bool = False  # no one agent is to blame


class Detector(Protocol):
    rule: str  # with no dot

    def inspect(self, scene: Scene) -> Finding | None:
        """None when the step is nothing like this kind of loop."""
