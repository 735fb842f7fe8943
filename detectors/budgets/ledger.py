"""A session's running totals, in the accounts that its limits read."""

from msgspec import Struct, structs

from tripcoil.detectors.policy import Rules
from tripcoil.detectors.policy.gauges import Gauge
from tripcoil.detectors.step import Kind, Step

MAX_ACCOUNTS = 128
WRITE_RISK = 2
_ALWAYS = ("turn", "session")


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

    def add(self, other: "Totals", sign: int = 1) -> None:
        self.steps += sign * other.steps
        self.tool_calls += sign * other.tool_calls
        self.model_calls += sign * other.model_calls
        self.tokens += sign * other.tokens
        self.cost_usd += sign * other.cost_usd
        self.writes += sign * other.writes
        self.wall_clock += sign * other.wall_clock
        self.queueing += sign * other.queueing


class Ledger(Struct):
    accounts: dict[str, Totals] = {}
    raised: dict[str, tuple[float, float]] = {}  # by limit: the extra amount, and when that ends
    clock: float = 0.0  # the latest span time of this turn; 0 before its first step
    paused: bool = False  # the clock stands until the next call that runs
    idle_seconds: float = 0.0
    idle_calls: int = 0
    last_model_call: tuple[int, float] = (0, 0.0)  # tokens and dollars: the estimate for the next, where none is given
    paused_at: float = 0.0  # a call that ended earlier, and is only exported later, does not end the pause

    def start_turn(self, at: float) -> None:
        self.accounts = {name: totals for name, totals in self.accounts.items() if name.startswith("session")}
        self.clock = self.idle_seconds = 0.0
        self.idle_calls = 0
        self.paused = self.paused and at < self.paused_at

    def used(self, gauge: Gauge) -> float:
        totals = self.accounts.get(gauge.account)
        return getattr(totals, gauge.measure) if totals else 0.0

    def extra(self, name: str, now: float) -> float:
        amount, until = self.raised.get(name, (0.0, 0.0))
        return amount if now < until else 0.0

    def amounts(self, step: Step, rules: Rules) -> Totals:
        """What the step adds, or would add if it ran."""
        seconds = 0.0 if self.paused or step.supplement else max(step.end - (self.clock or step.start), 0.0)
        amounts = Totals(
            tokens=step.input_tokens + step.output_tokens,
            cost_usd=step.cost_usd or 0.0,
            wall_clock=seconds,
            queueing=step.queued,
            no_progress=self.idle_seconds + seconds,
        )
        if step.supplement:
            amounts.model_calls, amounts.tool_calls = step.carried
            amounts.steps = amounts.tool_calls
        elif step.kind is Kind.MODEL:
            amounts.model_calls = 1
        else:
            tool = rules.tool(step.name)
            amounts.tool_calls = amounts.steps = 1
            amounts.cost_usd += tool.cost_usd + tool.cost_usd_per_second * (step.end - step.start)
            if (rules.risk_of(step.name, step.risk) or 0) >= WRITE_RISK:
                amounts.writes, amounts.steps = 1, rules.workflow.shaping.write_weight
        return amounts

    def post(self, amounts: Totals, gauges: list[Gauge], sign: int = 1, always: tuple[str, ...] = _ALWAYS) -> None:
        """A Guard also posts the estimate of a call while it runs, and takes it back with `sign` -1."""
        accounts = self.accounts
        for name in {*always, *[gauge.account for gauge in gauges if gauge.per != "step"]}:
            if name not in accounts:
                if sign < 0 or len(accounts) >= MAX_ACCOUNTS:
                    continue
                accounts[name] = Totals()
            accounts[name].add(amounts, sign)

    def advance(self, step: Step, amounts: Totals, progress: bool) -> None:
        self.clock = max(self.clock, step.end)
        self.idle_seconds = 0.0 if progress else amounts.no_progress
        if step.kind is Kind.TOOL:
            self.idle_calls = 0 if progress else self.idle_calls + 1
        elif not step.refused:
            self.last_model_call = int(amounts.tokens), amounts.cost_usd
        if not step.refused and step.end >= self.paused_at:
            self.paused = False

    def catch_up(self, other: "Ledger") -> None:
        """Takes the larger of two views of the session's totals. Their sum would count shared calls twice."""
        for name, theirs in other.accounts.items():
            if name.startswith("session"):
                ours = self.accounts.get(name, Totals())
                self.accounts[name] = Totals(*map(max, structs.astuple(ours), structs.astuple(theirs)))
