"""Reports and exports: spend, and operators' verdicts as labels for tuning."""

import csv
import io
import re
import time
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any

from aiohttp import web

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import ApiToken
from tripcoil.control.service import ControlService
from tripcoil.control.web import PRIVATE, Routes, choice, page
from tripcoil.detectors.fleet.daily import DAY, month_of
from tripcoil.detectors.units import parse_time
from tripcoil.streams.savings import METHOD
from tripcoil.streams.store.history_reader import SPEND_COLUMNS, SPEND_GROUPS

_EPOCH = date(1970, 1, 1)
_GROUPS = ["workflow", "tenant", "user", "model", "day", "tenant-day"]
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")  # the full-width signs too
_DOLLARS = ("cost_usd", "saved_usd", "ignored_usd")

routes = Routes()


@routes.get("/v1/spend", "viewer")
async def spend(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    """The latest day first, and within a day the costliest. The totals are of the whole range."""
    by, (limit, offset) = choice(request, "by", _GROUPS).split("-"), page(request)
    rows = _spend_rows(request, control, by)
    rows.sort(key=lambda row: (row.get("day", _EPOCH), row["cost_usd"], row["input_tokens"]), reverse=True)
    return {
        "spend": [{"name": row[by[0]], **row} for row in rows[offset : offset + limit]],
        "more": len(rows) > offset + limit,
        **{name: sum(row[name] for row in rows) for name in _DOLLARS},
        "savings_method": METHOD,
    }


@routes.get("/v1/spend.csv", "viewer")
async def spend_csv(request: web.Request, control: ControlService, token: ApiToken) -> web.Response:
    header = (*SPEND_GROUPS, *SPEND_COLUMNS[:-2], "estimated", *SPEND_COLUMNS[-2:])
    rows = _spend_rows(request, control, SPEND_GROUPS)
    # In plain decimals: a small float would be written as 1e-05.
    rows = [row | {name: f"{row[name]:z.8f}".rstrip("0").rstrip(".") for name in _DOLLARS} for row in rows]
    lines = ([int(row[name]) if name == "estimated" else row[name] for name in header] for row in rows)
    return _csv("spend.csv", header, lines, texts=len(SPEND_GROUPS))


def _spend_rows(request: web.Request, control: ControlService, by: Sequence[str]) -> list[dict[str, Any]]:
    first, last = _day(request, "from", _EPOCH), _day(request, "to", date.max)
    if first > last:
        raise Malformed("the range of days must not end before it begins")
    rows = [dict(zip((*by, *SPEND_COLUMNS), row, strict=True)) for row in control.view.history.spend(first, last, by)]
    for row in rows:
        row["estimated"] = row["unpriced_calls"] > 0
        if "day" in row:
            row["day"] = _EPOCH + timedelta(row["day"])
    return rows


@routes.get("/v1/labels.csv", "viewer")
async def labels_csv(request: web.Request, control: ControlService, token: ApiToken) -> web.Response:
    return _csv("labels.csv", ("session", "label"), ((each.key, each.label) for each in control.view.history.labels()))


def _csv(name: str, header: tuple[str, ...], rows: Iterable[Sequence[Any]], texts: int = 1) -> web.Response:
    """The first `texts` columns come from traces."""
    text = io.StringIO()
    csv.writer(text).writerows([*map(_as_text, row[:texts]), *row[texts:]] for row in (header, *rows))
    headers = {"Content-Disposition": f'attachment; filename="{name}"', **PRIVATE}
    content = text.getvalue()
    encoded = content.encode("ascii" if content.isascii() else "utf-8-sig")  # Excel needs the mark to read UTF-8
    return web.Response(body=encoded, content_type="text/csv", charset="utf-8", headers=headers)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula, and some split a cell at a semicolon or a tab."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell


def _day(request: web.Request, name: str, default: date) -> int:
    """A month stands for its first day in `from`, and for its last in `to`."""
    if not (written := request.query.get(name, "").strip()):
        return (default - _EPOCH).days
    try:
        day = int(parse_time(written, time.time()) // DAY)
    except ValueError:
        raise Malformed(
            f"`{name}` must be a date such as 2027-01-31, a month such as 2027-01, or an age such as 7d"
        ) from None
    return month_of(day)[-1] if name == "to" and re.fullmatch(r"\d{4}-\d\d", written) else day
