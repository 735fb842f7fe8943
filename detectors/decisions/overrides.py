"""An operator's overrides: what each kind needs, which command it gives, and which commands it lifts.

To add a kind, add a row to KINDS. The API, the CLI, the console and a Guard with no server all read that table.
"""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from tripcoil.detectors.command import MARKER, OF_THE_FLEET, Action, Command, Scope
from tripcoil.detectors.command_builder import as_datetime, release
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.schema import Amount, Budgets, Risk
from tripcoil.detectors.rule_names import Rule, RuleKind
from tripcoil.detectors.session_key import MAX_SESSION_NAME, SessionKey

Outcome = Literal["committed", "failed", "unknown", "compensated"]
Name = Annotated[str, Meta(min_length=1, max_length=512)]
RAISABLE = (*Budgets.__struct_fields__, "max_calls", "budget_usd", "r4_actions")
TARGETS = ("tool", "risk", "session", "workflow", "tenant", "user", "service", "command", "approval", "write")
DEFAULT_TTL = 3600
MAX_TTL = 366 * 86400


class Subject(Struct, omit_defaults=True):
    """What an override acted on. The audit log outlives the commands and claims that an override names by id."""

    session: str = ""
    tool: str = ""
    arguments: str = ""
    lifted: list[str] = []  # each command, in words


class Override(Struct, tag="override", kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    id: str
    at: float
    author: str
    kind: str  # a key of KINDS
    reason: Annotated[str, Meta(pattern=r"\S", max_length=2000)]
    ttl_seconds: Annotated[float, Meta(gt=0, le=MAX_TTL)]
    code: Name | None = None
    session: Annotated[str, Meta(min_length=1, max_length=MAX_SESSION_NAME)] | None = None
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
    force: bool = False  # make it even if it would do nothing yet
    subject: Subject | None = None  # filled in by the server
    claimant: SessionKey | None = None  # likewise: whose the session's claims are

    def __post_init__(self) -> None:
        if (kind := KINDS.get(self.kind)) is None:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}")
        if not kind.targets.keys() & {"all", *self.named}:
            raise ValueError(f"{self.kind} needs {' or '.join(kind.targets)}")
        # A target that was silently ignored would make an override wider than its author meant.
        narrowing = {"session", "workflow", "tenant"} if self.scope is Scope.TOOL and kind.halts else set()
        if stray := set(self.named) - {*kind.targets, *narrowing}:
            raise ValueError(f"{self.kind} takes no {min(stray)}")
        if len(self.named) > 1 and not narrowing:
            raise ValueError(f"{self.kind} takes one target, not {' and '.join(sorted(self.named))}")
        unknown_limits = kind.needs == "budgets" and self.budgets.keys() - set(RAISABLE)
        if kind.needs and (unknown_limits or not getattr(self, kind.needs)):
            raise ValueError(f"{self.kind} needs {kind.needs}: {_EXPECTED[kind.needs]}")

    @property
    def named(self) -> dict[str, str]:
        return {target: name for target in TARGETS if (name := getattr(self, target)) is not None}

    @property
    def target(self) -> str:
        """The field that says what it is for, or `all`. Any other target only narrows it."""
        return next(iter(self.named), "all")

    @property
    def scope(self) -> Scope:
        return Scope.TOOL if self.risk else Scope(self.target) if self.target in list(Scope) else Scope.ALL

    @property
    def lasts(self) -> bool:
        """Whether `ttl_seconds` means anything for it."""
        return self.target not in KINDS[self.kind].instant


_RAISED_BY: dict[str, str] = {Rule.R4_LIMIT: "r4_actions", Rule.LATE_STEPS: "steps"}


def _lifts_named(override: Override, command: Command) -> bool:
    return command.id == override.command


def _lifts_halts(override: Override, command: Command) -> bool:
    """A staged action waits for a person's answer, unless only the R4 limit holds it: a reset or a raise frees that."""
    scope = override.scope
    if command.action is Action.RELEASE or (command.approval and command.rule != Rule.R4_LIMIT):
        return False
    if scope is Scope.SESSION:
        return command.session == override.session and command.scope not in OF_THE_FLEET
    return command.scope is scope and getattr(command, scope) == getattr(override, scope)


def raised_by(command: Command) -> str:
    """The name of the limit whose raise lifts the command."""
    return _RAISED_BY.get(command.rule, command.limit_name)


def _lifts_limit(override: Override, command: Command) -> bool:
    return raised_by(command) in override.budgets and _lifts_halts(override, command)


class OverrideSpec(Struct, frozen=True):
    verb: str
    targets: dict[str, str]  # each field that it may name, the usual one first, and what it then does
    action: Action | None = None  # of the command that it gives; on a tool, a halt is a block
    lifts: Callable[[Override, Command], bool] = lambda override, command: False
    needs: str = ""  # a further field
    instant: tuple[str, ...] = ()  # the targets on which it acts once, and has no duration
    role: Literal["admin", "approver"] = "admin"
    message: str = ""  # what its command tells the model

    @property
    def halts(self) -> bool:
        return self.action is not None and self.action.halts


_STOPS = "Its next call is refused, in every turn, until this ends or is lifted."
_STOPPED = "An operator has stopped this run. Say what is left undone."
_WAIVES = "Lifts its stops, and waives its daily caps until this ends."
_DISABLES = {
    "tool": "Calls of the tool are refused, and runs go on. The name may be a glob.",
    "risk": "Calls of this risk class (R0 to R4) and those above it are refused, and runs go on.",
}
KINDS = {
    "kill": OverrideSpec(
        "Stop",
        dict.fromkeys(["session", "workflow", "user", "tenant"], _STOPS) | _DISABLES,
        Action.STOP,
        message=_STOPPED,
    ),
    "disable": OverrideSpec(
        "Disable", _DISABLES, Action.BLOCK, message="An operator has turned this tool off. Go on without it."
    ),
    "quarantine": OverrideSpec(
        "Quarantine", {"tenant": "Every session of the tenant is stopped."}, Action.STOP, message=_STOPPED
    ),
    "stop_all": OverrideSpec(
        "Stop every agent",
        {"all": "Stops every workflow and tenant, whatever the mode."},
        Action.STOP,
        message=_STOPPED,
    ),
    "reset": OverrideSpec(
        "Release",
        {
            "session": "Lifts the session's halts, and starts its budgets and loop evidence afresh.",
            "service": "Closes the service's breaker, so that waiting calls go on.",
            "workflow": "Lifts the overrides that stop the workflow.",
            "tool": "Lifts the commands that block the tool.",
            "tenant": _WAIVES,
            "user": _WAIVES,
        },
        Action.RELEASE,
        _lifts_halts,
        instant=("session", "service", "workflow", "tool"),
    ),
    "raise_budget": OverrideSpec(
        "Raise the budget of",
        {"session": "Adds to a limit until this ends, and lifts the halt that the limit caused. Raises add up."},
        Action.RELEASE,
        _lifts_limit,
        needs="budgets",
    ),
    "lift": OverrideSpec(
        "Lift", {"command": "Ends one override or command now."}, None, _lifts_named, instant=("command",)
    ),
    # These three give no command of their own: they change the record of a write, in the claim state machine.
    "approve": OverrideSpec(
        "Approve",
        {"approval": "The action may run once, with exactly its arguments, until this ends."},
        role="approver",
    ),
    "reject": OverrideSpec(
        "Reject", {"approval": "The action is refused until this ends, and the agent is told why."}, role="approver"
    ),
    "resolve": OverrideSpec(
        "Resolve",
        {"write": "Settles a write whose outcome is unknown. Only one that failed or was undone may be tried again."},
        needs="outcome",
        instant=("write",),
    ),
}
_EXPECTED = {
    **dict.fromkeys([*TARGETS, "code"], "text of 1 to 512 characters"),
    "reason": "a few words on why, up to 2,000 characters",
    "ttl_seconds": "more than 0 seconds, and at most 366 days",
    "risk": "one of R0, R1, R2, R3 and R4",
    "outcome": "one of committed, failed and compensated",
    "budgets": f"amounts above 0, for limits among {', '.join(RAISABLE)}",
}


def parse_override(fields: dict[str, Any]) -> Override:
    """Raises ValueError with a sentence for a person."""
    try:
        override = msgspec.convert({"ttl_seconds": DEFAULT_TTL, "reason": "", **fields}, Override)
    except msgspec.ValidationError as error:
        field = re.search(r" - at (?:`key` in )?`\$\.(\w+)[^`]*`$", str(error))
        problem = f"{field[1]} must be {_EXPECTED[field[1]]}" if field and field[1] in _EXPECTED else str(error)
        raise ValueError(problem) from None
    if not all(override.budgets.values()):
        raise ValueError(f"budgets must be {_EXPECTED['budgets']}")
    if override.outcome == "unknown":
        raise ValueError(f"outcome must be {_EXPECTED['outcome']}")
    for target, name in override.named.items():
        if target != "session" and name != name.strip() and not override.force:  # a server looks a session's id up
            raise ValueError(f"the {target} {name!r} begins or ends with a space, and would not match {name.strip()!r}")
    for extra in {kind.needs for kind in KINDS.values()} - {"", KINDS[override.kind].needs}:
        if getattr(override, extra):
            raise ValueError(f"{override.kind} takes no {extra}")
    return override


def lifted_by(override: Override, in_force: Iterable[Command]) -> list[Command]:
    return [command for command in in_force if KINDS[override.kind].lifts(override, command)]


def commands_for(override: Override, in_force: Iterable[Command], compiled: CompiledPolicy) -> list[Command]:
    """A release of each command that it lifts, and then its own. They hold in every mode, shadow too."""
    kind, rule, reason = (
        KINDS[override.kind],
        RuleKind.OVERRIDE.rule(override.kind),
        f"{override.author}: {override.reason}",
    )
    releases = [release(command, override.at, reason, rule) for command in lifted_by(override, in_force)]
    if kind.halts and override.scope is Scope.TOOL:
        kind = KINDS["disable"]
    if kind.action is None:
        return releases
    evidence: dict[str, Any] = {"author": override.author, "code": override.code}
    if override.budgets:
        evidence["budgets"] = override.budgets
    own = Command(
        id=override.id,
        action=kind.action,
        scope=override.scope,
        rule=rule,
        policy=compiled.policy.version,
        session=override.session,
        workflow=override.workflow,
        tenant=override.tenant,
        user=override.user,
        service=override.service,
        tool=override.tool,
        risk=int(override.risk[1]) if override.risk else None,
        step_time=as_datetime(override.at),
        expires_at=as_datetime(override.at + override.ttl_seconds),
        reason=reason,
        message=kind.message and f"{MARKER} {kind.message}",
        evidence=evidence,
    )
    return [*releases, own]
