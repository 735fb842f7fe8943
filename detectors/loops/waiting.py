"""Tells whether real time passed on purpose. A timeout is slow, but it is no wait."""

from tripcoil.detectors.content import ErrorClass, ToolContent
from tripcoil.detectors.kinds import BRIEF, DONE, FAILURE, LONG, PENDING, PLAIN, WAIT
from tripcoil.detectors.loops.state import ASIDE, Agent
from tripcoil.detectors.step import Step

TRANSIENT = frozenset({ErrorClass.RATE_LIMIT, ErrorClass.TIMEOUT, ErrorClass.UNAVAILABLE})
FEWEST_POLLS = 5  # before time alone counts
A_WAIT = 0.9  # seconds, as are the next two
A_SLOW_CALL = 5.0
A_LONG_GAP = 20.0  # a shorter one may be a model call that was not reported


def slept(agent: Agent, step: Step, content: ToolContent) -> bool:
    """The call is a wait, holds one, or comes after a long silence."""
    return _holds_a_wait(step, content) or agent.paused >= A_LONG_GAP


def only_sleeps(step: Step, content: ToolContent) -> bool:
    sleeps = content.intent is WAIT or (content.sleep > 0 and len(content.terms) <= 4)
    sleeps = sleeps or (content.tone is DONE and _took_as_asked(step.end - step.start, content))
    return sleeps and _holds_a_wait(step, content) and content.bulk <= BRIEF and content.tone in (PLAIN, DONE)


def waited(agent: Agent, step: Step, content: ToolContent) -> bool:
    """Also true straight after a sleep, and after any pause when the answer describes a passing state."""
    if slept(agent, step, content) or (agent.trail and agent.trail[-1].slept and agent.trail[-1].why is ASIDE):
        return True
    passing = content.tone is PENDING or content.error_class in TRANSIENT
    if content.tone is PENDING and agent.trail and step.end - agent.trail[-1].end >= A_LONG_GAP:
        return True
    return passing and agent.paused >= A_WAIT


def _holds_a_wait(step: Step, content: ToolContent) -> bool:
    if content.sleep >= A_WAIT:
        return True
    took = step.end - step.start
    if content.intent is WAIT:
        return took >= A_WAIT or took == 0  # a step rebuilt from a transcript has no duration
    if took < A_WAIT or content.tone is FAILURE or content.bulk is LONG:
        return took >= A_SLOW_CALL and content.tone is PENDING
    is_slow = took >= (A_SLOW_CALL if content.tone is PENDING else A_LONG_GAP)
    return _took_as_asked(took, content) or (is_slow and (content.tone is not DONE or not content.terms))


def _took_as_asked(took: float, content: ToolContent) -> bool:
    """Whether the call's one number is the time that it took, in seconds, minutes or milliseconds."""
    is_brief = 0 < len(content.terms) <= 4 and content.ordinal > (took < A_LONG_GAP)
    return is_brief and any(abs(took - content.ordinal * unit) < A_WAIT for unit in (1, 60, 0.001))
