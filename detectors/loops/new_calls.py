"""Weighs a call that the agent's trail does not hold: did it learn, change, or take up a subject that was supplied?"""

from itertools import takewhile

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.kinds import DONE, EMPTY, FAILURE, INPUT, LONG, NEGATIVE, NOTE, READ, WRITES
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.figures import differ, is_the_best_yet
from tripcoil.detectors.loops.news import A_CONFIRMATION, A_STATEMENT, AN_ACKNOWLEDGEMENT, News
from tripcoil.detectors.loops.sketches import common, members, missing, size
from tripcoil.detectors.loops.state import (
    CHANGED,
    DETAILED,
    LEARNED,
    NEW_SUBJECT,
    RECHECK,
    REPEATED,
    RETOLD,
    UNKNOWN,
    WALL,
    Mark,
    Why,
)
from tripcoil.detectors.loops.subjects import GUESSED, UNTOLD, is_another_window, nearest, supplied
from tripcoil.detectors.loops.unlisted_items import is_a_lookup, is_a_record_of_its_own, is_an_unlisted_item
from tripcoil.detectors.loops.waiting import TRANSIENT

_AN_EDIT, _A_DOCUMENT = 12, 16  # terms
_RESAMPLED = 0.2  # the share of an old text's pieces that may be new only because another window samples others
_LONGEST_GUESSING = 32  # calls for items that nobody is known to have supplied, and that all find nothing
_A_PAGE = 4  # refs
_A_BREAK = 3  # failures in a row
_WINDOW = 12  # calls
_RELATED, _SAME_NOTE = 0.2, 0.5  # overlaps of two calls


def why_of_new_call(scene: Scene, content: ToolContent, mark: Mark, made_before: bool) -> Why:
    """`made_before` is for a call that is older than the trail."""
    news, trail = scene.news, scene.agent.trail
    like, scene.overlap = nearest(content, trail[-DETAILED:])
    is_first, writes = bool(content.call) and not made_before, False
    if is_first:
        mark.supplied = supplied(scene, content, like)
        if mark.tone is not FAILURE and _takes_up_a_complaint(scene):
            writes = mark.wrote = content.intent is not READ and news.size <= AN_ACKNOWLEDGEMENT
        if mark.tone not in NEGATIVE and not writes:
            writes, mark.wrote = _writes(content, news, size(scene.fresh_terms))
        if content.intent is NOTE and scene.overlap < _SAME_NOTE and mark.tone is not FAILURE:
            return LEARNED
    # Old words in a new order are news in a brief answer, but not in a long one or in the hits of a like query.
    rehashed = content.wordy and scene.overlap >= _RELATED and news.size > A_STATEMENT and not news.words
    is_old = (
        news.pieces <= _RESAMPLED and (news.words < 2 or is_another_window(content, like))
        if content.bulk is LONG
        else rehashed
    )
    if content.sampled and mark.doubtful:  # it differs from a like text somewhere in what was not read
        return LEARNED
    if not (news.known or is_old or mark.answer != content.gist):
        return CHANGED if writes else LEARNED
    if not content.call:
        return WALL if mark.tone is FAILURE else UNKNOWN
    if made_before:
        return RECHECK if any(each.why.is_progress for each in trail) else REPEATED
    return _why_of_old_answer(scene, content, mark, like, writes, is_brief=not (content.bulk is LONG or rehashed))


def _takes_up_a_complaint(scene: Scene) -> bool:
    """Whether the call's new words include one that the last answer, a failure, was the first to name."""
    last = scene.agent.trail[-1] if scene.agent.trail else None
    is_complaint = last is not None and last.tone is FAILURE and last.why is LEARNED
    return bool(is_complaint and last and last.content and common(scene.fresh_terms, last.content.words))


def _writes(content: ToolContent, news: News, fresh_terms: int) -> tuple[bool, bool]:
    """Whether it seems to, and whether it may. With no hint, a write is a long call that gets little of an answer."""
    if content.intent or size(content.terms) < _A_DOCUMENT:
        return (content.intent in WRITES,) * 2
    little = news.size <= 2 * AN_ACKNOWLEDGEMENT or (content.bulk is LONG and news.pieces < 0.3)
    return not news.size or fresh_terms > (5 if news.known else 1), little or fresh_terms > 1


def _why_of_old_answer(
    scene: Scene, content: ToolContent, mark: Mark, like: Mark | None, writes: bool, is_brief: bool
) -> Why:
    news, agent = scene.news, scene.agent
    last = next((each.content for each in reversed(agent.trail[-_WINDOW:]) if each.answer == mark.answer), None)
    renumbered = size(agent.refs) >= _A_PAGE and bool(common(scene.fresh_terms, agent.refs))
    shows_a_page = content.intent is INPUT and (news.size > A_CONFIRMATION or renumbered)
    if shows_a_page and last and last is agent.trail[-1].content and last.figures == content.figures:
        mark.supplied = 0  # the page is as it was, though drawn anew with other refs
        return RETOLD
    # In a long text, numbers tell only if it is one form filled in for another item.
    a_record = is_brief or (last is not None and last.template == content.template)
    if a_record and not agent.has_seen(content.outcome):
        news.other_figures = last is None or differ(content, last, members(agent.noisy))
    if mark.tone is FAILURE and last and (_is_another_complaint(scene, content, last) or _got_further(scene, mark)):
        mark.moved = True
        return LEARNED
    others = [each for each in agent.trail if each.tool == mark.tool and each.answer != mark.answer]
    if not others and like and is_an_unlisted_item(scene, content, like):
        mark.supplied = UNTOLD
    if like and (is_a_record_of_its_own(scene, content, like) or is_a_lookup(scene, content, like)):
        mark.supplied = max(mark.supplied, UNTOLD)
    if mark.tone is FAILURE and not others and agent.trail and agent.trail[-1].attempts > 2:
        mark.supplied = 0  # by the loop itself, as with a new handle for each launch
    if mark.supplied > UNTOLD or (mark.supplied == UNTOLD and _may_have_been_asked_for(scene, content, mark)):
        return CHANGED if writes else NEW_SUBJECT
    if mark.tone is EMPTY and last and news.other_figures:
        return LEARNED
    tells = a_record and (news.other_figures or news.fresh_id)
    had_more = any(each.template == mark.template for each in others)  # as with the pages of a list
    counts_on = like is not None and (like.template, like.answer) == (mark.template, mark.answer)
    if mark.tone in NEGATIVE or (counts_on and had_more and not (mark.tone is DONE or tells or news.size)):
        return WALL
    if (writes or mark.wrote) and not others:  # the tool always says this
        mark.supplied = max(mark.supplied, UNTOLD)
    if writes or (content.intent not in (READ, NOTE) and _acknowledges(scene, content, mark, had_more, bool(others))):
        return CHANGED
    return LEARNED if tells or (a_record and mark.doubtful) else RETOLD


def _may_have_been_asked_for(scene: Scene, content: ToolContent, mark: Mark) -> bool:
    """No batch explains an outage, or items that worked and now all fail."""
    trail = scene.agent.trail
    run = len([*takewhile(lambda each: each.answer == mark.answer, reversed(trail))])
    if mark.tone not in NEGATIVE:
        return True
    recovered = any(each.answer == mark.answer for each in trail[: len(trail) - run])
    broke = mark.tone is FAILURE and not recovered and any(each.tone not in NEGATIVE for each in trail)
    lasting = content.error_class in TRANSIENT or (broke and run >= _A_BREAK and bool(content.words))
    endless = run >= _LONGEST_GUESSING and bool(scene.state.prompts) and not scene.state.offers_more
    return not (lasting or endless)


def _got_further(scene: Scene, mark: Mark) -> bool:
    alike = [each.content for each in scene.agent.trail[-DETAILED:] if each.answer == mark.answer and each.content]
    return size(scene.content.terms) >= _AN_EDIT and is_the_best_yet(
        [*alike, scene.content], members(scene.agent.noisy)
    )


def _is_another_complaint(scene: Scene, content: ToolContent, last: ToolContent) -> bool:
    """The last complaint was met, and this one is about another part of that call."""
    about_another = content.echoed != last.echoed and not missing(content.echoed, last.terms)
    return about_another and bool(content.wording) and not scene.agent.has_seen(content.wording)


def _acknowledges(scene: Scene, content: ToolContent, mark: Mark, had_more: bool, says_more: bool) -> bool:
    """A brief answer may only say that it was done, unless it meets a guess, or calls that used to get more."""
    news = scene.news
    if mark.tone is DONE:
        return True
    if news.size > AN_ACKNOWLEDGEMENT or (news.echoes >= 2 and not content.words):
        return False
    if news.echoes or not (news.size or content.figures):
        return True
    alike = [each for each in scene.agent.trail[-_WINDOW:] if each.answer == mark.answer]
    meets_anything = says_more and any(each.template != mark.template for each in alike)
    return not (mark.supplied == GUESSED or (alike and news.size and (had_more or meets_anything)))
