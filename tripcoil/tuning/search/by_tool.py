"""Changes to single tools, which the search tries before it loosens anything for all of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from tripcoil.collector.time_slices import finish
from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.loop_changes import WATCHED, Changes, Setting
from tripcoil.detectors.step import Step
from tripcoil.streams.fixes import RecordedRun
from tripcoil.tuning import Progress
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.search.examples import Example
from tripcoil.tuning.search.reruns import Reruns

_MOST_FALSE_ALARMS = 500
_LEAST_ALARMS = 2  # that need a setting; one alone says little of the next run
_FEW_STRAYS = 0.25  # of the needs that alarms share; with more, the fault is not in a few tools
_MOST_SINGLY = 4  # settings that are added one at a time


def fixes_of(reruns: Reruns, examples: Sequence[Example], progress: Progress) -> dict[str, Changes]:
    """By session, the narrowest change that spares each false alarm."""
    alarms = [each for each in examples if each.known.truth is Truth.HEALTHY and each.peak >= HALT]
    alarms = alarms[:: len(alarms) // _MOST_FALSE_ALARMS + 1]
    found = reruns.each(partial(_fix, reruns.policy), alarms, progress("Fixing false alarms", len(alarms)))
    return {each.session: changes for each, changes in zip(alarms, found, strict=True)}


def _fix(policy: Policy, example: Example, steps: list[Step], encoder: Encoder | None) -> Changes:
    return finish(RecordedRun(example.workflow, steps, encoder).narrowest(policy))


def tool_changes(fixes: Iterable[Changes]) -> list[Changes]:
    """The setting that most false alarms need, then the two that most need, and so on, and at last all.

    Each has the value that spares all those alarms, and also the one that spares three in four, in case of an outlier.
    The last trial also spares a few stray alarms, which would otherwise make the search loosen every tool.
    """
    needed = defaultdict[Setting, list[float]](list)
    for changes in fixes:
        for setting, value in changes.items():
            needed[setting] += [value] * (setting.tool is not None)
    common = [each for each in needed if len(needed[each]) >= _LEAST_ALARMS]
    common.sort(key=lambda each: -len(needed[each]))
    found: list[Changes] = []
    for count in [*range(1, _MOST_SINGLY + 1), len(common)]:
        for share in (1, 0.75):
            tried = {each: sorted(needed[each])[round(share * (len(needed[each]) - 1))] for each in common[:count]}
            found += [tried] * (bool(tried) and tried not in found)
    strays = [each for each, values in needed.items() if 0 < len(values) < _LEAST_ALARMS and each.name != WATCHED]
    if 0 < len(strays) <= _FEW_STRAYS * sum(len(needed[each]) for each in common):
        found.append({each: max(needed[each]) for each in common + strays})
    return found
