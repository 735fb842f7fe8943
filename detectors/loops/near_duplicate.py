"""One request in other words, bringing what it brought before."""

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.kinds import FAILURE, INPUT, LONG
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.sketches import fills_a_form
from tripcoil.detectors.loops.state import DETAILED, RETOLD, WALL, Mark

_ANOTHER_CALL = (RETOLD, WALL)
_WORTH_A_NUDGE = 3  # calls


class NearDuplicate:
    rule = "near_duplicate"

    def inspect(self, scene: Scene) -> Finding | None:
        mark, settings = scene.mark, scene.settings
        if (
            mark is None
            or mark.why not in _ANOTHER_CALL
            or mark.tone is FAILURE
            or scene.batched
            or mark.intent is INPUT
        ):
            return None
        content, run = scene.content, _stale_run(scene, mark)
        if len(run) + 1 < _WORTH_A_NUDGE:
            return None
        # The items of a batch are more alike than rewordings are, and may well share an answer that says little.
        if scene.content.bulk < LONG and fills_a_form([run[1].terms, run[0].terms, content.terms]):
            return None
        alike = [score for each in run if (score := scene.similarity(content, each)) >= settings.similarity]
        calls = len(alike) + 1
        if calls < _WORTH_A_NUDGE:
            return None
        return Finding(
            max(calls / settings.near_duplicates, settings.nudge_at),
            f"{calls} wordings of one request brought the same results, the last {scene.call}",
            f"You have made this request {calls} times in different words, with the same results. Use them, or look "
            "somewhere else.",
            {
                "attempts": calls,
                "similarity": round(sum(alike) / len(alike), 2),
                "calls": scene.quote_all(scene.agent.trail[-calls:-1]),
            },
        )


def _stale_run(scene: Scene, mark: Mark) -> list[ToolContent]:
    """This tool's latest calls, latest first, back to the one that last brought something."""
    run = []
    for each in reversed(scene.agent.trail[-DETAILED:-1]):
        if each.content and each.tool == mark.tool and each.template != mark.template:
            run.append(each.content)
        if each.why.is_progress:
            break
    return run
