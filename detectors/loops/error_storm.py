"""One failure, or one emptiness, under changing arguments or tools."""

from tripcoil.detectors.content import ErrorClass
from tripcoil.detectors.kinds import FAILURE, NEGATIVE
from tripcoil.detectors.loops.cases import LEARNED, NEW_SUBJECT, REPEATED
from tripcoil.detectors.loops.detector import Finding, Scene


class ErrorStorm:
    rule = "error_storm"

    def inspect(self, scene: Scene) -> Finding | None:
        mark = scene.mark
        if mark is None or not mark.why.is_stale or mark.tone is not FAILURE:
            return None
        blind = not scene.content.call
        calls, weight, subjects = 0, 0.0, set()
        met = False  # the first failure, which was news
        for each in reversed(scene.agent.trail):
            alike = (each.gist == mark.gist or each.outcome == mark.outcome) and (each.tool == mark.tool or not blind)
            if alike and each.why.is_stale:
                calls, weight = calls + 1, weight + each.waste
                subjects.add(each.subject)
            elif alike and each.why is LEARNED and not met:
                calls, weight, met = calls + 1, weight + 1, True
            elif each.why is NEW_SUBJECT or (each.why.is_progress and (alike or each.tone not in NEGATIVE)):
                break
        if mark.why is REPEATED and len(subjects) < 2:
            return None
        kind = scene.content.error_class
        limited = kind is ErrorClass.RATE_LIMIT
        return Finding(
            weight / (scene.settings.paced_failures if limited else scene.settings.storm_errors),
            f"{scene.step.name} failed {calls} times in a row"
            if blind
            else f"{calls} calls failed the same way under changing arguments, the last {scene.call}",
            "You are being rate limited. Wait before the next call."
            if limited
            else f"{calls} calls have failed the same way. Read the error: small changes will not clear it.",
            {"attempts": calls, "error_class": kind.value, "result": scene.result},
            waiting=limited,
        )
