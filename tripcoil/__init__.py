"""An OpenTelemetry-native monitor and circuit breaker for LLM agents."""

# Names load on first use, and even `typing` is left out, since `tripcoil hook` starts afresh for every tool call.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tripcoil.detectors.command import Command
    from tripcoil.guard.api import Guard
    from tripcoil.guard.errors import Blocked, NotCommitted, Paused, Stopped, Tripped
    from tripcoil.guard.model_call import ModelCall
    from tripcoil.guard.running import idempotency_key
    from tripcoil.guard.session import Session
    from tripcoil.guard.tools import Effect
else:
    import os

    # In a clone without symbolic links, as on Windows, the links to collector/, detectors/ and streams/ are files.
    if os.path.isfile(os.path.join(__path__[0], "detectors")):
        __path__.append(os.path.dirname(__path__[0]))

    _MODULES = {
        "Command": "detectors.command",
        "Effect": "guard.tools",
        "Guard": "guard.api",
        "ModelCall": "guard.model_call",
        "Session": "guard.session",
        "idempotency_key": "guard.running",
        **dict.fromkeys(["Blocked", "NotCommitted", "Paused", "Stopped", "Tripped"], "guard.errors"),
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'tripcoil' has no attribute {name!r}")
        globals()[name] = getattr(__import__(f"tripcoil.{_MODULES[name]}", fromlist=[name]), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_MODULES})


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
