"""What the core cannot do for prices: load their list ahead of time, and log once that a model has none."""

import atexit
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from functools import cache

from tripcoil.detectors import prices
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.price_list import listed_rates
from tripcoil.detectors.step import Step
from tripcoil.detectors.usage import Usage

_MAX_NAMED = 100  # models
_QUIET = 0.05  # seconds without an import
_loading = threading.RLock()
_named: set[str] = set()
log = logging.getLogger("tripcoil")


def charge(
    step: Step, policy: Policy, model: prices.Model, usage: Usage, error: str | None = None, cost: float | None = None
) -> None:
    if prices.charge(step, policy, model, usage, error, cost) or model.name in _named or len(_named) >= _MAX_NAMED:
        return
    _named.add(model.name)
    log.warning(
        "no price is known for the model %a, so it is charged the policy's `estimates`; add it to `prices`", model.name
    )


@cache
def load_prices_ahead() -> None:
    """The list takes a tenth of a second to import, which would otherwise hold up the first model call."""
    # A child would inherit the locks of half-imported modules, and an exit would end the thread in native code.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)
    atexit.register(_loading.acquire)
    with suppress(RuntimeError):  # no thread can be started
        threading.Thread(target=_load_prices, name="tripcoil-prices", daemon=True).start()


def _load_prices() -> None:
    modules = 0
    while modules != (modules := len(sys.modules)):  # two threads that import one package at once can both fail
        time.sleep(_QUIET)
    with _loading, suppress(Exception):  # the first model call meets the same error, and raises it
        listed_rates("gpt-4o", "", "", time.time())
