"""What waits for an operator: approvals, writes, dead letters and service breakers."""

import time
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import structs

from tripcoil.control.access import ApiToken
from tripcoil.control.dead_letters import live_letter
from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import claimant_of, session_name, session_of_claim
from tripcoil.control.sessions.triage import Triage
from tripcoil.control.web import listed, needs
from tripcoil.detectors.decisions.rows import Approval

routes = web.RouteTableDef()


@routes.get("/v1/approvals")
@needs("viewer")
async def approvals(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    name_of = partial(session_of_claim, control.view, control.policy.book)
    return {
        "approvals": [
            structs.asdict(each) | {"type": "approval", "session": name_of(each.claim).name}
            for each in offered_approvals(control)
        ]
    }


@routes.get("/v1/writes")
@needs("viewer")
async def writes(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    name = session_name(control.view, request.query.get("session", ""))
    now, found = time.time(), control.view.claims.writes(*claimant_of(control.view, name))
    return {"writes": [{"claim": write.claim, "state": write.state_at(now), "at": write.at} for write in found]}


@routes.get("/v1/dead-letters")
@needs("viewer")
async def dead_letters(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    view, now = control.view, time.time()
    stored = view.history.dead_letters
    return listed(request, "dead_letters", lambda *page: [live_letter(view, each, now) for each in stored(*page)])


@routes.get("/v1/services")
@needs("viewer")
async def services(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    declared = {name: service.tools for name, service in control.policy.book.policy.services.items()}
    return {"services": control.view.history.services(time.time()), "declared": declared}


def offered_approvals(control: ControlService) -> list[Approval]:
    """Not those of a stopped agent, which could not run."""
    now = time.time()
    triage = Triage(control.view, control.policy.book, now)
    return [each for each in control.view.claims.staged(now) if triage.stop_of(each.claim) is None]
