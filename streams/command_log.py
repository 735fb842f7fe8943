"""The log of commands that agents follow. They are numbered, so a cursor means the same on every control process."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import chain, takewhile

from tripcoil.detectors.active_commands import ActiveCommands
from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions import Erasure

RECENT = 20_000
MOST_KNOWN = 100_000


class CommandLog:
    def __init__(self) -> None:
        self.log = "0"  # the log's id; a cursor with another id is stale
        self.last = -1
        self.active_commands = ActiveCommands()
        self._recent: deque[tuple[int, Command]] = deque()
        self._dropped = -1
        self._changed = asyncio.Event()

    def add(self, numbered: Iterable[tuple[int, Command]]) -> None:
        """Numbers rise, perhaps with gaps."""
        before = self.last
        for self.last, command in numbered:
            self.active_commands.add(command)
            self._recent.append((self.last, command))
            if len(self._recent) > RECENT:
                self._dropped = self._recent.popleft()[0]
                self.active_commands.shed(MOST_KNOWN)
        if self.last != before:
            self.notify()

    def redacted_by(self, erasure: Erasure) -> dict[str, Command | None]:
        known = chain(self.active_commands.in_force(0.0), (command for _, command in self._recent))
        return {command.id: left for command in known if (left := erasure.redact_command(command)) is not command}

    def replace(self, commands: Mapping[str, Command | None]) -> None:
        """By id. None deletes the command. Whoever has it already is not told."""
        for command_id, command in commands.items():
            if command:
                self.active_commands.replace(command)
            else:
                self.active_commands.drop(command_id)
        if commands:
            left = ((number, commands.get(command.id, command)) for number, command in self._recent)
            self._recent = deque((number, command) for number, command in left if command)

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    @property
    def cursor(self) -> str:
        return f"{self.log}-{self.last + 1}"

    def position(self, cursor: str) -> int | None:
        """The last number that the subscriber has seen, or None if the commands after it are no longer kept."""
        log, _, count = cursor.rpartition("-")
        if log != self.log or not count.isdecimal() or len(count) > 19 or int(count) - 1 < self._dropped:
            return None
        return int(count) - 1

    def since(self, position: int) -> list[Command]:
        newer = takewhile(lambda numbered: numbered[0] > position, reversed(self._recent))
        return [command for _, command in newer][::-1]
