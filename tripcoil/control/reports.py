"""Reports and exports: spend, and operators' verdicts as labels for tuning."""

import csv
import io
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

from aiohttp import web

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import ApiToken
from tripcoil.control.service import ControlService
from tripcoil.control.web import PRIVATE, Routes, choice, page
from tripcoil.streams.store.history_reader import SPEND_COLUMNS

_EPOCH = date(1970, 1, 1)
_EVERY_DAY = (date.max - _EPOCH).days  # a limit keeps the costliest rows, which would leave out some days

routes = Routes()


@routes.get("/v1/spend", "viewer")
async def spend(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    by = choice(request, "by", ["workflow", "tenant", "user", "model", "day"])
    limit, _ = page(request)
    rows = control.view.history.spend_by(by, *_days(request), limit=_EVERY_DAY if by == "day" else limit)
    total = max([row.pop("of_usd") for row in rows], default=0.0)
    rows = [row | {"estimated": row["unpriced_calls"] > 0} for row in rows]
    if by == "day":
        latest = sorted(rows, key=lambda row: -row["name"])[:limit]
        rows = [row | {"name": _EPOCH + timedelta(row["name"])} for row in latest]
    return {"spend": rows, "cost_usd": total}


@routes.get("/v1/spend.csv", "viewer")
async def spend_csv(request: web.Request, control: ControlService, token: ApiToken) -> web.Response:
    rows = control.view.history.spend(*_days(request))
    header = ("day", "tenant", "user", "workflow", "model", *SPEND_COLUMNS, "estimated")
    unpriced = header.index("unpriced_calls")
    lines = ((_EPOCH + timedelta(row[0]), *row[1:-1], round(row[-1], 8), int(row[unpriced] > 0)) for row in rows)
    return _csv("spend.csv", header, lines)


@routes.get("/v1/labels.csv", "viewer")
async def labels_csv(request: web.Request, control: ControlService, token: ApiToken) -> web.Response:
    return _csv("labels.csv", ("session", "label"), ((each.key, each.label) for each in control.view.history.labels()))


def _csv(name: str, header: tuple[str, ...], rows: Iterable[tuple[Any, ...]]) -> web.Response:
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in (header, *rows))
    headers = {"Content-Disposition": f'attachment; filename="{name}"', **PRIVATE}
    return web.Response(text=text.getvalue(), content_type="text/csv", headers=headers)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _days(request: web.Request) -> tuple[int, int]:
    return _day(request, "from", _EPOCH), _day(request, "to", date.max)


def _day(request: web.Request, name: str, default: date) -> int:
    try:
        return ((date.fromisoformat(request.query[name]) if request.query.get(name) else default) - _EPOCH).days
    except ValueError:
        raise Malformed(f"`{name}` must be a date such as 2027-01-31") from None
