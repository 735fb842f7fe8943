"""A new call with an old answer: tells the next item of a batch from another guess at one thing."""

from typing import NamedTuple

from tripcoil.detectors.content import Bulk, ErrorClass, Intent, Tone, ToolContent
from tripcoil.detectors.content.arguments import MAX_TERMS
from tripcoil.detectors.content.words import members, missing, overlap
from tripcoil.detectors.loops import waiting
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.state import DETAILED, NEGATIVE, Agent, Mark

ALIKE = 0.6  # overlap of two calls' words
A_NEW_POINT = 6  # words
_A_GUESS = 0.7  # waste
_MUTE = 8  # bytes of a sketch; a failure that says next to nothing is how a search reports no match
_A_FEW, _MANY = 2, 8  # words


class _Variation(NamedTuple):
    """How a call differs from the latest ones that were answered alike."""

    forerunners: int
    fresh: int  # words that the agent has not used before
    identical: bool = False  # the answer is exactly the last one
    alike: bool = False
    renumbered: bool = False  # only its numbers differ
    counts_on: bool = False  # and they rise evenly
    a_form: bool = False
    listed: bool = False  # what differs was supplied by a person or a result
    given: bool = False  # by a person


def old_answer_case(scene: Scene, content: ToolContent, mark: Mark) -> str:
    agent, negative = scene.agent, mark.tone in NEGATIVE
    if not content.call and mark.tone is not Tone.FAILURE:
        return "unknown"
    if content.intent is Intent.NOTE and not negative:
        return note_case(agent, mark)
    varies = _variation(scene, content, mark)
    if content.paging and mark.tone is Tone.EMPTY and varies.forerunners and not varies.counts_on:
        return "other_number"
    overlaps = content.bulk is Bulk.LONG and not varies.identical
    if varies.counts_on and not varies.given and not overlaps and ran_dry(agent, mark):
        return "counting_on"
    if varies.renumbered and overlaps and not negative and content.intent is not Intent.EDIT:
        return "window_shifted"
    if varies.listed:
        return "listed_subject" if negative or content.intent is Intent.READ else "acknowledged"
    if not negative:
        return _plain_answer_case(content, mark, varies)
    if waiting.waited(agent, scene.step, content):
        return "wall_after_wait"
    mute = content.call and content.error_class is ErrorClass.OTHER and len(content.offers) <= _MUTE
    if mark.tone is Tone.FAILURE and not mute:
        respelled = varies.alike and not varies.a_form and varies.identical
        return "wall_respelled" if respelled else "wall"
    if varies.renumbered:
        return "counting_on" if varies.counts_on else "other_number"
    guessing = len(agent.trail) > 1 and all(each.waste >= _A_GUESS for each in agent.trail[-2:])
    return "other_question" if varies.forerunners and varies.fresh and varies.a_form and not guessing else "emptiness"


def _plain_answer_case(content: ToolContent, mark: Mark, varies: _Variation) -> str:
    """The answer may be an acknowledgement, which says nothing, or content, which the agent has had."""
    reads = content.intent is Intent.READ
    batch = (
        varies.a_form and varies.forerunners > 1 and varies.fresh > 0 and (varies.counts_on or not varies.renumbered)
    )
    reworked = varies.alike and not varies.a_form and not varies.renumbered
    if not reads and (batch or varies.fresh >= _MANY or content.intent is Intent.EFFECT):
        return "acknowledged"
    if content.intent is Intent.EDIT:
        wordy_answer = content.bulk > Bulk.BRIEF
        return "acknowledged" if not wordy_answer else "change_reworked" if reworked else "change_answered_alike"
    if content.bulk > Bulk.BRIEF and mark.tone is not Tone.DONE:
        return (
            "other_question"
            if (batch or varies.renumbered) and content.bulk is Bulk.SHORT
            else "respelled"
            if varies.alike
            else "retold"
        )
    if reads:
        return "other_question" if varies.a_form or varies.renumbered else "respelled" if varies.alike else "retold"
    if varies.renumbered:
        return "acknowledged" if varies.counts_on or len(mark.terms) > _MANY else "aside"
    if (len(mark.terms) <= 2 * _A_FEW and content.bulk is Bulk.BLANK) or not mark.terms:
        return "trifle"
    if reworked and varies.fresh <= _A_FEW and len(mark.terms) < 2 * MAX_TERMS and mark.tone is not Tone.DONE:
        return "change_reworked" if content.bulk is Bulk.BLANK else "respelled"
    return "acknowledged"


def note_case(agent: Agent, mark: Mark) -> str:
    after_a_note = bool(agent.trail) and agent.trail[-1].intent is Intent.NOTE
    little_new = len(missing(mark.terms, agent.terms)) * 8 < len(mark.terms)
    form = fills_a_form([*(each.terms for each in agent.trail[-2:]), mark.terms])
    return "note_again" if after_a_note and little_new and not form else "aside"


def fills_a_form(sketches: list[bytes]) -> bool:
    """Whether the texts are one form with different things in its blanks, as in a batch. Rewordings are not."""
    if len(sketches) < 3:
        return True
    first, second, third = map(members, sketches)
    form = first & second
    return form == second & third == first & third and first != form != third


def ran_dry(agent: Agent, mark: Mark) -> bool:
    """Whether this form of call used to bring different answers."""
    answers = {each.outcome for each in agent.trail if each.template == mark.template and each.gist != mark.gist}
    return len(answers) > 1 + (mark.tone is Tone.PLAIN) - (mark.tone is Tone.EMPTY) and mark.tone is not Tone.DONE


def _variation(scene: Scene, content: ToolContent, mark: Mark) -> _Variation:
    state, long = scene.state, content.bulk is Bulk.LONG
    earlier = [
        each
        for each in scene.agent.trail[-DETAILED:]
        if each.tool == mark.tool and each.subject and (long or each.gist == mark.gist or each.outcome == mark.outcome)
    ]
    if not earlier:
        return _Variation(0, len(missing(mark.terms, scene.agent.terms)), a_form=True)
    last = earlier[-1]
    differing = b"".join(missing(mark.terms, last.terms))
    fresh = b"".join(missing(differing, scene.agent.terms))
    # An item takes the place of another; words that are only added respell the call.
    dropped = b"".join(missing(last.terms, mark.terms))
    a_form = bool(dropped) and fills_a_form([*(each.terms for each in earlier[-2:]), mark.terms])
    renumbered = last.template == mark.template
    stride = mark.ordinal - last.ordinal
    even = len(earlier) < 2 or earlier[-2].template != mark.template or stride == last.ordinal - earlier[-2].ordinal
    counts_on = renumbered and (stride in (1, -1) or (stride > 0 and even))
    item, supplied = fresh or differing, state.given + state.offered
    if a_form:
        listed = 4 * len(missing(item, supplied)) < len(item)
    else:
        listed = bool(differing and dropped) and not long and not missing(differing + dropped, supplied)
    given = listed and not missing(item, state.given)
    identical = last.outcome == mark.outcome
    alike = overlap(mark.terms, last.terms) >= ALIKE
    return _Variation(len(earlier), len(fresh) // 2, identical, alike, renumbered, counts_on, a_form, listed, given)
