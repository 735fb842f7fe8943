"""The same write to the same target. Each fresh receipt looks like progress, and is a second effect."""

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.content.arguments import MAX_TERMS
from tripcoil.detectors.kinds import EFFECT, FAILURE, FINISH, LONG, NO_HINT
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.recursion import TREE_PER_CHAIN
from tripcoil.detectors.loops.sketches import fills_a_form, missing, size
from tripcoil.detectors.loops.state import DETAILED, LEARNED, WAITED, Mark

_CLOSER_THAN_READS = 0.25  # messages to one person are alike in meaning even when they differ
_A_NAME, _A_MESSAGE = 2, 6  # words
_WRITES_FROM = 2  # the least risk that declares a write


class DuplicateEffect:
    rule = "duplicate_effect"

    def inspect(self, scene: Scene) -> Finding | None:
        mark, content = scene.mark, scene.content
        if mark is None or not scene.features or mark.tone is FAILURE or mark.intent is FINISH or mark.why is WAITED:
            return None
        known = mark.intent is EFFECT if scene.risk is None else scene.risk >= _WRITES_FROM
        receipt = bool(content.ids) and (known or scene.news.fresh_id)
        a_message = mark.intent is NO_HINT and content.wordy and size(content.terms) > _A_MESSAGE
        if not content.terms or not (known or (receipt and a_message)):
            return None
        if not (receipt or content.wordy or scene.risk or content.bulk is LONG):
            return None  # such as a key pressed several times
        earlier = _earlier_effects(scene, mark)
        copies = sum(each.subject == mark.subject for each in earlier)
        scores = [1.0] * copies
        others = [each.content for each in earlier if each.content and each.subject != mark.subject]
        if known and len(others) > 1 and not fills_a_form([others[1].terms, others[0].terms, content.terms]):
            similarities = (_similarity(scene, content, each) for each in others)
            scores += [score for score in similarities if score >= scene.settings.similarity]
        if not scores:
            return None
        count = len(scores) + 1
        allowed = scene.settings.same_effects + (not (known and receipt and copies == len(scores)))
        if scene.delegation and earlier[-1].batch == mark.batch:  # several agents may be given one brief on purpose
            allowed = scene.settings.same_briefs * TREE_PER_CHAIN
        return Finding(
            count / allowed,
            f"{scene.call} took effect {count} times on one target",
            f"This action has already succeeded, and you have now done it {count} times. Do not do it again.",
            {"attempts": count, "similarity": round(min(scores), 2), "result": scene.result},
        )


def _earlier_effects(scene: Scene, mark: Mark) -> list[Mark]:
    """Those on the same target and answered alike, since the agent last did any other work."""
    found, trail = [], scene.agent.trail
    for each in reversed(trail[-DETAILED * 2 : -1]):
        if each.target == mark.target and each.answer == mark.answer:
            if not scene.content.ids and each.outcome != mark.outcome and mark.why is LEARNED:
                break  # a number moved that is no id, so the answer describes the work
            found.append(each)
        # A read that is made after every write shows that write, and is no reason for another.
        elif each.why.is_progress and (mark.intent is not EFFECT or _times_made(trail, each) < 2):
            break
    return found


def _times_made(trail: list[Mark], call: Mark) -> int:
    return sum(each.subject == call.subject for each in trail)


def _similarity(scene: Scene, one: ToolContent, other: ToolContent) -> float:
    """0 for one form filled in with something else, such as the same notice about another order."""
    added, dropped = missing(one.terms, other.terms), missing(other.terms, one.terms)
    supplied = 2 * size(missing(added, scene.state.offered)) < size(added)
    # Of a long text only a sample of the words is kept, and the name may not be among them.
    swapped = size(added) <= _A_NAME >= size(dropped) and ((added and dropped) or size(one.terms) == MAX_TERMS)
    if supplied or swapped or one.ordinal != other.ordinal:
        return 0.0
    return scene.similarity(one, other, _CLOSER_THAN_READS)
