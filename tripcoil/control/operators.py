"""Routes for what waits for an operator: approvals, writes, dead letters and service breakers."""

import time
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import structs

from tripcoil.control.access import ApiToken
from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import claimant_of, session_name, session_of_claim
from tripcoil.control.sessions.triage import Triage
from tripcoil.control.web import Routes, listed
from tripcoil.detectors.budgets.effects import ObservedWrite
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.decisions.rows import Approval, Write
from tripcoil.streams.history import DeadLetter
from tripcoil.streams.view import View

CLOCK_SLACK = 2.0  # seconds

routes = Routes()


@routes.get("/v1/approvals", "viewer")
async def approvals(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    offered, name_of = offered_approvals(control), partial(session_of_claim, control.view, control.policy.compiled)
    rows = [structs.asdict(each) | {"type": "approval", "session": name_of(each.claim).name} for each in offered]
    return {"approvals": rows}


@routes.get("/v1/writes", "viewer")
async def writes(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    name = session_name(control.view, request.query.get("session", ""))
    now, found = time.time(), control.view.claims.writes(claimant_of(control.view, name))
    return {"writes": [{"claim": write.claim, "state": write.state_at(now), "at": write.at} for write in found]}


@routes.get("/v1/dead-letters", "viewer")
async def dead_letters(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    view, now = control.view, time.time()
    stored = view.history.dead_letters
    return listed(request, "dead_letters", lambda *page: [_live_letter(view, each, now) for each in stored(*page)])


@routes.get("/v1/services", "viewer")
async def services(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    declared = {name: service.tools for name, service in control.policy.compiled.policy.services.items()}
    return {"services": control.view.history.services(time.time()), "declared": declared}


def offered_approvals(control: ControlService) -> list[Approval]:
    """Leaves out the actions of stopped agents, which could not run even if approved."""
    now = time.time()
    triage = Triage(control.view, control.policy.compiled, now)
    return [each for each in control.view.claims.staged(now) if triage.stop_of(each.claim) is None]


def _live_letter(view: View, letter: DeadLetter, now: float) -> dict[str, Any]:
    """The stored dead letter describes the stop. This one has the present totals and states of writes."""
    writes = view.claims.writes(claimant_of(view, letter.key))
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
    return {name: getattr(write, name) for name in ("tool", "call", "arguments", "risk", "at")} | {"state": state}


def _never_claimed(effects: list[ObservedWrite], writes: list[Write]) -> list[ObservedWrite]:
    """The writes that only steps show. A trace may spell arguments differently from the claim, so time matches too."""
    for write in writes:
        claim = write.claim
        ran = [each for each in effects if each.tool == claim.tool and each.state != "refused"]
        own = [each for each in ran if each.arguments and each.arguments == claim.arguments]
        own = own or [each for each in ran if claim.at - CLOCK_SLACK <= each.at <= write.at + CLOCK_SLACK]
        if own:
            step = min(own, key=lambda each: abs(each.at - claim.at))
            effects = [each for each in effects if each is not step and not (each.call and each.call == step.call)]
    return effects
