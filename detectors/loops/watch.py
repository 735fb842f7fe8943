"""The one entry to loop detection."""

import logging
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from xxhash import xxh32_digest

from tripcoil.detectors.command import Scope
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.content import TextContent, hands_off
from tripcoil.detectors.kinds import EFFECT, END, FAILURE, HANDOFF, MODEL, TOOL, USER
from tripcoil.detectors.loops import ladder
from tripcoil.detectors.loops.agents import agent_of, follow_call, follow_request
from tripcoil.detectors.loops.detector import Detector, Encoder, Finding, Scene
from tripcoil.detectors.loops.echoes import withhold_echoes
from tripcoil.detectors.loops.progress import weigh
from tripcoil.detectors.loops.registry import BUILT_IN, OF_MESSAGES, OF_PROGRESS, plugin
from tripcoil.detectors.loops.remarks import makes_a_point, note_narration, weigh_remark
from tripcoil.detectors.loops.requests import lacks_a_result, number_of, pair_call, regroup
from tripcoil.detectors.loops.state import REPEATED, WAITED, Agent, LoopState, Mark, Why, remember
from tripcoil.detectors.loops.turns import begin_turn, begins_turn, early_agent, is_overtaken_opening, note_prompt
from tripcoil.detectors.step import Step

__all__ = ["Encoder", "LoopState", "Observation", "observe"]
_RETRIES = (REPEATED, WAITED)
_ADVANCES = 1024  # bytes of fingerprints
_log = logging.getLogger(__name__)


class Observation(Struct, gc=False):
    """What the rest of the core needs to know about a step."""

    new_turn: bool = False
    progress: bool = True
    depth: int = 0  # of the step's agent; 0 is the one that the person talks to
    fan_out: int = 1  # agents seen in this turn
    retries: int = 0  # earlier attempts at this same call with no progress since
    notes: dict[str, Any] | None = None  # when explaining: what was new, and each detector's evidence so far
    advanced: bool = False  # its content shows progress. `progress` also holds where there is no content to judge
    overtaken: bool = False  # a model call that came after it has arrived already
    findings: dict[str, Finding] | None = None  # by rule


def observe(
    state: LoopState, step: Step, builder: CommandBuilder, encoder: Encoder | None, explain: bool = False
) -> Observation:
    """Takes each MODEL, TOOL, USER and END step of a session once, and issues the loop commands that it triggers."""
    if step.kind is END:
        return _end(state, step)
    seen = Observation(begins_turn(state, step))
    if seen.new_turn:
        _turn_over(state, step, builder)
    if step.turn > state.began:
        state.began = step.turn
    if step.kind is not USER:
        opening = state.unspoken and not seen.new_turn and is_overtaken_opening(state, step)
        agent, rules = agent_of(state, step), builder.rules
        settings = rules.loops_for(step.name) if step.kind is TOOL else rules.loops
        if opening and step.prompt and not agent.brief:
            note_prompt(state, step.prompt, agent)
        scene = Scene(step, None, agent, state, settings, encoder if settings.embeddings else None)
        withhold_echoes(scene)
        findings = _judge_call(scene, builder, seen) if step.kind is TOOL else _judge_model_call(scene, builder, seen)
        if findings or agent.held or agent.strikes or agent.refused:
            _respond(scene, findings, builder, seen)
        seen.findings = findings
        if explain:
            seen.notes = _notes(scene, findings)
        seen.depth, seen.fan_out = agent.depth, state.fan_out
        if step.end > agent.latest:
            agent.latest = step.end
    elif step.prompt and not seen.new_turn:
        note_prompt(state, step.prompt, state.agents[state.current])
    _follow_clocks(state, step)
    return seen


def _follow_clocks(state: LoopState, step: Step) -> None:
    """Model calls say which trace is the latest, where there are any: a tool call of the last one may come late."""
    if step.kind is not TOOL and step.end >= state.spoke:
        state.spoke, state.trace = step.end, step.trace_id or state.trace
    if step.kind is not MODEL and step.end >= state.called:
        state.called = step.end
        if state.unspoken:
            state.trace = step.trace_id or state.trace
    if step.kind is MODEL:
        state.unspoken = False
    if step.end > state.latest:
        state.latest = step.end


def _end(state: LoopState, step: Step) -> Observation:
    agent = state.agents.get(step.agent)
    if agent is not None:
        agent.ended, agent.spoke = True, max(agent.spoke, step.end)  # a tool call that it overtook does not revive it
    if not step.parent_id and step.trace_id == state.trace:
        state.finished = True
    return Observation(progress=False, depth=agent.depth if agent else 0, fan_out=state.fan_out or 1)


def _turn_over(state: LoopState, step: Step, builder: CommandBuilder) -> None:
    """Releases every command, but for a stop of the session while a machine goes on beginning turns."""
    agents, spared = [*state.agents.values()], early_agent(state, step)
    begin_turn(state, step)
    lasting = [held for each in agents for held in each.held if held.scope is Scope.SESSION and state.restarts]
    for agent in agents:
        agent.held = [held for held in agent.held if held.scope is not Scope.TURN and held not in lasting]
        if agent is not spared:
            ladder.release(agent, builder, "a new turn began")
    state.agents[state.current].held += lasting


def _judge_call(scene: Scene, builder: CommandBuilder, seen: Observation) -> dict[str, Finding]:
    step, state, agent = scene.step, scene.state, scene.agent
    request = pair_call(state, agent, step)
    seen.overtaken = request is not None and request.end < agent.spoke
    scene.delegation = follow_call(state, agent, step, request)
    exempt = not builder.rules.tool(step.name).loops
    watched = scene.settings.enabled and not exempt
    if step.refused:
        seen.progress, agent.paused = False, 0
        if watched:
            ladder.climb_on_refusal(scene, builder)
        return {}
    content = step.tool or scene.content
    mark = weigh(scene, content, exempt, requested=request is not None and request.id == number_of(step.call_id) != 0)
    agent.paused = 0
    scene.risk = builder.rules.risk_of(step.name, step.risk)
    seen.progress = mark.why.is_progress
    seen.advanced = seen.progress and _call_advances(scene, mark)
    if seen.advanced and agent.depth:
        state.changed = mark.end
    seen.retries = mark.attempts - 1 if mark.why in _RETRIES else 0
    if state.remarks and content.intent is not HANDOFF and not seen.overtaken:
        state.remarks = [] if seen.progress else [each for each in state.remarks if each.agent != agent.number]
    if not watched:
        return {}
    if not seen.progress:
        return _inspect(scene, BUILT_IN)
    may_write = content.intent is EFFECT or scene.risk or (content.wordy and content.ids)
    if may_write or scene.added or scene.delegation is not None or agent.finishes > 1:
        return _inspect(scene, OF_PROGRESS)
    return _inspect(scene, ()) if scene.settings.plugins else {}


def _call_advances(scene: Scene, mark: Mark) -> bool:
    """A call whose result was not weighed advances if it succeeds with arguments that are new."""
    if mark.why is Why.UNKNOWN:
        return bool(scene.content.call) and not scene.step.failed and _is_new_to_the_turn(scene.state, mark.subject)
    if scene.score > 0.5 or (mark.tone is FAILURE and not mark.moved):
        return False
    return scene.state.fan_out == 1 or _is_new_to_the_turn(scene.state, mark.subject, mark.outcome)


def _is_new_to_the_turn(state: LoopState, *parts: int | bytes) -> bool:
    """Each new sub-agent finds everything new, so its own memory does not show that it repeats another."""
    fingerprint = xxh32_digest(repr(parts).encode())
    if state.advances.rfind(fingerprint) >= 0:
        return False
    state.advances = remember(state.advances, fingerprint, _ADVANCES)
    return True


def _judge_model_call(scene: Scene, builder: CommandBuilder, seen: Observation) -> dict[str, Finding]:
    step, state, agent = scene.step, scene.state, scene.agent
    scene.delegation = follow_request(state, agent, step)
    seen.progress, seen.overtaken = False, step.end < agent.spoke
    agent.spoke = max(agent.spoke, step.end)
    if step.refused:
        return {}
    if step.asked:
        note_narration(agent, step.said)
        if len(step.asked) > 1 and regroup(agent, step):
            agent.strikes = 0
            ladder.release(agent, builder, "the calls were asked for together")
        if not hands_off(step.asked[-1]):
            _forget_remarks(state, agent)
        elif step.said and makes_a_point(scene, step.said):
            agent.progressed = step.end + state.skew
    elif step.asked is not None and not (step.failed or seen.overtaken):
        if not agent.quickest and step.end < agent.called:  # it asks for calls in prose, and one overtook this
            return _inspect(scene, ()) if scene.settings.enabled else {}
        if lacks_a_result(agent, step):
            _forget_remarks(state, agent)
        seen.progress = _weigh_message(scene)
        seen.advanced = (
            seen.progress and step.said is not None and _is_new_to_the_turn(state, step.said.words + step.said.numbers)
        )
    elif step.asked is None and step.said and not step.failed:
        seen.advanced = _is_new_to_the_turn(state, step.said.words + step.said.numbers)
    if not scene.settings.enabled:
        return {}
    if scene.delegation is not None or (step.said and step.said.repeated) or (scene.remark and scene.remark.idle):
        return _inspect(scene, OF_MESSAGES)
    return _inspect(scene, ()) if scene.settings.plugins else {}


def _forget_remarks(state: LoopState, agent: Agent) -> None:
    """It has acted since. The call that shows this may arrive before its last message, or after its next."""
    if state.remarks:
        state.remarks = [each for each in state.remarks if each.agent != agent.number]


def _weigh_message(scene: Scene) -> bool:
    """Whether a message that asked for no tool is progress. Talk does not undo a loop of calls."""
    # With no text, a message is known to be empty only if prompts are being recorded.
    if said := scene.step.said or (TextContent() if scene.state.prompts else None):
        scene.remark = weigh_remark(scene, said)
        if scene.remark.idle:
            return False
        if len(scene.state.agents) > 1:
            scene.agent.progressed = scene.step.end + scene.state.skew
    return not (scene.agent.held and any(each.tool for each in scene.agent.held))


def _inspect(scene: Scene, built_in: Iterable[Detector]) -> dict[str, Finding]:
    findings = {each.rule: found for each in built_in if (found := each.inspect(scene))}
    for detector in filter(None, map(plugin, scene.settings.plugins)):
        try:
            if found := detector.inspect(scene):
                findings[detector.rule] = found
        except Exception:  # another's code must not take the other detectors down with it
            _log.exception("The detector %r failed", detector.rule)
    for found in findings.values():
        found.pressure /= scene.settings.patience
    return findings


def _respond(scene: Scene, findings: dict[str, Finding], builder: CommandBuilder, seen: Observation) -> None:
    """Of findings that all halt, the first names the command."""
    pressing = [rule for rule, found in findings.items() if found.pressure >= scene.settings.nudge_at]
    if pressing:
        worst = max(pressing, key=lambda rule: min(findings[rule].pressure, ladder.HALT))
        seen.progress = False
        ladder.climb(scene, worst, findings[worst], builder)
    elif seen.progress and (scene.agent.held or scene.agent.strikes or scene.agent.refused):
        # Where a stored trail was dropped, the first call seems new whatever it is.
        in_force = (each.call and scene.step.start < each.breaker.until for each in scene.agent.held)
        if not (len(scene.agent.trail) == 1 and scene.mark and any(in_force)):
            ladder.descend(scene.agent, builder)


def _notes(scene: Scene, findings: dict[str, Finding]) -> dict[str, Any]:
    mark, remark = scene.mark, scene.remark
    if scene.step.refused:
        return {"why": "refused", "strikes": scene.agent.strikes}
    return {
        "why": mark.why.name.lower() if mark else "asked" if remark is None else "idle" if remark.idle else "said",
        "features": scene.features._asdict() if scene.features else {},
        "suspect": scene.suspect,
        "score": round(scene.score, 2),
        "drift": round(scene.agent.drift, 2),
        "strikes": scene.agent.strikes,
        "findings": {
            rule: {"pressure": round(found.pressure, 3), "reason": found.reason, "evidence": found.evidence}
            for rule, found in findings.items()
        },
    }
