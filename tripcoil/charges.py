"""Charges a model call, and says once in the log when its model has no known price. The core itself cannot log."""

import logging

from tripcoil.detectors import prices
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Step
from tripcoil.detectors.usage import Usage

_MAX_NAMED = 100  # models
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
