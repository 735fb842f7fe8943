"""The test mode: a Guard that starts afresh, has no server, and whose clock can be moved."""

import time

from tripcoil.detectors.command import Command
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Step
from tripcoil.guard.alone.backend import LocalBackend
from tripcoil.guard.engine import Engine
from tripcoil.guard.memory import AgentTurnState


class _TestEngine(Engine):
    def __init__(self, policy: Policy) -> None:
        self.ahead = 0.0
        self.commands: list[Command] = []
        super().__init__(policy, LocalBackend)

    def now(self) -> float:
        return time.time() + self.ahead

    def nap(self, seconds: float) -> float:
        self.ahead += seconds
        return 0.0

    def announce(
        self, command: Command, step: Step | None, lane: AgentTurnState | None = None, retries: int = 0
    ) -> None:
        self.commands.append(command)
        super().announce(command, step, lane, retries)


class Rehearsal:
    def __init__(self, policy: Policy) -> None:
        self._engine = _TestEngine(policy)
        self.commands = self._engine.commands  # every decision so far, in order

    def advance(self, seconds: float) -> None:
        """Moves the Guard's clock on."""
        self._engine.ahead += seconds
