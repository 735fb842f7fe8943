"""A stretch of calls and answers that comes round again, of any length that the trail holds twice."""

from tripcoil.detectors.content import Tone
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.state import Why


class Cycle:
    rule = "cycle"

    def inspect(self, scene: Scene) -> Finding | None:
        if scene.mark is None or scene.mark.why is not Why.REPEATED:
            return None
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
