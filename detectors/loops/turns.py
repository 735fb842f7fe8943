"""Decides where a turn begins, and whether a person or a harness began it."""

from msgspec.structs import replace

from tripcoil.detectors.content import TextContent
from tripcoil.detectors.deduplication import REBUILT
from tripcoil.detectors.kinds import MODEL, TOOL, USER
from tripcoil.detectors.loops.agents import key_of
from tripcoil.detectors.loops.progress import note_observation
from tripcoil.detectors.loops.requests import EARLIER_TURN, owner_of
from tripcoil.detectors.loops.sketches import ALIKE, missing, overlap, size
from tripcoil.detectors.loops.state import BRIEF_SKETCH, MEMORY, Agent, LoopState, remember
from tripcoil.detectors.step import Step

_NO_PERSON_IS_FASTER = 1.5  # seconds
_A_LULL, _A_PAUSE, _A_COMPACTION = 20.0, 30.0, 180.0  # seconds
_JITTER = 0.1  # of a timer's delay
_A_WORD = 1.0  # seconds that a person takes to type one
_A_VERDICT, _SOME_NEWS, _MUCH_NEWS = 3, 4, 10  # words
_A_SUMMARY, _A_PAGE = 20, 30  # words
_PROMPTS = 16


def begins_turn(state: LoopState, step: Step) -> bool:
    if not state.agents:
        return True
    if step.kind is USER:
        # A transcript's first message is linked by another key than the calls that follow it, so they can overtake it.
        return not (step.source == REBUILT and step.prompt and not state.prompts and step.end < state.latest)
    if step.end < (state.called if step.kind is TOOL else state.spoke) or state.unanswered:
        return False
    if step.turn > state.began:
        return True
    if state.unspoken and is_overtaken_opening(state, step):
        return False
    if step.trace_id != state.trace and step.trace_id and state.trace:
        return _begins_with_trace(state, step, state.agents[state.current])
    if step.prompt is None:
        return False
    last = state.agents[state.current]
    # In one trace, a message to any other agent is a brief, or what a colleague said.
    known = key_of(state, step) == state.current
    same = known or (step.agent_name == last.name and step.agent not in state.agents)
    return same and last.depth == 0 and (known or (state.fan_out == 1 and not last.awaiting))


def is_overtaken_opening(state: LoopState, step: Step) -> bool:
    """For a turn with no model call yet: whether this is its first, which its tool calls overtook."""
    if step.kind is not MODEL or not step.trace_id:
        return False
    return step.trace_id == state.trace or not state.agents[state.current].traced


def early_agent(state: LoopState, step: Step) -> Agent | None:
    """The agent of a turn's first model call, if its tool calls came first and were taken for the last turn's."""
    agent = state.agents.get(step.agent) if step.kind is MODEL and step.trace_id else None
    return agent if agent and agent.traced and agent.called and not agent.spoke else None


def _begins_with_trace(state: LoopState, step: Step, last: Agent) -> bool:
    """Some frameworks make a trace for each turn, and some for each call."""
    if step.kind is TOOL:
        return state.finished and owner_of(state, step) is None
    if step.prompt is not None:
        return state.finished or not last.awaiting or step.agent_name == last.name
    if step.said is not None and not state.finished:
        return False  # messages are recorded, and there was none from a user
    answered = last.answered or (_silence_before(state, step) >= _A_LULL and not last.awaiting)
    return state.finished or answered


def _silence_before(state: LoopState, step: Step) -> float:
    return step.start - max(state.spoke, state.called - state.skew) if state.spoke else step.start - state.latest


def begin_turn(state: LoopState, step: Step) -> None:
    """Forgets the evidence, unless a machine began the turn and brought nothing new."""
    prompt, gap = step.prompt, _silence_before(state, step)
    root = next((each for each in state.agents.values() if each.name == step.agent_name), None)
    at_once = prompt is not None and root is not None and _is_from_a_machine(state, prompt, root, gap)
    fresh = (
        missing(prompt.words, state.given + state.spoken + (root.terms + root.said if root else b"")) if prompt else b""
    )
    automatic = at_once and prompt is not None and not _is_news(prompt, fresh)
    if at_once and root and prompt and _is_at_work(root):
        root.shown = gap < _A_PAUSE and size(prompt.words) >= _A_PAGE
        page, before = prompt.words[:BRIEF_SKETCH], root.page
        root.page = page if root.shown else b""
        root.refs = prompt.numbers if [prompt.gist] == state.prompts[-1:] else b""
        if not automatic or (root.shown and prompt.gist not in state.prompts and overlap(page, before) < ALIKE):
            note_observation(root)
        automatic = True
    on_a_timer = prompt is not None and prompt.gist in state.prompts and _keeps_time(gap, state.gap)
    awaited = [each for each in root.requests if each.id or step.agent in state.agents] if root else []
    state.restarts = state.restarts + state.stopped if at_once or on_a_timer else 0
    if early := early_agent(state, step):
        root = early
    elif not automatic or root is None:
        root = Agent(step.agent_name, 0)
        root.requests = [replace(each, batch=EARLIER_TURN) for each in awaited if each.tool]
    # A schedule or a reworded reminder is a reason to look again, but none to only talk again.
    if not (on_a_timer or (at_once and prompt and (automatic or _is_a_reminder(state, prompt, fresh)))):
        state.remarks, state.restarts = [], state.restarts * automatic
    state.gap, state.stopped, state.reminded = gap, False, bool(fresh)
    root.ended, root.delegated, root.depth, root.number = False, 0, 0, 0
    if not automatic or root.answered:
        root.finished = root.finishes = 0
    state.agents, state.current = {step.agent: root}, step.agent
    state.finished, state.fan_out, state.passed_on = False, 1, 0
    state.unanswered, state.unspoken, state.advances = step.kind is USER, True, b""
    if prompt is not None:
        note_prompt(state, prompt, None if automatic else root)


def note_prompt(state: LoopState, prompt: TextContent, briefed: Agent | None) -> None:
    state.offers_more = state.offers_more or prompt.offers_more
    state.prompts = [*(gist for gist in state.prompts[-_PROMPTS:] if gist != prompt.gist), prompt.gist]
    if briefed:
        briefed.brief = prompt.words[:BRIEF_SKETCH]
    state.given = remember(state.given, missing(prompt.words + prompt.numbers, state.given), MEMORY)


def _is_from_a_machine(state: LoopState, prompt: TextContent, root: Agent, gap: float) -> bool:
    """Whether it came sooner than a person could write it, or while the agent was still at work."""
    typing = _NO_PERSON_IS_FASTER + _A_WORD * (size(prompt.words) - 1)
    a_summary = gap < _A_COMPACTION and size(prompt.words) >= _A_SUMMARY and prompt.gist not in state.prompts
    return (gap < typing and gap < _A_PAUSE) or (_is_at_work(root) and (gap < _A_PAUSE or a_summary))


def _is_at_work(agent: Agent) -> bool:
    return bool(agent.spoke and agent.trail) and not agent.answered


def _is_news(prompt: TextContent, fresh: bytes) -> bool:
    return size(fresh) >= min(_SOME_NEWS, size(prompt.words) / 2) and bool(fresh)


def _is_a_reminder(state: LoopState, prompt: TextContent, fresh: bytes) -> bool:
    """A pipeline that feeds in items may well get one brief answer to them all."""
    return bool(state.remarks) and size(state.remarks[-1].words) > _A_VERDICT and size(fresh) < _MUCH_NEWS


def _keeps_time(gap: float, earlier_gap: float) -> bool:
    """As no person does, and at a pace too quick for a heartbeat."""
    return gap < _A_LULL and abs(gap - earlier_gap) <= _JITTER * gap
