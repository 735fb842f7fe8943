"""Writes bodies for `POST /v1/steps`, as a Guard would."""

import secrets
import time

import msgspec

from tripcoil.detectors.step import Kind, Step

STOP = {"id": "c", "action": "stop", "scope": "turn", "rule": "repeat", "reason": "", "evidence": {}}
STOP |= dict.fromkeys(["step_time", "expires_at"], "2130-01-01T00:00:00Z")


def record(session, command=None, **fields):
    """A model call, or a command that one drew."""
    now = time.time()
    step = Step(Kind.MODEL, "", secrets.token_hex(8), now, now, now, session, input_tokens=7, cost_usd=0.0)
    return [list(msgspec.to_builtins(msgspec.structs.replace(step, **fields))), command]


def upload(*records):
    return {"now": time.time(), "records": list(records)}
