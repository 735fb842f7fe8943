"""A new call with an old answer: tells the next item of a batch from another guess at one thing."""

from tripcoil.detectors.content import ErrorClass, ToolContent
from tripcoil.detectors.content.arguments import MAX_TERMS
from tripcoil.detectors.kinds import (
    BLANK,
    BRIEF,
    DONE,
    EDIT,
    EFFECT,
    EMPTY,
    FAILURE,
    LONG,
    NEGATIVE,
    NO_HINT,
    NOTE,
    PLAIN,
    READ,
)
from tripcoil.detectors.loops import waiting
from tripcoil.detectors.loops.batches import is_listed, is_ordinary, ran_dry
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.sketches import fills_a_form, missing, size
from tripcoil.detectors.loops.state import Agent, Mark
from tripcoil.detectors.loops.variation import Variation, variation

_A_FEW, _SOME, _MANY = 2, 4, 8  # words
_A_WORD_OR_TWO = 3  # that different questions may well share as their answer
_A_GUESS = 0.7  # waste


def old_answer_case(scene: Scene, content: ToolContent, mark: Mark) -> str:
    if not content.call:
        return _blind_case(scene, content, mark)
    if content.intent is NOTE and mark.tone not in NEGATIVE:
        return note_case(scene.agent, mark)
    varies = variation(scene.agent, content, mark)
    listed = is_listed(scene, content, mark, varies)
    if _only_passes_for_a_form(content, varies):
        varies.a_form = False
    if content.bulk is LONG and not varies.identical and mark.tone not in NEGATIVE:
        case = _like_text_case(content, varies, listed)
    else:
        case = _lean_answer_case(scene.agent, content, mark, varies, listed)
    if case:
        return case
    if listed:
        looks = mark.tone in NEGATIVE or content.intent is READ or content.bulk is LONG
        return "listed_subject" if looks else "acknowledged"
    if mark.tone in NEGATIVE:
        return _refusal_case(scene, content, mark, varies)
    if content.intent is READ:
        return _reading_case(content, varies)
    return _action_case(content, mark, varies)


def _only_passes_for_a_form(content: ToolContent, varies: Variation) -> bool:
    """Wordings that share no word look like a form that is all blank. That they share a real answer gives them away."""
    reworded = not varies.alike and (content.wordy or len(varies.added) != len(varies.dropped))
    return reworded and varies.forerunners > 0 and content.tone is PLAIN and size(content.offers) > _A_WORD_OR_TWO


def _like_text_case(content: ToolContent, varies: Variation, listed: bool) -> str | None:
    """A long answer that is not the last one, though a sample of it shows nothing new."""
    a_window = content.paging or size(varies.added) > 1 or (varies.counts_on and varies.stride > 1)
    if varies.renumbered and a_window and content.intent is not EDIT:
        return "window_shifted"
    another_record = varies.renumbered or varies.in_a_batch  # which differs in too few places to show
    return "little_news" if another_record and not listed else None


def _lean_answer_case(agent: Agent, content: ToolContent, mark: Mark, varies: Variation, listed: bool) -> str | None:
    """Tells an item that has nothing, as many do, from counting on past the last one."""
    dry = varies.counts_on and (content.paging or not listed) and ran_dry(agent, mark)
    item = (dry or mark.tone in NEGATIVE) and varies.another_item and _may_be_an_item(content)
    if item and is_ordinary(agent, content, mark, varies):
        return "another_item"
    return "counting_on" if dry else None


def _may_be_an_item(content: ToolContent) -> bool:
    """An outage says nothing about the item that was asked for."""
    return not content.paging and content.error_class not in waiting.TRANSIENT


def _blind_case(scene: Scene, content: ToolContent, mark: Mark) -> str:
    """With no arguments to compare, only failures count, and less so those of a tool that is known to work."""
    if mark.tone is not FAILURE:
        return "unknown"
    if waiting.waited(scene.agent, scene.step, content):
        return "wall_after_wait"
    works = any(each.tool == mark.tool and each.tone is not FAILURE for each in scene.agent.trail)
    return (
        "blind_failure_of_working_tool" if works and content.error_class not in waiting.TRANSIENT else "blind_failure"
    )


def _refusal_case(scene: Scene, content: ToolContent, mark: Mark, varies: Variation) -> str:
    trail = scene.agent.trail
    if waiting.waited(scene.agent, scene.step, content):
        return "wall_after_wait"
    # A failure that says next to nothing is how a search in a shell reports no match.
    mute = content.error_class is ErrorClass.OTHER and size(content.offers) <= _SOME
    # With no prompt on record, the things that are not found may be those that were asked for.
    absent = mark.tone is EMPTY or (content.error_class is ErrorClass.NOT_FOUND and not scene.state.prompts)
    looks_up = (varies.counts_on or size(content.offers) <= _SOME) if varies.renumbered else bool(varies.fresh)
    if absent and looks_up and content.terse and varies.another_item and _may_be_an_item(content):
        return "other_question"
    if mark.tone is FAILURE and not mute:
        return "wall_respelled" if varies.alike and not varies.a_form and varies.identical else "wall"
    if varies.renumbered or (content.paging and varies.stride):
        return "counting_on" if varies.counts_on else "other_number"
    guessing = len(trail) > 1 and all(each.waste >= _A_GUESS for each in trail[-2:])
    return "other_question" if varies.forerunners and varies.fresh and varies.a_form and not guessing else "emptiness"


def _reading_case(content: ToolContent, varies: Variation) -> str:
    """Different things may well share an answer that says little."""
    if content.bulk <= BRIEF and varies.another_item and (varies.renumbered or varies.alike or varies.a_form):
        return "another_item"
    another_thing = varies.renumbered or (varies.a_form if content.bulk <= BRIEF else varies.in_a_batch)
    if another_thing and content.bulk is not LONG:
        return "other_question" if varies.identical else "another_item"
    return "retold"


def _action_case(content: ToolContent, mark: Mark, varies: Variation) -> str:
    """The answer may be an acknowledgement, which says nothing, or content, which the agent has had."""
    says_much = content.bulk > BRIEF
    echoes = content.bulk is BRIEF and not content.offers
    if echoes and content.intent is NO_HINT and varies.forerunners and not varies.alike and size(mark.terms) > 1:
        return "trifle"
    if varies.in_a_batch or size(varies.fresh) >= _MANY or content.intent is EFFECT:
        return "acknowledged"
    if content.intent is EDIT:
        return "acknowledged" if not says_much else "change_reworked" if varies.reworked else "change_answered_alike"
    if says_much and mark.tone is not DONE:
        return _reading_case(content, varies)
    words = size(mark.terms)
    if varies.renumbered:
        return "acknowledged" if varies.counts_on or words > _SOME else "aside"
    if not words or (words <= _A_FEW and content.bulk is BLANK):
        return "trifle"
    if varies.reworked and size(varies.fresh) <= _A_FEW and words < MAX_TERMS and mark.tone is not DONE:
        return "change_reworked" if content.bulk is BLANK else "retold"
    return "acknowledged"


def note_case(agent: Agent, mark: Mark) -> str:
    after_a_note = bool(agent.trail) and agent.trail[-1].intent is NOTE
    little_new = 4 * size(missing(mark.terms, agent.terms)) < size(mark.terms)
    form = fills_a_form([*(each.terms for each in agent.trail[-2:]), mark.terms])
    return "note_again" if after_a_note and little_new and not form else "aside"
