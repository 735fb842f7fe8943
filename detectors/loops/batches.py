"""Tells whether a call is about an item that somebody listed, and whether its answer is usual among the items."""

from itertools import pairwise
from operator import attrgetter

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.content.words import sketch
from tripcoil.detectors.kinds import BRIEF, DONE, EMPTY, FAILURE, LONG, NEGATIVE, PLAIN
from tripcoil.detectors.loops.cases import CHANGED, NEW_SUBJECT
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.sketches import missing, size
from tripcoil.detectors.loops.state import Agent, LoopState, Mark
from tripcoil.detectors.loops.variation import Variation

_A_LIST = 5  # listed items of the last ten, after which the list is taken to go on past the part that is remembered
_A_CLEAN_START = 3  # that do as well, if there was no guess among them
_A_ROW = 24  # bytes of a sketch
_ACCEPTED = (NEW_SUBJECT, CHANGED)
_BOUGHT = 2  # more of one answer, by each time that it gave way to a good one


def is_listed(scene: Scene, content: ToolContent, mark: Mark, varies: Variation) -> bool:
    """Whether a person or a result supplied the call's subject, or may have."""
    if varies.last is None:
        return False
    if _was_supplied(scene.state, content, varies):
        return True
    if not varies.another_item or content.paging:
        return False
    if mark.tone is not FAILURE or not content.offers:  # a failure with no words is how a shell reports no match
        if varies.renumbered and _comes_next(scene.state, varies.last.ordinal, mark.ordinal):
            return True
        a_batch = content.terse or varies.one_blank or content.bulk <= BRIEF or not varies.identical
        if a_batch and not scene.state.prompts:  # as in a Guard, where any item may have been asked for
            return True
    return scene.state.offers_more and _goes_down_a_list(scene.agent, mark)


def is_ordinary(agent: Agent, content: ToolContent, mark: Mark, varies: Variation) -> bool:
    """Whether this answer comes and goes among the items of a batch, and has not yet outstayed its record."""
    own = [each for each in agent.trail if each.tool == mark.tool]
    if not content.terse:  # one tool, such as a shell, may run many forms of call
        named = varies.one_blank or (mark.tone is FAILURE and not varies.renumbered)
        form = attrgetter("spaces" if named else "template")
        own = [each for each in own if form(each) == form(mark)]
    alike = [each.gist == mark.gist and each.tone is mark.tone for each in own]
    gave_way = sum(
        before and not after and each.tone not in NEGATIVE
        for (before, after), each in zip(pairwise(alike), own[1:], strict=True)
    )
    return gave_way > 0 and alike[::-1].index(False) <= _BOUGHT * gave_way


def ran_dry(agent: Agent, mark: Mark) -> bool:
    """Whether this form of call used to bring other answers. The less this one says, the fewer show it."""
    answers = {each.outcome for each in agent.trail if each.template == mark.template and each.gist != mark.gist}
    return mark.tone is not DONE and len(answers) >= {EMPTY: 1, PLAIN: 3}.get(mark.tone, 2)


def _was_supplied(state: LoopState, content: ToolContent, varies: Variation) -> bool:
    added, dropped, fresh = varies.added, varies.dropped, varies.fresh
    if not added or not dropped:
        return False
    supplied = state.given + state.offered
    if varies.a_form:
        blank = fresh or added
        return 2 * size(missing(blank, supplied)) < size(blank)
    if content.tone is EMPTY and size(fresh) > 1:  # another question, however it is put
        return not missing(fresh, supplied)
    return (content.terse or varies.one_blank or content.bulk is not LONG) and not missing(added + dropped, supplied)


def _comes_next(state: LoopState, earlier: int, later: int) -> bool:
    """Small numbers are everywhere, so they count as listed only if one closely follows the other."""
    at = state.offered.rfind(sketch([b"%d" % earlier], 1))
    return at >= 0 and sketch([b"%d" % later], 1) in state.offered[at + 2 : at + _A_ROW]


def _goes_down_a_list(agent: Agent, mark: Mark) -> bool:
    own = [each for each in agent.trail if each.tool == mark.tool and each.tone is mark.tone]
    items = [each for each in own if each.gist == mark.gist or each.why is NEW_SUBJECT]
    accepted = sum(each.why in _ACCEPTED and not each.waste for each in items[-2 * _A_LIST :])
    return accepted >= (_A_LIST if any(each.waste for each in items) else _A_CLEAN_START)
