"""Requests for a decision. Each carries the policy values that it needs, so every reader rules alike."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.policy.schema import Amount, Budgets, Risk
from tripcoil.detectors.units import Duration

Outcome = Literal["committed", "failed", "unknown", "compensated"]
OverrideKind = Literal[
    "kill", "disable", "quarantine", "stop_all", "reset", "raise_budget", "lift", "approve", "reject", "resolve"
]
Name = Annotated[str, Meta(min_length=1, max_length=512)]
RAISABLE = (*Budgets.__struct_fields__, "max_calls", "budget_usd", "r4_actions")
MAX_OVERRIDE_SECONDS = 366 * 86400

# An override of each kind names at least one of these.
_TARGETS: dict[OverrideKind, tuple[str, ...]] = {
    "kill": ("session", "tool", "risk", "workflow", "tenant", "user"),
    "disable": ("tool", "risk"),
    "quarantine": ("tenant",),
    "stop_all": (),
    "reset": ("session", "service", "tool", "workflow", "tenant", "user"),
    "raise_budget": ("session",),
    "lift": ("command",),
    "approve": ("approval",),
    "reject": ("approval",),
    "resolve": ("write",),
}


class Claim(Struct, tag="claim", kw_only=True):
    """Asks to carry out a write."""

    id: str  # the key, a dot, and something unique to this attempt
    at: float
    key: str  # the idempotency key
    session: str
    workflow: str = ""
    tenant: str = ""
    tool: str
    call: str
    arguments: str = ""  # masked: an excerpt, or all of them for an approver
    risk: Annotated[int, Meta(ge=0, le=4)]
    window: float = 0.0  # 0 where repeats are allowed
    max_r4_actions: int = 1
    approval_ttl: Duration | None = None  # None where it needs no approval
    policy: str = ""
    shadow: tuple[str, ...] = ()  # rules that only record
    holder: str = ""  # the tenant that had this session id first, as far as the asker knows


class Settle(Struct, tag="settle", kw_only=True):
    id: str
    at: float
    claim: str
    outcome: Outcome


class Probe(Struct, tag="probe", kw_only=True):
    """Asks to be the one caller that tries a service whose breaker has cooled."""

    id: str
    at: float
    command: str  # the pause
    lease: float  # after this long without a result, another caller may try


class Override(Struct, tag="override", kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    id: str
    at: float
    author: str
    kind: OverrideKind
    reason: Annotated[str, Meta(pattern=r"\S", max_length=2000)]
    ttl_seconds: Annotated[float, Meta(gt=0, le=MAX_OVERRIDE_SECONDS)]
    code: Name | None = None
    session: Name | None = None
    tool: Name | None = None
    risk: Risk | None = None
    workflow: Name | None = None
    tenant: Name | None = None
    user: Name | None = None
    service: Name | None = None
    command: Name | None = None  # a command's id, or an override's
    approval: Name | None = None
    write: Name | None = None  # an idempotency key
    outcome: Outcome | None = None
    budgets: dict[str, Amount] = {}  # by limit, the amount to add

    def __post_init__(self) -> None:
        given = {name for name, value in structs.asdict(self).items() if value is not None}
        needed = _TARGETS[self.kind]
        if needed and not given.intersection(needed):
            raise ValueError(f"{self.kind} needs {' or '.join(needed)}")
        # A target that was silently ignored would make an override wider than its author meant.
        narrowing = {"session", "workflow", "tenant"} if given & {"tool", "risk"} and self.kind != "reset" else set()
        named = given & {name for names in _TARGETS.values() for name in names}
        if stray := named - {*needed, *narrowing}:
            raise ValueError(f"{self.kind} takes no {min(stray)}")
        if len(named) > 1 and not narrowing:
            raise ValueError(f"{self.kind} takes one target, not {' and '.join(sorted(named))}")
        if self.kind == "raise_budget" and (not self.budgets or set(self.budgets) - set(RAISABLE)):
            raise ValueError(f"raise_budget needs budgets, among {', '.join(RAISABLE)}")
        if self.kind == "resolve" and self.outcome is None:
            raise ValueError("resolve needs an outcome")


Decision = Claim | Settle | Probe | Override


class Ruling(Struct, kw_only=True):
    action: Action | None = None  # None grants the request
    rule: str = ""
    reason: str = ""
    message: str = ""
    commands: list[Command] = []  # for whoever asked to publish
    key: str = ""  # the idempotency key of a write that was granted, which need not be the one asked for
