"""Model-written runs of every kind that must be halted, and of every kind that must not."""

import inspect

from tests.loops import healthy, stuck

STUCK, HEALTHY = (
    [story for name, story in inspect.getmembers(module, inspect.isfunction) if not name.startswith("_")]
    for module in (stuck, healthy)
)
