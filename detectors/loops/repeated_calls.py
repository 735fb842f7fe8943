"""Weighs a call that was made before: has its answer moved, and did anything happen in between?"""

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.content.words import sketch
from tripcoil.detectors.kinds import BRIEF, DONE, EDIT, EFFECT, FAILURE, INPUT, LONG, NEGATIVE, NO_HINT, PLAIN, READ
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.figures import Movement, differ, movement
from tripcoil.detectors.loops.news import A_CONFIRMATION, A_STATEMENT, AN_ACKNOWLEDGEMENT
from tripcoil.detectors.loops.sketches import common, members, size
from tripcoil.detectors.loops.state import (
    ASIDE,
    CHANGED,
    DETAILED,
    LEARNED,
    NEW_SUBJECT,
    RECHECK,
    REPEATED,
    WAITED,
    Mark,
    Why,
)
from tripcoil.detectors.loops.waiting import TRANSIENT

_IDS = sketch([b"ids"], 1)
_NEAR = 3  # calls
SOMETHING, AN_ACTION, A_WRITE = 0.5, 0.6, 1.0  # what happened in between


def why_of_repeated_call(scene: Scene, content: ToolContent, mark: Mark, at: int) -> Why:
    """`at` is the place of its last attempt in the agent's trail."""
    news, trail = scene.news, scene.agent.trail
    prior, between = trail[at], trail[at + 1 :]
    helped = scene.others_progressed > prior.end
    if helped or any(each.wrote for each in between):
        scene.changed = A_WRITE
    elif any(each.why.is_progress for each in between):
        # A compaction's summary is a reason to read a text again, but only once.
        reread = content.bulk is LONG and prior.attempts > 1
        scene.changed = (
            AN_ACTION if any(_may_have_acted(each) for each in between if each.tool or not reread) else SOMETHING
        )
    # A slow call or a gap in a long stretch of work does not make a poll of reading a text, or a verdict, again.
    may_poll = len(between) <= _NEAR or not (content.bulk is LONG or mark.tone is DONE)
    waited = scene.waited or any(each.slept and (may_poll or each.why is ASIDE) for each in between)
    scene.overlap, scene.waited = 1.0, waited and (content.intent is not EDIT or content.error_class in TRANSIENT)
    if prior.answer == mark.answer:
        mark.attempts, mark.lasted = prior.attempts + 1, prior.lasted + mark.end - prior.end
        moved, reworded = _movement(scene, content, mark, prior), mark.doubtful
        differs = prior.outcome != mark.outcome
        unsure = moved in (Movement.COUNTS, Movement.DOUBTFUL) and not (mark.tone is FAILURE and differs)
        mark.doubtful, mark.counts = reworded or unsure, moved is Movement.COUNTS
        # Any difference counts after a change, and in an answer that is only a reading.
        a_reading = mark.tone is not FAILURE and news.size <= AN_ACKNOWLEDGEMENT and not news.fresh_id
        expected = a_reading or helped or any(each.why is CHANGED for each in between)
        is_news = differs and expected and (reworded or moved > Movement.COUNTS)
        is_news = is_news or (differs and moved is not Movement.NONE and _measures_work(content, mark, between))
        # A count beside other content, such as a page's views, may be only of these calls.
        counts_work = mark.counts and content.bulk is BRIEF and mark.tone not in NEGATIVE
        counts_work = counts_work and (a_reading or scene.waited or content.intent is not READ or bool(between))
        if moved >= Movement.ADVANCES or is_news or counts_work or _is_the_next_record(scene, mark, between):
            mark.attempts, mark.lasted, mark.moved = 1, 0, True
            return LEARNED
        if moved is Movement.LIKELY:
            news.other_figures = True
            return LEARNED
        if _did_work(mark) and any(each.moved and each.tool != mark.tool for each in between):
            mark.attempts, mark.lasted = 1, 0  # its last attempt had an effect
    elif not any(_gave_this_answer(each, mark, content) for each in trail if each.subject == mark.subject):
        only_reworded = prior.tone is mark.tone is FAILURE and news.words < A_STATEMENT - 1
        if not only_reworded or between or scene.waited:
            news.other_figures, mark.moved = True, prior.tone is FAILURE and mark.tone is not FAILURE
            return LEARNED
    return WAITED if scene.waited else RECHECK if scene.changed else REPEATED


def _is_the_next_record(scene: Scene, mark: Mark, between: list[Mark]) -> bool:
    """A tool that works may return records of failures, as a queue does. The last one was dealt with."""
    if scene.step.failed or mark.tone is not FAILURE or not (scene.content.ids and between):
        return False
    return all(each.why.is_progress and each.tone not in NEGATIVE for each in between) and scene.content.bulk is BRIEF


def _measures_work(content: ToolContent, mark: Mark, between: list[Mark]) -> bool:
    return mark.tone not in NEGATIVE and content.bulk is not LONG and any(map(_did_work, between))


def _did_work(mark: Mark) -> bool:
    """Whether a call, new or not, may have moved a figure that is read after it."""
    return mark.intent in (NO_HINT, EDIT) and mark.tone not in NEGATIVE and mark.why is not ASIDE


def _may_have_acted(mark: Mark) -> bool:
    is_new = mark.why in (CHANGED, NEW_SUBJECT) or (mark.why is LEARNED and mark.intent is NO_HINT)
    return is_new and mark.attempts == 1 and mark.intent not in (READ, INPUT) and mark.tone not in NEGATIVE


def _movement(scene: Scene, content: ToolContent, mark: Mark, prior: Mark) -> Movement:
    agent, moved = scene.agent, Movement.NONE
    if content.figures or prior.outcome != content.outcome:
        readings = [
            each for each in agent.trail[-DETAILED:] if (each.subject, each.answer) == (mark.subject, mark.answer)
        ]
        moved = movement([*(readings or [prior]), mark], members(agent.noisy))
    if content.ids and mark.tone is PLAIN and content.intent is not EFFECT and _is_asked_for_ids(scene, content):
        return Movement.ADVANCES
    if scene.news.only_id and mark.tone is PLAIN and content.intent is not EFFECT:
        return max(moved, Movement.DOUBTFUL)
    is_wrapped = (agent.usual_ids or 0) >= 0.5 and size(content.words) > AN_ACKNOWLEDGEMENT and content.bulk is not LONG
    return Movement.NONE if is_wrapped and moved <= Movement.DOUBTFUL else moved  # then the number is the wrapper's too


def _is_asked_for_ids(scene: Scene, content: ToolContent) -> bool:
    """Whether a prompt used the words of this brief answer, so that its ids are the point."""
    words, told = size(content.words), size(common(content.words, scene.state.given))
    if scene.news.only_id and 2 * told >= words - (words > 2):
        return True
    return 0 < told <= words <= A_CONFIRMATION and bool(common(_IDS, scene.state.given))


def _gave_this_answer(earlier: Mark, mark: Mark, content: ToolContent) -> bool:
    if earlier.content is None or earlier.answer != mark.answer:
        return earlier.outcome == mark.outcome
    return not differ(content, earlier.content, set())
