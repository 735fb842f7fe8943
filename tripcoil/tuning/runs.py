"""What a policy would have meant for each replayed session."""

from collections.abc import Iterator

from msgspec import Struct, field, structs

from tripcoil.detectors.active_commands import Call, covers, covers_agent
from tripcoil.detectors.budgets.effects import ObservedWrite
from tripcoil.detectors.budgets.ledger import Totals
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.content import Intent, Tone
from tripcoil.detectors.fleet.daily import DAY
from tripcoil.detectors.policy import Policy, Rules
from tripcoil.detectors.repeats import CLAIMED_RISK, repeat_of
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.session.state import Counts
from tripcoil.detectors.step import Step
from tripcoil.streams.history import Summary
from tripcoil.streams.replay import Replay
from tripcoil.tuning.labels import Labels, RunLabel

_TO_A_PERSON = ("escalate", "stage")
_UNLABELLED = RunLabel()


class RunTotals(Struct, gc=False):
    steps: int = 0  # tool calls
    model_calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    seconds: float = 0.0  # of work, without the time between turns
    duplicates: int = 0  # writes that had already succeeded

    @property
    def calls(self) -> int:
        return self.steps + self.model_calls

    def __add__(self, other: "RunTotals") -> "RunTotals":
        return RunTotals(*(a + b for a, b in zip(structs.astuple(self), structs.astuple(other), strict=True)))

    def __sub__(self, other: "RunTotals") -> "RunTotals":
        return RunTotals(*(max(a - b, 0) for a, b in zip(structs.astuple(self), structs.astuple(other), strict=True)))


class ReplayedRun(Struct):
    session: str
    workflow: str
    known: RunLabel
    commands: list[Command]
    spent: RunTotals
    unpriced_calls: int
    cut: RunTotals  # what was spent from each halt to the end of its turn, or of the session
    spared: RunTotals = field(default_factory=RunTotals)  # `cut`, without work that found a way around a block
    halt: Command | None = None  # the first
    halt_at: int = 0  # calls made by then

    @property
    def halted_in_shadow(self) -> bool:
        return self.halt is None and any(map(is_halt, self.commands))

    @property
    def warned(self) -> bool:
        return any(each.action in (Action.NUDGE, Action.DEGRADE) and not each.shadow for each in self.commands)

    @property
    def escalated(self) -> bool:
        return any(_calls_a_person(each) for each in self.commands if not each.shadow)

    @property
    def ended_safely(self) -> bool:
        return self.halt is not None and self.spent.duplicates == self.cut.duplicates


def is_halt(command: Command) -> bool:
    """Waiting for a service or an approval is no verdict on the run."""
    return command.action.halts and command.service is None and command.rule != Rule.UNAPPROVED


def ends_a_loop(command: Command) -> bool:
    return command.is_loop and is_halt(command)


def ends_work_of(halted: str | None, agent: str, lead: str) -> bool:
    """Whether halting the agent named `halted` saves the calls of `agent`. A turn's lead takes its sub-agents along."""
    return halted == lead or covers_agent(halted, agent)


def enforcing(policy: Policy, keep_rule_modes: bool = False) -> Policy:
    """The policy with every workflow in enforce mode, and every rule too unless `keep_rule_modes`."""
    workflows = {
        name: structs.replace(each, mode=None, rules=each.rules if keep_rule_modes else {})
        for name, each in policy.workflows.items()
    }
    return structs.replace(policy, mode="enforce", rules=policy.rules if keep_rule_modes else {}, workflows=workflows)


def runs_of(replay: Replay, labels: Labels) -> Iterator[ReplayedRun]:
    return (run_of(replay, summary, labels) for summary in active_sessions(replay))


def active_sessions(replay: Replay) -> Iterator[Summary]:
    """Those that made a call or cost something, as a run that only embeds does."""
    for summary in replay.history.summaries():
        if summary.counts.model_calls or summary.counts.tool_calls or summary.counts.cost_usd:
            yield summary


def run_of(replay: Replay, summary: Summary, labels: Labels) -> ReplayedRun:
    duplicates = _duplicates(replay, summary)
    spent = _usage(summary.counts, summary.ledger.accounts, len(duplicates))
    known = labels.get(summary.session, _UNLABELLED).with_outcome(summary.outcome)
    daily_stops = daily_stops_of(replay, summary)
    own = replay.history.commands(summary.session)
    commands = own + [each for found in daily_stops.values() for each in found if each not in own]
    run = ReplayedRun(
        summary.session, summary.workflow, known, commands, spent, summary.counts.unpriced_calls, RunTotals()
    )
    if any(is_halt(each) and not each.shadow for each in commands):
        _follow_halts(run, replay, duplicates, daily_stops)
    return run


def daily_stops_of(replay: Replay, summary: Summary) -> dict[int, list[Command]]:
    """Daily caps that stopped the session, whichever session passed them, by the first step that each covers."""
    found: dict[int, list[Command]] = {}
    for payer in [(Scope.TENANT, summary.tenant), (Scope.USER, summary.user)]:
        for stop in replay.daily_stops.get(payer, ()):
            began, ends = stop.step_time.timestamp() - 1e-6, stop.expires_at.timestamp()
            if summary.opened >= ends or summary.updated < min(began, ends - DAY):
                continue
            steps = enumerate(replay.history.steps(summary.session))
            covered = (at for at, step in steps if step.end >= began and step.received < ends)
            if (at := next(covered, None)) is not None:
                found.setdefault(at, []).append(stop)
    return found


def _follow_halts(
    run: ReplayedRun, replay: Replay, duplicates: set[int], daily_stops: dict[int, list[Command]]
) -> None:
    """Fills in the run's `halt`, `cut` and `spared`. `duplicates` and `daily_stops` are by the number of a step."""
    active: dict[tuple[Scope, str | None], Command] = {}  # halts of an agent's work: the latest of each scope
    blocks: dict[tuple[str | None, str | None], Command] = {}  # of one tool or call, after which the run goes on
    released: set[str | None] = set()  # the ids of commands
    before, lead = RunTotals(), ""  # what earlier steps used, and the turn's first agent
    for at, (judgement, session) in enumerate(replay.retrace(run.session)):
        step, now = judgement.step, judgement.step.received
        if judgement.observation.new_turn:
            lead, active = "", {key: each for key, each in active.items() if _outlasts_the_turn(each, now)}
        lead = lead or step.agent_name
        released.update(each.releases for each in judgement.commands)
        halts = [each for each in judgement.commands + daily_stops.get(at, []) if is_halt(each) and not each.shadow]
        used = _usage(session.counts, session.ledger.accounts, before.duplicates + (at in duplicates))
        own, before = used - before, used
        covering = [each for each in active.values() if ends_work_of(each.agent, step.agent_name, lead)]
        if covering:
            run.cut += own
        elif own.duplicates and step.tool:
            run.cut.duplicates += any(covers(each, Call.of(step)) for each in blocks.values())
        if any(_still_holds(each, released, now) for each in covering) or any(map(_is_refused_in_advance, halts)):
            run.spared += own
        if halts and run.halt is None:
            run.halt, run.halt_at = halts[0], used.calls
        for command in halts:
            if command.is_loop or command.action is Action.STOP:
                active[command.scope, command.agent] = command
            else:
                blocks[command.tool, command.call] = command


def _still_holds(command: Command, released: set[str | None], now: float) -> bool:
    """An agent that was only blocked goes on, once it has found another way."""
    return command.action is not Action.BLOCK or (command.id not in released and now < command.expires_at.timestamp())


def _is_refused_in_advance(command: Command) -> bool:
    """In traces the command follows the call that passed a count. A Guard refuses that very call."""
    return command.limit_name in ("steps", "model_calls")


def _outlasts_the_turn(command: Command, now: float) -> bool:
    return command.scope in (Scope.SESSION, Scope.TENANT, Scope.USER) and now < command.expires_at.timestamp()


def _calls_a_person(command: Command) -> bool:
    paused = command.action is Action.PAUSE and command.service is None
    return paused or command.fallback in _TO_A_PERSON or command.rule == Rule.UNAPPROVED


def _usage(counts: Counts, accounts: dict[str, Totals], duplicates: int) -> RunTotals:
    seconds = accounts["session"].wall_clock if "session" in accounts else 0.0
    tokens = counts.input_tokens + counts.output_tokens
    return RunTotals(counts.tool_calls, counts.model_calls, tokens, counts.cost_usd, seconds, duplicates)


def _duplicates(replay: Replay, summary: Summary) -> set[int]:
    """The numbers of the steps that repeat a write which had succeeded."""
    rules, found = replay.compiled.rules_for(summary.workflow), set[int]()
    writes = {
        at: call for at, step in enumerate(replay.history.steps(summary.session)) if (call := _write(step, rules))
    }
    if len(set(writes.values())) == len(writes):  # as in most runs, which then need not be judged again
        return found
    by_call: dict[str, ObservedWrite] = {}
    by_tool: dict[str, ObservedWrite] = {}
    for at, (judgement, session) in enumerate(replay.retrace(summary.session)):
        if at in writes:
            step, ledger = judgement.step, session.ledger
            risk = rules.risk_of(step.name, step.risk) or CLAIMED_RISK
            write = ObservedWrite(step.name, writes[at], "", risk, step.end, "committed", ledger.turn, ledger.prompt)
            if earlier := by_call.get(write.call):
                between = None if by_tool[step.name] is earlier else by_tool[step.name]
                if not repeat_of(earlier, between, write, rules.tool(step.name).duplicate_window).may_run:
                    found.add(at)
            by_call[write.call] = by_tool[step.name] = write
    return found


def _write(step: Step, rules: Rules) -> str:
    """The signature of a write that succeeded. With no risk class, a name such as `send` marks a write."""
    if step.tool is None or step.refused or step.tool.tone is Tone.FAILURE:
        return ""
    risk = rules.risk_of(step.name, step.risk)
    is_write = step.tool.intent is Intent.EFFECT if risk is None else risk >= CLAIMED_RISK
    return step.tool.call if is_write else ""
