"""Measures what is new in a result. What a tool always says, and what it always changes, is learned and left out."""

from array import array

from msgspec import Struct

from tripcoil.detectors.content import ErrorClass, ToolContent
from tripcoil.detectors.kinds import FAILURE, LONG, NEGATIVE, PLAIN
from tripcoil.detectors.loops.figures import noisy_labels
from tripcoil.detectors.loops.sketches import common, members, missing, size
from tripcoil.detectors.loops.state import CHANGED, DETAILED, MEMORY, Agent, LoopState, Mark, remember

AN_ACKNOWLEDGEMENT = 3  # words of its own
A_CONFIRMATION, A_STATEMENT = 8, 12  # words
_WALLS = (ErrorClass.DENIED, ErrorClass.TIMEOUT, ErrorClass.UNAVAILABLE)  # each is one failure, however worded
_NOISY_LABELS = 16  # bytes
_RISE, _FALL = 0.125, 0.625  # so that the usual number of ids is nearly the least, and one odd result does not set it


class News(Struct, gc=False):
    known: bool = False  # its wording was seen before
    words: int = 0  # that were not
    pieces: float = 0  # the share of a long result's that were not
    size: int = 0  # its words and pieces, without a wrapper's and without echoes of the call
    echoes: float = 0  # words of the call that it repeats, for each of its own
    fresh_id: bool = False  # besides those of a wrapper
    only_id: bool = False  # that is all it says, as with a screenshot, so little can be told from it
    other_figures: bool = False  # than any answer like it had


def read_result(state: LoopState, agent: Agent, content: ToolContent, mark: Mark, flagged: bool) -> News:
    """Also remembers the result, and gives the mark the `answer` of any recent result that is much the same."""
    news, recent = News(agent.has_seen(content.gist) or agent.has_seen(content.wording)), agent.trail[-DETAILED:]
    agent.flags |= flagged
    if news.known:
        for each in reversed(recent):
            if each.content and (each.content.gist == content.gist or each.content.wording == content.wording):
                mark.answer = each.answer
                break
    else:
        _read_wording(state, agent, content, news)
        usual = agent.varied * size(agent.usual or b"")
        failed = mark.tone is FAILURE and (flagged or not agent.flags)
        little = news.words < A_STATEMENT and news.pieces < 0.5 if failed else not news.words and news.pieces < 0.1
        changed = failed and news.words > 0 and bool(recent) and _follows_a_change(content, recent[-1])
        if little and not changed and (twin := _near_copy(content, recent, failed, usual)):
            mark.answer, mark.doubtful = twin.answer, not (failed or _differs_only_by_echoes(content, twin))
        elif flagged and content.error_class in _WALLS and news.words < A_STATEMENT:
            walls = (each for each in recent if each.content and each.content.error_class is content.error_class)
            mark.answer = next(walls, mark).answer
    news.size = max(size(content.words) - agent.varied * size(agent.usual or b""), 0) + size(content.pieces)
    if content.ids or not news.known:
        _read_ids(agent, content, news)
    if content.echoed:
        news.echoes = size(common(content.echoed, content.terms)) / (1 + news.size)
    if content.labels and (noisy := noisy_labels([*recent, mark]) - members(agent.noisy)):
        agent.noisy = remember(agent.noisy, array("H", sorted(noisy)).tobytes(), _NOISY_LABELS)
    return news


def _follows_a_change(content: ToolContent, last: Mark) -> bool:
    """After an edit, or when the call adds to the last one, even one new word in a failure is news."""
    earlier = last.content.terms if last.content and last.tool == content.tool else content.terms
    return last.why is CHANGED or (len(earlier) < len(content.terms) and not missing(earlier, content.terms))


def _differs_only_by_echoes(content: ToolContent, twin: Mark) -> bool:
    """As one list of hits does, for queries that each share other words with it."""
    other = twin.content
    if other is None or content.pieces or content.echoed == other.echoed:
        return False
    return not (
        missing(content.words, other.words + other.echoed) or missing(other.words, content.words + content.echoed)
    )


def _read_wording(state: LoopState, agent: Agent, content: ToolContent, news: News) -> None:
    words = missing(content.words, agent.words + agent.terms + (state.offered if content.pieces else b""))
    agent.words, news.words = remember(agent.words, words, MEMORY), size(words)
    if content.pieces and (pieces := missing(content.pieces, agent.pieces)):
        agent.pieces, news.pieces = remember(agent.pieces, pieces, MEMORY), len(pieces) / len(content.pieces)
    if agent.usual is None:
        agent.usual = content.words
    elif agent.usual or not agent.varied:
        agent.usual = common(agent.usual, content.words + content.echoed)
        all_failed = content.tone is FAILURE and all(each.tone is FAILURE for each in agent.trail)
        agent.varied |= (news.words > 1 or news.pieces > 0) and not all_failed


def _read_ids(agent: Agent, content: ToolContent, news: News) -> None:
    """A wrapper's ids come with every wording. An agent whose results never differ otherwise has only ids to go by."""
    ids = missing(content.ids, agent.words)
    agent.words, count = remember(agent.words, ids, MEMORY), size(ids)
    if agent.usual_ids is None:
        agent.usual_ids = count
    elif not news.known:
        agent.usual_ids += _RISE if count > agent.usual_ids else max(count - agent.usual_ids, -_FALL)
    if not count:
        return
    uniform = not agent.varied and content.tone is PLAIN and content.bulk is not LONG
    if uniform and any(each.template != content.template for each in agent.trail):
        news.size, news.fresh_id = 0, True
    else:
        news.fresh_id = count > agent.usual_ids + 0.5 or size(content.words) <= AN_ACKNOWLEDGEMENT
    news.only_id = news.fresh_id and news.size <= AN_ACKNOWLEDGEMENT and content.tone not in NEGATIVE


def _near_copy(content: ToolContent, recent: list[Mark], failed: bool, usual: int) -> Mark | None:
    """An earlier result that differs in only a word or a line, such as a name that is made anew each time."""
    sketch = content.words if failed else content.words + content.pieces
    own = max(size(sketch) - usual, 0)
    slack = own // 10 + (failed and own > AN_ACKNOWLEDGEMENT)
    for each in reversed(recent) if slack else ():
        if each.content and each.tone is content.tone:
            other = each.content.words if failed else each.content.words + each.content.pieces
            if abs(size(other) - size(sketch)) <= slack and size(missing(sketch, other)) <= slack:
                return each
    return None
