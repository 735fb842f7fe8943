"""Which commands in force a changed policy would not have given."""

from tripcoil.detectors.command import OF_THE_FLEET, Action, Command, Scope
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.step import Kind, Step

OUTDATED = "the policy in force no longer calls for it"


def is_outdated(command: Command, compiled: CompiledPolicy, raised: float = 0.0) -> bool:
    """An operator's word holds under any policy, and a staged action is answered by a person.

    `raised` is what operators have added to the command's limit.
    """
    if command.is_override or command.approval or command.action is Action.RELEASE:
        return False
    shared = command.scope in OF_THE_FLEET
    mode = (compiled.fleet_rules if shared else compiled.rules_for(command.workflow or "")).mode_of(command.rule)
    if mode == "shadow" or (mode == "soft" and command.action.halts):
        return True
    if command.service:
        return command.service not in compiled.policy.services
    if command.rule == Rule.ALLOWED_TOOLS:
        return compiled.rules_for(command.workflow or "").for_call(_call_of(command)).allowed
    if command.used is None or not (shared or command.per):
        return False
    return all(bound is None or command.used <= bound + raised for bound in _bounds(command, compiled))


def _bounds(command: Command, compiled: CompiledPolicy) -> list[float | None]:
    """What the policy now sets for the limit that the command says was passed."""
    if command.scope in (Scope.TENANT, Scope.USER):
        caps = compiled.caps_for(command.scope.value, getattr(command, command.scope))
        limits = [getattr(caps, command.limit_name, None)]
    else:
        call, name = _call_of(command), command.limit_name
        limits = [limit for limit in compiled.rules_for(command.workflow or "").limits_for(call) if limit.name == name]
    return [limit.hard if command.action.halts else limit.soft for limit in limits if limit]


def _call_of(command: Command) -> Step:
    return Step(Kind.TOOL, "", "", 0, 0, 0, name=command.tool or "", agent_name=command.agent or "")
