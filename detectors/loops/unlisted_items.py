"""Tells an item of a batch from a guess, when its answer is an old one and nobody is known to have supplied it."""

from itertools import takewhile

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.kinds import BRIEF, EMPTY, FAILURE, INPUT, LONG, NEGATIVE, PLAIN, READ
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.news import A_STATEMENT, AN_ACKNOWLEDGEMENT
from tripcoil.detectors.loops.sketches import ALIKE, common, size
from tripcoil.detectors.loops.state import Mark
from tripcoil.detectors.loops.subjects import A_NAME, is_a_series, is_another_window

_NEAR = 1000  # of two items' numbers; a nonce jumps further
_A_FEW = 6  # different answers, or like ones in a row
_BY_CHANCE = 3  # like answers in a row
_UNRELATED = 0.2  # the overlap of two calls


def is_an_unlisted_item(scene: Scene, content: ToolContent, like: Mark) -> bool:
    """For a tool that has only ever given this answer, which is then its way of saying "done" or "none"."""
    if (
        content.tone is FAILURE
        or content.intent is INPUT
        or (scene.news.echoes and not content.words and content.tone is not EMPTY)
    ):
        return False
    renumbered = like.template == content.template and like.content is not None
    if content.tone is EMPTY:
        return not content.paging and (renumbered or is_a_series(scene, like))
    if (content.bulk is LONG or scene.news.size > 2 * A_STATEMENT) and not (
        renumbered and like.content and abs(like.content.ordinal - content.ordinal) < _NEAR
    ):
        return False
    return (content.intent is not READ or content.bulk is BRIEF) and is_a_series(scene, like)


def is_a_record_of_its_own(scene: Scene, content: ToolContent, like: Mark) -> bool:
    """Files or rows that were made from one template differ only in the name that was read."""
    if content.intent is not READ or content.tone is not PLAIN or content.wordy or like.template == content.template:
        return False
    return scene.news.size > AN_ACKNOWLEDGEMENT and bool(common(scene.fresh_terms, content.echoed))


def is_a_lookup(scene: Scene, content: ToolContent, like: Mark) -> bool:
    """Many items share a status, a price or a label, so what another item got is still news about this one."""
    if content.intent is INPUT or content.paging or is_another_window(content, like):
        return False
    marks = [each for each in scene.agent.trail if each.tool == like.tool]
    run = len([*takewhile(lambda each: each.outcome == content.outcome, reversed(marks))])
    # Past the end of a list, one answer takes over from all the others, and had not been given before.
    recurs = any(each.outcome == content.outcome for each in marks[: len(marks) - run])
    answers = {each.answer for each in marks if each.tone is not FAILURE}
    has_few_answers = len(answers) <= min(_A_FEW, len(marks) / 2)
    names_it, said = bool(content.words and common(scene.fresh_terms, content.echoed)), scene.news.size
    reworded = scene.overlap < ALIKE and (content.wordy or (said > A_STATEMENT and not names_it))
    fills_a_form = not reworded and 0 < size(scene.fresh_terms) <= A_NAME and is_a_series(scene, like)
    if content.tone in NEGATIVE:
        others_work = any(each.tone not in NEGATIVE and each.why.is_progress for each in marks[-_A_FEW:])
        return fills_a_form and has_few_answers and recurs and others_work
    varies = recurs or run < min(_BY_CHANCE, len(marks))
    is_terse = content.bulk is BRIEF and all(each.content.bulk is BRIEF for each in marks if each.content)
    another_text = scene.overlap < _UNRELATED and size(scene.fresh_terms) > A_NAME
    if has_few_answers and is_terse and (varies or (said and another_text)):
        return True
    curt = said <= AN_ACKNOWLEDGEMENT and not names_it
    if run == len(marks):
        return fills_a_form and (names_it or (curt and said > 0))
    return fills_a_form and varies and (has_few_answers or not curt)  # one with more to say is turning down a guess
