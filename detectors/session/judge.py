"""Takes a session's steps in order, and says which commands each one draws."""

from datetime import timedelta

from msgspec import Struct

from tripcoil.detectors.budgets.backoff import back_off
from tripcoil.detectors.budgets.effects import note_effect
from tripcoil.detectors.budgets.ledger import Ledger, Totals
from tripcoil.detectors.budgets.limits import check_late_steps, check_limits, check_timeout, forbid_tool
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.issuer import Issuer
from tripcoil.detectors.loops import ladder
from tripcoil.detectors.loops.watch import Encoder, LoopState, Observation, observe
from tripcoil.detectors.policy import CallRules, Rulebook, Rules
from tripcoil.detectors.session.state import Session
from tripcoil.detectors.step import Kind, Step

LATE_SPANS = 600.0  # how long after a reset earlier work may still arrive


class Judgement(Struct, gc=False):
    step: Step  # as it was counted
    observation: Observation
    cost_usd: float  # with a paid tool's price
    commands: list[Command]


def judge(
    session: Session, step: Step, book: Rulebook, encoder: Encoder | None = None, explain: bool = False
) -> Judgement | None:
    """None for a step that was already counted."""
    admitted = session.seen.admit(step)
    if admitted is None:
        return None
    clocks = session.clocks
    step = clocks.align(admitted)
    session.take_in(step, book)
    issuer = Issuer(step, book.rules_for(session.workflow), [])
    if clocks.behind and clocks.is_overtaken(step):
        return _judge_overtaken(session, issuer)
    if session.withheld and not clocks.behind:  # or the ladder would take the agent for already told
        session.loops, session.withheld = LoopState(), False
    before_reset = session.reset_at and _began_before_reset(session, step)

    if before_reset or step.supplement or step.paused or step.nested:
        observation = Observation(progress=False)
    else:
        observation = observe(session.loops, step, issuer, encoder, explain)
    if observation.new_turn:
        session.ledger.start_turn(step.end)
        session.standing.end_turn(issuer)
    if step.paused:
        _wait(session, issuer)

    if step.supplement or (step.kind <= Kind.TOOL and not before_reset):
        cost_usd = _account(session, observation, issuer)
    else:
        cost_usd = _count_only(session, issuer)
    _follow_turn(session, step)
    commands = _send(session, issuer) if issuer.commands else issuer.commands
    return Judgement(step, observation, cost_usd, commands)


def foresee(ledger: Ledger, call: Step, rules: Rules) -> list[Command]:
    """What the limits say of a call that has not run. It counts nothing.

    The call's tokens and cost are its estimate; a model call without one is expected to cost what the last did.
    """
    issuer, own = Issuer(call, rules, []), rules.for_call(call)
    amounts = ledger.amounts(call, own)
    amounts.no_progress = amounts.no_progress if ledger.clock else 0.0
    if call.kind is Kind.MODEL:
        amounts.tokens = amounts.tokens or ledger.last_model_call[0]
        amounts.cost_usd = amounts.cost_usd or ledger.last_model_call[1]
    if not own.allowed:
        forbid_tool(issuer)
    check_limits(ledger, amounts, own.gauges, issuer, ahead=True)
    return issuer.commands


def _began_before_reset(session: Session, step: Step) -> bool:
    """Such work is counted, but must not trip the session again."""
    return step.start + session.clocks.error < session.reset_at <= step.received < session.reset_at + LATE_SPANS


def _send(session: Session, issuer: Issuer) -> list[Command]:
    clocks = session.clocks
    for command in issuer.commands:
        command.step_time -= timedelta(seconds=clocks.shift)  # a Guard compares it with its own clock
        if clocks.behind and not (command.shadow or command.outlasts_turn or command.action is Action.RELEASE):
            command.shadow = True
            # Any other limit is drawn again by the next step that is on time, so its turn must go on.
            session.withheld |= command.is_loop or command.rule.endswith((".wall_clock", ".no_progress"))
            command.evidence = {**command.evidence, "late_by": issuer.step.received - issuer.step.end - clocks.lag}
    return session.standing.admit(issuer.commands, issuer.step.received)


def _judge_overtaken(session: Session, issuer: Issuer) -> Judgement:
    """It says nothing of the turn that is running, but what it spent is spent."""
    step, ledger = issuer.step, session.ledger
    cost_usd = _count_only(session, issuer)
    if step.kind <= Kind.TOOL and not step.refused and step.start + session.clocks.error >= session.reset_at:
        call = issuer.rules.for_call(step)
        amounts = ledger.amounts(step, call)
        amounts.wall_clock = amounts.no_progress = 0.0
        check_limits(ledger, amounts, [gauge for gauge in call.gauges if gauge.per == "session"], issuer)
        ledger.post(amounts, [name for name in call.accounts if name.startswith("session")])
        if step.kind is Kind.TOOL and not step.supplement:
            note_effect(session.effects, ledger, call, issuer)
    return Judgement(step, Observation(progress=False), cost_usd, _send(session, issuer))


def _account(session: Session, observation: Observation, issuer: Issuer) -> float:
    step, ledger = issuer.step, session.ledger
    call = issuer.rules.for_call(step)
    amounts = ledger.amounts(step, call)
    amounts.depth, amounts.fan_out = observation.depth, observation.fan_out
    if observation.progress:
        amounts.no_progress = 0.0
    check_limits(ledger, amounts, call.gauges, issuer, step.refused)
    if not step.supplement:
        ledger.advance(step, amounts, observation.progress)
    if step.refused:
        session.counts.refused_calls += 1
        amounts = Totals(wall_clock=amounts.wall_clock)
    else:
        session.counts.add(step, amounts.cost_usd)
    ledger.post(amounts, call.accounts)
    if step.kind is Kind.TOOL and not step.supplement:
        _check_tool(session, call, issuer)
    return amounts.cost_usd


def _check_tool(session: Session, call: CallRules, issuer: Issuer) -> None:
    ledger = session.ledger
    if not call.allowed:
        forbid_tool(issuer)
    if ledger.idle_calls:
        check_late_steps(ledger, call.gauges, issuer)
    note_effect(session.effects, ledger, call, issuer)
    if issuer.step.refused:
        return
    if not ledger.paused:
        session.blocked_since = None
    if call.tool.timeout is not None:
        check_timeout(issuer, call.tool.timeout)
    if call.service:
        back_off(session.rate_limits, call.service, issuer)


def _count_only(session: Session, issuer: Issuer) -> float:
    step = issuer.step
    if step.kind > Kind.TOOL or step.refused:
        return 0.0
    cost_usd = session.ledger.amounts(step, issuer.rules.for_call(step)).cost_usd
    session.counts.add(step, cost_usd)
    return cost_usd


def _wait(session: Session, issuer: Issuer) -> None:
    """A call refused for an outage or an approval is blocked, not looping."""
    step = issuer.step
    session.ledger.paused = True
    session.blocked_since = session.blocked_since or step.received
    # The outage's first failures look like a loop, and their block would keep the probe from running.
    for agent in session.loops.agents.values():
        halts = [held for held in agent.held if held.action.halts]
        if halts and all(held.action is Action.BLOCK and held.tool == step.name for held in halts):
            ladder.release(agent, issuer, "the call now waits for a service or a person")


def _follow_turn(session: Session, step: Step) -> None:
    if step.supplement:
        return
    if step.kind is Kind.END:
        session.working = session.working and bool(step.parent_id)
        if not step.parent_id:  # a call that is exported later must not open the turn again
            session.latest = *session.latest[:2], max(session.latest[2], step.end)
    elif step.end >= session.latest[2]:
        session.working = step.kind is not Kind.MODEL or step.asked != ()
        if step.kind is not Kind.USER:
            session.latest = step.trace_id, step.span_id, step.end
