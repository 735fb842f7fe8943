"""The same call with the same answer."""

from tripcoil.detectors.command import Action
from tripcoil.detectors.content import ErrorClass
from tripcoil.detectors.kinds import BRIEF, EDIT, EMPTY, FAILURE, INPUT, READ, WAIT
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.news import AN_ACKNOWLEDGEMENT
from tripcoil.detectors.loops.state import ASIDE, CHANGED, LEARNED, NEW_SUBJECT, RECHECK, REPEATED, WAITED, Mark
from tripcoil.detectors.loops.waiting import A_LONG_GAP, A_SLOW_CALL, FEWEST_POLLS, TRANSIENT

_IDS = 5  # times `same_answers`, for a call that answers with nothing but a new id
_PRESSES = 4  # times `same_answers`, for an action whose effect only a later look can show


class Repeat:
    rule = "repeat"

    def inspect(self, scene: Scene) -> Finding | None:
        mark = scene.mark
        if mark is None or mark.attempts < 2 or mark.why is ASIDE:
            return None
        evidence = {"attempts": mark.attempts, "seconds": round(mark.lasted, 1), "result": scene.result}
        probed = mark.tone is FAILURE and any(
            each.action is Action.BLOCK and each.call == scene.content.call for each in scene.agent.held
        )
        if mark.why is WAITED and not probed and _is_a_poll(scene, mark):
            return Finding(
                min(min(mark.lasted, scene.idle_seconds) / scene.settings.longest_wait, mark.attempts / FEWEST_POLLS),
                f"{scene.call} has given the same answer for {mark.lasted / 60:.0f} minutes, {mark.attempts} times",
                "What you are waiting for has not moved for a long time. Report that, rather than wait on.",
                evidence,
                waiting=True,
            )
        if mark.tone is FAILURE and not mark.doubtful:
            return Finding(
                max(_failure_pressure(scene, mark), probed * scene.settings.patience),
                f"{scene.call} failed the same way {mark.attempts} times",
                f"This call has failed the same way {mark.attempts} times. Change it, try another way, or say what "
                "blocks you.",
                evidence | {"error_class": scene.content.error_class.value},
                waiting=scene.content.error_class is ErrorClass.RATE_LIMIT,
            )
        if mark.why is not REPEATED:
            return None
        pending = scene.is_polling
        return Finding(
            _idle_attempts(scene.agent.trail, mark) / _answers_allowed(scene, mark, pending),
            f"{scene.call} gave the same answer {mark.attempts} times" + (", with no wait between" if pending else ""),
            f"This call has given the same answer {mark.attempts} times. "
            + ("Wait before you ask again." if pending else "Use that answer, and move on."),
            evidence,
        )


def _is_a_poll(scene: Scene, mark: Mark) -> bool:
    """A failure that does not say "not yet" is a poll only at a poll's pace, and if it is of no class that lasts."""
    if mark.tone is not FAILURE or (mark.intent is WAIT and scene.content.error_class is ErrorClass.TIMEOUT):
        return True
    unhurried = mark.lasted / (mark.attempts - 1) >= A_LONG_GAP
    return unhurried and scene.content.error_class in (ErrorClass.OTHER, ErrorClass.NOT_FOUND)


def _failure_pressure(scene: Scene, mark: Mark) -> float:
    """Each attempt uses up a share of the patience, by how little reason there was for it."""
    settings, kind = scene.settings, scene.content.error_class
    # One more try for a rate limit, and for what only reads as a failure.
    hasty = settings.same_failures + (kind is ErrorClass.RATE_LIMIT or not scene.step.failed)
    if kind in TRANSIENT and scene.step.end - scene.step.start >= A_SLOW_CALL:
        hasty = settings.paced_failures
    shares: list[float] = []
    edited = False
    for each in scene.agent.trail:
        if each.subject != mark.subject:
            edited = edited or each.why is CHANGED or (each.why is NEW_SUBJECT and each.intent is not READ)
            continue
        if each.attempts == 1:
            shares.clear()
        elif each.why is WAITED:
            shares.append(1 / settings.paced_failures)
        elif each.why is RECHECK or edited:
            share = 1 / (settings.same_failures_amid_work * (2 if edited else 1))
            shares = [*(min(share, earlier) if edited else earlier for earlier in shares), share]
        elif each.why is not ASIDE:
            shares.append(1 / hasty)
        edited = False
    return sum(shares) + min(shares, default=0)


def _idle_attempts(trail: list[Mark], mark: Mark) -> int:
    count = 0
    for each in reversed(trail):
        if each.subject == mark.subject and (each.why is not ASIDE or each.attempts == 1):
            count += 1
            if each.why in (LEARNED, RECHECK, WAITED) or each.attempts == 1:
                break
    return count


def _answers_allowed(scene: Scene, mark: Mark, pending: bool) -> float:
    settings = scene.settings
    if pending:
        return settings.same_answers + 1 if scene.step.failed else settings.hasty_polls
    if mark.doubtful:
        if scene.news.only_id and mark.intent is not INPUT:
            return settings.same_answers * _IDS
        only_figures = scene.news.size <= AN_ACKNOWLEDGEMENT and not mark.counts
        return settings.same_answers * (_PRESSES if only_figures else 1.6 if mark.counts else 2)
    if mark.tone is EMPTY or mark.intent is EDIT:
        return settings.same_failures + 1
    if scene.is_a_key_press:
        return settings.same_answers * _PRESSES
    # A brief answer to a brief question may be a "not yet" in words that are not known here.
    return settings.same_answers + (scene.content.bulk <= BRIEF and not scene.content.wordy)
