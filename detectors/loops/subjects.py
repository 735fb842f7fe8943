"""How a new call differs from those before it, and whether somebody supplied its subject."""

from tripcoil.detectors.content import Tone, ToolContent
from tripcoil.detectors.content.words import sketch
from tripcoil.detectors.kinds import NEGATIVE, READ
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.news import A_STATEMENT
from tripcoil.detectors.loops.sketches import ALIKE, fills_a_form, members, missing, overlap, size
from tripcoil.detectors.loops.state import DETAILED, Mark

LISTED, UNTOLD, MENTIONED, GUESSED = 1.0, 0.75, 0.5, -0.5  # how surely a subject was supplied
A_NAME = 6  # words, as in a path
_A_ROW = 64  # bytes of a sketch between two items of a list


def nearest(content: ToolContent, marks: list[Mark]) -> tuple[Mark | None, float]:
    """The latest of the calls that are most like this one, and their overlap."""
    best, most, terms = None, -1.0, members(content.terms)
    for each in marks:
        same_tool = each.content if each.subject and each.tool == content.tool else None
        if same_tool and (shared := overlap(content.terms, same_tool.terms, terms)) >= most - 0.1:
            best, most = each, max(shared, most)
    return best, max(most, 0.0)


def supplied(scene: Scene, content: ToolContent, like: Mark | None) -> float:
    """An item of a batch takes the place of another, which stood near it in a prompt or a result."""
    state, fresh = scene.state, scene.fresh_terms
    offered = state.given + state.offered
    if like is None or like.content is None:
        return MENTIONED if fresh and not missing(fresh, offered) else 0.0
    added, dropped = missing(content.terms, like.content.terms), missing(like.content.terms, content.terms)
    renumbered = like.template == content.template
    if not added or is_another_window(content, like):  # a text supplies its own line numbers
        return 0.0
    one_name = bool(dropped) and size(added) <= A_NAME >= size(dropped)
    blank = fresh or added
    if 2 * size(unlisted := missing(blank, offered)) < size(blank):
        if not dropped:  # words that are only added respell the call, unless the last answer asked for them
            return LISTED if fresh and not missing(fresh, like.content.words) else 0.0
        # Rewordings borrow from the prompt too, but they drop words of their own, and get one full answer again.
        borrowed = content.wordy and scene.news.size > A_STATEMENT and content.tone not in NEGATIVE
        borrowed = borrowed and (scene.overlap < ALIKE or 2 * size(missing(dropped, offered)) >= size(dropped))
        near = not borrowed and _stand_near(offered, missing(blank, unlisted), dropped)
        in_a_list = near or is_a_series(scene, like, MENTIONED)
        return LISTED if one_name and in_a_list else MENTIONED
    if not one_name:
        return 0.0
    if like.supplied >= UNTOLD and state.offers_more:  # past the part of the list that is remembered
        return like.supplied
    if renumbered and (like.supplied == GUESSED or not missing(dropped, offered)):
        return GUESSED if state.prompts else UNTOLD
    numbers = [sketch([b"%d" % each.ordinal], 1) for each in (content, like.content)]
    refused = bool(content.words) and content.tone in NEGATIVE
    if renumbered and not refused and not missing(numbers[0], offered) and _stand_near(offered, *numbers):
        return LISTED
    # Different names may well all be absent, as in an audit.
    absent = content.tone is Tone.EMPTY and not content.wordy and fresh == added and not (renumbered or content.paging)
    reworded = content.wordy and content.intent is READ and not (renumbered or is_a_series(scene, like))
    return 0.0 if reworded or (state.prompts and not absent) else UNTOLD


def is_another_window(content: ToolContent, like: Mark | None) -> bool:
    """Whether it shows another stretch of one text, rather than one form filled in for another item."""
    earlier = like.content if like and like.template == content.template and content.pieces else None
    if earlier is None:
        return False
    return overlap(earlier.pieces, content.pieces) < ALIKE and overlap(earlier.words, content.words) < ALIKE


def is_a_series(scene: Scene, like: Mark, supplied: float = GUESSED) -> bool:
    """Whether this call and the two like it are one form, with another thing in its blank each time."""
    calls = [each for each in scene.agent.trail[-DETAILED:] if each.tool == like.tool and each.supplied >= supplied]
    terms = [each.content.terms for each in calls[-2:] if each.content]
    return len(terms) == 2 and calls[-1] is like and fills_a_form([*terms, scene.content.terms])


def _stand_near(offered: bytes, one: bytes, other: bytes) -> bool:
    for at in range(0, len(one), 2):
        place = offered.rfind(one[at : at + 2]) // 2 * 2
        if len(missing(other, offered[max(place - _A_ROW, 0) : place + _A_ROW])) < len(other):
            return True
    return False
