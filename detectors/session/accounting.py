"""Checks a call against its session's limits once it has run, and enters it in the ledger."""

from msgspec import msgpack, structs

from tripcoil.detectors.budgets.backoff import back_off
from tripcoil.detectors.budgets.effects import note_effect
from tripcoil.detectors.budgets.ledger import Totals
from tripcoil.detectors.budgets.limits import check_late_steps, check_limits, check_timeout, forbid_tool
from tripcoil.detectors.command import Command
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.deduplication import Deduplicator
from tripcoil.detectors.kinds import TOOL
from tripcoil.detectors.loops.watch import LoopState, Observation
from tripcoil.detectors.policy import CallRules, CompiledPolicy, Rules
from tripcoil.detectors.policy.budget_limits import SINCE_PROGRESS
from tripcoil.detectors.session.state import SessionState
from tripcoil.detectors.step import Step

_SHALLOW = 2  # the greatest depth at which progress resets the count of agents


def account(session: SessionState, observation: Observation, builder: CommandBuilder) -> float:
    """Returns what the step cost."""
    ledger = session.ledger
    step = session.clocks.without_lead(builder.step, ledger.clock)
    call = builder.rules.for_call(step)
    amounts = ledger.amounts(step, call)
    amounts.depth, amounts.fan_out = observation.depth, observation.fan_out
    if observation.progress:
        amounts.no_progress = 0.0
    if observation.advanced and (stalled := ledger.accounts.get(SINCE_PROGRESS)):
        _restart_backstops(stalled, step, observation)
    check_limits(ledger, amounts, call.limits, builder, ahead=step.refused)
    if not step.usage_only:
        ledger.advance(step, amounts, observation.progress)
    if step.refused:
        session.counts.refused_calls += 1
        amounts = Totals(wall_clock=amounts.wall_clock)
    else:
        session.counts.add(step, amounts.cost_usd)
    ledger.post(amounts, call.accounts)
    if step.kind is TOOL and not step.usage_only:
        _check_tool(session, call, builder)
    return amounts.cost_usd


def account_ahead(session: SessionState, steps: list[Step], compiled: CompiledPolicy) -> tuple[SessionState, bool]:
    """A copy of the session's totals with steps that are yet to be judged, and whether those would halt it."""
    ahead = msgpack.decode(
        msgpack.encode(structs.replace(session, loops=LoopState(), seen=Deduplicator())), type=SessionState
    )
    commands: list[Command] = []
    for step in steps:
        ahead.ledger.clock = step.end  # out of order, they say nothing of time
        if step.kind <= TOOL:
            account(ahead, Observation(), CommandBuilder(step, compiled.rules_for(session.workflow), commands))
    ahead.ledger = structs.replace(session.ledger, accounts=ahead.ledger.accounts)
    return ahead, any(command.action.halts and not command.shadow for command in commands)


def _restart_backstops(stalled: Totals, step: Step, observation: Observation) -> None:
    """Only a tool's progress resets the step count. Only shallow progress resets fan-out, or a fork bomb would run on.

    A step reports depth and fan-out as levels, so their account holds what to take off those.
    """
    stalled.model_calls = 0.0
    if step.kind is TOOL:
        stalled.steps = 0.0
    if observation.depth > -stalled.depth:
        stalled.depth = -observation.depth
    if observation.depth <= _SHALLOW:
        stalled.fan_out = -observation.fan_out


def account_overtaken(session: SessionState, builder: CommandBuilder) -> float:
    """A late step does not affect the running turn, but it counts toward the session's limits."""
    step, ledger = builder.step, session.ledger
    if step.kind <= TOOL and not step.refused and step.start + session.clocks.error >= session.reset_at:
        call = builder.rules.for_call(step)
        amounts = ledger.amounts(step, call)
        amounts.wall_clock = amounts.no_progress = 0.0
        check_limits(ledger, amounts, [limit for limit in call.limits if limit.per == "session"], builder)
        ledger.post(amounts, tuple(name for name in call.accounts if name.startswith("session")))
        if step.kind is TOOL and not step.usage_only:
            note_effect(session.effects, ledger, call, builder)
    return count_only(session, builder)


def count_only(session: SessionState, builder: CommandBuilder) -> float:
    """For work that counts toward no limit."""
    step, cost_usd = builder.step, cost_of(session, builder.step, builder.rules)
    if step.kind <= TOOL and not step.refused:
        session.counts.add(step, cost_usd)
    return cost_usd


def cost_of(session: SessionState, step: Step, rules: Rules) -> float:
    return 0.0 if step.kind > TOOL or step.refused else session.ledger.amounts(step, rules.for_call(step)).cost_usd


def _check_tool(session: SessionState, call: CallRules, builder: CommandBuilder) -> None:
    ledger = session.ledger
    if not call.allowed:
        forbid_tool(builder)
    if ledger.idle_calls:
        check_late_steps(ledger, call.limits, builder)
    note_effect(session.effects, ledger, call, builder)
    if builder.step.refused:
        return
    if not ledger.paused:
        session.blocked_since = None
    if call.tool.timeout is not None:
        check_timeout(builder, call.tool.timeout)
    if call.service:
        back_off(session.rate_limits, call.service, builder)
