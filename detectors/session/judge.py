"""Takes a session's steps in order, and says which commands each one triggers."""

from datetime import timedelta

from msgspec import Struct

from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.kinds import END, MODEL, TOOL, USER
from tripcoil.detectors.loops import ladder
from tripcoil.detectors.loops.watch import Encoder, Observation, observe
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.rule_names import TIME_LIMITS
from tripcoil.detectors.session.accounting import account, account_overtaken, count_only
from tripcoil.detectors.session.gaps import after_backlog
from tripcoil.detectors.session.state import SessionState
from tripcoil.detectors.step import Step

LATE_SPANS = 600.0  # how long after a reset earlier work may still arrive


class Judgement(Struct, gc=False):
    step: Step  # as it was counted
    observation: Observation
    cost_usd: float  # with a paid tool's price
    commands: list[Command]


def judge(
    session: SessionState, step: Step, compiled: CompiledPolicy, encoder: Encoder | None = None, explain: bool = False
) -> Judgement | None:
    """None for a step that was already counted."""
    new = session.seen.deduplicate(step)
    return None if new is None else judge_deduplicated(session, new, compiled, encoder, explain)


def judge_deduplicated(
    session: SessionState,
    new: Step,
    compiled: CompiledPolicy,
    encoder: Encoder | None = None,
    explain: bool = False,
) -> Judgement:
    clocks = session.clocks
    step = clocks.align(new)
    session.take_in(step, compiled)
    builder = CommandBuilder(step, compiled.rules_for(session.workflow), [])
    if clocks.behind and clocks.is_overtaken(step):
        cost_usd = account_overtaken(session, builder)
        return Judgement(step, Observation(progress=False), cost_usd, _send(session, builder))
    if session.withheld and not clocks.behind:
        after_backlog(session)
    before_reset = session.reset_at and _began_before_reset(session, step)
    had_turn = bool(session.loops.agents)

    if before_reset or not can_loop(step):
        observation = Observation(progress=False)
    else:
        observation = observe(session.loops, step, builder, encoder, explain)
    if observation.new_turn or step.prompt or step.kind is USER:
        session.ledger.follow_turn(step, observation.new_turn)
    if observation.new_turn:
        session.ledger.start_turn(step.end)
        if had_turn or step.prompt or step.kind is USER:  # a check may stop the first turn before it has a step
            session.issued.end_turn(builder)
        clocks.leads.clear()
    if step.paused:
        _wait(session, builder)

    if step.usage_only or (step.kind <= TOOL and not before_reset):
        cost_usd = account(session, observation, builder)
    else:
        cost_usd = count_only(session, builder)
    _follow_turn(session, step, observation)
    commands = _send(session, builder) if builder.commands else builder.commands
    return Judgement(step, observation, cost_usd, commands)


def can_loop(step: Step) -> bool:
    """Loop detectors skip records of usage alone, calls that wait for someone, and calls made by a tool's own code."""
    return not (step.usage_only or step.paused or step.nested)


def _began_before_reset(session: SessionState, step: Step) -> bool:
    """Such work is counted, but must not trip the session again."""
    return step.start + session.clocks.error < session.reset_at <= step.received < session.reset_at + LATE_SPANS


def _send(session: SessionState, builder: CommandBuilder) -> list[Command]:
    """The commands that are not already in force. What a late step triggered for its turn is only recorded."""
    clocks = session.clocks
    for command in builder.commands:
        command.step_time -= timedelta(seconds=clocks.shift)  # a Guard compares it with its own clock
        if clocks.behind and not (command.shadow or command.outlasts_turn or command.action is Action.RELEASE):
            command.shadow = True
            session.withheld |= command.is_loop or command.limit_name in TIME_LIMITS
            command.evidence = {**command.evidence, "late_by": builder.step.received - builder.step.end - clocks.lag}
    return session.issued.add_new(builder.commands, builder.step.received)


def _wait(session: SessionState, builder: CommandBuilder) -> None:
    """A call refused for an outage or an approval is blocked, not looping."""
    step = builder.step
    session.ledger.paused = True
    session.blocked_since = session.blocked_since or step.received
    # The outage's first failures look like a loop, and their block would keep the probe from running.
    for agent in session.loops.agents.values():
        halts = [held for held in agent.held if held.action.halts]
        if halts and all(held.action is Action.BLOCK and held.tool == step.name for held in halts):
            ladder.release(agent, builder, "the call now waits for a service or a person")


def _follow_turn(session: SessionState, step: Step, observation: Observation) -> None:
    if step.usage_only:
        return
    if step.kind is END:
        session.working = session.working and bool(step.parent_id)
        if not step.parent_id:  # a call that is exported later must not open the turn again
            session.latest = *session.latest[:2], max(session.latest[2], step.end)
    elif observation.overtaken:
        return
    elif step.end >= session.latest[2] or (
        step.asked == () and session.loops.spoke == step.end and _is_paired(session)
    ):
        session.working = step.kind is not MODEL or step.asked != ()
        if step.kind is not USER:
            session.latest = step.trace_id, step.span_id, step.end


def _is_paired(session: SessionState) -> bool:
    """Whether the model's requests for tools are seen. A message with none then ends the work, by any clock."""
    return bool(session.loops.agents[session.loops.current].quickest)
