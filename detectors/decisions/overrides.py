"""The commands by which an operator's override reaches agents."""

from collections.abc import Iterable
from typing import Any

from tripcoil.detectors.command import MARKER, OF_THE_FLEET, Action, Command, Scope
from tripcoil.detectors.decisions.records import Override
from tripcoil.detectors.gate import SESSION_TENANT, for_tenant
from tripcoil.detectors.issuer import moment, release
from tripcoil.detectors.policy import Rulebook

_MESSAGES = {
    Action.STOP: "An operator has stopped this run. Say what is left undone.",
    Action.BLOCK: "An operator has turned this tool off. Go on without it.",
}


def commands_for(override: Override, in_force: Iterable[Command], book: Rulebook) -> list[Command]:
    """An operator's word holds in every mode, shadow too."""
    rule, reason = f"override.{override.kind}", f"{override.author}: {override.reason}"
    lifted = [
        for_tenant(release(command, override.at, reason, rule), command.evidence.get(SESSION_TENANT, ""))
        for command in in_force
        if _lifts(override, command)
    ]
    if override.kind in ("lift", "approve", "reject", "resolve"):
        return lifted
    scope = _scope(override)
    action = Action.BLOCK if scope is Scope.TOOL else Action.STOP
    if override.kind in ("reset", "raise_budget"):
        action = Action.RELEASE
    evidence: dict[str, Any] = {"author": override.author, "code": override.code}
    if override.budgets:
        evidence["budgets"] = override.budgets
    own = Command(
        id=override.id,
        action=action,
        scope=scope,
        rule=rule,
        policy=book.policy.version,
        session=override.session,
        workflow=override.workflow,
        tenant=override.tenant,
        user=override.user,
        service=override.service,
        tool=override.tool,
        risk=int(override.risk[1]) if override.risk else None,
        step_time=moment(override.at),
        expires_at=moment(override.at + override.ttl_seconds),
        reason=reason,
        message=f"{MARKER} {_MESSAGES[action]}" if action in _MESSAGES else "",
        evidence=evidence,
    )
    return [*lifted, own]


def _scope(override: Override) -> Scope:
    if override.tool or override.risk:
        return Scope.TOOL
    named = [scope for scope in ("session", "workflow", "tenant", "user", "service") if getattr(override, scope)]
    return Scope(named[0]) if named else Scope.ALL


def _lifts(override: Override, command: Command) -> bool:
    if override.kind == "lift":
        return command.id == override.command
    if override.kind not in ("reset", "raise_budget") or command.action is Action.RELEASE:
        return False
    scope = _scope(override)
    if scope is not Scope.SESSION:
        return command.scope is scope and getattr(command, scope) == getattr(override, scope)
    if command.session != override.session or command.scope in OF_THE_FLEET:
        return False
    if override.kind == "reset":
        return command.rule != "risk.approval"
    family, _, name = command.rule.partition(".")
    name = {"r4_limit": "r4_actions", "late_steps": "steps"}.get(name, name)
    return family in ("budget", "cap", "risk") and name in override.budgets
