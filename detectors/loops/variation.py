"""How a new call differs from the latest ones that were answered alike."""

from msgspec import Struct

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.kinds import LONG
from tripcoil.detectors.loops.sketches import ALIKE, fills_a_form, missing, size
from tripcoil.detectors.loops.state import DETAILED, Agent, Mark

_A_NAME, _A_LONG_NAME = 4, 8  # words, as in a path


class Variation(Struct, gc=False):
    last: Mark | None = None  # the latest call that was answered alike
    forerunners: int = 0  # how many there are
    added: bytes = b""  # words, since that call
    dropped: bytes = b""
    fresh: bytes = b""  # those of the added that the agent has not used before
    a_form: bool = True  # the calls are one form, filled in differently
    identical: bool = False  # the answer is exactly the last one
    alike: bool = False
    renumbered: bool = False  # only its numbers differ
    stride: int = 0  # by how much
    counts_on: bool = False  # and they move evenly
    another_item: bool = False  # one name or number took the place of another
    one_blank: bool = False  # and the rest of the command is as it was

    @property
    def in_a_batch(self) -> bool:
        return self.a_form and self.forerunners > 1 and bool(self.fresh) and (self.counts_on or not self.renumbered)

    @property
    def reworked(self) -> bool:
        return self.alike and not self.a_form and not self.renumbered


def variation(agent: Agent, content: ToolContent, mark: Mark) -> Variation:
    own = [each for each in agent.trail[-DETAILED:] if each.tool == mark.tool and each.subject]
    long = content.bulk is LONG
    if earlier := [each for each in own if long or each.gist == mark.gist or each.outcome == mark.outcome]:
        return _since(earlier, agent, content, mark)
    varies = Variation(fresh=missing(mark.terms, agent.terms))
    if own:
        last = own[-1]
        varies.one_blank = mark.spaces == last.spaces and _in_one_place(
            mark, missing(mark.terms, last.terms), missing(last.terms, mark.terms)
        )
        varies.another_item = content.terse or varies.one_blank or last.template == mark.template
    return varies


def _since(earlier: list[Mark], agent: Agent, content: ToolContent, mark: Mark) -> Variation:
    last = earlier[-1]
    added, dropped = missing(mark.terms, last.terms), missing(last.terms, mark.terms)
    varies = Variation(last, len(earlier), added, dropped, added and missing(added, agent.terms))
    varies.identical = last.outcome == mark.outcome
    varies.alike = 2 * (len(mark.terms) - len(added)) >= ALIKE * (len(mark.terms) + len(last.terms)) > 0
    varies.renumbered, varies.stride = last.template == mark.template, mark.ordinal - last.ordinal
    varies.counts_on = varies.renumbered and _counts_on(earlier, mark)
    varies.one_blank = mark.spaces == last.spaces and _in_one_place(mark, added, dropped)
    # An item takes the place of another; words that are only added respell the call.
    varies.a_form = bool(dropped) and (len(earlier) < 2 or fills_a_form([earlier[-2].terms, last.terms, mark.terms]))
    one_name = size(added) <= _A_NAME >= size(dropped)
    replaced = bool(added and dropped) and (content.terse or (varies.alike and (varies.a_form or one_name)))
    varies.another_item = varies.renumbered or varies.one_blank or replaced
    return varies


def _in_one_place(mark: Mark, added: bytes, dropped: bytes) -> bool:
    """Whether the rest of the words can fill all but one of the places between its spaces. A path is many words."""
    return 0 < mark.spaces <= size(mark.terms) - size(added) and 0 < max(size(added), size(dropped)) <= _A_LONG_NAME


def _counts_on(earlier: list[Mark], mark: Mark) -> bool:
    stride = mark.ordinal - earlier[-1].ordinal
    if len(earlier) < 2 or earlier[-2].template != mark.template:
        return stride > 0 or stride == -1
    return stride in (1, -1) or 0 < stride == earlier[-1].ordinal - earlier[-2].ordinal
