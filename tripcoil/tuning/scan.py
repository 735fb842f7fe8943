"""Finds the loops in past sessions, and what each wasted."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec import Struct, field

from tripcoil.detectors.command import Command
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.step import Kind
from tripcoil.streams.history import Summary
from tripcoil.streams.replay import Replay
from tripcoil.tuning import Progress
from tripcoil.tuning.runs import active_sessions, ends_a_loop, enforcing
from tripcoil.tuning.sources import FileSource, on_every_core, replay_shard

LONGEST_CALL = 600.0  # seconds that count for one call; a longer one was probably waiting for a person
MAX_TIMELINE = 120  # calls
_CONTEXT = 8  # calls shown before a loop


class Waste(Struct):
    calls: int = 0
    seconds: float = 0.0
    cost_usd: float = 0.0

    def add(self, other: "Waste") -> None:
        self.calls += other.calls
        self.seconds += other.seconds
        self.cost_usd += other.cost_usd


class TimelineCall(Struct):
    start: float
    call: str
    result: str
    failed: bool
    part: str  # `progress`, `loop`, `halt` or `after_halt`


class Loop(Struct):
    """One agent's calls from its last progress before a halt to its next progress, or to the end of its turn."""

    session: str
    workflow: str
    agent: str
    began: datetime
    command: Command  # the first halt
    wasted: Waste
    after_halt: Waste
    timeline: list[TimelineCall]


class Findings(Struct):
    sessions: int = 0
    calls: int = 0
    cost_usd: float = 0.0
    estimated: bool = False  # some calls have no price or no usage
    loops_found: int = 0
    wasted: Waste = field(default_factory=Waste)
    after_halt: Waste = field(default_factory=Waste)
    loops_by_workflow: dict[str, int] = {}  # for every workflow that was seen
    loops: list[Loop] = []  # the worst


def transcript_folders() -> dict[Path, str]:
    """Where each coding agent keeps its transcripts, and their names."""

    def home(variable: str, *otherwise: Path) -> Sequence[Path]:
        return [Path(os.environ[variable]).expanduser()] if os.environ.get(variable) else otherwise

    user = Path.home()
    claude = home("CLAUDE_CONFIG_DIR", user / ".claude", user / ".config" / "claude")
    (codex,), (gemini,) = home("CODEX_HOME", user / ".codex"), home("GEMINI_CLI_HOME", user)
    return {
        **{folder / "projects": "**/*.jsonl*" for folder in claude},
        **{codex / folder: "**/rollout-*.json*" for folder in ("sessions", "archived_sessions")},
        gemini / ".gemini" / "tmp": "*/chats/**/*.json*",
    }


def find_transcripts(since: float) -> list[Path]:
    found = (file for folder, names in transcript_folders().items() for file in folder.glob(names))
    return sorted(file for file in found if file.is_file() and file.stat().st_mtime >= since)


def scan(source: FileSource, policy: Policy, show: int, progress: Progress) -> Findings:
    """It uses no encoder, whose model would have to be downloaded."""
    found, policy = Findings(), enforcing(policy)
    for each in on_every_core(source, [policy], progress, partial(replay_shard, policy, _findings)):
        if isinstance(each, Loop):
            found.loops_found += 1
            found.wasted.add(each.wasted)
            found.after_halt.add(each.after_halt)
            found.loops_by_workflow[each.workflow] += 1
            found.loops = sorted([*found.loops, each], key=_worst_first)[:show]
        else:
            found.sessions += 1
            found.calls += each.counts.model_calls + each.counts.tool_calls
            found.cost_usd += each.counts.cost_usd
            found.estimated |= each.counts.unpriced_calls > 0
            found.loops_by_workflow.setdefault(each.workflow, 0)
    return found


def _worst_first(loop: Loop) -> tuple[float, float, str]:
    return -loop.wasted.cost_usd, -loop.wasted.seconds, loop.command.id


def _findings(replay: Replay) -> Iterator[Summary | Loop]:
    for summary in active_sessions(replay):
        yield summary
        if any(map(ends_a_loop, replay.history.commands(summary.session))):
            yield from _loops(replay, summary)


def _loops(replay: Replay, summary: Summary) -> Iterator[Loop]:
    stretches: dict[str, _Stretch] = {}  # by agent
    for judgement, _ in replay.retrace(summary.session):
        step, seen = judgement.step, judgement.observation
        if seen.new_turn:
            yield from (loop for each in stretches.values() for loop in each.loop(summary))
            stretches.clear()
        if step.kind is Kind.TOOL or step.kind is Kind.MODEL:
            stretch = stretches.get(step.agent) or stretches.setdefault(step.agent, _Stretch())
            halt = next(filter(ends_a_loop, judgement.commands), None)
            if not halt and (seen.progress if step.kind is Kind.TOOL else seen.advanced):
                stretch.show(judgement, "progress")
                yield from stretch.loop(summary)
                stretches[step.agent] = _Stretch([] if stretch.halt else list(stretch.timeline)[-_CONTEXT:])
            else:
                stretch.add(judgement, halt)
    yield from (loop for each in stretches.values() for loop in each.loop(summary))


class _Stretch:
    """One agent's calls since its last progress."""

    def __init__(self, context: Sequence[TimelineCall] = ()) -> None:
        self.timeline = deque(context, MAX_TIMELINE)
        self.halt: Command | None = None
        self._wasted, self._after_halt = Waste(), Waste()
        self._asking = Waste()  # a model call is waste only if the tool call that it asks for is
        self._agent, self._began, self._counted_to = "", 0.0, 0.0

    def add(self, judgement: Judgement, halt: Command | None) -> None:
        step = judgement.step
        self._agent, self._began = step.agent_name, self._began or step.start
        seconds = min(max(step.end - max(step.start, self._counted_to), 0.0), LONGEST_CALL)  # calls may overlap
        self._counted_to = max(self._counted_to, step.end)
        self._asking.add(Waste(int(not step.usage_only), seconds, judgement.cost_usd))
        if step.kind is Kind.TOOL or halt or (self.halt and step.asked == ()):
            self._wasted.add(self._asking)
            if self.halt:
                self._after_halt.add(self._asking)
            self._asking = Waste()
            self.show(judgement, "after_halt" if self.halt else "halt" if halt else "loop")
        self.halt = self.halt or halt

    def show(self, judgement: Judgement, part: str) -> None:
        step = judgement.step
        if not self.halt or len(self.timeline) < MAX_TIMELINE:
            call = f"{step.name}({step.tool.arguments_excerpt})" if step.tool else "a message"
            result = step.tool.result_excerpt if step.tool else step.said.excerpt if step.said else ""
            self.timeline.append(TimelineCall(step.start, call, result, step.failed, part))

    def loop(self, summary: Summary) -> Iterator[Loop]:
        if self.halt:
            began, waste = datetime.fromtimestamp(self._began, UTC), (self._wasted, self._after_halt)
            yield Loop(summary.session, summary.workflow, self._agent, began, self.halt, *waste, list(self.timeline))
