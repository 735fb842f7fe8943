"""A dead letter as it stands now. The stored one is a copy from the moment of the stop."""

from typing import Any

from tripcoil.control.session_lookup import claimant_of
from tripcoil.detectors.budgets.effects import ObservedWrite
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.decisions.rows import Write
from tripcoil.streams.history import DeadLetter
from tripcoil.streams.view import View

CLOCK_SLACK = 2.0  # seconds


def live_letter(view: View, letter: DeadLetter, now: float) -> dict[str, Any]:
    """Writes come from the claim records. Only one that was never claimed is told from its step."""
    writes = view.claims.writes(*claimant_of(view, letter.key))
    summary, stop = view.history.summary(letter.key), view.history.command(letter.command.id)
    is_same_run = summary is not None and summary.opened <= letter.at
    effects = {(each.tool, each.call, each.at): each for each in letter.actions + (summary.effects if summary else [])}
    actions = [_action(each, each.state) for each in _never_claimed(list(effects.values()), writes)]
    actions += [_action(each.claim, each.state_at(now)) | {"key": each.claim.key} for each in writes]
    return {
        "command": letter.command,
        "at": letter.at,
        "in_force": stop is not None and stop.ends > now,
        "counts": summary.counts if summary and is_same_run else letter.counts,
        "actions": sorted(actions, key=lambda action: action["at"]),
    }


def _action(write: ObservedWrite | Claim, state: str) -> dict[str, Any]:
    return {name: getattr(write, name) for name in ("tool", "call", "arguments", "risk")} | {
        "state": state,
        "at": write.at,
    }


def _never_claimed(effects: list[ObservedWrite], writes: list[Write]) -> list[ObservedWrite]:
    """A trace may spell a call's arguments otherwise than its claim does, so the time of the call counts too."""
    for write in writes:
        claim = write.claim
        ran = [each for each in effects if each.tool == claim.tool and each.state != "refused"]
        own = [each for each in ran if each.arguments and each.arguments == claim.arguments]
        own = own or [each for each in ran if claim.at - CLOCK_SLACK <= each.at <= write.at + CLOCK_SLACK]
        if own:
            step = min(own, key=lambda each: abs(each.at - claim.at))
            effects = [each for each in effects if each is not step and not (each.call and each.call == step.call)]
    return effects
