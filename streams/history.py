"""The entries of history. Each is idempotent: storing it twice changes nothing."""

from typing import Literal

from msgspec import Raw, Struct

from tripcoil.collector.doctor import Diagnosis
from tripcoil.detectors.breaker import Phase
from tripcoil.detectors.budgets.effects import ObservedWrite
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.decisions import Erasure
from tripcoil.detectors.fleet.services import Outage
from tripcoil.detectors.session.state import Counts
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Step


class Summary(Struct, array_like=True, gc=False):
    session: str
    opened: float
    updated: float
    workflow: str
    tenant: str
    user: str
    outcome: str
    trace_id: str  # the latest
    working: bool
    blocked_since: float | None
    most_severe_action: Action | None  # of those in force when it was updated
    counts: Counts
    ledger: Ledger
    run: str
    effects: list[ObservedWrite] = []  # the latest writes that its steps show
    service: str = ""
    workflows: dict[str, bool] = {}  # others that have used its id, and whether they are part of it

    @property
    def key(self) -> SessionKey:
        return SessionKey.of(self.session, self)


class Spend(Struct, array_like=True, gc=False):
    """One session's running totals for one day and one model, or one paid tool."""

    day: int
    model: str
    calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    saved_usd: float = 0.0  # by halts; an estimate
    ignored_usd: float = 0.0  # the part of `cost_usd` that came after a halt that was ignored


class SessionUpdate(Struct, tag="session"):
    summary: Summary
    first: int  # how many steps came before these
    steps: Raw  # a list of Steps in MessagePack, which most readers store unopened
    spend: list[Spend]

    @property
    def key(self) -> str:
        return self.summary.session


class Moved(Struct, tag="moved"):
    """Steps that were judged under their trace's id turned out to belong to the session `to`."""

    key: str
    to: str


class Issued(Struct, tag="issued"):
    command: Command
    step: Step | None = None  # the one that triggered it
    retries: int = 0

    @property
    def key(self) -> str:
        return self.command.session or ""


class DeadLetter(Struct, tag="dead_letter"):
    """A stopped session, with what somebody needs in order to finish or undo its work."""

    command: Command
    at: float
    counts: Counts
    actions: list[ObservedWrite]

    @property
    def key(self) -> str:
        return self.command.session or ""


class ServiceStatus(Struct, tag="service"):
    key: str
    phase: Phase
    probe_at: float | None  # from then on an open breaker is half-open
    incident: Outage | None
    updated: float


class Ack(Struct, tag="ack"):
    """An agent obeyed a command in this session."""

    key: str
    command: str
    at: float


class Label(Struct, tag="label"):
    """An operator's verdict on a session."""

    key: str
    label: Literal["stuck", "healthy"] | None  # None withdraws it
    author: str
    at: float


class TraceReport(Struct, tag="trace_report"):
    """What a collector's doctor found in one service's traces. It is sent again while it holds, and is not stored."""

    key: str
    at: float
    diagnosis: Diagnosis


Entry = SessionUpdate | Moved | Issued | DeadLetter | ServiceStatus | Ack | Label | Erasure | TraceReport
