"""The guarded run that the running code is in."""

import json
from contextvars import ContextVar

from tripcoil.guard.errors import Paused
from tripcoil.guard.tool_call import ToolCall
from tripcoil.integrations import shared


class RunState:
    def __init__(self, adapter: shared.Adapter, run: shared.Run, agent: str) -> None:
        self.adapter, self.run = adapter, run
        self.agent = agent  # whose turn it is
        # By call id: calls that were admitted early, when the SDK asked whether they need approval.
        self.admitted: dict[str, tuple[ToolCall, shared.RefusalResult | None]] = {}
        self.handoff: ToolCall | None = None  # that the model has just asked for

    def withdraw(self) -> None:
        """Withdraws the calls that were admitted, and that the SDK then did not make."""
        while self.admitted:
            _, (call, _) = self.admitted.popitem()
            call.withdraw()


def decoded(arguments: str) -> object:
    try:
        return json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments


pauses: dict[str, Paused] = {}  # the latest, by call id, since the SDK's interruptions can carry nothing
current: ContextVar[RunState | None] = ContextVar("tripcoil agents run", default=None)
