"""The same write to the same target. Each fresh receipt looks like progress, and is a second effect."""

from tripcoil.detectors.content.arguments import MAX_TERMS
from tripcoil.detectors.kinds import EFFECT, FAILURE, FINISH, LONG, NO_HINT
from tripcoil.detectors.loops.cases import LEARNED, WAITED
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.recursion import TREE_PER_CHAIN
from tripcoil.detectors.loops.sketches import fills_a_form, missing, overlap, size
from tripcoil.detectors.loops.state import DETAILED, Mark

_CLOSER_THAN_READS = 0.25  # messages to one person are alike in meaning even when they differ
_A_NAME = 2  # words
_WRITES_FROM = 2  # the least risk that declares a write


class DuplicateEffect:
    rule = "duplicate_effect"

    def inspect(self, scene: Scene) -> Finding | None:
        mark = scene.mark
        if mark is None or mark.tone is FAILURE or not mark.terms or mark.intent is FINISH or mark.why is WAITED:
            return None
        known = mark.intent is EFFECT if scene.risk is None else scene.risk >= _WRITES_FROM
        if not known and not (mark.receipt and mark.intent is NO_HINT and scene.content.wordy):
            return None
        if not (mark.receipt or scene.content.wordy or scene.risk or scene.content.bulk is LONG):
            return None  # such as a key pressed several times
        earlier = _earlier_effects(scene, mark)
        copies = [each for each in earlier if each.subject == mark.subject]
        scores = [1.0] * len(copies)
        if known and len(copies) < len(earlier) and _may_be_rewordings(earlier, mark):
            similarities = (_similarity(scene, mark, each) for each in earlier)
            scores = [score for score in similarities if score >= scene.settings.similarity]
        if not scores:
            return None
        count = len(scores) + 1
        certain = known and len(copies) == len(scores) and len({each.receipt for each in [mark, *copies]}) == count
        allowed = scene.settings.same_effects + (not certain)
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
    found = []
    long_receipt = scene.content.bulk is LONG and size(mark.terms) > 1
    for each in reversed(scene.agent.trail[-DETAILED * 2 : -1]):
        if long_receipt and each.subject == mark.subject and each.tone is not FAILURE:
            found.append(each)
        elif each.target == mark.target and each.gist == mark.gist:
            if each.outcome != mark.outcome and each.receipt == mark.receipt:
                break  # a number moved that is no id, so the answer describes the work
            found.append(each)
        elif each.why.is_progress and not (each.why is LEARNED and _looks_at_the_effect(scene, each)):
            break
    return found


def _may_be_rewordings(earlier: list[Mark], mark: Mark) -> bool:
    return len(earlier) > 1 and not fills_a_form([earlier[1].terms, earlier[0].terms, mark.terms])


def _looks_at_the_effect(scene: Scene, look: Mark) -> bool:
    """A read that is made after every write shows that write, and is no reason for another."""
    again = sum(each.subject == look.subject for each in scene.agent.trail) > 1
    return again and bool(scene.content.receipt) and scene.content.intent is EFFECT


def _similarity(scene: Scene, one: Mark, other: Mark) -> float:
    """0 for one form filled in with something else, such as the same notice about another order."""
    if one.subject == other.subject:
        return 1.0
    added, dropped = missing(one.terms, other.terms), missing(other.terms, one.terms)
    supplied = 2 * size(missing(added, scene.state.offered)) < size(added)
    # Of a long text only a sample of the words is kept, and the name may not be among them.
    swapped = size(added) <= _A_NAME >= size(dropped) and ((added and dropped) or size(one.terms) == MAX_TERMS)
    if not other.terms or supplied or swapped or one.ordinal != other.ordinal:
        return 0.0
    shared = overlap(one.terms, other.terms)
    return (
        shared
        if shared >= scene.settings.similarity
        else max(shared, scene.likeness(one.text, other.text) - _CLOSER_THAN_READS)
    )
