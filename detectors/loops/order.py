"""Tells the calls that were made before the model saw the last answer, which therefore repeat nothing."""

from operator import attrgetter

from tripcoil.detectors.guard_matching import REPORT
from tripcoil.detectors.kinds import NEGATIVE
from tripcoil.detectors.loops.requests import EARLIER_TURN
from tripcoil.detectors.loops.state import DETAILED, Agent, Mark
from tripcoil.detectors.step import Step

_MOST_COPIES = 10  # of one failing call in a batch, that are one attempt
_MOST_COPIED = 2  # different failing calls; a reply that repeats more is itself going round


def is_out_of_order(agent: Agent, mark: Mark, requested: bool) -> bool:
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


def is_a_failed_copy(agent: Agent, step: Step, mark: Mark) -> bool:
    """The model asked for it before it saw the first fail. Reports overlap too, being timed on receipt."""
    if mark.tone not in NEGATIVE or (step.source == REPORT and not agent.spoke):
        return False
    failed = [each.subject for each in agent.trail if each.batch == mark.batch and each.tone in NEGATIVE]
    return 0 < failed.count(mark.subject) < _MOST_COPIES and len(set(failed)) <= _MOST_COPIED


def in_one_batch(agent: Agent, mark: Mark) -> bool:
    """Whether it is one of several different calls that were asked for together."""
    if not agent.trail or agent.trail[-1].batch != mark.batch:
        return False
    batch = [each.subject for each in agent.trail[-DETAILED:] if each.batch == mark.batch]
    return not mark.subject or mark.subject not in batch
