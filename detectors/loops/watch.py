"""The one entry to loop detection."""

import logging
from typing import Any

from msgspec import Struct

from tripcoil.detectors.command import Scope
from tripcoil.detectors.content import Intent, TextContent, ToolContent
from tripcoil.detectors.content.forms import hands_off
from tripcoil.detectors.issuer import Issuer
from tripcoil.detectors.loops import ladder
from tripcoil.detectors.loops.agents import agent_of, follow
from tripcoil.detectors.loops.cases import Why
from tripcoil.detectors.loops.detector import Encoder, Finding, Scene
from tripcoil.detectors.loops.progress import weigh
from tripcoil.detectors.loops.registry import BUILT_IN, plugin
from tripcoil.detectors.loops.remarks import makes_a_point, weigh_remark
from tripcoil.detectors.loops.state import LoopState
from tripcoil.detectors.loops.turns import begin_turn, begins_turn
from tripcoil.detectors.step import Kind, Step

__all__ = ["Encoder", "LoopState", "Observation", "observe"]
_log = logging.getLogger(__name__)


class Observation(Struct, gc=False):
    """What the rest of the core needs to know about a step."""

    new_turn: bool = False
    progress: bool = True
    depth: int = 0  # of the step's agent; 0 is the one that the person talks to
    fan_out: int = 1  # agents seen in this turn
    retries: int = 0  # earlier attempts at this same call with no progress since
    notes: dict[str, Any] | None = None  # when explaining: what was new, and each detector's evidence so far


def observe(
    state: LoopState, step: Step, issuer: Issuer, encoder: Encoder | None, explain: bool = False
) -> Observation:
    """Takes each MODEL, TOOL, USER and END step of a session once, and issues the loop commands that it draws."""
    if step.kind is Kind.END:
        return _end(state, step)
    new_turn = begins_turn(state, step)
    if new_turn:
        for each in state.agents.values():
            each.held = [held for held in each.held if held.scope is not Scope.TURN]  # those end with their turn
            ladder.release(each, issuer, "a new turn began")
        begin_turn(state, step)
    state.began = max(state.began, step.turn)
    seen = Observation(new_turn)
    if step.kind is not Kind.USER:
        settings = issuer.rules.loops
        agent = agent_of(state, step)
        scene = Scene(step, None, agent, state, settings, encoder if settings.embeddings else None)
        scene.delegation = follow(state, agent, step)
        if agent.latest:  # before a model call, it may only have been waiting for other agents
            agent.paused += max(0, step.start - (agent.latest if step.kind is Kind.TOOL else state.latest))
        _judge(scene, issuer, seen, explain)
        if step.kind is Kind.TOOL:
            agent.paused = 0
        seen.depth, seen.fan_out = agent.depth, state.fan_out
        agent.latest = max(agent.latest, step.end)
    if step.end >= state.latest:
        state.latest, state.trace = step.end, step.trace_id or state.trace
    return seen


def _end(state: LoopState, step: Step) -> Observation:
    agent = state.agents.get(step.agent)
    if agent is not None:
        agent.ended = True
    if not step.parent_id and step.trace_id == state.trace:
        state.finished = True
    return Observation(progress=False, depth=agent.depth if agent else 0, fan_out=state.fan_out or 1)


def _judge(scene: Scene, issuer: Issuer, seen: Observation, explain: bool) -> None:
    step, agent, settings = scene.step, scene.agent, scene.settings
    is_tool = step.kind is Kind.TOOL
    watched = settings.enabled and (not is_tool or issuer.rules.tool(step.name).loops)
    if step.refused:
        seen.progress = False
        seen.notes = {"why": "refused", "strikes": agent.strikes} if explain else None
        if watched and is_tool:
            ladder.climb_on_refusal(scene, issuer)
        return
    suspect = _weigh_call(scene, issuer, seen) if is_tool else _weigh_message(scene, seen)
    findings = _inspect(scene, suspect) if watched and (suspect or settings.plugins) else {}
    worst = max(findings, key=lambda rule: min(findings[rule].pressure, ladder.HALT), default=None)
    if worst is not None and findings[worst].pressure >= settings.nudge_at:
        seen.progress = False
        ladder.climb(scene, worst, findings[worst], issuer)
    elif seen.progress and (agent.held or agent.strikes or agent.refused):
        ladder.descend(agent, issuer)
    if explain:
        seen.notes = _notes(scene, findings)


def _weigh_call(scene: Scene, issuer: Issuer, seen: Observation) -> bool:
    """Whether any built-in detector could have something to say."""
    step, state, agent = scene.step, scene.state, scene.agent
    content = step.tool or ToolContent()
    mark = weigh(scene, content, exempt=not issuer.rules.tool(step.name).loops)
    scene.risk = issuer.rules.risk_of(step.name, step.risk)
    seen.progress = mark.why.is_progress
    seen.retries = mark.attempts - 1 if mark.why in (Why.REPEATED, Why.WAITED) else 0
    if state.remarks and content.intent is not Intent.HANDOFF:
        state.remarks = [] if seen.progress else [each for each in state.remarks if each.agent != agent.number]
    may_write = content.intent is Intent.EFFECT or bool(scene.risk) or (content.wordy and content.receipt != 0)
    return not seen.progress or mark.waste > 0 or may_write or scene.delegation is not None or agent.finishes > 1


def _weigh_message(scene: Scene, seen: Observation) -> bool:
    step, agent = scene.step, scene.agent
    seen.progress = False
    if step.asked == () and not step.failed and step.end >= agent.latest:
        # With no text, a message is known to be empty only if prompts are being recorded.
        said = step.said or (TextContent() if scene.state.prompts else None)
        scene.remark = weigh_remark(scene, said) if said else None
        acting = any(each.tool for each in agent.held)  # talk does not undo a loop of calls
        seen.progress = not acting and not (scene.remark and scene.remark.idle)
        if scene.remark and not scene.remark.idle and len(scene.state.agents) > 1:
            agent.progressed = step.end
    elif step.said and step.asked and hands_off(step.asked[-1]) and makes_a_point(scene, step.said):
        agent.progressed = step.end
    return scene.remark is not None or scene.delegation is not None


def _inspect(scene: Scene, suspect: bool) -> dict[str, Finding]:
    findings = {each.rule: found for each in BUILT_IN if suspect and (found := each.inspect(scene))}
    for detector in filter(None, map(plugin, scene.settings.plugins)):
        try:
            if found := detector.inspect(scene):
                findings[detector.rule] = found
        except Exception:  # another's code must not take the other detectors down with it
            _log.exception("The detector %r failed", detector.rule)
    for found in findings.values():
        found.pressure /= scene.settings.patience
    return findings


def _notes(scene: Scene, findings: dict[str, Finding]) -> dict[str, Any]:
    mark, remark = scene.mark, scene.remark
    return {
        "why": mark.why.name.lower() if mark else "asked" if remark is None else "idle" if remark.idle else "said",
        "case": scene.case,
        "batched": scene.batched,
        "waste": mark.waste if mark else 0,
        "drift": round(scene.agent.drift, 2),
        "strikes": scene.agent.strikes,
        "findings": {
            rule: {"pressure": round(found.pressure, 3), "reason": found.reason, "evidence": found.evidence}
            for rule, found in findings.items()
        },
    }
