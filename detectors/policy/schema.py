"""The policy file's keys, types and defaults."""

from typing import Annotated, Literal

from msgspec import Meta, field

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.units import Duration, Inheriting, Section, Size

FORMAT = 1
NOT_OF_A_TOOL = ("enabled", "embeddings", "plugins", "idle_messages")  # keys of `loops`

Mode = Literal["shadow", "soft", "enforce"]
Risk = Literal["R0", "R1", "R2", "R3", "R4"]
Per = Literal["step", "turn", "session"]
FallbackAction = Literal["best_effort", "simplify", "escalate", "stage", "retry_later"]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Limit(Inheriting):
    """Past `soft` the agent is degraded, and at `hard` it is halted. A bare number is a hard limit."""

    soft: Amount | None = None
    hard: Amount | None = None
    per: Per | None = None
    action: Literal["block", "stop"] | None = None

    def __post_init__(self) -> None:
        if self.soft is not None and self.hard is not None and self.soft > self.hard:
            raise ValueError(f"soft ({self.soft:g}) is above hard ({self.hard:g})")


class TimeLimit(Limit):
    """A limit whose bounds are durations. A bare duration is a hard limit."""

    soft: Duration | None = None
    hard: Duration | None = None


class Budgets(Section):
    steps: Limit | None = None
    model_calls: Limit | None = None
    tokens: Limit | None = None
    cost_usd: Limit | None = None
    writes: Limit | None = None
    wall_clock: TimeLimit | None = None
    no_progress: TimeLimit | None = None
    queueing: TimeLimit | None = None
    depth: Limit | None = None
    fan_out: Limit | None = None


class Shaping(Inheriting):
    """A write counts as `write_weight` steps. Past `late_after` of `steps`, `late_patience` idle calls end a turn."""

    write_weight: Annotated[float, Meta(ge=1, le=1e6)] = 1.0
    late_after: Share | None = None
    late_patience: Annotated[int, Meta(ge=1)] = 2


class ToolFallback(Inheriting):
    """What answers in place of a refused call: its last result if no older than `cached`, else a fixed `result`."""

    cached: Duration | None = None
    result: str | None = None


class Tool(Inheriting):
    risk: Risk | None = None
    max_calls: Limit | None = None
    timeout: Duration | None = None
    cost_usd: Amount = 0.0
    cost_usd_per_second: Amount = 0.0
    budget_usd: Limit | None = None
    approval: Literal["required", "none"] = "none"
    approval_ttl: Duration = 3600
    duplicate_window: Duration = 3600
    target: list[str] = []
    not_committed: list[str] = []  # errors that show that a write did not happen
    loops: bool | LoopSettings = True  # settings are merged over the workflow's
    fallback: ToolFallback | None = None

    def __post_init__(self) -> None:
        for key in NOT_OF_A_TOOL if isinstance(self.loops, LoopSettings) else ():
            if getattr(self.loops, key) != getattr(LoopSettings(), key) or key in getattr(self.loops, "explicit", ()):
                advice = "write `loops: false`" if key == "enabled" else "set it in the workflow's `loops`"
                raise ValueError(f"`loops.{key}` cannot be set for one tool; {advice}")


class Fallback(Inheriting):
    """How a stopped run ends. A bare name is the action."""

    action: FallbackAction = "best_effort"
    model: str | None = None
    after: Duration = 300


class Degrade(Inheriting):
    """What a degraded agent changes to."""

    model: str | None = None
    drop_tools: list[str] = []


class AgentLimits(Section):
    budgets: Budgets = field(default_factory=Budgets)


class Workflow(Inheriting):
    mode: Mode | None = None
    rules: dict[str, Mode] = {}
    loops: LoopSettings | None = None
    budgets: Budgets = field(default_factory=Budgets)
    shaping: Shaping = field(default_factory=Shaping)
    agents: dict[str, AgentLimits] = {}
    tools: dict[str, Tool] = {}
    allowed_tools: list[str] | None = None
    max_r4_actions: Count = 1
    degrade: Degrade = field(default_factory=Degrade)
    fallback: Fallback = field(default_factory=Fallback)


class DailyCaps(Section):
    daily_cost_usd: Limit | None = None
    daily_tokens: Limit | None = None
    monthly_cost_usd: Limit | None = None
    monthly_tokens: Limit | None = None


class Service(Section):
    tools: list[str]
    failures: Annotated[int, Meta(ge=1, le=1000)] = 5
    failure_share: Share = 0.5
    window: Duration = 60
    cooldown: Duration = 30


class Price(Section):
    """Dollars per million tokens."""

    input: Amount
    output: Amount
    cached_input: Amount | None = None
    cache_write: Amount | None = None


class Estimates(Section):
    """What a model call is charged where its price or its usage is unknown."""

    price: Price = field(default_factory=lambda: Price(3, 15, cached_input=0.3, cache_write=3.75))
    embedding_price: Price = field(default_factory=lambda: Price(0.15, 0))
    input_tokens: Count = 10_000
    output_tokens: Count = 500


class Attributes(Section):
    """Your own span or resource attributes, tried before the standard ones."""

    session: list[str] = []
    workflow: list[str] = []
    tenant: list[str] = []
    user: list[str] = []

    def label_keys(self) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
        """The attributes that name a workflow, a tenant and a user, in the order in which they are tried."""
        return (
            (*self.workflow, "tripcoil.workflow"),
            (*self.tenant, "tripcoil.tenant", "tenant.id"),
            (*self.user, "tripcoil.user", "user.id", "enduser.id"),
        )


class Retention(Section):
    idle_sessions: Duration = 24 * 3600
    history: Duration = 14 * 24 * 3600
    max_size: Size = 10 * 10**9


class Policy(Section):
    format: int = FORMAT
    version: str = "default"
    mode: Mode = "enforce"
    rules: dict[str, Mode] = {}
    loops: LoopSettings = field(default_factory=LoopSettings)
    workflows: dict[str, Workflow] = {}
    tenants: dict[str, DailyCaps] = {}
    users: dict[str, DailyCaps] = {}
    services: dict[str, Service] = {}
    prices: dict[str, Price] = {}
    estimates: Estimates = field(default_factory=Estimates)
    attributes: Attributes = field(default_factory=Attributes)
    excerpts: bool = True
    retention: Retention = field(default_factory=Retention)
