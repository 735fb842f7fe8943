"""Progress that is reported only inside a failure: fewer items left, a greater share done, a later line."""

from itertools import groupby

from tripcoil.detectors.kinds import FAILURE
from tripcoil.detectors.loops.state import Mark

_READINGS = 6  # that must all agree, for one call
_IN_SIGHT = 200  # more tries, at its pace, in which a count must run out; an allowance that ticks down does not


def has_advanced(trail: list[Mark], mark: Mark) -> bool:
    """Whether this failure got further than those before it."""
    if tries := [each for each in trail if each.subject == mark.subject and mark.subject]:
        return any(series[-1] < series[-2] and _nears_its_end(series) for series in _series(tries, mark))
    # Each new call may have changed something, for better or worse, so it has only to beat the best so far.
    # If only its numbers are new, the failure's merely follow them.
    tries = [each for each in trail if (each.tool, each.gist) == (mark.tool, mark.gist)]
    tries = [each for each in tries if each.template != mark.template]
    return any(series[-1] < min(series[:-1]) for series in _series(tries, mark))


def is_advancing(trail: list[Mark], mark: Mark) -> bool:
    """Whether this call's failures have been getting further, even if they have just stalled."""
    return any(map(_nears_its_end, _series([each for each in trail if each.subject == mark.subject], mark)))


def _series(tries: list[Mark], mark: Mark) -> list[tuple[float, ...]]:
    """The readings of each figure, ending with this one's."""
    readings = [each.figures for each in tries if each.tone is FAILURE and len(each.figures) == len(mark.figures)]
    return [*zip(*readings, mark.figures, strict=True)] if readings else []


def _nears_its_end(series: tuple[float, ...]) -> bool:
    """A place has only to move on. A plain count must fall twice, since noise falls half of the time."""
    latest = [figure for figure, _ in groupby(series)][-_READINGS:]
    if len(latest) < 2 or latest != sorted(latest, reverse=True):
        return False
    return latest[-1] < 0 or (len(latest) > 2 and latest[-1] <= _IN_SIGHT * (latest[-2] - latest[-1]))
