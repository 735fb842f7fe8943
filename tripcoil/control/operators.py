"""What operators read and do."""

import csv
import io
import secrets
import time
from datetime import date, timedelta
from typing import Any

import msgspec
from aiohttp import web

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import Grant
from tripcoil.control.desk import Desk
from tripcoil.control.web import Conflict, NotFound, body, needs, number
from tripcoil.detectors.decisions import Override
from tripcoil.streams.store.archive import SPEND_COLUMNS

DEFAULT_TTL = 3600
_EPOCH = date(1970, 1, 1)

routes = web.RouteTableDef()


@routes.get("/v1/sessions/{session:.+}")
@needs("viewer")
async def session(request: web.Request, desk: Desk, grant: Grant) -> dict[str, Any]:
    summary = desk.view.archive.summary(request.match_info["session"])
    if summary is None:
        raise NotFound("no such session")
    return desk.view.archive.report(summary)


@routes.post("/v1/overrides")
@needs("approver")
async def override(request: web.Request, desk: Desk, grant: Grant) -> dict[str, Any]:
    fields = {"ttl_seconds": DEFAULT_TTL, **await body(request, dict[str, Any])}
    try:
        asked = msgspec.convert(
            fields | {"id": secrets.token_hex(12), "at": time.time(), "author": grant.name}, Override
        )
    except msgspec.ValidationError as error:
        raise Malformed(str(error)) from None
    grant.require("approver" if asked.kind in ("approve", "reject") else "admin")
    if asked.command and desk.view.feed.gate.get(asked.command) is None:
        raise NotFound("no such command is in force")
    ruling = await desk.decide(asked)
    if ruling.action:
        raise Conflict(ruling.reason)
    return {**msgspec.to_builtins(asked), "commands": ruling.commands}


@routes.get("/v1/audit")
@needs("viewer")
async def audit(request: web.Request, desk: Desk, grant: Grant) -> dict[str, Any]:
    limit, offset = number(request, "limit", 100, 1000), number(request, "offset", 0, 1e12)
    return {"overrides": desk.view.shelf.audit(int(limit), int(offset))}


@routes.get("/v1/approvals")
@needs("viewer")
async def approvals(request: web.Request, desk: Desk, grant: Grant) -> dict[str, Any]:
    return {"approvals": desk.view.shelf.staged(time.time())}


@routes.get("/v1/writes")
@needs("viewer")
async def writes(request: web.Request, desk: Desk, grant: Grant) -> dict[str, Any]:
    now, found = time.time(), desk.view.shelf.writes(request.query.get("session", ""))
    return {"writes": [{"claim": write.claim, "state": write.state_at(now), "at": write.at} for write in found]}


@routes.get("/v1/dead-letters")
@needs("viewer")
async def dead_letters(request: web.Request, desk: Desk, grant: Grant) -> dict[str, Any]:
    limit, offset = number(request, "limit", 100, 1000), number(request, "offset", 0, 1e12)
    return {"dead_letters": desk.view.archive.dead_letters(int(limit), int(offset))}


@routes.get("/v1/services")
@needs("viewer")
async def services(request: web.Request, desk: Desk, grant: Grant) -> dict[str, Any]:
    return {"services": desk.view.archive.services(time.time())}


@routes.get("/v1/spend.csv")
@needs("viewer")
async def spend(request: web.Request, desk: Desk, grant: Grant) -> web.Response:
    rows = desk.view.archive.spend(_day(request, "from", _EPOCH), _day(request, "to", date.max))
    header = ("day", "tenant", "user", "workflow", "model", *SPEND_COLUMNS)
    dated = ((_EPOCH + timedelta(day), *middle, round(cost, 8)) for day, *middle, cost in rows)
    return csv_response("spend.csv", [header, *dated])


def csv_response(name: str, rows: list[tuple[Any, ...]]) -> web.Response:
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in rows)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return web.Response(text=text.getvalue(), content_type="text/csv", headers=headers)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _day(request: web.Request, name: str, default: date) -> int:
    try:
        return ((date.fromisoformat(request.query[name]) if name in request.query else default) - _EPOCH).days
    except ValueError:
        raise Malformed(f"`{name}` must be a date such as 2027-01-31") from None
