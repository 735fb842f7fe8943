"""Whether a result holds something that the agent has not seen, and how much."""

from zlib import crc32

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.content.results import PIECES
from tripcoil.detectors.kinds import BLANK, EMPTY, FAILURE, LONG, NEGATIVE, NOTE, WRITES
from tripcoil.detectors.loops.batches import ran_dry
from tripcoil.detectors.loops.sketches import ALIKE, missing, overlap, size
from tripcoil.detectors.loops.state import Agent, Mark
from tripcoil.detectors.loops.subjects import note_case

_MUCH_NEWS, _NEW_LINES = 0.4, 0.6  # shares of a long result


def news_case(agent: Agent, content: ToolContent, mark: Mark, known_call: bool) -> str | None:
    if content.blamed and _blames_another_part(agent, content):
        return "new_failure"
    share = _news_in(agent, content, mark, known_call)
    if not share:
        return None
    if mark.tone is FAILURE:
        last = agent.trail[-1] if agent.trail else None
        alike = last and last.tone is FAILURE and last.batch != mark.batch and overlap(last.terms, mark.terms) >= ALIKE
        return "new_failure_of_like_call" if alike else "new_failure"
    if mark.tone is EMPTY:
        return "new_emptiness"
    if content.intent is NOTE:
        return note_case(agent, mark)
    if content.intent in WRITES:
        return "new_change"
    if content.bulk is BLANK:
        return None
    return "news" if share >= _MUCH_NEWS else "little_news"


def _blames_another_part(agent: Agent, content: ToolContent) -> bool:
    """The last complaint was met, and this one is about something that was in that call too."""
    if not agent.trail or (last := agent.trail[-1]).gist != content.gist or agent.has_seen(crc32(content.blamed)):
        return False
    return not agent.has_seen(content.outcome) and not missing(content.blamed, last.terms)


def _news_in(agent: Agent, content: ToolContent, mark: Mark, known_call: bool) -> float:
    """Roughly the share of the result that the agent has not seen."""
    if agent.has_seen(content.fact) or (content.outcome != content.fact and agent.has_seen(content.outcome)):
        return 0
    if mark.tone in NEGATIVE and agent.has_seen(content.gist) and (mark.tone is FAILURE or ran_dry(agent, mark)):
        return 0  # only its numbers are new
    if content.bulk is not LONG or known_call or not content.prose:
        return 1
    new = size(missing(content.prose, agent.pieces))
    # Where the sketch is only a sample, one new piece may be a heading that was cut differently.
    if new > (size(content.prose) >= PIECES):
        return new / size(content.prose)
    another_trial = agent.has_seen(content.gist) and agent.has_seen(content.template)
    new_rows = content.lines and size(missing(content.lines, agent.pieces)) >= _NEW_LINES * size(content.lines)
    return float(another_trial or bool(new_rows) or mark.tone is FAILURE)
