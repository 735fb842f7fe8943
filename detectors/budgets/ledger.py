"""A session's running totals, in the accounts that its limits read."""

from operator import neg

from msgspec import Struct, structs

from tripcoil.detectors.kinds import MODEL, TOOL, USER
from tripcoil.detectors.policy import CallRules
from tripcoil.detectors.policy.budget_limits import BudgetLimit
from tripcoil.detectors.step import Step

MAX_ACCOUNTS = 128
WRITE_RISK = 2


class Totals(Struct, array_like=True, gc=False):
    steps: float = 0.0  # tool calls, with writes weighted
    tool_calls: float = 0.0
    model_calls: float = 0.0
    tokens: float = 0.0
    cost_usd: float = 0.0
    writes: float = 0.0
    wall_clock: float = 0.0
    queueing: float = 0.0
    # These are levels, which a step reports and no account adds up.
    no_progress: float = 0.0
    depth: float = 0.0
    fan_out: float = 0.0

    def add(self, other: "Totals") -> None:
        self.steps += other.steps
        self.tool_calls += other.tool_calls
        self.model_calls += other.model_calls
        self.tokens += other.tokens
        self.cost_usd += other.cost_usd
        self.writes += other.writes
        self.wall_clock += other.wall_clock
        self.queueing += other.queueing

    def __neg__(self) -> "Totals":
        return Totals(*map(neg, structs.astuple(self)))


class Ledger(Struct, gc=False):
    accounts: dict[str, Totals] = {}
    raised: dict[str, tuple[float, float]] = {}  # by limit and override: the extra amount, and when that ends
    clock: float = 0.0  # the latest span time of this turn; 0 before its first step
    paused: bool = False  # the clock stands until the next call that runs
    idle_seconds: float = 0.0
    idle_calls: int = 0
    last_model_call: tuple[int, float] = (0, 0.0)  # tokens and dollars: the estimate for the next, where none is given
    paused_at: float = 0.0  # a call that ended earlier, and is only exported later, does not end the pause
    turn: float = 0.0  # when this turn began
    prompt: int = 0  # a hash of what a person said to begin it; 0 if nobody spoke

    def follow_turn(self, step: Step, is_new: bool) -> None:
        """A write that was done before may run again only if a person has asked for it since."""
        if is_new or step.kind is USER:
            self.turn, self.prompt = max(step.start, self.turn + 1e-3), 0
        if step.prompt:
            self.prompt = step.prompt.gist + step.prompt.ordinal + 1

    def start_turn(self, at: float) -> None:
        self.accounts = {name: totals for name, totals in self.accounts.items() if name.startswith("session")}
        self.clock = self.idle_seconds = 0.0
        self.idle_calls = 0
        self.paused = self.paused and at < self.paused_at

    def used(self, limit: BudgetLimit) -> float:
        totals = self.accounts.get(limit.account)
        return getattr(totals, limit.measure) if totals else 0.0

    def extra(self, name: str, now: float) -> float:
        """What operators have added to a limit."""
        raises = (each for key, each in self.raised.items() if key.partition(" ")[0] == name)
        return sum(amount for amount, until in raises if now < until) if self.raised else 0.0

    def amounts(self, step: Step, call: CallRules) -> Totals:
        """What the step adds, or would add if it ran."""
        seconds = step.end - (self.clock or step.start)
        if seconds < 0.0 or self.paused or step.usage_only:
            seconds = 0.0
        amounts = Totals(
            tokens=float(step.input_tokens + step.output_tokens + step.estimated_tokens),
            cost_usd=step.cost_usd or 0.0,
            wall_clock=seconds,
            queueing=step.queued,
            no_progress=self.idle_seconds + seconds,
        )
        if step.usage_only:
            amounts.model_calls, amounts.tool_calls = step.call_counts
            amounts.steps = amounts.tool_calls
        elif step.kind is MODEL:
            amounts.model_calls = 1.0
        else:
            amounts.tool_calls = amounts.steps = 1.0
            amounts.cost_usd += call.tool.cost_usd + call.tool.cost_usd_per_second * (step.end - step.start)
            if call.risk >= WRITE_RISK:
                amounts.writes, amounts.steps = 1.0, call.write_weight
        return amounts

    def post(self, amounts: Totals, accounts: tuple[str, ...]) -> None:
        for name in accounts:
            if name not in self.accounts:
                if len(self.accounts) >= MAX_ACCOUNTS:
                    self._forget_least_used(keep=accounts)
                self.accounts[name] = Totals()
            self.accounts[name].add(amounts)

    def _forget_least_used(self, keep: tuple[str, ...]) -> None:
        """So that a tool or an agent that comes late is still held to its limits."""
        calls = {name: each.tool_calls + each.model_calls for name, each in self.accounts.items() if "/" in name}
        del self.accounts[min(calls.keys() - set(keep), key=lambda name: (calls[name], name))]

    def advance(self, step: Step, amounts: Totals, progress: bool) -> None:
        if step.end > self.clock:
            self.clock = step.end
        self.idle_seconds = 0.0 if progress else amounts.no_progress
        if step.kind is TOOL:
            self.idle_calls = 0 if progress else self.idle_calls + 1
        elif not step.refused:
            self.last_model_call = int(amounts.tokens), amounts.cost_usd
        if self.paused and not step.refused and step.end >= self.paused_at:
            self.paused = False

    def catch_up(self, other: "Ledger") -> None:
        """Takes the larger of two views of the session's totals. Their sum would count shared calls twice."""
        for name, theirs in other.accounts.items():
            if name.startswith("session"):
                ours = self.accounts.get(name, Totals())
                self.accounts[name] = Totals(*map(max, structs.astuple(ours), structs.astuple(theirs)))
