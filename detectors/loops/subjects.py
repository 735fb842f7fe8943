"""A new call with an old answer: tells the next item of a batch from another guess at one thing."""

from typing import NamedTuple

from tripcoil.detectors.content import Bulk, ErrorClass, Intent, Tone, ToolContent
from tripcoil.detectors.content.arguments import MAX_TERMS
from tripcoil.detectors.content.words import ALIKE, fills_a_form, missing, overlap, size
from tripcoil.detectors.loops import waiting
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.state import DETAILED, NEGATIVE, Agent, Mark

_A_FEW, _SOME, _MANY = 2, 4, 8  # words
_A_GUESS = 0.7  # waste


class _Variation(NamedTuple):
    """How a call differs from the latest ones that were answered alike."""

    forerunners: int
    fresh: int  # words that the agent has not used before
    a_form: bool = True  # the calls are one form, filled in differently
    differing: int = 0  # words
    identical: bool = False  # the answer is exactly the last one
    alike: bool = False
    renumbered: bool = False  # only its numbers differ
    stride: int = 0  # by how much
    counts_on: bool = False  # and they move evenly
    listed: bool = False  # what differs was supplied by a person or a result

    @property
    def in_a_batch(self) -> bool:
        return self.a_form and self.forerunners > 1 and self.fresh > 0 and (self.counts_on or not self.renumbered)

    @property
    def reworked(self) -> bool:
        return self.alike and not self.a_form and not self.renumbered


def old_answer_case(scene: Scene, content: ToolContent, mark: Mark) -> str:
    if not content.call:
        return _blind_case(scene, content, mark)
    if content.intent is Intent.NOTE and mark.tone not in NEGATIVE:
        return note_case(scene.agent, mark)
    varies = _variation(scene, content, mark)
    if content.bulk is Bulk.LONG and not varies.identical and mark.tone not in NEGATIVE:
        a_window = content.paging or varies.differing > 1 or (varies.counts_on and varies.stride > 1)
        if varies.renumbered and a_window and content.intent is not Intent.EDIT:
            return "window_shifted"
        if varies.renumbered or varies.in_a_batch:
            return "little_news"  # another record, which differs in too few places for a sample to show
    elif varies.counts_on and (content.paging or not varies.listed) and ran_dry(scene.agent, mark):
        return "counting_on"
    if varies.listed:
        return "listed_subject" if mark.tone in NEGATIVE or content.intent is Intent.READ else "acknowledged"
    if mark.tone in NEGATIVE:
        return _refusal_case(scene, content, mark, varies)
    if content.intent is Intent.READ:
        return _reading_case(content, varies)
    return _action_case(content, mark, varies)


def _blind_case(scene: Scene, content: ToolContent, mark: Mark) -> str:
    """With no arguments to compare, only failures count, and less so those of a tool that is known to work."""
    if mark.tone is not Tone.FAILURE:
        return "unknown"
    if waiting.waited(scene.agent, scene.step, content):
        return "wall_after_wait"
    works = any(each.tool == mark.tool and each.tone is not Tone.FAILURE for each in scene.agent.trail)
    return (
        "blind_failure_of_working_tool" if works and content.error_class not in waiting.TRANSIENT else "blind_failure"
    )


def _refusal_case(scene: Scene, content: ToolContent, mark: Mark, varies: _Variation) -> str:
    trail = scene.agent.trail
    if waiting.waited(scene.agent, scene.step, content):
        return "wall_after_wait"
    # A failure that says next to nothing is how a search in a shell reports no match.
    mute = content.error_class is ErrorClass.OTHER and size(content.offers) <= _SOME
    if mark.tone is Tone.FAILURE and not mute:
        return "wall_respelled" if varies.alike and not varies.a_form and varies.identical else "wall"
    if varies.renumbered or (content.paging and varies.stride):
        return "counting_on" if varies.counts_on else "other_number"
    guessing = len(trail) > 1 and all(each.waste >= _A_GUESS for each in trail[-2:])
    return "other_question" if varies.forerunners and varies.fresh and varies.a_form and not guessing else "emptiness"


def _reading_case(content: ToolContent, varies: _Variation) -> str:
    """Different things may well share an answer that says little."""
    another_thing = varies.renumbered or (varies.a_form if content.bulk <= Bulk.BRIEF else varies.in_a_batch)
    if another_thing and content.bulk is not Bulk.LONG:
        return "other_question"
    return "respelled" if varies.alike else "retold"


def _action_case(content: ToolContent, mark: Mark, varies: _Variation) -> str:
    """The answer may be an acknowledgement, which says nothing, or content, which the agent has had."""
    says_much = content.bulk > Bulk.BRIEF
    if varies.in_a_batch or varies.fresh >= _MANY or content.intent is Intent.EFFECT:
        return "acknowledged"
    if content.intent is Intent.EDIT:
        return "acknowledged" if not says_much else "change_reworked" if varies.reworked else "change_answered_alike"
    if says_much and mark.tone is not Tone.DONE:
        return _reading_case(content, varies)
    words = size(mark.terms)
    if varies.renumbered:
        return "acknowledged" if varies.counts_on or words > _SOME else "aside"
    if not words or (words <= _A_FEW and content.bulk is Bulk.BLANK):
        return "trifle"
    if varies.reworked and varies.fresh <= _A_FEW and words < MAX_TERMS and mark.tone is not Tone.DONE:
        return "change_reworked" if content.bulk is Bulk.BLANK else "respelled"
    return "acknowledged"


def note_case(agent: Agent, mark: Mark) -> str:
    after_a_note = bool(agent.trail) and agent.trail[-1].intent is Intent.NOTE
    little_new = 4 * len(missing(mark.terms, agent.terms)) < size(mark.terms)
    form = fills_a_form([*(each.terms for each in agent.trail[-2:]), mark.terms])
    return "note_again" if after_a_note and little_new and not form else "aside"


def ran_dry(agent: Agent, mark: Mark) -> bool:
    """Whether this form of call used to bring other answers. The less this one says, the fewer show it."""
    answers = {each.outcome for each in agent.trail if each.template == mark.template and each.gist != mark.gist}
    return mark.tone is not Tone.DONE and len(answers) >= {Tone.EMPTY: 1, Tone.PLAIN: 3}.get(mark.tone, 2)


def _variation(scene: Scene, content: ToolContent, mark: Mark) -> _Variation:
    agent, long = scene.agent, content.bulk is Bulk.LONG
    earlier = [
        each
        for each in agent.trail[-DETAILED:]
        if each.tool == mark.tool and each.subject and (long or each.gist == mark.gist or each.outcome == mark.outcome)
    ]
    if not earlier:
        return _Variation(0, len(missing(mark.terms, agent.terms)))
    last = earlier[-1]
    added, dropped = b"".join(missing(mark.terms, last.terms)), b"".join(missing(last.terms, mark.terms))
    fresh = b"".join(missing(added, agent.terms))
    # An item takes the place of another; words that are only added respell the call.
    a_form = bool(dropped) and fills_a_form([*(each.terms for each in earlier[-2:]), mark.terms])
    supplied = scene.state.given + scene.state.offered
    if a_form:
        listed = 2 * len(missing(fresh or added, supplied)) < size(fresh or added)
    else:
        listed = bool(added and dropped) and not long and not missing(added + dropped, supplied)
    renumbered = last.template == mark.template
    return _Variation(
        forerunners=len(earlier),
        fresh=size(fresh),
        a_form=a_form,
        differing=size(added),
        identical=last.outcome == mark.outcome,
        alike=overlap(mark.terms, last.terms) >= ALIKE,
        renumbered=renumbered,
        stride=mark.ordinal - last.ordinal,
        counts_on=renumbered and _counts_on(earlier, mark),
        listed=listed,
    )


def _counts_on(earlier: list[Mark], mark: Mark) -> bool:
    stride = mark.ordinal - earlier[-1].ordinal
    if len(earlier) < 2 or earlier[-2].template != mark.template:
        return stride > 0 or stride == -1
    return stride in (1, -1) or 0 < stride == earlier[-1].ordinal - earlier[-2].ordinal
