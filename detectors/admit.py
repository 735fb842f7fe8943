"""May this call run? The Guard and `/v1/check` both ask here, and only act on the answer."""

from functools import lru_cache

from msgspec import Struct

from tripcoil.detectors.budgets.ledger import Ledger, Totals
from tripcoil.detectors.budgets.limits import check_limits, forbid_tool
from tripcoil.detectors.budgets.reservations import Reservation, Reservations
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.decisions.claims import needs_claim
from tripcoil.detectors.fleet.services import probe_lease
from tripcoil.detectors.kinds import MODEL, TOOL
from tripcoil.detectors.policy import CallRules, Rules
from tripcoil.detectors.policy.budget_limits import BudgetLimit
from tripcoil.detectors.rule_names import TIME_LIMITS, Rule
from tripcoil.detectors.step import Step


class Admission(Struct, gc=False):
    """With no `halt` the call may run, once its caller has been granted the `probe` and, for a write, a claim."""

    commands: list[Command]  # all that apply to the call, the most severe first
    triggered: list[Command]  # new ones, for limits that the call would pass; some may be in shadow
    halt: Command | None = None
    probe: Command | None = None  # the pause of a service that one caller may try again

    @property
    def advice(self) -> list[Command]:
        return [command for command in self.commands if not command.action.halts]

    @property
    def lasting(self) -> list[Command]:
        """The new commands to issue. A block holds for this call alone, since a smaller one might fit."""
        return [command for command in self.triggered if command.shadow or command.action is not Action.BLOCK]


def admit(
    call: Step, covering: list[Command], ledger: Ledger, in_flight: Reservations, rules: Rules, now: float
) -> Admission:
    """The call's tokens and cost are its estimate. `now` is by the clock of the active commands in `covering`."""
    builder, own = CommandBuilder(call, rules, []), rules.for_call(call)
    if not own.allowed:
        forbid_tool(builder)
    check_limits(in_flight.added_to(ledger), _expected(call, ledger, own), own.limits, builder, ahead=True)
    if not (covering or builder.commands):
        return Admission([], [])
    commands = [command for command in covering + builder.commands if _applies(command, call)]
    commands.sort(key=lambda command: -command.action.severity)
    halts = [command for command in commands if command.action.halts]
    halt = next((command for command in halts if not probe_lease(command, now)), None)
    return Admission(commands, builder.commands, halt, halts[0] if halts and not halt else None)


def reserve(call: Step, ledger: Ledger, in_flight: Reservations, rules: Rules) -> Reservation:
    """For a call that was admitted. Its caller releases this once the ledger has the call, or it will not run."""
    estimate = _expected(call, ledger, own := rules.for_call(call))
    estimate.wall_clock = 0.0
    return in_flight.add(estimate, own.accounts)


def _applies(command: Command, call: Step) -> bool:
    """The write's claim says whether a staged action still waits. A call that a tool's code makes is in no loop."""
    return not (
        command.shadow or command.approval or (call.nested and command.is_loop and command.action is Action.BLOCK)
    )


def _expected(call: Step, ledger: Ledger, own: CallRules) -> Totals:
    """A model call with no estimate is expected to cost what the last did."""
    amounts = ledger.amounts(call, own)
    amounts.no_progress = amounts.no_progress if ledger.clock else 0.0
    if call.kind is MODEL:
        amounts.tokens = amounts.tokens or ledger.last_model_call[0]
        amounts.cost_usd = ledger.last_model_call[1] if call.cost_usd is None else call.cost_usd
    return amounts


class ResolvedToolPolicy(Struct, frozen=True):
    """The fast path. The policy says the same of each call of one agent to one tool, so that is worked out once."""

    rules: CallRules
    risk: int | None
    needs_claim: bool
    timeout: float | None  # that is enforced
    estimate: Totals  # what a call adds to the ledger, besides time
    counted: list[tuple[BudgetLimit, float]]  # the limits that a call counts toward, and by how much
    timed: list[BudgetLimit]

    def surely_fits(self, ledger: Ledger, now: float) -> bool:
        """If so, `admit` would trigger no command for the call."""
        for limit, amount in self.counted:
            if ledger.used(limit) + amount > limit.lowest:
                return False
        for limit in self.timed:
            if ledger.used(limit) + ledger.idle_seconds + max(now - ledger.clock, 0.0) > limit.lowest:
                return False
        return self.rules.allowed


@lru_cache(4096)
def resolve_tool(rules: Rules, agent: str, tool: str, declared_risk: int | None) -> ResolvedToolPolicy:
    risk = rules.risk_of(tool, declared_risk)
    call = Step(TOOL, "", "", 0.0, 0.0, 0.0, agent_name=agent, name=tool, risk=risk)
    own = rules.for_call(call)
    estimate = Ledger().amounts(call, own)
    return ResolvedToolPolicy(
        own,
        risk,
        needs_claim=needs_claim(tool, risk, rules),
        timeout=own.tool.timeout if own.tool.timeout and rules.mode_of(Rule.TIMEOUT) == "enforce" else None,
        estimate=estimate,
        counted=[(limit, amount) for limit in own.limits if (amount := getattr(estimate, limit.measure))],
        timed=[limit for limit in own.limits if limit.measure in TIME_LIMITS],
    )
