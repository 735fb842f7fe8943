"""A call made before: has its answer moved, and did anything happen in between?"""

from operator import attrgetter

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.kinds import EDIT, FAILURE, LONG, NEGATIVE, NOTE, PENDING, WAIT
from tripcoil.detectors.loops import waiting
from tripcoil.detectors.loops.advances import is_advancing
from tripcoil.detectors.loops.cases import ASIDE, CHANGED, RETOLD
from tripcoil.detectors.loops.detector import Scene
from tripcoil.detectors.loops.state import Mark

_CLOCK_SLACK = 5.0  # seconds by which a stated time may stray from the spans' and still be the wall clock
_call_and_answer = attrgetter("subject", "outcome")


def same_call_case(scene: Scene, content: ToolContent, mark: Mark, at: int) -> str:
    """The same call as the mark at `at`."""
    agent = scene.agent
    prior, between = agent.trail[at], agent.trail[at + 1 :]
    changed = any(each.why is CHANGED for each in between) or scene.helpers_progressed > prior.end
    waited = waiting.waited(agent, scene.step, content) or any(each.slept for each in between)
    waited = waited and (content.intent is not EDIT or content.error_class in waiting.TRANSIENT)
    if not _moved(prior, mark, changed):
        mark.attempts, mark.lasted = prior.attempts + 1, prior.lasted + mark.end - prior.end
    elif prior.tone is mark.tone is FAILURE and not between and not waited:
        return "fails_otherwise"
    elif prior.outcome == mark.outcome or (mark.subject, mark.outcome) not in map(_call_and_answer, agent.trail):
        return "new_failure" if mark.tone is FAILURE else "recovered" if prior.tone is FAILURE else "news"
    if waited:
        return "waited"
    refused = mark.tone in NEGATIVE
    tried = refused and any(each.attempts == 1 and _may_have_helped(each) for each in between)
    if changed or tried or any(each.why.is_progress and not each.waste for each in between):
        return _recheck_case(content, mark, between, changed)
    if _polls(mark) or _is_a_gauge(scene, prior, mark) or (mark.tone is not FAILURE and any(map(_polls, between))):
        return "hasty_poll"
    if mark.attempts == 1:
        return "answer_recurs"
    if refused:
        return "same_refusal"
    return "reread" if content.bulk is LONG and mark.attempts == 2 else "same_answer"


def _polls(mark: Mark) -> bool:
    return mark.tone is PENDING or (mark.intent is WAIT and mark.tone is not FAILURE)


def _is_a_gauge(scene: Scene, prior: Mark, mark: Mark) -> bool:
    """Its numbers have moved before, so it may only have stalled."""
    if mark.tone is FAILURE:
        return prior.outcome == mark.outcome and is_advancing(scene.agent.trail, mark)
    readings = {each.outcome for each in scene.agent.trail if (each.subject, each.gist) == (mark.subject, mark.gist)}
    return len(readings) > 2


def _may_have_helped(mark: Mark) -> bool:
    return mark.why in (ASIDE, RETOLD) and mark.intent is not NOTE and mark.tone not in NEGATIVE


def _moved(prior: Mark, mark: Mark, changed: bool) -> bool:
    """Whether the answer differs in a way that describes the work."""
    if mark.tone is FAILURE:
        return prior.outcome != mark.outcome and (changed or prior.gist != mark.gist)
    if prior.outcome != mark.outcome:
        return prior.gist != mark.gist or prior.order == mark.order  # else it was only shuffled
    passed, stated = mark.end - prior.end, mark.stamp - prior.stamp
    return bool(stated) and all(abs(stated / clocks - passed) > _CLOCK_SLACK + passed / 10 for clocks in (1, 2, 3))


def _recheck_case(content: ToolContent, mark: Mark, between: list[Mark], changed: bool) -> str:
    if content.intent is EDIT:
        return "change_redone"
    edited = any(each.acts and each.why is CHANGED for each in between)
    routine = mark.attempts > 2 and (changed or mark.tone not in NEGATIVE)  # such as the checks after each change
    retracing = len(between) > 1 and not between[-1].why.is_progress and not routine
    if retracing and not edited and content.bulk is not LONG:
        return "retraced"
    if changed:
        return "check_after_change"
    return "refusal_after_news" if mark.tone in NEGATIVE else "answer_after_news"
