"""All that is remembered of a session. Every part is bounded, however long the run."""

from msgspec import Struct, field

from tripcoil.detectors.budgets.effects import Effects
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.deduplication import Deduplicator
from tripcoil.detectors.kinds import MODEL
from tripcoil.detectors.loops.watch import LoopState
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.session.clocks import Clocks
from tripcoil.detectors.session.issued import IssuedCommands
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Step


class Counts(Struct, gc=False):
    """What really ran. Unlike the ledger, no override changes it."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    unpriced_calls: int = 0  # charged an estimate, which `cost_usd` includes
    refused_calls: int = 0

    def add(self, step: Step, cost_usd: float) -> None:
        if step.usage_only:
            self.model_calls += step.call_counts[0]
            self.tool_calls += step.call_counts[1]
        elif step.kind is MODEL:
            self.model_calls += 1
        else:
            self.tool_calls += 1
        self.unpriced_calls += step.unpriced_calls
        self.input_tokens += step.input_tokens
        self.output_tokens += step.output_tokens
        self.cost_usd += cost_usd


class SessionState(Struct, gc=False):
    id: str
    opened: float  # when its first step was received
    received: float = 0.0  # when its latest was
    workflow: str = ""
    tenant: str = ""
    user: str = ""
    outcome: str = ""
    run: str = ""  # the latest process that `tripcoil run` started for it
    steps: int = 0  # of every kind
    latest: tuple[str, str, float] = ("", "", 0.0)  # the trace id, span id and end of its latest call
    working: bool = False  # no final answer or root span has ended the turn
    blocked_since: float | None = None
    paused_by: str = ""  # the latest pause from elsewhere
    reset_at: float = 0.0
    gap_ended: float = 0.0
    withheld: bool = False  # a late step triggered a command for a loop or for time, which was only recorded
    timed_until: float = 0.0  # silence has been judged up to here
    day: int = 0
    today: tuple[float, float] = (0.0, 0.0)  # tokens and dollars
    reported: dict[str, tuple[float, float]] = field(default_factory=dict, name="told")  # of `today`, by payer
    clocks: Clocks = field(default_factory=Clocks)
    counts: Counts = field(default_factory=Counts)
    seen: Deduplicator = field(default_factory=Deduplicator)
    loops: LoopState = field(default_factory=LoopState)
    ledger: Ledger = field(default_factory=Ledger)
    effects: Effects = field(default_factory=Effects)
    rate_limits: dict[str, int] = {}
    issued: IssuedCommands = field(default_factory=IssuedCommands, name="standing")
    service: str = ""  # that its workflow ran in
    workflows: dict[str, bool] = {}  # others that have used its id, and whether they are part of it

    @property
    def key(self) -> SessionKey:
        return SessionKey.of(self.id, self)

    def take_in(self, step: Step, compiled: CompiledPolicy) -> None:
        if step.workflow != self.workflow:
            self.workflow = workflow_of(self.workflow, step.workflow, compiled)
        self.identify(step)
        self.steps += 1
        if step.received > self.received:
            self.received = step.received

    def identify(self, step: Step) -> None:
        """The first name given holds, so that a sub-agent in another service stays under the session's policy."""
        if not self.service and self.workflow in ("", step.workflow):
            self.service = step.service
        if step.workflow != self.workflow or step.tenant != self.tenant or step.user != self.user:
            step.workflow = self.workflow = self.workflow or step.workflow
            step.tenant = self.tenant = self.tenant or step.tenant
            step.user = self.user = self.user or step.user
        if step.outcome:
            self.outcome = step.outcome
        if step.run:
            self.run = step.run


def workflow_of(known: str, named: str, compiled: CompiledPolicy) -> str:
    """The first name holds, unless only the later has a section in the policy: the first may be just a service's."""
    if known and named and known != named and compiled.rules_for(known) is compiled.rules_for(""):
        return named if compiled.rules_for(named) is not compiled.rules_for("") else known
    return known or named
