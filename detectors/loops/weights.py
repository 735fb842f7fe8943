"""The features of a call, and their fitted weights. benchmarks/detection/refit.py writes weights.json."""

from pkgutil import get_data
from typing import NamedTuple

import msgspec


class Features(NamedTuple):
    """None is negative."""

    new_words: float  # in the result; one more if its wording is new
    new_numbers: float  # how surely its numbers or ids are news, up to 3
    new_call: float  # the share of the call's words that the agent had not used
    new_said: float  # the same, of what the model wrote beside the call
    supplied: float  # how surely a prompt or a result supplied the call's subject
    changed: float  # since the same call was last made: 1 for a write, and half for other progress
    acts: float  # the call writes, or its result is an acknowledgement
    size: float  # of the result, in words and pieces
    same_answers: float  # calls in a row before it that had this answer
    same_failures: float  # the same, if it is a failure or empty
    idle_attempts: float  # at this same call, with nothing changed
    recent_repeats: float  # the moving average of calls like earlier ones, with little news
    recent_stale: float  # and of calls that were no progress


# A feature's weight keeps its sign, so that more of it never moves the score the other way.
SIGNS = {name: 1 if at >= Features._fields.index("size") else -1 for at, name in enumerate(Features._fields)}
_FITTED = msgspec.json.decode(get_data("tripcoil.detectors.loops", "weights.json") or b"", type=dict[str, float])
WEIGHTS = {name: _FITTED[name] for name in ("bias", *SIGNS)}
