"""Follows the server's commands and policy in a thread of its own, and reconnects for as long as it takes."""

import random
import threading
from abc import ABC, abstractmethod
from datetime import datetime
from urllib.parse import urlencode

import msgspec
from msgspec import Raw, Struct

from tripcoil.detectors.command import Command
from tripcoil.detectors.policy.file import policy_from_json
from tripcoil.guard.backend import State
from tripcoil.guard.engine import Engine, log
from tripcoil.guard.server.client import Client

LONG_POLL = 20
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 2.0


class CommandSubscriber(ABC):
    start_within = 2.0  # how long the first check may wait for the server's first answer

    def __init__(self, engine: Engine) -> None:
        self.state: State = "connecting"
        self._engine = engine
        self._closed = threading.Event()
        self._retry = _FIRST_RETRY

    @abstractmethod
    def _follow(self) -> None:
        """Until it is closed, or something fails."""

    def start(self) -> None:
        self.state, self._closed = "connecting", threading.Event()
        threading.Thread(target=self._run, name="tripcoil-commands", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.state = "closed"

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._follow()
            except Exception as error:  # whatever it is, the agent goes on and this tries again
                self._on_disconnected(error)
            self._closed.wait(self._retry * random.uniform(0.5, 1))
            self._retry = min(2 * self._retry, _LONGEST_RETRY)

    def _on_connected(self) -> None:
        if self.state == "unreachable":
            log.warning("the tripcoil server answers again")
        if not self._closed.is_set():
            self.state, self._retry = "connected", _FIRST_RETRY

    def _on_disconnected(self, cause: object) -> None:
        if self.state in ("connecting", "connected"):
            self.state = "unreachable"
            log.warning("cannot follow the tripcoil server: %s. Local rules and its last commands hold.", cause)

    def _adopt(self, encoded: bytes) -> None:
        try:
            policy = policy_from_json(encoded)
        except ValueError as error:
            log.error(
                "keeping policy %s, since the server's cannot be read: %s", self._engine.compiled.policy.version, error
            )
            return
        self._engine.change_policy(policy)


def read_commands(encoded: list[Raw] | list[bytes]) -> list[Command]:
    """One that cannot be read must not hold up the rest."""
    commands = []
    for each in encoded:
        try:
            commands.append(msgspec.json.decode(each, type=Command))
        except (ValueError, RecursionError) as error:
            log.warning("skipped a command that cannot be read: %s", error)
    return commands


class _Page(Struct):
    commands: list[Raw]
    cursor: str
    reset: bool
    now: datetime
    policy: str = ""


class HttpSubscriber(CommandSubscriber):
    def __init__(self, engine: Engine, client: Client) -> None:
        super().__init__(engine)
        self._client = client
        self._position = {"after": "", "policy": ""}

    def _follow(self) -> None:
        wait = 0
        while not self._closed.is_set():
            asked = self._engine.now()
            query = urlencode({**self._position, "wait": wait})
            page = self._client.ask(f"/v1/commands?{query}", None, _Page, wait)
            self._set_skew(page.now.timestamp(), asked, self._engine.now())
            if page.policy != self._position["policy"]:
                self._adopt(self._client.fetch("/v1/policy"))
            self._engine.receive(read_commands(page.commands), replace_all=page.reset)
            self._position, wait = {"after": page.cursor, "policy": page.policy}, LONG_POLL
            self._on_connected()

    def _set_skew(self, theirs: float, asked: float, answered: float) -> None:
        """The server read its clock at some moment between the two, so the skew moves only as far as it must."""
        self._engine.skew = min(max(self._engine.skew, theirs - answered), theirs - asked)
