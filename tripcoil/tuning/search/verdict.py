"""Whether the data is enough to search on, and whether what the search found should replace the base."""

import math
from collections.abc import Sequence

from tripcoil.detectors.loops.ladder import HALT
from tripcoil.tuning.figures import Rate, percent, plural
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.search.choice import DEFAULT_CEILING, FOLDS, Score
from tripcoil.tuning.search.examples import Example

LEAST_WASTEFUL = 2 * FOLDS  # runs
LEAST_HEALTHY = 2 * FOLDS
_A_LARGE_GAIN = 5  # more runs caught


def lack(examples: Sequence[Example], groups: int, ceiling: float | None) -> str | None:
    """What is too few, if anything is."""
    healthy = sum(each.known.truth is Truth.HEALTHY for each in examples)
    if groups < FOLDS <= len(examples):
        return f"{plural(groups, 'task')}, and needs {FOLDS}"
    alarms = Rate(sum(each.known.truth is Truth.HEALTHY and each.peak >= HALT for each in examples), healthy)
    if healthy >= LEAST_HEALTHY and alarms.interval[0] > (ceiling or DEFAULT_CEILING):
        return None  # few runs are enough to show that healthy work is being halted
    # Settings that just spare n healthy runs halt the next with a chance of 1 in n + 1.
    needed = max(math.ceil(1 / (ceiling or DEFAULT_CEILING)) - 1, LEAST_HEALTHY)
    if healthy < needed:
        shown = percent(DEFAULT_CEILING if ceiling is None else ceiling)
        return f"{plural(healthy, 'healthy run')}, and a ceiling of {shown} on false alarms needs {needed:,}"
    if len(examples) - healthy < LEAST_WASTEFUL:
        return f"{plural(len(examples) - healthy, 'stuck or failed run')}, and needs {LEAST_WASTEFUL}"
    return None


def goes_blind(before: Score, after: Score) -> bool:
    """Whether three quarters of the runs that were caught no longer are."""
    caught = after.caught
    return caught.of >= LEAST_WASTEFUL and caught.hits <= before.caught.hits / 4 and before.caught.hits > 0


def tolerated_false_alarms(before: Score, after: Score) -> int:
    """One more than now, for a large gain.

    The healthy run that lies nearest to the line is halted by the fold that was chosen without it, and that alone
    must not veto every change.
    """
    is_large = after.caught.hits - before.caught.hits >= _A_LARGE_GAIN
    return min(before.false_alarms.hits + is_large, math.floor(DEFAULT_CEILING * before.false_alarms.of))


def decide(before: Score, after: Score, allowed: int, gains: bool, found_other: bool) -> tuple[bool, str]:
    """Whether to adopt the settings that were found, and why. `allowed` is a number of false alarms."""
    had, has = before.false_alarms.hits, after.false_alarms.hits
    if had > allowed:
        if found_other and has < had:
            still = ", though still more than the ceiling allows" if has > allowed else ""
            return True, f"Out of sample, the tuned settings halt fewer healthy runs{still}."
        return (
            False,
            "The settings in force exceed the ceiling on false alarms, but none did better out of sample.",
        )
    if not found_other:
        return False, "No other settings cut more waste without putting healthy runs at risk."
    if has > allowed:
        return False, "Other settings looked better, but out of sample they halted too many healthy runs."
    if not gains or after.caught.hits < before.caught.hits:
        return False, "Other settings looked better, but out of sample the gain was small or uncertain."
    return True, "Out of sample, the tuned settings cut more waste and stay under the ceiling on false alarms."
