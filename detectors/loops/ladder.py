"""Turns findings into commands: up the ladder while a loop goes on, and back down with progress."""

from typing import Any

from tripcoil.detectors.breaker import Breaker, BreakerEvent
from tripcoil.detectors.command import Action, Scope
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.state import LONGEST_NAME, Agent, Held

LIFETIMES = {Action.NUDGE: 300.0, Action.DEGRADE: 900.0, Action.BLOCK: 120.0, Action.PAUSE: 900.0, Action.STOP: 3600.0}
HALT = 0.999  # pressure; just under 1, since shares of it are summed
_BEYOND_DOUBT = 2.5  # pressure that ends a turn whatever the strikes
_FORGIVEN_AFTER = 4  # steps of progress
_MAX_HELD = 6


def climb(scene: Scene, rule: str, finding: Finding, builder: CommandBuilder) -> None:
    agent, settings = scene.agent, scene.settings
    if finding.pressure >= HALT:
        _strike(agent)
        blockable = scene.mark is not None or scene.delegation is not None
        if blockable and agent.strikes <= settings.strikes and finding.pressure < _BEYOND_DOUBT:
            _say(scene, Action.BLOCK, rule, finding, builder)
            # An agent that varies its calls never meets a block, and must not be stopped unwarned.
            if agent.strikes > 1 and all(each.action is not Action.NUDGE for each in agent.held) and _varies(scene):
                _say(scene, Action.NUDGE, rule, finding, builder)
        else:
            _say(scene, Action.PAUSE if finding.waiting else Action.STOP, rule, finding, builder)
        if builder.rules.mode_of(rule) != "soft":
            return
    elif finding.pressure < settings.nudge_at:
        return
    warned = any(each.action is Action.NUDGE for each in agent.held) and agent.warned != agent.batch
    _say(scene, Action.DEGRADE if warned and not finding.waiting else Action.NUDGE, rule, finding, builder)
    agent.warned = agent.batch


def climb_on_refusal(scene: Scene, builder: CommandBuilder) -> None:
    """Asking again for what was refused is the loop going on."""
    agent, step = scene.agent, scene.step
    call = scene.content.call or step.name[:LONGEST_NAME]
    blocks = [each for each in agent.held if each.action is Action.BLOCK]
    insists, agent.refused = bool(blocks) or call == agent.refused, call
    if not insists:
        return
    _strike(agent)
    if agent.strikes > scene.settings.strikes:
        finding = Finding(
            1,
            f"{scene.call} was asked for again and again after it was refused",
            "You kept asking for a call that is refused. Say what you have found and what blocks you.",
            {"strikes": agent.strikes},
        )
        _say(scene, Action.STOP, blocks[-1].rule if blocks else "repeat", finding, builder)


def descend(agent: Agent, builder: CommandBuilder) -> None:
    agent.calm += 1
    agent.refused = ""
    if agent.calm >= _FORGIVEN_AFTER:
        agent.strikes = 0
    release(agent, builder, "the agent is making progress again")


def release(agent: Agent, builder: CommandBuilder, reason: str) -> None:
    for held in agent.held:
        if (left := held.breaker.until - builder.step.end) > 0:
            targets: dict[str, Any] = {"agent": held.agent, "tool": held.tool, "call": held.call}
            builder.issue(Action.RELEASE, held.scope, held.rule, ttl=left, reason=reason, releases=held.id, **targets)
    agent.held.clear()


def _varies(scene: Scene) -> bool:
    return len({each.subject for each in scene.agent.trail[-2:]}) > 1


def _strike(agent: Agent) -> None:
    """Calls asked for together are one strike, since the model saw no refusal between them."""
    agent.strikes += agent.struck != agent.batch
    agent.struck, agent.calm = agent.batch, 0


def _say(scene: Scene, action: Action, rule: str, finding: Finding, builder: CommandBuilder) -> None:
    """Issues a command, unless it is in force. One that lapsed and is needed again lasts twice as long."""
    agent, step = scene.agent, scene.step
    tool = step.name if scene.mark or step.refused else scene.delegation
    call = scene.content.call or None
    scope = Scope.TURN if action is not Action.BLOCK else Scope.CALL if call else Scope.TOOL
    if action is Action.STOP:
        scene.state.stopped = True
        if scene.state.restarts:  # else a machine that begins each turn would release it for ever
            scope = Scope.SESSION
    held = next(
        (
            each
            for each in agent.held
            if each.action is action and (action is not Action.BLOCK or (each.tool, each.call) == (tool, call))
        ),
        None,
    )
    breaker = held.breaker if held else Breaker()
    if held and step.start < breaker.until:
        return
    for event in (BreakerEvent.COOLED, BreakerEvent.FAILURE) if held else (BreakerEvent.TRIP,):
        breaker.on(event, step.end, LIFETIMES[action])
    command = builder.issue(
        action,
        scope,
        rule,
        ttl=breaker.until - step.end,
        reason=finding.reason,
        message=finding.advice,
        evidence=finding.evidence | ({"subject": f"{scene.content.subject:08x}"} if scope is Scope.CALL else {}),
        one_agent=not (finding.everyone and action.severity > Action.BLOCK.severity),
        tool=tool,
    )
    kept = [each for each in agent.held if each is not held][1 - _MAX_HELD :]
    agent.held = [*kept, Held(command.id, action, scope, rule, command.agent, tool, call, breaker)]
