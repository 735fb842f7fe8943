"""The protocol that every detector follows: it reads a Scene, changes nothing, and returns evidence."""

from collections.abc import Iterable, Sequence
from operator import mul
from typing import Any, Protocol

from msgspec import Struct, field

from tripcoil.detectors.content import Bulk, Intent, Tone, ToolContent
from tripcoil.detectors.content.excerpts import is_withheld
from tripcoil.detectors.content.quotes import quote_arguments, quote_call, quote_result
from tripcoil.detectors.content.words import sketch, split
from tripcoil.detectors.kinds import NEGATIVE
from tripcoil.detectors.loops.news import A_CONFIRMATION, AN_ACKNOWLEDGEMENT, News
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.sketches import missing, overlap
from tripcoil.detectors.loops.state import Agent, LoopState, Mark, Remark
from tripcoil.detectors.loops.weights import Features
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
    news: News = field(default_factory=News)  # in a tool call's result
    fresh_terms: bytes = b""  # of the call, that the agent had not used
    overlap: float = 0  # with the recent call that is most like it
    waited: bool = False
    changed: float = 0  # since the same call was last made
    batched: bool = False  # it was asked for before the last answer was seen, so it wastes nothing
    features: Features | None = None  # of a call that was scored
    score: float = 0
    suspect: bool = False  # no justification outranks the score
    added: bool = False  # to the agent's drift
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
        excerpts = [each.content.arguments_excerpt for each in marks if each.content]
        return [quoted for each in excerpts if (quoted := quote_arguments(each, self.is_typed))]

    def is_typed(self, word: str) -> bool:
        """Whether a prompt held this word."""
        return not missing(sketch(split(word.encode()), 1), self.state.given + self.agent.brief)

    @property
    def helpers_progressed(self) -> float:
        """When an agent further down last did. The progress of an agent's helpers is its own; its siblings' is not."""
        if len(self.state.agents) == 1:
            return 0
        depth = self.agent.depth
        return max((each.progressed for each in self.state.agents.values() if each.depth > depth), default=0)

    @property
    def others_progressed(self) -> float:
        """As above. An agent at the top that only routes the work also has the progress of those beside it."""
        agent, content = self.agent, self.content
        if len(self.state.agents) == 1 or agent.depth or self.step.failed or content.bulk > Bulk.BRIEF:
            return self.helpers_progressed
        others = [each for each in self.state.agents.values() if each is not agent]
        names = sketch(split(" ".join(each.name for each in others).encode(errors="replace")), 64)
        names_one = overlap(names, content.terms + content.words) > 0
        routes = content.intent is not Intent.READ and (content.tone is Tone.DONE or names_one)
        return max(each.progressed for each in others) if routes else self.helpers_progressed

    @property
    def is_polling(self) -> bool:
        """Whether the answer is "not yet", or is a brief one that comes between such answers."""
        if self.content.tone is Tone.PENDING or self.content.intent is Intent.WAIT:
            return True
        beside = (each.tone is Tone.PENDING and each is not self.mark for each in self.agent.trail[-2:])
        return self.content.bulk <= Bulk.BRIEF and self.content.tone is not Tone.FAILURE and any(beside)

    @property
    def is_a_key_press(self) -> bool:
        """Whether the call is a small action, and its answer says only that it was taken."""
        content, news = self.content, self.news
        if content.tone in NEGATIVE or not content.terms or content.intent is Intent.READ or self.agent.shown:
            return False
        if content.intent is Intent.INPUT:
            return news.size <= A_CONFIRMATION
        if content.tone is Tone.DONE or news.echoes:
            is_data = bool(content.figures) and content.tone is not Tone.DONE
            return not (content.wordy or is_data) and news.size < AN_ACKNOWLEDGEMENT
        return not (content.wordy or news.size or content.figures)

    @property
    def idle_seconds(self) -> float:
        agent = self.agent
        return self.step.end - max(agent.progressed or agent.trail[0].end, self.helpers_progressed)

    def similarity(self, one: ToolContent, other: ToolContent, margin: float = 0) -> float:
        """Of two calls: by the words that they share, or else by their meaning, less a margin."""
        if (shared := overlap(one.terms, other.terms)) >= self.settings.similarity:
            return shared
        return max(shared, self.likeness(one.arguments_excerpt, other.arguments_excerpt) - margin)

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
