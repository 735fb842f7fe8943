"""The `loops:` section of a policy. Each count is where a rule halts, and `patience` multiplies them all."""

from typing import Annotated

from msgspec import Meta, field

from tripcoil.detectors.loops.old_weights import OLD_NAMES, laxness
from tripcoil.detectors.loops.weights import SIGNS, WEIGHTS
from tripcoil.detectors.units import Duration, Inheriting

Count = Annotated[float, Meta(ge=2, le=1000)]
Share = Annotated[float, Meta(ge=0, le=1)]


class LoopSettings(Inheriting):
    enabled: bool = True
    patience: Annotated[float, Meta(ge=0.5, le=20)] = 1.0
    embeddings: str | None = "default"  # or a sentence-transformers model's name or folder; null for none
    plugins: list[str] = field(default_factory=list)  # entry points in the group `tripcoil.detectors`

    same_failures: Count = 3  # one call fails one way, with nothing new between
    same_failures_amid_work: Count = 8  # with reads or notes between; twice this with edits
    paced_failures: Count = 10  # with waits between, or slowly
    same_answers: Count = 5
    hasty_polls: Count = 12  # "not yet", with no wait
    longest_wait: Duration = Duration(5400)  # "not yet", with waits
    near_duplicates: Count = 6
    similarity: Share = 0.55  # of two calls or messages that say one thing
    cycle_rounds: Count = 3
    stale_steps: Count = 5
    storm_errors: Count = 5
    idle_messages: Count = 5
    same_effects: Count = 3
    same_briefs: Count = 4  # agents in a chain

    weights: dict[str, Annotated[float, Meta(ge=-20, le=20)]] = field(default_factory=dict)  # in place of those shipped

    nudge_at: Share = 0.75  # of the way to a halt
    strikes: Annotated[int, Meta(ge=1, le=1000)] = 3  # stuck steps after a block that end the turn

    def __post_init__(self) -> None:
        if not OLD_NAMES.isdisjoint(self.weights):
            self.stale_steps = min(round(self.stale_steps * laxness(self.weights), 1), 1000)
            self.weights = {name: weight for name, weight in self.weights.items() if name not in OLD_NAMES}
        for name, weight in self.weights.items():
            if name not in WEIGHTS:
                raise ValueError(f"`weights` names no such feature as {name!r}; there are {', '.join(WEIGHTS)}")
            if weight * SIGNS.get(name, 0) < 0:
                raise ValueError(f"the weight of `{name}` cannot be {'above' if weight > 0 else 'below'} 0")


# The settings worth searching when tuning, each with a sensible least and greatest value.
TUNABLE: dict[str, tuple[float, float]] = {
    "patience": (0.7, 3),
    "same_failures": (3, 8),
    "same_answers": (3, 12),
    "near_duplicates": (3, 12),
    "similarity": (0.4, 0.9),
    "cycle_rounds": (2, 6),
    "stale_steps": (3, 15),
    "storm_errors": (3, 12),
    "idle_messages": (3, 12),
}
