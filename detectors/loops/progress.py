"""Weighs a tool call once, for every detector: was there a reason to expect something new from it?"""

from struct import Struct

from msgspec.structs import replace

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.deduplication import REBUILT
from tripcoil.detectors.kinds import DONE, FAILURE, FINISH, HANDOFF, NEGATIVE, NO_HINT, PLAIN, UNRECORDED
from tripcoil.detectors.loops import waiting
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.new_calls import why_of_new_call
from tripcoil.detectors.loops.news import A_STATEMENT, read_result
from tripcoil.detectors.loops.order import in_one_batch, is_a_failed_copy, is_out_of_order
from tripcoil.detectors.loops.repeated_calls import why_of_repeated_call
from tripcoil.detectors.loops.requests import number_of
from tripcoil.detectors.loops.score import add_score
from tripcoil.detectors.loops.sketches import A_NEW_POINT, missing, overlap, size
from tripcoil.detectors.loops.state import (
    ASIDE,
    CHANGED,
    DETAILED,
    LEARNED,
    MEMORY,
    NEW_SUBJECT,
    REPEATED,
    TRAIL,
    Agent,
    Mark,
    Why,
    remember,
)

_SAME_WORK = 0.25  # the overlap of two summaries
_pack = Struct("<4I").pack


def weigh(scene: Scene, content: ToolContent, exempt: bool, requested: bool) -> Mark:
    """Judges the call against what the agent has seen, and adds it to the agent's trail."""
    step, agent = scene.step, scene.agent
    scene.mark = mark = Mark(
        content.tool or number_of(step.name),
        content.subject,
        content.template,
        content.target,
        content.gist,
        content.outcome,
        content.tone,
        content.intent,
        agent.batch,
        step.end,
        waiting.slept(agent, step, content),
        step.source == REBUILT,
        content,
    )
    if mark.slept and waiting.only_sleeps(step, content):
        mark.why = ASIDE
    elif not exempt and content.bulk is not UNRECORDED:
        mark.why = _why(scene, content, mark)
        if not mark.why.is_progress:
            if is_out_of_order(agent, mark, requested):
                mark.why, mark.attempts = ASIDE, 1
            elif mark.why is REPEATED and mark.attempts > 1 and is_a_failed_copy(agent, step, mark):
                mark.why, mark.attempts = ASIDE, mark.attempts - 1
        scene.batched = in_one_batch(agent, mark)
        if mark.why is not ASIDE:
            add_score(scene, mark)
    if mark.intent is FINISH and content.call and not exempt:
        _note_finish(scene, content, mark)
    _record(scene, content, mark)
    return mark


def note_observation(agent: Agent) -> None:
    """A harness has told the agent something new in the midst of its work, such as what a page now shows."""
    last = agent.trail[-1]  # its time is by the tools' clock
    agent.trail.append(Mark(0, 0, 0, 0, 0, 0, PLAIN, NO_HINT, last.batch, last.end, False, False, None, LEARNED))
    del agent.trail[:-TRAIL]
    agent.progressed, agent.drift = last.end, agent.drift / 2


def _why(scene: Scene, content: ToolContent, mark: Mark) -> Why:
    agent = scene.agent
    scene.news = read_result(scene.state, agent, content, mark, scene.step.failed)
    scene.waited = waiting.waited(agent, scene.step, content)
    scene.fresh_terms = fresh = missing(content.terms, agent.terms)
    agent.terms = remember(agent.terms, fresh, MEMORY // 2)
    if mark.intent is HANDOFF and len(scene.state.agents) > 1 and content.call and mark.tone is not FAILURE:
        return REPEATED if _handed_back(scene, mark) else NEW_SUBJECT
    made_before = bool(content.call) and agent.has_seen(content.subject)
    for at in reversed(range(len(agent.trail))) if made_before else ():
        if agent.trail[at].subject == content.subject:
            return why_of_repeated_call(scene, content, mark, at)
    return why_of_new_call(scene, content, mark, made_before)


def _handed_back(scene: Scene, mark: Mark) -> bool:
    """Whether the work returned to an agent, which passes it on again with nothing done or said by anyone."""
    if not scene.agent.trail or (prior := scene.agent.trail[-1]).target != mark.target:
        return False
    idle = not any(each.progressed > prior.end for each in scene.state.agents.values())
    return idle and size(missing(scene.fresh_terms, scene.state.offered)) < A_NEW_POINT


def _note_finish(scene: Scene, content: ToolContent, mark: Mark) -> None:
    """A declaration that triggers fresh objections, or that names another item, is no repeat."""
    agent, accepted = scene.agent, mark.tone not in NEGATIVE and (mark.tone is DONE or not scene.news.words)
    same_work = not content.wordy or overlap(content.terms, agent.summary) >= _SAME_WORK
    accepted &= content.bulk is not UNRECORDED or not in_one_batch(agent, mark)  # a harness may have dropped it
    again = mark.target == agent.finished and same_work and accepted
    agent.finished, agent.summary, agent.finishes = mark.target, content.terms, agent.finishes * again + 1


def _record(scene: Scene, content: ToolContent, mark: Mark) -> None:
    state, agent, trail = scene.state, scene.agent, scene.agent.trail
    mark.content = replace(content, call="", result_excerpt="", offers=b"", ids=b"")
    trail.append(mark)
    for older in trail[-DETAILED - 2 : -DETAILED]:
        older.content = None
    del trail[:-TRAIL]
    if mark.attempts == 1:  # a pipeline's next item may be healthy, though the last two were not
        state.restarts = 0
    if mark.attempts == 1 or mark.doubtful:
        fingerprints = _pack(content.subject, content.gist, content.wording, content.outcome)
        agent.seen = remember(agent.seen, fingerprints, MEMORY)
    if mark.why.is_progress and mark.intent is not HANDOFF:
        agent.progressed = mark.end
        if mark.why is CHANGED and scene.delegation is None:
            state.changed = mark.end
    # A chain of cursors over nothing does not justify itself.
    if mark.why in (LEARNED, CHANGED) or (content.ids and mark.tone not in NEGATIVE and scene.news.size <= A_STATEMENT):
        state.offered = remember(state.offered, content.offers, MEMORY)
        state.offers_more |= content.offers_more
    if state.share < 1:
        agent.forget(state.share)
