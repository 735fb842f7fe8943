"""Makes the commands that one step triggers, under the policy's mode."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, structs
from xxhash import xxh3_128_hexdigest

from tripcoil.detectors.command import MARKER, SESSION_TENANT, Action, Command, Scope
from tripcoil.detectors.guard_matching import GUARD
from tripcoil.detectors.policy import Rules
from tripcoil.detectors.step import Kind, Step


def as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def command_id(*parts: object) -> str:
    return xxh3_128_hexdigest("\x1f".join(map(str, parts)).encode(errors="replace"))[:24]


def guard_command_id(step: Step, rule: str, action: Action, releases: str | None) -> str:
    """For a Guard's step. The server works it out again, so that no agent can take another command's id."""
    return command_id(GUARD, step.session, step.span_id, rule, action, releases)


def release(command: Command, now: float, reason: str, rule: str | None = None) -> Command:
    """It keeps the command's targets and end, so it reaches everyone whom the command could."""
    return structs.replace(
        command,
        id=command_id(command.id, Action.RELEASE),
        action=Action.RELEASE,
        rule=str(rule or command.rule),
        step_time=as_datetime(now),
        releases=command.id,
        fallback=None,
        reason=reason,
        message="",
        evidence={key: value for key, value in command.evidence.items() if key in ("budgets", SESSION_TENANT)},
    )


class CommandBuilder(Struct, gc=False):
    step: Step
    rules: Rules
    commands: list[Command]

    def issue(
        self,
        action: Action,
        scope: Scope,
        rule: str,
        *,
        ttl: float,
        reason: str,
        message: str = "",
        evidence: dict[str, Any] | None = None,
        releases: str | None = None,
        one_agent: bool = True,
        **targets: Any,
    ) -> Command:
        """`targets` replace the fields that are otherwise taken from the step, such as `tool` and `call`."""
        step, rules = self.step, self.rules
        mode = rules.mode_of(rule)
        fields: dict[str, Any] = {
            "session": step.session,
            "workflow": step.workflow or None,
            "tenant": step.tenant or None,
            "user": step.user or None,
            "agent": (step.agent_name or None) if one_agent else None,
            "tool": step.name if step.kind is Kind.TOOL else None,
            "call": (step.tool.call or None) if step.tool else None,
            "call_id": step.call_id or None,
            "trace_id": step.trace_id or step.guard_trace or None,
            "span_id": step.span_id or None,
            **targets,
        }
        command = Command(
            id=guard_command_id(step, rule, action, releases)
            if step.source == GUARD
            else command_id(step.session, step.trace_id, step.span_id, step.call_id, rule, action, releases, targets),
            action=action,
            scope=scope,
            rule=str(rule),
            shadow=mode == "shadow" or (mode == "soft" and action.halts),
            policy=rules.version,
            step_time=as_datetime(step.end),
            expires_at=as_datetime(step.received + ttl),
            releases=releases,
            fallback=rules.fallback.action if action is Action.STOP else None,
            reason=reason,
            message=f"{MARKER} {message}" if message else "",
            evidence=evidence or {},
            **fields,
        )
        self.commands.append(command)
        return command
