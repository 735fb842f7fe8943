"""A server's commands come late, and name agents loosely. Which of them still concern an agent here?"""

from collections import Counter

from tripcoil.detectors.command import OF_ONE_SESSION, Command, Scope
from tripcoil.detectors.rule_names import Rule, RuleKind
from tripcoil.guard import tracing
from tripcoil.guard.memory import AgentTurnState, LocalSession, RecentCall, put

_SAME_STEP = 1.0  # seconds by which a span's end and the Guard's own record of it may differ
_MAX_ORIGINS = 128


def dedup_key(command: Command) -> tuple[str, str, str | None]:
    """The same for two commands that say one thing, whichever core triggered them."""
    if command.is_loop:
        return "loop", command.action, None
    return command.rule, command.action, command.tool if command.scope in (Scope.CALL, Scope.TOOL) else None


def still_applies(command: Command, memory: LocalSession, lane: AgentTurnState, now: float, skew: float) -> bool:
    if command.scope not in OF_ONE_SESSION or command.is_override:
        return True
    if command.id in memory.own:
        return False  # the Guard goes by its own copy, which knows the agent and is never late
    if command.rule == Rule.BACKOFF:  # for a step seen here, the Guard's own backoff began when the step ended
        since = command.step_time.timestamp() - _SAME_STEP
        return not any(made.tool == command.tool and made.end >= since for made in memory.recent)
    owner, triggered = origin(command, memory, now, skew)
    if command.kind is RuleKind.RISK:
        return owner is None  # a write seen here had a claim
    if triggered < memory.began and not command.outlasts_turn:
        return False
    if command.is_loop and triggered < (owner or lane).progressed:
        return False
    if command.agent is None:
        return True
    if owner is not None:  # budgets go by an agent's name, and loops by its instance
        return owner.key == lane.key if command.is_loop else owner.name == lane.name
    return lane.name in ("", command.agent)


def origin(command: Command, memory: LocalSession, now: float, skew: float) -> tuple[AgentTurnState | None, float]:
    """The agent whose step triggered the command, if it is here, and when that was by this process's clock."""
    found = memory.origins.get(command.id)
    if found is None:
        # The server corrects the times of a process that has no spans. No step is later than the news of it.
        triggered = min(command.step_time.timestamp() - (0.0 if tracing.is_loaded() else skew), now)
        if made := _by_id(command, memory):
            found = made.lane, made.end
        else:
            found = _by_signature(command, memory, triggered), triggered
        put(memory.origins, command.id, found, _MAX_ORIGINS)
    return found


def _by_id(command: Command, memory: LocalSession) -> RecentCall | None:
    """Some providers use an id again in every response."""
    same = [made for made in memory.recent if made.step_id == command.span_id or made.call_id == command.call_id]
    triggered = command.step_time.timestamp()
    return min(same, key=lambda made: abs(made.end - triggered), default=None)


def _by_signature(command: Command, memory: LocalSession, triggered: float) -> AgentTurnState | None:
    """Of the agents that made that call, the one that made it most often."""
    lanes = Counter(
        made.lane for made in memory.recent if made.signature == command.call and made.end <= triggered + _SAME_STEP
    )
    return max(lanes, key=lambda lane: (lane.name == command.agent, lanes[lane]), default=None)
