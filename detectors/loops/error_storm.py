"""One failure, or one emptiness, under changing arguments or tools."""

from tripcoil.detectors.content import ErrorClass
from tripcoil.detectors.kinds import FAILURE
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.state import NEW_SUBJECT, REPEATED


class ErrorStorm:
    rule = "error_storm"

    def inspect(self, scene: Scene) -> Finding | None:
        mark = scene.mark
        if mark is None or not mark.why.is_stale or mark.tone is not FAILURE:
            return None
        blind, batches, subjects = not scene.content.call, set(), set()
        for each in reversed(scene.agent.trail):
            if each.answer == mark.answer and (each.tool == mark.tool or not blind) and each.why is not NEW_SUBJECT:
                batches.add(each.batch)
                subjects.add(each.subject)
                if each.why.is_progress:
                    break
            elif each.why.is_progress:
                break
        if mark.why is REPEATED and len(subjects) < 2:
            return None
        calls, kind = len(batches), scene.content.error_class
        limited = kind is ErrorClass.RATE_LIMIT
        # A failure that says nothing is how a search in a shell reports no match.
        mute = scene.news.size < 2 and not blind
        works = blind and any(each.tool == mark.tool and each.tone is not FAILURE for each in scene.agent.trail)
        paced = limited or scene.waited
        allowed = scene.settings.storm_errors * (3 if mute else 1.6 if works else 1)
        return Finding(
            calls / max(allowed, scene.settings.paced_failures if paced else 0),
            f"{scene.step.name} failed {calls} times in a row"
            if blind
            else f"{calls} calls failed the same way under changing arguments, the last {scene.call}",
            "You are being rate limited. Wait before the next call."
            if limited
            else f"{calls} calls have failed the same way. Read the error: small changes will not clear it.",
            {"attempts": calls, "error_class": kind.value, "result": scene.result},
            waiting=limited,
        )
