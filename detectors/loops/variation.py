"""How a new call differs from the latest ones that were answered alike."""

from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

from tripcoil.detectors.content import Bulk, Tone, ToolContent
from tripcoil.detectors.content.words import ALIKE, fills_a_form, missing, overlap, pack, size
from tripcoil.detectors.loops.cases import Why
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.state import DETAILED, NEGATIVE, Agent, Mark

_A_LIST = 5  # listed items in a row, after which the list is taken to go on past the part that is remembered
_A_WORD_OR_TWO = 3  # that different questions may well share as their answer
_A_LONG_NAME = 8
_A_NAME = 4  # words, as in a path
_ACCEPTED = (Why.NEW_SUBJECT, Why.CHANGED)
_BOUGHT = 2  # more of one answer, by each time that it gave way to a good one


class Variation(NamedTuple):
    forerunners: int
    fresh: int  # words that the agent has not used before
    a_form: bool = True  # the calls are one form, filled in differently
    differing: int = 0  # words
    identical: bool = False  # the answer is exactly the last one
    alike: bool = False
    renumbered: bool = False  # only its numbers differ
    stride: int = 0  # by how much
    counts_on: bool = False  # and they move evenly
    another_item: bool = False  # one name or number took the place of another
    one_blank: bool = False  # and the rest of the command is as it was
    listed: bool = False  # a person or a result supplied it, or may have

    @property
    def in_a_batch(self) -> bool:
        return self.a_form and self.forerunners > 1 and self.fresh > 0 and (self.counts_on or not self.renumbered)

    @property
    def reworked(self) -> bool:
        return self.alike and not self.a_form and not self.renumbered


def variation(scene: Scene, content: ToolContent, mark: Mark) -> Variation:
    agent, long = scene.agent, content.bulk is Bulk.LONG
    own = [each for each in agent.trail[-DETAILED:] if each.tool == mark.tool and each.subject]
    earlier = own if long else [each for each in own if each.gist == mark.gist or each.outcome == mark.outcome]
    one_blank = bool(own) and _differs_in_one_place(own[-1], mark)
    if not earlier:
        return Variation(
            0,
            len(missing(mark.terms, agent.terms)),
            another_item=bool(own) and (content.terse or one_blank or own[-1].template == mark.template),
            one_blank=one_blank,
        )
    last = earlier[-1]
    added, dropped = b"".join(missing(mark.terms, last.terms)), b"".join(missing(last.terms, mark.terms))
    fresh = b"".join(missing(added, agent.terms))
    alike, identical = overlap(mark.terms, last.terms) >= ALIKE, last.outcome == mark.outcome
    renumbered = last.template == mark.template
    # An item takes the place of another; words that are only added respell the call.
    a_form = bool(dropped) and fills_a_form([*(each.terms for each in earlier[-2:]), mark.terms])
    one_name = size(max(added, dropped, key=len)) <= _A_NAME
    one_blank = _differs_in_one_place(last, mark)
    another_item = (
        renumbered or one_blank or bool(added and dropped and (content.terse or (alike and (a_form or one_name))))
    )
    supplied = scene.state.given + scene.state.offered
    if a_form:
        listed = 2 * len(missing(fresh or added, supplied)) < size(fresh or added)
    else:
        listed = (
            bool(added and dropped)
            and (content.terse or one_blank or not long)
            and not missing(added + dropped, supplied)
        )
    if renumbered and not listed:
        listed = pack([crc32(b"%d" % last.ordinal), crc32(b"%d" % mark.ordinal)]) in scene.state.offered
    if mark.tone is Tone.EMPTY and size(fresh) > 1 and dropped:  # another question, however it is put
        listed = listed or not missing(fresh, supplied)
    if size(content.offers) > _A_WORD_OR_TWO and mark.tone is Tone.PLAIN and not alike:
        # Wordings that share no word are no form, though they pass for one that is all blank.
        a_form = a_form and not content.wordy and len(added) == len(dropped)
    if another_item and not listed and not content.paging:
        # With no prompt on record, as in a Guard, any item may have been asked for.
        unheard = not scene.state.prompts and (mark.tone is not Tone.FAILURE or not content.offers)
        listed = (
            unheard and (content.bulk <= Bulk.BRIEF or not identical or content.terse or one_blank)
        ) or _goes_down_a_list(scene, mark)
    return Variation(
        forerunners=len(earlier),
        fresh=size(fresh),
        a_form=a_form,
        differing=size(added),
        identical=identical,
        alike=alike,
        renumbered=renumbered,
        stride=mark.ordinal - last.ordinal,
        counts_on=renumbered and _counts_on(earlier, mark),
        another_item=another_item,
        one_blank=one_blank,
        listed=listed,
    )


def _differs_in_one_place(last: Mark, mark: Mark) -> bool:
    """Between its spaces, that is. A path or an id is many words, where a rewording moves words about."""
    added, dropped = missing(mark.terms, last.terms), missing(last.terms, mark.terms)
    shared = size(mark.terms) - len(added)
    return 0 < mark.spaces == last.spaces <= shared and 0 < max(len(added), len(dropped)) <= _A_LONG_NAME


def is_ordinary(agent: Agent, content: ToolContent, mark: Mark, varies: Variation) -> bool:
    """Whether this answer comes and goes among the items of a batch, and has not yet outstayed its record."""
    own = [each for each in agent.trail if each.tool == mark.tool]
    if not content.terse:  # one tool, such as a shell, may run many forms of call
        form = attrgetter("spaces" if varies.one_blank else "template")
        own = [each for each in own if form(each) == form(mark)]
    gave_way = sum(
        _answered_alike(one, mark) and not _answered_alike(other, mark) and other.tone not in NEGATIVE
        for one, other in pairwise(own)
    )
    in_a_row = next((at for at, each in enumerate(reversed(own)) if not _answered_alike(each, mark)), len(own))
    return gave_way > 0 and in_a_row <= _BOUGHT * gave_way


def ran_dry(agent: Agent, mark: Mark) -> bool:
    """Whether this form of call used to bring other answers. The less this one says, the fewer show it."""
    answers = {each.outcome for each in agent.trail if each.template == mark.template and each.gist != mark.gist}
    return mark.tone is not Tone.DONE and len(answers) >= {Tone.EMPTY: 1, Tone.PLAIN: 3}.get(mark.tone, 2)


def _answered_alike(one: Mark, other: Mark) -> bool:
    return one.gist == other.gist and one.tone is other.tone


def _goes_down_a_list(scene: Scene, mark: Mark) -> bool:
    if not scene.state.offers_more:
        return False
    own = (each for each in scene.agent.trail if each.tool == mark.tool and each.tone is mark.tone)
    alike = [each for each in own if each.gist == mark.gist or each.why is Why.NEW_SUBJECT]
    return sum(each.why in _ACCEPTED and not each.waste for each in alike[-2 * _A_LIST :]) >= _A_LIST


def _counts_on(earlier: list[Mark], mark: Mark) -> bool:
    stride = mark.ordinal - earlier[-1].ordinal
    if len(earlier) < 2 or earlier[-2].template != mark.template:
        return stride > 0 or stride == -1
    return stride in (1, -1) or 0 < stride == earlier[-1].ordinal - earlier[-2].ordinal
