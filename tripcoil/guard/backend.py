"""What a session cannot decide by itself goes to the server, or with none to the Guard's own claim store."""

from typing import Literal, Protocol

from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions import Claim, Ruling
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Step
from tripcoil.guard.flow import Flow
from tripcoil.guard.memory import LocalSession

State = Literal["alone", "connecting", "connected", "unreachable", "closed"]


class ServerLink(Protocol):
    """What only a server needs to be told, or can tell."""

    def fetch_totals(self, memory: LocalSession) -> Flow[None]:
        """For a session that `needs_totals`."""

    def turn_left(self) -> None: ...

    def triggered(self, command: Command, step: Step) -> None:
        """Of a command of the Guard's own core, or its release. Called with the engine's lock held."""

    def obeyed(self, session: SessionKey, command: Command) -> None: ...


class Backend(Protocol):
    starting: bool  # a check should wait, since the server's first word is on its way

    @property
    def state(self) -> State: ...

    def wait_for_start(self) -> Flow[None]: ...

    def claim(self, claim: Claim) -> Flow[Ruling | str]:
        """The ruling, or why there is none."""

    def settle(self, claim: Claim, outcome: Outcome) -> Flow[None]: ...

    def abandon(self, claim: Claim) -> None:
        """The write will not run, whether or not its claim was granted."""

    def probe(self, pause: Command, lease: float) -> Flow[bool]: ...

    def probed(self, pause: Command, step: Step) -> None: ...

    def judged(self, memory: LocalSession, judgement: Judgement) -> None:
        """Called with the engine's lock held."""

    def reset(self, order: Command) -> None:
        """Of a service, a tenant or a user. An order that `releases` one of its commands ends only that."""

    def after_fork(self) -> None: ...

    def close(self) -> None: ...
