"""Weighs a tool call once, for every detector: was there a reason to expect something new from it?"""

from operator import attrgetter
from struct import Struct
from zlib import crc32

from tripcoil.detectors.content import Bulk, Intent, Tone, ToolContent
from tripcoil.detectors.content.words import missing, overlap
from tripcoil.detectors.loops import waiting
from tripcoil.detectors.loops.cases import CASES, Why
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.state import DETAILED, MEMORY, NEGATIVE, TRAIL, Agent, Mark, remember
from tripcoil.detectors.loops.subjects import A_NEW_POINT, ALIKE, note_case, old_answer_case, ran_dry

_CLOCK_SLACK = 5.0  # seconds by which a stated time may stray from the spans' and still be the wall clock
_MUCH_NEWS, _NEW_LINES = 0.4, 0.6  # shares of a long result
_SAMPLED_FROM = 24  # bytes; a shorter sketch holds every piece, so one new piece is no accident

_call_and_answer = attrgetter("subject", "outcome")
_pack = Struct("<I").pack
_pack_all = Struct("<5I").pack


def weigh(scene: Scene, content: ToolContent, exempt: bool) -> Mark:
    """Judges the call against what the agent has seen, and adds it to the agent's trail."""
    step, agent = scene.step, scene.agent
    mark = Mark(
        crc32(step.name.encode(errors="replace")),
        content.subject,
        content.template,
        content.target,
        content.outcome,
        content.gist,
        content.tone,
        content.intent,
        agent.batch,
        step.end,
        content.terms,
        content.arguments_excerpt,
        waiting.slept(agent, step, content),
        content.stamp,
        content.receipt,
        content.ordinal,
        content.order,
    )
    case = "unknown" if exempt else _case(scene, content, mark)
    if step.end < agent.latest and not CASES[case][0].is_progress:
        case, mark.attempts = "aside", 1  # it came late, so what lay between it and its like is not known
    mark.why, weight = CASES[case]
    weight = scene.settings.weights.get(case, weight)
    if weight > 0 and _in_one_batch(agent, mark):
        scene.batched, weight = True, 0
    mark.waste = max(weight, 0)
    agent.drift = drifted(agent.drift, weight)
    _record(scene, content, mark)
    scene.mark, scene.case = mark, case
    return mark


def drifted(drift: float, weight: float) -> float:
    return drift + weight if weight >= 0 else drift * (1 + weight)


def _in_one_batch(agent: Agent, mark: Mark) -> bool:
    """Copies of one call do not count as one attempt."""
    batch = [each.subject for each in agent.trail[-DETAILED:] if each.batch == mark.batch]
    return bool(batch) and (not mark.subject or mark.subject not in batch)


def _handed_back(scene: Scene, mark: Mark) -> bool:
    """Whether the work returned to an agent, which passes it on again with nothing done or said by anyone."""
    agent = scene.agent
    if not agent.trail or (prior := agent.trail[-1]).target != mark.target:
        return False
    idle = not any(each.progressed > prior.end for each in scene.state.agents.values())
    return idle and len(missing(mark.terms, agent.terms + scene.state.offered)) < A_NEW_POINT


def _finishes_again(agent: Agent, content: ToolContent, mark: Mark) -> bool:
    """A declaration that draws fresh objections, or that names another item, is no repeat."""
    objection = mark.tone in NEGATIVE or (mark.tone is not Tone.DONE and _pack(content.gist) not in agent.seen)
    again = bool(content.call) and mark.target == agent.finished and not objection
    agent.finished, agent.finishes = mark.target, agent.finishes * again + 1
    return again


def _case(scene: Scene, content: ToolContent, mark: Mark) -> str:
    agent = scene.agent
    if mark.intent is Intent.HANDOFF and len(scene.state.agents) > 1 and content.call and mark.tone not in NEGATIVE:
        return "handed_back" if _handed_back(scene, mark) else "handed_on"
    if content.bulk is Bulk.UNKNOWN:
        return "aside" if content.intent is Intent.WAIT else "unknown"
    if mark.intent is Intent.FINISH and _finishes_again(agent, content, mark):
        return "finished_again"
    if mark.slept and waiting.only_sleeps(scene.step, content):
        return "aside"
    known_call = bool(content.call) and _pack(content.subject) in agent.seen
    if known_call:
        for at in range(len(agent.trail) - 1, -1, -1):
            if agent.trail[at].subject == content.subject:
                return _same_call_case(scene, content, mark, at)
    if case := _news_case(agent, content, mark, known_call):
        return case
    if known_call:  # longer ago than the trail goes back
        return "check_after_change" if any(each.why.is_progress for each in agent.trail) else "same_answer"
    return old_answer_case(scene, content, mark)


def _same_call_case(scene: Scene, content: ToolContent, mark: Mark, at: int) -> str:
    """The same call as the mark at `at`."""
    agent = scene.agent
    prior, between = agent.trail[at], agent.trail[at + 1 :]
    changed = any(each.why is Why.CHANGED for each in between) or _helpers_progressed(scene, prior)
    waited = waiting.waited(agent, scene.step, content) or any(each.slept for each in between)
    waited = waited and (content.intent is not Intent.EDIT or content.error_class in waiting.TRANSIENT)
    if not _moved(prior, mark, changed):
        mark.attempts, mark.lasted = prior.attempts + 1, prior.lasted + mark.end - prior.end
    elif prior.tone is mark.tone is Tone.FAILURE and not between and not waited:
        return "fails_otherwise"
    elif prior.outcome == mark.outcome or (mark.subject, mark.outcome) not in map(_call_and_answer, agent.trail):
        return "new_failure" if mark.tone is Tone.FAILURE else "news"
    if waited:
        return "waited"
    refused = mark.tone in NEGATIVE
    tried = refused and any(each.attempts == 1 and _may_have_helped(each) for each in between)
    if changed or tried or any(each.why.is_progress for each in between):
        return _recheck_case(content, mark, between, changed)
    if _polls(mark) or (mark.tone is not Tone.FAILURE and any(map(_polls, between))):
        return "hasty_poll"
    if mark.attempts == 1:
        return "answer_recurs"
    if refused:
        return "same_refusal"
    return "reread" if content.bulk is Bulk.LONG and mark.attempts == 2 else "same_answer"


def _polls(mark: Mark) -> bool:
    return mark.tone is Tone.PENDING or (mark.intent is Intent.WAIT and mark.tone is not Tone.FAILURE)


def _may_have_helped(mark: Mark) -> bool:
    return mark.why in (Why.ASIDE, Why.RETOLD) and mark.intent is not Intent.NOTE and mark.tone not in NEGATIVE


def _helpers_progressed(scene: Scene, prior: Mark) -> bool:
    """The progress of an agent's helpers is its own. That of its siblings is not."""
    agent = scene.agent
    return any(other.progressed > prior.end and other.depth > agent.depth for other in scene.state.agents.values())


def _moved(prior: Mark, mark: Mark, changed: bool) -> bool:
    """Whether the answer differs in a way that describes the work."""
    if mark.tone is Tone.FAILURE:
        return prior.outcome != mark.outcome and (changed or prior.gist != mark.gist)
    if prior.outcome != mark.outcome:
        return prior.gist != mark.gist or prior.order == mark.order  # else it was only shuffled
    passed, stated = mark.end - prior.end, mark.stamp - prior.stamp
    return bool(stated) and all(abs(stated / clocks - passed) > _CLOCK_SLACK + passed / 10 for clocks in (1, 2, 3))


def _recheck_case(content: ToolContent, mark: Mark, between: list[Mark], changed: bool) -> str:
    if content.intent is Intent.EDIT:
        return "change_redone"
    edited = any(each.intent in (Intent.EDIT, Intent.EFFECT) and each.why is Why.CHANGED for each in between)
    retracing = len(between) > 1 and not between[-1].why.is_progress and (mark.attempts == 2 or not changed)
    if retracing and not edited and content.bulk is not Bulk.LONG:
        return "retraced"
    if changed:
        return "check_after_change"
    return "refusal_after_news" if mark.tone in NEGATIVE else "answer_after_news"


def _news_case(agent: Agent, content: ToolContent, mark: Mark, known_call: bool) -> str | None:
    share = _news_in(agent, content, mark, known_call)
    if not share:
        return None
    if mark.tone is Tone.FAILURE:
        last = agent.trail[-1] if agent.trail else None
        alike = (
            last and last.tone is Tone.FAILURE and last.batch != mark.batch and overlap(last.terms, mark.terms) >= ALIKE
        )
        return "new_failure_of_like_call" if alike else "new_failure"
    if mark.tone is Tone.EMPTY:
        return "new_emptiness"
    if content.intent is Intent.NOTE:
        return note_case(agent, mark)
    if content.intent in (Intent.EDIT, Intent.EFFECT):
        return "new_change"
    if content.bulk is Bulk.BLANK:
        return None
    return "news" if share >= _MUCH_NEWS else "little_news"


def _news_in(agent: Agent, content: ToolContent, mark: Mark, known_call: bool) -> float:
    """Roughly the share of the result that the agent has not seen."""
    seen = agent.seen
    if _pack(content.outcome) in seen or _pack(content.fact) in seen:
        return 0
    only_numbers = _pack(content.gist) in seen
    if only_numbers and (mark.tone is Tone.FAILURE or (mark.tone is Tone.EMPTY and ran_dry(agent, mark))):
        return 0
    if content.bulk is not Bulk.LONG or known_call or not content.prose:
        return 1
    new = len(missing(content.prose, agent.pieces))
    if new > (len(content.prose) >= _SAMPLED_FROM):
        return 2 * new / len(content.prose)
    another_trial = only_numbers and _pack(content.template) in seen
    new_rows = content.lines and 2 * len(missing(content.lines, agent.pieces)) >= _NEW_LINES * len(content.lines)
    return float(another_trial or bool(new_rows) or mark.tone is Tone.FAILURE)


def _record(scene: Scene, content: ToolContent, mark: Mark) -> None:
    state, agent = scene.state, scene.agent
    trail = agent.trail
    trail.append(mark)
    if len(trail) > DETAILED:
        older = trail[-DETAILED - 1]
        older.terms, older.text = b"", ""
        del trail[:-TRAIL]
    if mark.attempts == 1:
        fingerprints = _pack_all(content.subject, content.template, content.outcome, content.fact, content.gist)
        agent.seen = remember(agent.seen, fingerprints, MEMORY)
        agent.terms = remember(agent.terms, content.terms, MEMORY // 4)
        if content.bulk is Bulk.LONG:
            agent.pieces = remember(agent.pieces, content.lines + content.prose, MEMORY)
    if mark.why.is_progress and mark.intent is not Intent.HANDOFF:
        agent.progressed = mark.end
        if mark.why is Why.CHANGED and scene.delegation is None:
            state.changed = mark.end
        if mark.why is not Why.NEW_SUBJECT:  # a chain of cursors over nothing does not justify itself
            state.offered = remember(state.offered, content.offers, MEMORY)
    if state.share < 1:
        agent.forget(state.share)
