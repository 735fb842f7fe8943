"""A decision as an OpenTelemetry span, the same whether the server or a Guard made it."""

from tripcoil.detectors.command import Command
from tripcoil.detectors.step import Kind, Step

SCOPE = "tripcoil"  # the collector drops spans of this instrumentation scope

Attributes = dict[str, str | int | float | bool]


def decision_span(
    command: Command, step: Step | None = None, retries: int = 0, *, refused: bool = False, estimate: Step | None = None
) -> tuple[str, Attributes]:
    """Its name and attributes. `refused` is for an attempt that the command turned away.

    `estimate` is the latest model call as it was expected to be, which only a Guard knows.
    """
    values = {
        "session.id": command.session,
        "gen_ai.agent.name": command.agent,
        "tripcoil.command.id": command.id,
        "tripcoil.action": command.action.value,
        "tripcoil.scope": command.scope.value,
        "tripcoil.rule": command.rule,
        "tripcoil.shadow": command.shadow,
        "tripcoil.reason": command.reason,
        "tripcoil.policy": command.policy,
        "tripcoil.fallback": command.fallback,
        "tripcoil.releases": command.releases,
        "tripcoil.workflow": command.workflow,
        "tripcoil.tenant": command.tenant,
        "tripcoil.user": command.user,
        "tripcoil.service": command.service,
        "tripcoil.tool": command.tool,
        "tripcoil.risk": _risk(command.write_risk),
        "tripcoil.arguments.hash": command.call,
        "tripcoil.similarity": command.similarity,
        "tripcoil.retries": retries,
        **(_of_estimate(estimate, step) if estimate else {}),
        **(_of_step(step) if step else {}),
    }
    name = "tripcoil refused" if refused else f"tripcoil {command.action.value}"
    return name, {key: value for key, value in values.items() if isinstance(value, str | int | float) and value != ""}


def _of_step(step: Step) -> dict[str, object]:
    """These replace the command's values, since a fleet-wide command names the session that triggered it."""
    values: dict[str, object] = {
        "session.id": step.session,
        "tripcoil.workflow": step.workflow,
        "tripcoil.tenant": step.tenant,
        "tripcoil.user": step.user,
        "tripcoil.template": step.template,
        "tripcoil.tool" if step.kind is Kind.TOOL else "tripcoil.model": step.name,
        "tripcoil.risk": _risk(step.risk),
        "tripcoil.arguments.hash": step.tool and step.tool.call,
    }
    if not step.refused:
        values |= {"tripcoil.cost_usd": step.cost_usd, "tripcoil.latency_seconds": step.end - step.start}
    return {key: value for key, value in values.items() if value not in (None, "")}


def _of_estimate(estimate: Step, step: Step | None) -> dict[str, object]:
    cost_usd = estimate.cost_usd if step is None or step.kind is Kind.MODEL else None
    return {
        "tripcoil.model": estimate.name,
        "tripcoil.template": estimate.template,
        "tripcoil.estimated_cost_usd": cost_usd,
    }


def _risk(risk: int | None) -> str | None:
    return None if risk is None else f"R{risk}"
