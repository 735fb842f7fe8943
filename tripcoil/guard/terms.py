"""What the policy says of one agent's calls to one tool. It is the same for each call, so it is worked out once."""

from functools import lru_cache

from msgspec import Struct

from tripcoil.detectors.budgets.ledger import Ledger, Totals
from tripcoil.detectors.decisions.claims import needs_claim
from tripcoil.detectors.policy import CallRules, Rules
from tripcoil.detectors.policy.gauges import Gauge
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.step import Kind, Step

_TERMS_CACHED = 4096


class Terms(Struct, frozen=True):
    rules: CallRules
    risk: int | None
    needs_claim: bool
    timeout: float | None  # that is enforced
    estimate: Totals  # what a call adds to the ledger, besides time
    counted: list[tuple[Gauge, float]]  # the limits that a call counts toward, and by how much
    timed: list[Gauge]

    def are_surely_met(self, ledger: Ledger, now: float) -> bool:
        """If so, `foresee` has nothing to say of a call."""
        for gauge, amount in self.counted:
            if ledger.used(gauge) + amount > gauge.lowest:
                return False
        for gauge in self.timed:
            if ledger.used(gauge) + ledger.idle_seconds + max(now - ledger.clock, 0.0) > gauge.lowest:
                return False
        return self.rules.allowed


@lru_cache(_TERMS_CACHED)
def terms_for(rules: Rules, agent: str, tool: str, declared_risk: int | None) -> Terms:
    risk = rules.risk_of(tool, declared_risk)
    call = Step(Kind.TOOL, "", "", 0.0, 0.0, 0.0, agent_name=agent, name=tool, risk=risk)
    own = rules.for_call(call)
    estimate = Ledger().amounts(call, own)
    return Terms(
        own,
        risk,
        needs_claim=needs_claim(tool, risk, rules),
        timeout=own.tool.timeout if own.tool.timeout and rules.mode_of(Rule.TIMEOUT) == "enforce" else None,
        estimate=estimate,
        counted=[(gauge, amount) for gauge in own.gauges if (amount := getattr(estimate, gauge.measure))],
        timed=[gauge for gauge in own.gauges if gauge.measure in ("wall_clock", "no_progress")],
    )
