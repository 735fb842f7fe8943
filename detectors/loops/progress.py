"""Weighs a tool call once, for every detector: was there a reason to expect something new from it?"""

from operator import attrgetter
from struct import Struct
from zlib import crc32

from msgspec.structs import replace

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.content.words import sketch
from tripcoil.detectors.deduplication import REBUILT
from tripcoil.detectors.guard_matching import REPORT
from tripcoil.detectors.kinds import (
    BLANK,
    DONE,
    FAILURE,
    FINISH,
    HANDOFF,
    LONG,
    NEGATIVE,
    PLAIN,
    UNRECORDED,
    WAIT,
    WRITES,
)
from tripcoil.detectors.loops import waiting
from tripcoil.detectors.loops.advances import has_advanced
from tripcoil.detectors.loops.cases import CASES, CHANGED, NEW_SUBJECT, REPEATED
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.news import news_case
from tripcoil.detectors.loops.requests import EARLIER_TURN
from tripcoil.detectors.loops.revisits import same_call_case
from tripcoil.detectors.loops.sketches import A_NEW_POINT, missing, overlap, size
from tripcoil.detectors.loops.state import DETAILED, MEMORY, TRAIL, Agent, Mark, remember
from tripcoil.detectors.loops.subjects import old_answer_case
from tripcoil.detectors.step import Step

_MOST_COPIES = 10  # of one failing call in a batch, that are one attempt
_MOST_COPIED = 2  # different failing calls; a reply that repeats more is itself going round
_SAME_WORK = 0.25  # the overlap of two summaries
_ID = sketch([b"id", b"ids"], 2)
_pack_all = Struct("<5I").pack


def weigh(scene: Scene, content: ToolContent, exempt: bool, requested: bool) -> Mark:
    """Judges the call against what the agent has seen, and adds it to the agent's trail."""
    step, agent = scene.step, scene.agent
    if content.request_id and _id_is_the_answer(scene, content):
        content = replace(content, outcome=content.request_id, fact=content.request_id)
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
        content.stamp or 0,  # stored in one byte, where 0.0 takes nine
        content.receipt,
        content.ordinal,
        content.order,
        content.intent in WRITES or content.bulk is BLANK or content.tone is DONE,
    )
    mark.spaces, mark.rebuilt = content.spaces, step.source == REBUILT
    if content.retry_after is None:  # a wait that runs out is the clock
        mark.figures = content.figures
    case = "unknown" if exempt else _case(scene, content, mark)
    if not CASES[case][0].is_progress:
        if _is_out_of_order(agent, mark, requested):
            case, mark.attempts = "aside", 1
        elif CASES[case][0] is REPEATED and mark.attempts > 1 and _is_a_failed_copy(agent, step, mark):
            case, mark.attempts = "aside", mark.attempts - 1
    mark.why, weight = CASES[case]
    weight = scene.settings.weights.get(case, weight)
    if weight > 0:
        scene.batched = _in_one_batch(agent, mark)
        mark.waste = weight = 0 if scene.batched else weight
    agent.drift = drifted(agent.drift, weight)
    _record(scene, content, mark)
    scene.mark, scene.case = mark, case
    return mark


def _id_is_the_answer(scene: Scene, content: ToolContent) -> bool:
    """A request or trace id is noise beside an answer, unless there is no other answer or the person asked for it."""
    if content.tone is not PLAIN:
        return False
    given = scene.state.given
    asked_for = not missing(content.id_label, given) and size(missing(_ID, given)) < size(_ID)
    return asked_for or size(content.offers) <= 1 + bool(content.stamp)  # a clock leaves its own label behind


def drifted(drift: float, weight: float) -> float:
    return drift + weight if weight >= 0 else drift * (1 + weight)


def _is_out_of_order(agent: Agent, mark: Mark, requested: bool) -> bool:
    """Whether progress that came between this call and the last has not arrived, or arrived out of its place.

    Their order is that of the model's requests, if those are known. Else it is by time, but to end before calls that
    arrived earlier shows nothing in itself: their host's clock may be ahead.
    """
    if mark.batch == EARLIER_TURN:
        return True
    if not agent.trail:
        return False
    last = agent.trail[-1]
    if any(each.writes and (each.batch - last.batch) * (each.batch - mark.batch) < 0 for each in agent.requests):
        return True
    place = attrgetter("batch" if requested or last.rebuilt != mark.rebuilt else "end")
    low, high = sorted((place(last), place(mark)))
    others = (each for each in agent.trail if each.why.is_progress and each.subject != mark.subject)
    return any(low < place(each) <= high and (requested or each.rebuilt == mark.rebuilt) for each in others)


def _is_a_failed_copy(agent: Agent, step: Step, mark: Mark) -> bool:
    """The model asked for it before it saw the first fail. Reports overlap too, being timed on receipt."""
    if mark.tone not in NEGATIVE or (step.source == REPORT and not agent.spoke):
        return False
    failed = [each.subject for each in agent.trail if each.batch == mark.batch and each.tone in NEGATIVE]
    return 0 < failed.count(mark.subject) < _MOST_COPIES and len(set(failed)) <= _MOST_COPIED


def _in_one_batch(agent: Agent, mark: Mark) -> bool:
    """Whether it is one of several different calls that were asked for together."""
    if not agent.trail or agent.trail[-1].batch != mark.batch:
        return False
    batch = [each.subject for each in agent.trail[-DETAILED:] if each.batch == mark.batch]
    return not mark.subject or mark.subject not in batch


def _handed_back(scene: Scene, mark: Mark) -> bool:
    """Whether the work returned to an agent, which passes it on again with nothing done or said by anyone."""
    agent = scene.agent
    if not agent.trail or (prior := agent.trail[-1]).target != mark.target:
        return False
    idle = not any(each.progressed > prior.end for each in scene.state.agents.values())
    return idle and size(missing(mark.terms, agent.terms + scene.state.offered)) < A_NEW_POINT


def _finishes_again(agent: Agent, content: ToolContent, mark: Mark) -> bool:
    """A declaration that triggers fresh objections, or that names another item, is no repeat."""
    accepted = mark.tone is DONE or content.bulk is UNRECORDED or agent.has_seen(content.gist)
    same_work = not content.wordy or overlap(mark.terms, agent.summary) >= _SAME_WORK
    again = (
        bool(content.call) and mark.target == agent.finished and same_work and accepted and mark.tone not in NEGATIVE
    )
    agent.finished, agent.summary, agent.finishes = mark.target, mark.terms, agent.finishes * again + 1
    return again


def _case(scene: Scene, content: ToolContent, mark: Mark) -> str:
    agent = scene.agent
    if mark.intent is HANDOFF and len(scene.state.agents) > 1 and content.call and mark.tone is not FAILURE:
        return "handed_back" if _handed_back(scene, mark) else "handed_on"
    if mark.intent is FINISH and _finishes_again(agent, content, mark):
        return "finished_again"
    if content.bulk is UNRECORDED:
        return "aside" if content.intent is WAIT else "unknown"
    if mark.slept and waiting.only_sleeps(scene.step, content):
        return "aside"
    if mark.figures and has_advanced(agent.trail, mark):
        return "advanced"
    known_call = bool(content.call) and agent.has_seen(content.subject)
    if known_call:
        for at in range(len(agent.trail) - 1, -1, -1):
            if agent.trail[at].subject == content.subject:
                return same_call_case(scene, content, mark, at)
    if case := news_case(agent, content, mark, known_call):
        return case
    if known_call:  # longer ago than the trail goes back
        return "check_after_change" if any(each.why.is_progress for each in agent.trail) else "same_answer"
    return old_answer_case(scene, content, mark)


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
        if content.blamed:
            fingerprints += crc32(content.blamed).to_bytes(4, "little")
        agent.seen = remember(agent.seen, fingerprints, MEMORY)
        agent.terms = remember(agent.terms, content.terms, MEMORY // 4)
        if content.bulk is LONG:
            agent.pieces = remember(agent.pieces, content.lines + content.prose, MEMORY)
    if mark.why.is_progress and mark.intent is not HANDOFF:
        agent.progressed = mark.end
        if mark.why is CHANGED and scene.delegation is None:
            state.changed = mark.end
        if mark.why is not NEW_SUBJECT:  # a chain of cursors over nothing does not justify itself
            state.offered = remember(state.offered, content.offers, MEMORY)
            state.offers_more |= content.offers_more
    if state.share < 1:
        agent.forget(state.share)
