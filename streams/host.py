"""What the collector and control roles need from a host."""

from typing import Protocol

from msgspec import Struct

from tripcoil.collector.admission import Pressure
from tripcoil.detectors.decisions import Decision, Ruling
from tripcoil.streams.stage import Outbox

OUTAGE = 10.0  # exporters give up after about this long, so downtime beyond it may have lost spans


class Load(Struct):
    """What this process's stages hold, and have still to do."""

    backlog: int  # Kafka records not yet applied
    set_aside: int  # since the start
    keys: dict[str, int]  # by stage
    bytes: int


class Host(Protocol):
    """`publish` and `decide` raise `collector.errors.Unavailable` or `Overloaded` within 2 s rather than wait."""

    async def start(self) -> None: ...

    async def stop(self) -> None:
        """Finishes what was accepted."""

    async def failure(self) -> None:
        """Raises when a background task has died, so that the process can exit; otherwise never returns."""

    def ready(self) -> bool:
        """Whether this process's roles would do their work now."""

    def pressure(self) -> Pressure:
        """How far judging is behind what this process has accepted."""

    def load(self) -> Load: ...

    async def publish(self, out: Outbox) -> None:
        """Returns once nothing in the outbox can be lost."""

    async def decide(self, decision: Decision) -> Ruling:
        """Appends to the one ordered log of decisions, and answers once the view has applied it."""

    async def publish_policy(self, encoded: bytes) -> None:
        """For Guards that have no control API to ask. It never waits."""
