"""A stretch with nothing new, whatever its pattern, by steps and by time."""

from tripcoil.detectors.kinds import FINISH
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.state import ASIDE, LEARNED, WAITED, Agent, calls_since_progress
from tripcoil.detectors.loops.waiting import FEWEST_POLLS

_SURE = 2.0  # the most pressure that a score gives: it ends a turn only by strikes
_WINDOW = 12  # calls that the evidence tells of, at least


def _goes_on_after_finishing(agent: Agent) -> bool:
    """A second declaration may be a confirmation that was asked for. It is what follows that shows the loop."""
    return agent.finishes > 1 and any(each.intent is FINISH for each in agent.trail[-2:])


class NoProgress:
    rule = "no_progress"

    def inspect(self, scene: Scene) -> Finding | None:
        mark, agent = scene.mark, scene.agent
        if mark is None:
            return None
        if _goes_on_after_finishing(agent):
            return Finding(
                (agent.finishes + (mark.intent is not FINISH)) / scene.settings.same_effects,
                f"the task was declared done {agent.finishes} times, and the work goes on with {scene.call}",
                "You have already reported this task as done. Do not check it again: end your turn.",
                {"declarations": agent.finishes},
            )
        if mark.why.is_progress and not scene.added:
            return None
        idle = calls_since_progress(agent.trail)
        seconds = scene.idle_seconds
        by_steps = (
            min(agent.drift / scene.settings.stale_steps, _SURE * scene.settings.patience) if scene.added else 0.0
        )
        by_time = seconds / scene.settings.longest_wait if idle >= FEWEST_POLLS else 0.0
        if not by_steps and not by_time:
            return None
        recent = agent.trail[-max(_WINDOW, idle) :]
        stale = len([each for each in recent if each.why is not LEARNED])
        return Finding(
            max(by_steps, by_time),
            f"nothing new for {seconds / 60:.0f} minutes and {idle} calls, the last {scene.call}"
            if by_time > by_steps
            else f"{stale} of the last {len(recent)} calls brought nothing new, the last {scene.call}",
            "Your recent calls have brought nothing new. Use what you have, try a different approach, or say what "
            "blocks you.",
            {"stale": stale, "window": len(recent), "seconds": round(seconds, 1), "drift": round(agent.drift, 2)},
            waiting=by_time > by_steps and mark.why in (WAITED, ASIDE),
        )
