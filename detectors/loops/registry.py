"""The detectors that run. Of two that both halt a step, the earlier names the command."""

import logging
from functools import lru_cache

from tripcoil.detectors.loops.cycle import Cycle
from tripcoil.detectors.loops.detector import Detector
from tripcoil.detectors.loops.duplicate_effect import DuplicateEffect
from tripcoil.detectors.loops.error_storm import ErrorStorm
from tripcoil.detectors.loops.monologue import Monologue
from tripcoil.detectors.loops.near_duplicate import NearDuplicate
from tripcoil.detectors.loops.no_progress import NoProgress
from tripcoil.detectors.loops.recursion import Recursion
from tripcoil.detectors.loops.repeat import Repeat

PLUGIN_GROUP = "tripcoil.detectors"
_RECURSION, _DUPLICATE_EFFECT, _MONOLOGUE, _NO_PROGRESS = Recursion(), DuplicateEffect(), Monologue(), NoProgress()
BUILT_IN: tuple[Detector, ...] = (
    _RECURSION,
    _DUPLICATE_EFFECT,
    Repeat(),
    Cycle(),
    ErrorStorm(),
    NearDuplicate(),
    _MONOLOGUE,
    _NO_PROGRESS,
)
# Those that can find anything in a model call, and in a tool call that brought something.
OF_MESSAGES = (_RECURSION, _MONOLOGUE)
OF_PROGRESS = (_RECURSION, _DUPLICATE_EFFECT, _NO_PROGRESS)
_log = logging.getLogger(__name__)


@lru_cache(64)
def plugin(name: str) -> Detector | None:
    """A policy names installed entry points and never a module, so it cannot make a Guard import arbitrary code."""
    from importlib.metadata import entry_points

    try:
        detector: Detector = entry_points(group=PLUGIN_GROUP)[name].load()()
    except Exception as problem:  # another's code, and a Guard may lack what its server has
        _log.warning("The detector %r of loops.plugins is not running: %r", name, problem)
        return None
    return detector
