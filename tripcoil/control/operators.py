"""What operators decide: overrides and their audit log, approvals, writes, dead letters and service breakers."""

import secrets
import time
from typing import Any

import msgspec
from aiohttp import web

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import Grant
from tripcoil.control.namesakes import name_in_book
from tripcoil.control.service import ControlService
from tripcoil.control.web import Conflict, NotFound, body, needs, page
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.decisions import Override

DEFAULT_TTL = 3600
MAX_OVERRIDE_BYTES = 64 * 1024

routes = web.RouteTableDef()


@routes.post("/v1/overrides")
@needs("approver")
async def override(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    fields = {
        "ttl_seconds": DEFAULT_TTL,
        **await body(request.clone(client_max_size=MAX_OVERRIDE_BYTES), dict[str, Any]),
    }
    try:
        asked = msgspec.convert(
            fields | {"id": secrets.token_hex(12), "at": time.time(), "author": grant.name}, Override
        )
    except msgspec.ValidationError as error:
        raise Malformed(str(error)) from None
    grant.require("approver" if asked.kind in ("approve", "reject") else "admin")
    if asked.command:
        _check_liftable(control.view.feed.gate.get(asked.command))
    if asked.service and asked.service not in control.policy.book.policy.services:
        raise NotFound("the policy declares no such service")
    ruling = await control.decide(asked)
    if ruling.action:
        raise Conflict(ruling.reason)
    return {**msgspec.to_builtins(asked), "commands": ruling.commands}


@routes.get("/v1/overrides")
@needs("viewer")
async def overrides(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    limit, offset = page(request)
    newest = sorted(overrides_in_force(control), key=lambda command: command.step_time, reverse=True)
    found = (control.view.shelf.override(command.id) for command in newest[offset : offset + limit])
    return {"overrides": [each for each in found if each]}


@routes.get("/v1/audit")
@needs("viewer")
async def audit(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    return {"overrides": control.view.shelf.audit(*page(request))}


@routes.get("/v1/approvals")
@needs("viewer")
async def approvals(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    return {"approvals": control.view.shelf.staged(time.time())}


@routes.get("/v1/writes")
@needs("viewer")
async def writes(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    now, found = time.time(), control.view.shelf.writes(name_in_book(control.view, request.query.get("session", "")))
    return {"writes": [{"claim": write.claim, "state": write.state_at(now), "at": write.at} for write in found]}


@routes.get("/v1/dead-letters")
@needs("viewer")
async def dead_letters(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    return {"dead_letters": control.view.archive.dead_letters(*page(request))}


@routes.get("/v1/services")
@needs("viewer")
async def services(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    declared = {name: service.tools for name, service in control.policy.book.policy.services.items()}
    return {"services": control.view.archive.services(time.time()), "declared": declared}


def overrides_in_force(control: ControlService) -> list[Command]:
    """Their commands. A reset is over once it is made, unless it waives a daily cap."""
    return [
        command
        for command in control.view.feed.gate.in_force(time.time())
        if command.is_override and (command.rule != "override.reset" or command.scope in ("tenant", "user"))
    ]


def _check_liftable(command: Command | None) -> None:
    if command is None:
        raise NotFound("no such command is in force")
    if command.action is Action.RELEASE and command.rule == "override.reset":
        raise Conflict("a reset cannot be taken back")
    if command.rule == "risk.approval":
        raise Conflict("this action waits for approval: approve or reject it")
