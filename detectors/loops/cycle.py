"""A stretch of calls and answers that comes round again, of any length that the trail holds twice."""

from itertools import takewhile
from operator import attrgetter

from tripcoil.detectors.kinds import HANDOFF, PENDING
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.state import ASIDE, REPEATED, WAITED, Mark, calls_since_progress

_call_and_answer = attrgetter("subject", "answer")


class Cycle:
    rule = "cycle"

    def inspect(self, scene: Scene) -> Finding | None:
        if scene.mark is None or scene.mark.why is not REPEATED:
            return None
        if scene.mark.intent is HANDOFF and len(scene.state.agents) > 1:
            return _ping_pong(scene)
        if calls_since_progress(scene.agent.trail) < 2:
            return None
        trail = [each for each in scene.agent.trail if each.why is not ASIDE]
        period, length = _longest_round(trail)
        if not period or any(each.why is WAITED for each in trail[-length:]):
            return None
        rounds = 1 + length / period
        polling = any(each.tone is PENDING or each.doubtful for each in trail[-period:])
        return Finding(
            rounds / (scene.settings.hasty_polls if polling else scene.settings.cycle_rounds),
            f"the same {period} calls came round {rounds:.0f} times with the same answers, the last {scene.call}",
            f"You are going round the same {period} calls and getting the same answers. Do something else, or finish.",
            {
                "period": period,
                "rounds": round(rounds, 1),
                "calls": scene.quote_all(trail[-period:]),
            },
        )


def _longest_round(trail: list[Mark]) -> tuple[int, int]:
    """The period by which the most of the latest calls repeat earlier ones to no purpose, and how many do."""
    keys = [*map(_call_and_answer, reversed(trail))]
    stale = calls_since_progress(trail)
    shortest = next((at + 1 for at, key in enumerate(keys) if key != keys[0]), len(keys))  # one call is no cycle
    period = length = 0
    for trial in range(shortest, min(stale, len(keys) // 2) + 1):
        run = 0
        while run < stale and run + trial < len(keys) and keys[run] == keys[run + trial]:
            run += 1
        if run >= trial and run > length:
            period, length = trial, run
    return period, length


def _ping_pong(scene: Scene) -> Finding:
    idle = takewhile(lambda each: each.why is REPEATED and each.intent is HANDOFF, reversed(scene.agent.trail))
    rounds = len(list(idle))
    return Finding(
        rounds / scene.settings.cycle_rounds,
        f"the task came back {rounds} times with nothing done, and was handed on again by {scene.call}",
        "This task keeps coming back to you untouched. Handle it yourself, or say that nobody here can.",
        {"rounds": rounds, "agents": sorted({each.name for each in scene.state.agents.values()})},
        everyone=True,
    )
