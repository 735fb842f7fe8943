"""What a Guard raises."""

import sys
from typing import Any, Self

from tripcoil.detectors.command import MARKER, Command
from tripcoil.detectors.decisions.outcomes import NOT_COMMITTED


class Tripped(Exception):
    """A call was refused. `str()` of it is meant for the model, and `command.reason` for people."""

    def __init__(self, command: Command) -> None:
        super().__init__(command)
        self.command = command
        self.retry_after: float | None = None  # seconds, where trying later can help
        self.messages: list[Any] = []  # from an adapter: the transcript so far, in the framework's own types
        self.__notes__ = [f"{command.rule}: {command.reason}"]

    def __str__(self) -> str:
        message = self.command.message
        return message if message.startswith(MARKER) else f"{MARKER} {message or 'That call was refused.'}"


class Blocked(Tripped):
    """This call may not run. The agent can go on without it."""


class Paused(Tripped):
    """The call waits for a person or a service. Make it again later."""

    @property
    def approval(self) -> str | None:
        """The id by which a person approves the staged call."""
        return self.command.approval


class Stopped(Tripped):
    """The agent's turn is over, and `fallback` says how the workflow wants it to end."""

    def __init__(self, command: Command) -> None:
        super().__init__(command)
        self.fallback = command.fallback or "best_effort"
        self.answer: str | None = None  # what the model said in its last turn, if it had one
        self.staged: list[tuple[str, Any]] = []  # the tool and arguments of each call that the stop turned away


class OverR4Limit(Paused, Blocked):
    """The call may not run, and the agent can go on without it. It is also staged, so a person can approve it."""


class ToolTimeout(TimeoutError):
    """The policy's timeout ran out. A timeout that the tool itself raises is not one."""


class _ReplaceableBase(Exception):
    """Lets `NotCommitted.__bases__` be reassigned, which Python refuses for a built-in base."""


class NotCommitted(_ReplaceableBase):
    """Raised by a write that surely did not happen, so that it may be tried again."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # An MCP server tells its client the text of a ToolError, and of no other. Importing `mcp` takes a second.
        if tool_error := getattr(sys.modules.get("mcp.server.mcpserver.exceptions"), "ToolError", None):
            NotCommitted.__bases__ = (tool_error,)
        return super().__new__(cls, *args, **kwargs)

    def __str__(self) -> str:
        return f"{super().__str__()} {NOT_COMMITTED}".lstrip()  # so that it still says so as an MCP server's error
