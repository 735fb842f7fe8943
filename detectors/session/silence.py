"""Time limits must fire when no further span comes, as when a call hangs."""

from tripcoil.detectors.budgets.ledger import Totals
from tripcoil.detectors.budgets.limits import check_limits
from tripcoil.detectors.command import Command
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.kinds import MODEL
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.budget_limits import BudgetLimit
from tripcoil.detectors.session.clocks import EXPORT_DELAY
from tripcoil.detectors.session.state import SessionState
from tripcoil.detectors.step import Step


def deadline(session: SessionState, compiled: CompiledPolicy) -> float | None:
    """When, by the clock of receipt, silence would next pass a limit."""
    ledger = session.ledger
    if not session.working or ledger.paused or session.clocks.behind:
        return None
    times = []
    for limit in compiled.rules_for(session.workflow).timed:
        used = ledger.idle_seconds if limit.measure == "no_progress" else ledger.used(limit)
        for bound in (limit.soft, limit.hard):
            if bound is not None and (left := bound + ledger.extra(limit.name, session.received) - used) >= 0:
                times.append(session.received + left + _grace(limit) + 0.001)
    return min((time for time in times if time > session.timed_until), default=None)


def judge_silence(session: SessionState, compiled: CompiledPolicy, now: float) -> list[Command]:
    due = deadline(session, compiled)
    if due is None or now < due:
        return []
    session.timed_until = now
    silent = now - session.received
    trace_id, span_id, end = session.latest
    end -= session.clocks.shift
    last = Step(MODEL, trace_id, span_id, end, end + silent, now, session.id)
    session.identify(last)
    builder = CommandBuilder(last, compiled.rules_for(session.workflow), [])
    for limit in builder.rules.timed:
        surely = max(silent - _grace(limit), 0.0)
        amounts = Totals(wall_clock=surely, no_progress=session.ledger.idle_seconds + surely)
        check_limits(session.ledger, amounts, [limit], builder)
    return session.issued.add_new(builder.commands, now)


def _grace(limit: BudgetLimit) -> float:
    """A final answer may be on its way."""
    return min(limit.hard or limit.soft or 0.0, EXPORT_DELAY)
