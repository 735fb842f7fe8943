"""Progress that is reported only inside a failure: fewer items left, a greater share done, a later line."""

from itertools import groupby, pairwise

from tripcoil.detectors.loops.kinds import FAILURE
from tripcoil.detectors.loops.state import Mark

_READINGS = 3  # of a plain count, since any two numbers fall half of the time
_IN_SIGHT = 200  # more tries, at its pace, in which a count must run out; an allowance that ticks down does not


def has_advanced(trail: list[Mark], mark: Mark) -> bool:
    """Whether this very failure got further than the one before it."""
    series = _series(trail, mark)
    return any(each[-1] < each[-2] for each in series if _nears_its_end(each))


def is_advancing(trail: list[Mark], mark: Mark) -> bool:
    """Whether one of the failure's figures has been moving steadily toward an end, even if it has just stalled."""
    return any(map(_nears_its_end, _series(trail, mark)))


def _series(trail: list[Mark], mark: Mark) -> list[tuple[float, ...]]:
    """Each figure's readings: by this call or, if it is new, by those of its tool that failed in the same words."""
    if not mark.figures:
        return []
    tries = [each for each in trail if each.subject == mark.subject and mark.subject]
    tries = tries or [each for each in trail if each.tool == mark.tool and each.gist == mark.gist]
    readings = [each.figures for each in tries if each.tone is FAILURE and len(each.figures) == len(mark.figures)]
    return [*zip(*readings, mark.figures, strict=True)]


def _nears_its_end(series: tuple[float, ...]) -> bool:
    latest = [figure for figure, _ in groupby(series)][-_READINGS:]
    if len(latest) < 2 or any(later > earlier for earlier, later in pairwise(latest)):
        return False
    is_a_place = latest[-1] < 0
    return is_a_place or (len(latest) == _READINGS and latest[-1] <= _IN_SIGHT * (latest[-2] - latest[-1]))
