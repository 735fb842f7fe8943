"""An OpenTelemetry-native monitor and circuit breaker for LLM agents."""

from tripcoil.detectors.command import Command
from tripcoil.guard.api import Guard
from tripcoil.guard.errors import Blocked, NotCommitted, Paused, Stopped, Tripped
from tripcoil.guard.model_call import ModelCall
from tripcoil.guard.session import Session
from tripcoil.guard.tool_call import idempotency_key
from tripcoil.guard.tools import Effect

__all__ = [
    "Blocked",
    "Command",
    "Effect",
    "Guard",
    "ModelCall",
    "NotCommitted",
    "Paused",
    "Session",
    "Stopped",
    "Tripped",
    "idempotency_key",
]
