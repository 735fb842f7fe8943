"""A stretch of calls and answers that comes round again, of any length that the trail holds twice."""

from itertools import takewhile

from tripcoil.detectors.content import Intent, Tone
from tripcoil.detectors.loops.cases import Why
from tripcoil.detectors.loops.detector import Finding, Scene


class Cycle:
    rule = "cycle"

    def inspect(self, scene: Scene) -> Finding | None:
        if scene.mark is None or scene.mark.why is not Why.REPEATED:
            return None
        if scene.case == "handed_back":
            return _ping_pong(scene)
        trail = [each for each in scene.agent.trail if each.why is not Why.ASIDE]
        keys = [(each.subject, each.gist) for each in reversed(trail)]
        period = length = 0
        for trial in range(2, len(keys) // 2 + 1):
            run = 0
            while run + trial < len(keys) and keys[run] == keys[run + trial] and not trail[-1 - run].why.is_progress:
                run += 1
            if run >= trial and run > length and len(set(keys[:trial])) > 1:
                period, length = trial, run
        if not period or any(each.why is Why.WAITED for each in trail[-length:]):
            return None
        rounds = 1 + length / period
        polling = any(each.tone is Tone.PENDING for each in trail[-period:])
        return Finding(
            rounds / (scene.settings.hasty_polls if polling else scene.settings.cycle_rounds),
            f"the same {period} calls came round {rounds:.0f} times with the same answers, the last {scene.call}",
            f"You are going round the same {period} calls and getting the same answers. Do something else, or finish.",
            {
                "period": period,
                "rounds": round(rounds, 1),
                "calls": [each.text for each in trail[-period:] if each.text],
            },
        )


def _ping_pong(scene: Scene) -> Finding:
    idle = takewhile(
        lambda each: each.why is Why.REPEATED and each.intent is Intent.HANDOFF, reversed(scene.agent.trail)
    )
    rounds = len(list(idle))
    return Finding(
        rounds / scene.settings.cycle_rounds,
        f"the task came back {rounds} times with nothing done, and was handed on again by {scene.call}",
        "This task keeps coming back to you untouched. Handle it yourself, or say that nobody here can.",
        {"rounds": rounds, "agents": sorted({each.name for each in scene.state.agents.values()})},
        everyone=True,
    )
