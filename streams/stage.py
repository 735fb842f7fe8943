"""The contract between the logic and its hosts: a stage is a pure reducer over records of one key."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from msgspec import Struct

from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions.erasure import EVERY_KEY as EVERY_KEY
from tripcoil.detectors.decisions.erasure import Erasure
from tripcoil.detectors.step import Step
from tripcoil.streams.history import Entry, Issued

State = TypeVar("State")

LINKER, SESSIONS, FLEET = "linker", "sessions", "fleet"


class Outbox:
    """The output of a stage. A host commits it together with the states that it came from."""

    __slots__ = ("commands", "events", "forwards", "history", "replaced")

    def __init__(self) -> None:
        self.forwards: list[tuple[str, str, Any]] = []  # stage, key, record; in order
        self.commands: list[Command] = []
        self.history: list[Entry] = []
        self.replaced: dict[str, Command | None] = {}  # earlier commands, by id; None deletes one
        self.events: list[Any] = []  # for this process's observers only: never stored or sent

    def issue(self, commands: list[Command], step: Step | None = None, retries: int = 0) -> None:
        """Sends commands to agents, and records them in history, which outlasts them."""
        self.commands += commands
        self.history += [Issued(command, step, retries) for command in commands]

    def erase(self, erasure: Erasure) -> None:
        self.forwards += [(stage, EVERY_KEY, ErasureRecord(erasure)) for stage in (LINKER, SESSIONS, FLEET)]
        self.history.append(erasure)

    def send_steps(self, steps: list[Step]) -> None:
        self.forwards += [(LINKER, step.link, step) if step.link else (SESSIONS, step.session, step) for step in steps]

    def send_to_fleet(self, records: list[tuple[str, Any]]) -> None:
        self.forwards += [(FLEET, key, record) for key, record in records]


class ControlRecord(Struct, array_like=True, tag="order"):
    """A command from outside a stage that changes the stage's own state, such as an operator's reset."""

    command: Command
    step: Step | None = None  # for a command that a Guard or a check issued, the call that triggered it


class ErasureRecord(Struct, array_like=True, tag="erasure"):
    """Every stage takes it, under EVERY_KEY. A host passes it to `StateCache.apply_to_all`."""

    erasure: Erasure


# Called once with each outbox that this process commits. It must be quick, and must not raise.
Observer = Callable[[Outbox], None]


class Stage(ABC, Generic[State]):
    """States and records are msgspec types. A state of None is a key with nothing to remember."""

    name: str
    state_type: Any
    record_type: Any

    @abstractmethod
    def apply(self, key: str, state: State | None, record: Any, out: Outbox) -> State | None:
        """Takes one record. A record that comes twice changes nothing."""

    @abstractmethod
    def due(self, state: State) -> float:
        """When `wake` should next be called, for a timer or to expire the key."""

    def is_erased_by(self, erasure: Erasure, key: str, state: State) -> bool:
        """Whether `erase` has anything to do. It must change nothing."""
        return False

    def erase(self, erasure: Erasure, key: str, state: State, out: Outbox) -> State | None:
        """What is left of the state."""
        return None

    def wake(self, key: str, state: State, now: float, out: Outbox) -> State | None:
        """Called at or after `due`, and only when no backlog could still hold records for the key."""
        return state if now < self.due(state) else None

    def finish(self, key: str, state: State | None, out: Outbox) -> None:
        """Called once for each key that a run of `apply` or `wake` calls touched, before the outbox is delivered."""

    def after_gap(self, state: State, ended: float) -> None:
        """Called after an outage, in which spans may have been lost. It may be called many times for one outage."""

    def settle(self, state: State) -> None:
        """Called once records from other stages cannot be redelivered, so the state may forget their ids."""


def erases_name(erasure: Erasure, label: str, name: str) -> bool:
    return erasure.owns(None, name if label == "tenant" else None, name if label == "user" else None)
