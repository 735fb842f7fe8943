"""Weighs a tool call once, for every detector: was there a reason to expect something new from it?"""

from struct import Struct
from zlib import crc32

from tripcoil.detectors.content import Bulk, ErrorClass, Intent, Tone, ToolContent
from tripcoil.detectors.content.words import members, missing, overlap
from tripcoil.detectors.loops.state import DETAILED, MEMORY, TRAIL, Agent, LoopState, Mark, Why, remember
from tripcoil.detectors.step import Step

TRANSIENT = frozenset({ErrorClass.RATE_LIMIT, ErrorClass.TIMEOUT, ErrorClass.UNAVAILABLE})
NEGATIVE = (Tone.FAILURE, Tone.EMPTY)
A_WAIT = 0.9  # seconds
A_LONG_GAP = 20.0  # seconds; a shorter one may be a model call that was not reported
_CLOCK_SLACK = 90.0  # seconds by which a stated time may stray from the spans' and still be the wall clock
_NEW_PROSE, _NEW_LINES = 0.15, 0.6  # shares of a long result that make it news
_KEPT_AFTER_NEWS, _KEPT_AFTER_NEW_FAILURE = 0.4, 0.8  # shares of the drift

_pack = Struct("<I").pack
_pack_all = Struct("<5I").pack
Verdict = tuple[Why, float]


def weigh(state: LoopState, agent: Agent, step: Step, content: ToolContent, exempt: bool) -> Mark:
    """Judges the call against what the agent has seen, and adds it to the agent's trail."""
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
        stamp=content.stamp,
        receipt=content.receipt,
    )
    mark.why, mark.waste = _judge(state, agent, step, content, mark)
    late = step.end < agent.latest  # so what lay between it and its like is not known
    if (late or exempt) and not mark.why.is_progress:
        mark.why, mark.waste, mark.attempts = Why.UNKNOWN if exempt else Why.ASIDE, 0, 1
    mark.slept = seconds_waited(step, content) >= A_WAIT or 0 < agent.latest <= step.start - A_LONG_GAP
    _record(state, agent, content, mark)
    return mark


def _judge(state: LoopState, agent: Agent, step: Step, content: ToolContent, mark: Mark) -> Verdict:
    if content.bulk is Bulk.UNKNOWN:
        return (Why.ASIDE if content.intent is Intent.WAIT else Why.UNKNOWN), 0
    if _only_sleeps(step, content):
        return Why.ASIDE, 0
    known_call = bool(content.call) and _pack(content.subject) in agent.seen
    if known_call:
        for at in range(len(agent.trail) - 1, -1, -1):
            if agent.trail[at].subject == content.subject:
                return _judge_again(agent, step, content, mark, at)
    if _is_news(agent, content, known_call=known_call):
        return _news(content), 0
    if known_call:  # longer ago than the trail goes back
        return (Why.RECHECK, 0) if any(each.why.is_progress for each in agent.trail) else (Why.REPEATED, 1)
    return _judge_old_answer(state, agent, step, content, mark)


def _judge_again(agent: Agent, step: Step, content: ToolContent, mark: Mark, at: int) -> Verdict:
    """The same call as the mark at `at`."""
    prior, between = agent.trail[at], agent.trail[at + 1 :]
    changed = any(each.why is Why.CHANGED for each in between)
    if prior.outcome != mark.outcome:
        jitter = mark.tone is Tone.FAILURE and prior.gist == mark.gist and not changed
        if not jitter:
            if _pack(content.outcome) not in agent.seen:
                return Why.LEARNED, 0
            return (Why.RECHECK, 0) if any(each.why.is_progress for each in between) else (Why.REPEATED, 0.8)
    elif mark.stamp != prior.stamp and mark.tone is not Tone.FAILURE:
        if abs(mark.stamp - prior.stamp - (mark.end - prior.end)) > _CLOCK_SLACK:
            return Why.LEARNED, 0
    mark.attempts, mark.lasted = prior.attempts + 1, prior.lasted + mark.end - prior.end
    if _waited(agent, step, content) or any(each.slept for each in between):
        return Why.WAITED, 0
    if changed:
        return Why.RECHECK, 0
    if any(each.why.is_progress for each in between):
        return Why.RECHECK, 0.5 if mark.tone in NEGATIVE or content.bulk is not Bulk.LONG else 0.3
    if mark.tone is Tone.PENDING:
        return Why.REPEATED, 0.3
    return Why.REPEATED, 0.4 if content.bulk is Bulk.LONG and mark.attempts == 2 and mark.tone is Tone.PLAIN else 1


def _is_news(agent: Agent, content: ToolContent, known_call: bool) -> bool:
    seen = agent.seen
    if _pack(content.outcome) in seen or _pack(content.fact) in seen:
        return False
    if content.bulk is not Bulk.LONG:
        return content.tone not in NEGATIVE or _pack(content.gist) not in seen
    if known_call or not content.prose:
        return True
    if 2 * len(missing(content.prose, agent.pieces)) >= _NEW_PROSE * len(content.prose):
        return True
    if content.tone is Tone.FAILURE:
        return _pack(content.gist) not in seen
    experiment = _pack(content.template) in seen and _pack(content.gist) in seen
    return experiment or 2 * len(missing(content.lines, agent.pieces)) >= _NEW_LINES * len(content.lines)


def _news(content: ToolContent) -> Why:
    if content.tone is not Tone.PLAIN:
        return Why.LEARNED
    if content.intent is Intent.NOTE:
        return Why.ASIDE
    writes = content.intent in (Intent.EDIT, Intent.EFFECT) or content.bulk is Bulk.BLANK
    return Why.CHANGED if writes else Why.LEARNED


def _judge_old_answer(state: LoopState, agent: Agent, step: Step, content: ToolContent, mark: Mark) -> Verdict:
    """A call not made before, with an answer that was."""
    negative = mark.tone in NEGATIVE
    if not content.call and mark.tone is not Tone.FAILURE:
        return Why.UNKNOWN, 0
    if content.intent is Intent.NOTE and not negative:
        return Why.ASIDE, 0
    earlier = [each for each in agent.trail[-DETAILED:] if each.tool == mark.tool]
    last = earlier[-1] if earlier else None
    differing = b"".join(missing(mark.terms, last.terms)) if last else mark.terms
    fresh = b"".join(missing(differing, agent.terms))
    supplied = bool(differing) and 4 * len(missing(differing, state.given + state.offered)) < len(differing)
    counting = last is not None and last.template == mark.template and bool(content.call)

    if not negative and content.bulk <= Bulk.BRIEF:
        if counting and not supplied and _ran_dry(agent, mark):
            return Why.WALL, 1
        if content.intent is Intent.READ:
            return (Why.NEW_SUBJECT, 0) if supplied else (Why.RETOLD, 0.15 if fresh else 0.5)
        return (Why.CHANGED, 0) if len(mark.terms) > 4 or supplied or counting else (Why.ASIDE, 0)
    if (
        supplied
        and (fresh or _fills_a_slot(mark, earlier))
        and (content.bulk is not Bulk.LONG or _fills_a_slot(mark, earlier))
    ):
        return Why.NEW_SUBJECT, 0
    if last is not None and last.batch == mark.batch:
        return Why.ASIDE, 0  # asked for before the first answer was seen
    if negative:
        if _waited(agent, step, content):
            return Why.WALL, 0.45
        another_question = mark.tone is Tone.EMPTY and fresh and not counting and _fills_a_slot(mark, earlier)
        return Why.WALL, 0.2 if another_question else 1
    if content.intent in (Intent.EDIT, Intent.EFFECT):
        return Why.CHANGED, 0
    alike = last is not None and overlap(mark.terms, last.terms) >= 0.5
    return Why.RETOLD, 0.8 if alike else 0.5


def _fills_a_slot(mark: Mark, earlier: list[Mark]) -> bool:
    """Whether three calls are one form filled in with different things, as in a batch. A rewording is not."""
    if len(earlier) < 2:
        return True
    this, last, before = members(mark.terms), members(earlier[-1].terms), members(earlier[-2].terms)
    return this & last == last & before == this & before


def _ran_dry(agent: Agent, mark: Mark) -> bool:
    """Whether this form of call used to bring news."""
    return len({each.outcome for each in agent.trail if each.template == mark.template and each.why is Why.LEARNED}) > 2


def _only_sleeps(step: Step, content: ToolContent) -> bool:
    sleeps = content.intent is Intent.WAIT or (content.sleep > 0 and len(content.terms) <= 4)
    return (
        sleeps and seconds_waited(step, content) >= A_WAIT and content.bulk <= Bulk.BRIEF and content.tone is Tone.PLAIN
    )


def seconds_waited(step: Step, content: ToolContent) -> float:
    """How long the call itself waited on purpose. A timeout is no wait."""
    took = step.end - step.start
    if content.intent is Intent.WAIT:
        return max(took, content.sleep) if took else max(A_WAIT, content.sleep)
    return took if content.tone is Tone.PENDING and took >= A_LONG_GAP / 4 else content.sleep


def _waited(agent: Agent, step: Step, content: ToolContent) -> bool:
    gap = step.start - agent.latest if agent.latest else 0.0
    rested = bool(agent.trail) and agent.trail[-1].slept and agent.trail[-1].why is Why.ASIDE
    if rested or seconds_waited(step, content) >= A_WAIT or gap >= A_LONG_GAP:
        return True
    passing = content.tone is Tone.PENDING or content.error_class in TRANSIENT
    return passing and gap >= A_WAIT


def _record(state: LoopState, agent: Agent, content: ToolContent, mark: Mark) -> None:
    if mark.why in (Why.LEARNED, Why.CHANGED, Why.UNKNOWN):
        agent.drift *= _KEPT_AFTER_NEW_FAILURE if mark.tone in NEGATIVE else _KEPT_AFTER_NEWS
    elif mark.why is Why.NEW_SUBJECT:
        agent.drift *= _KEPT_AFTER_NEW_FAILURE
    agent.drift += mark.waste
    if mark.why.is_progress:
        agent.progressed = mark.end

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
        state.offered = remember(state.offered, content.offers, MEMORY)
        if content.lines:
            agent.pieces = remember(agent.pieces, content.lines + content.prose, MEMORY)
    if state.share < 1:
        agent.forget(state.share)
