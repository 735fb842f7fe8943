"""Tells a number that describes the work from one that only changes: a clock, a duration or the loop's own count."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from itertools import chain, groupby
from operator import lt, sub

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.content.results import DURATION, PART
from tripcoil.detectors.kinds import FAILURE
from tripcoil.detectors.loops.sketches import members
from tripcoil.detectors.loops.state import Mark

_NEARLY_ALL = 0.7
_SURE_FROM = 4  # readings that move one way, as noise seldom does
_A_TREND = 3  # readings at each end
_OWN_STEPS = 3  # the most that one round of a loop adds to a count of its own calls or messages
_IN_SIGHT = 200  # more tries, at its pace, in which a count must run out; a failure's allowance does not
_SECONDS_IN_A_UNIT = (1, 0.001, 60)
_DURATION, _PART = memoryview(DURATION + PART).cast("H")


class Movement(IntEnum):
    NONE = 0  # or only noise
    COUNTS = 1  # the loop's own steps
    DOUBTFUL = 2  # it changes with no direction, or has stalled
    LIKELY = 3  # too few readings to be sure
    ADVANCES = 4
    NEARS_AN_END = 5  # it falls, or is a part of a total


def movement(readings: list[Mark], noisy: set[int]) -> Movement:
    """How the figures of one call's latest answers have moved. The answers are alike."""
    before, latest = readings[-2].content, readings[-1].content
    if before is None or latest is None or not (before.figures and latest.figures):
        return Movement.NONE if readings[-2].outcome == readings[-1].outcome else Movement.DOUBTFUL
    figures = [each.content.figures for each in readings if each.content and each.content.figures]
    even = [each for each in figures if len(each) == len(latest.figures)]  # an id may happen to be all digits
    rows = [*map(_from_each_end, even if len(even) > 1 else figures)]
    labels, passed = _from_each_end(memoryview(latest.labels).cast("H")), readings[-1].end - readings[-2].end
    failed = readings[-1].tone is FAILURE
    columns = zip(labels, zip(*rows, strict=False), strict=False)
    labelled = [(label, _move(column, label, passed, failed)) for label, column in columns]
    moves = [move for label, move in labelled if move >= Movement.ADVANCES or label not in noisy]
    jumps = Movement.DOUBTFUL in moves or moves.count(Movement.LIKELY) > 2
    if jumps and failed and len(rows) < _SURE_FROM + 2:
        return Movement.DOUBTFUL  # of several numbers that jump about, one goes one way by chance
    if before.digits != latest.digits or len(_telling(before, noisy)) != len(_telling(latest, noisy)):
        moves.append(Movement.DOUBTFUL)
    most = max(moves, default=Movement.NONE)
    return Movement.COUNTS if Movement.COUNTS in moves and most < Movement.NEARS_AN_END else most


def is_the_best_yet(attempts: list[ToolContent], noisy: set[int]) -> bool:
    """Whether a failure's first figure is lower than in all the like failures before it, or has risen at each."""
    firsts = [figures[0] for each in attempts if (figures := _telling(each, noisy))]
    if len(firsts) < 2 or not _telling(attempts[-1], noisy):
        return False
    return firsts[-1] < min(firsts[:-1]) or all(map(lt, firsts, firsts[1:]))


def _from_each_end(row: Sequence[float]) -> list[float]:
    """So that a figure keeps its place when others come and go in the middle."""
    return [*row[:2], *row[:1:-1]]


def _move(column: tuple[float, ...], label: float, passed: float, failed: bool) -> Movement:
    values, step = [value for value, _ in groupby(column)], column[-1] - column[-2]
    rises, falls = values == sorted(values), values == sorted(values, reverse=True)
    if len(values) == 1 or (label == _DURATION and not (rises or falls)):
        return Movement.NONE
    if not (step and (rises or falls)):
        return Movement.LIKELY if step and not failed and _has_a_trend(column) else Movement.DOUBTFUL
    if failed and (falls or label != _PART) and abs(step) * _IN_SIGHT < values[-1]:
        return Movement.NONE  # an allowance, or a serial number
    if rises and label != _PART:
        if _keeps_time(step, passed, label):
            return Movement.NONE
        if step <= _OWN_STEPS and not step % 1 and len(column) > 2 and len({*map(sub, column[1:], column)}) == 1:
            return Movement.COUNTS
    if label == _PART or (falls and label != _DURATION and len(values) > 2):
        return Movement.NEARS_AN_END
    return Movement.ADVANCES if len(values) >= _SURE_FROM else Movement.LIKELY


def _has_a_trend(column: tuple[float, ...]) -> bool:
    """Whether the latest readings all lie beyond the earliest, as those of a noisy loss do."""
    first, last = column[:_A_TREND], column[-_A_TREND:]
    return len(column) >= 2 * _A_TREND and (max(last) < min(first) or min(last) > max(first))


def _keeps_time(step: float, passed: float, label: float) -> bool:
    """Whether a figure rose by about the seconds that passed. Only a whole number can be off by a whole unit."""
    if step % 1 and label != _DURATION:
        return abs(step - passed) <= passed / 4
    if step <= _OWN_STEPS and label != _DURATION:  # a count, unless it is one of minutes
        return abs(step * 60 - passed) <= passed / 10
    return any(abs(step * unit - passed) <= passed / 10 + min(unit, passed) for unit in _SECONDS_IN_A_UNIT)


def differ(one: ToolContent, other: ToolContent, noisy: set[int]) -> bool:
    """Whether two answers that are worded alike hold other numbers, noise aside."""
    return one.digits != other.digits or _telling(one, noisy) != _telling(other, noisy)


def noisy_labels(marks: list[Mark]) -> set[int]:
    """The labels of figures that come with nearly every result, whatever it says, as those of a wrapper do."""
    contents = [each.content for each in marks if each.content]
    labelled = [each for each in contents if each.labels]
    if len(labelled) <= _NEARLY_ALL * len(contents) or len({each.answer for each in marks}) < 2:
        return set()
    labels, last = [members(each.labels) for each in labelled], (contents[-1].template, contents[-1].tone)
    counts = Counter(chain.from_iterable(labels))
    others = set().union(
        *[its for its, each in zip(labels, labelled, strict=True) if (each.template, each.tone) != last]
    )
    return {label for label in others if counts[label] > _NEARLY_ALL * len(contents) and label != _PART}


def _telling(content: ToolContent, noisy: set[int]) -> list[float]:
    figures = zip(memoryview(content.labels).cast("H"), content.figures, strict=False)
    return [figure for label, figure in figures if label != _DURATION and label not in noisy]
