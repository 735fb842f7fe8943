"""How near a session comes to a loop halt. `patience` only divides pressure, so one pass answers for every patience."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from tripcoil.detectors.issuer import Issuer
from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import Encoder, LoopState, Observation, observe
from tripcoil.detectors.policy import Rules
from tripcoil.detectors.step import Kind, Step

NEAR = 0.75  # of the way to a halt, where by default a nudge comes


class Trace(Struct, gc=False):
    peak: float  # at a patience of 1
    cut: list[int]  # at each patience: the calls that came after a halt in their turn
    needed: int  # steps up to the last that came near a halt


def with_loops(rules: Rules, settings: LoopSettings) -> Rules:
    return Rules(rules.policy, structs.replace(rules.workflow, loops=structs.replace(settings, patience=1.0)))


def observations(steps: Sequence[Step], rules: Rules, encoder: Encoder | None) -> Iterator[Observation]:
    state = LoopState()
    return (observe(state, step, Issuer(step, rules, []), encoder, explain=True) for step in steps)


def pressure_of(seen: Observation, rules: Rules) -> float:
    findings = seen.notes and seen.notes.get("findings")
    if not findings:
        return 0.0
    return max((each["pressure"] for rule, each in findings.items() if rules.mode_of(rule) == "enforce"), default=0.0)


class Course:
    """One session's steps, ready to be judged under many settings."""

    def __init__(
        self, steps: Sequence[Step], turn_starts: Sequence[int], patiences: Sequence[float], encoder: Encoder | None
    ) -> None:
        self._steps, self._turn_starts = steps, turn_starts
        self._patiences, self._encoder = patiences, encoder
        self._calls_left = [0] * len(steps)
        for start, end in zip(turn_starts, [*turn_starts[1:], len(steps)], strict=True):
            lead = next((each.agent_name for each in steps[start:end] if each.agent_name), "")
            later: Counter[str] = Counter()
            for at in reversed(range(start, end)):
                agent = steps[at].agent_name  # a sub-agent's halt cuts only its own calls
                self._calls_left[at] = later.total() if agent in ("", lead) else later[agent]
                later[agent] += steps[at].kind <= Kind.TOOL and not steps[at].refused

    def trace(self, rules: Rules, steps: int | None = None) -> Trace:
        """Reads no more than the first `steps`."""
        patiences, trace, passed = self._patiences, Trace(0.0, [0] * len(self._patiences), 0), 0
        for at, seen in enumerate(observations(self._steps[:steps], rules, self._encoder)):
            pressure = pressure_of(seen, rules)
            passed = 0 if seen.new_turn else passed
            if pressure:
                trace.peak = max(trace.peak, pressure)
                trace.needed = at + 1 if pressure >= patiences[0] * NEAR else trace.needed
                while passed < len(patiences) and pressure >= patiences[passed] * HALT:
                    trace.cut[passed] += self._calls_left[at]
                    passed += 1
                if steps and passed == len(patiences) and at >= self._turn_starts[-1]:
                    break
        return trace
