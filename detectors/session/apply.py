"""What a command from elsewhere (an operator, a service breaker, an approval) changes in a session's own state."""

from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.loops.watch import LoopState
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.session.state import SessionState


def apply_command(session: SessionState, command: Command) -> None:
    at, ledger = command.step_time.timestamp(), session.ledger
    if command.releases:
        session.issued.active = [each for each in session.issued.active if each.id != command.releases]
        if command.releases == session.paused_by:
            session.blocked_since = None
    if command.rule == Rule.RESET and not command.releases:
        if at > max(session.reset_at, session.opened):
            session.reset_at = at
            session.loops = LoopState()
            session.ledger = Ledger(raised=ledger.raised)
            session.issued.active.clear()
            session.blocked_since = None
    elif command.rule == Rule.LIFT and command.raises:
        for name in command.raises:
            if ledger.raised.pop(f"{name} {command.releases}", None) is None:
                ledger.raised.pop(name, None)  # stored without its override's id
    elif command.rule == Rule.RAISE_BUDGET and not command.releases:
        ledger.raised = {key: (amount, until) for key, (amount, until) in ledger.raised.items() if until > at}
        for name, amount in command.raises.items():
            ledger.raised[f"{name} {command.id}"] = amount, command.expires_at.timestamp()
    elif command.rule == Rule.APPROVE:
        session.effects.approved += 1
    elif command.action is Action.PAUSE and not command.shadow:
        ledger.paused, ledger.paused_at, session.paused_by = True, at - session.clocks.error, command.id
        session.blocked_since = session.blocked_since or max(at, session.received)
