"""Sessions, their timelines, trips, and operators' verdicts."""

import time
from typing import Any, Literal

from aiohttp import web
from msgspec import Struct

from tripcoil.control.access import Grant
from tripcoil.control.service import ControlService
from tripcoil.control.sessions.timeline import LOOK_BACK, moments
from tripcoil.control.sessions.triage import State, Triage
from tripcoil.control.web import NotFound, body, choice, needs, number, page
from tripcoil.detectors.command import Action
from tripcoil.detectors.decisions.records import Name
from tripcoil.detectors.policy.gauges import workflow_gauges
from tripcoil.streams.history import Label, Summary
from tripcoil.streams.stage import Outbox
from tripcoil.streams.store.browse import Browser, Stored

MAX_COMMANDS = 200

routes = web.RouteTableDef()


class Verdict(Struct, forbid_unknown_fields=True):
    session: Name
    label: Literal["stuck", "healthy"]


@routes.get("/v1/sessions")
@needs("viewer")
async def sessions(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    show, order = choice(request, "show", ["all", "tripped", *State]), choice(request, "sort", ["worst", "cost"])
    text = request.query.get("search", "").strip()
    return Triage(control.view, time.time()).listing(text, show, order == "cost", *page(request))


@routes.get("/v1/sessions/{session:.+}")
@needs("viewer")
async def session(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    return control.view.archive.report(_summary(control, request.match_info["session"]))


@routes.get("/v1/timeline")
@needs("viewer")
async def timeline(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    summary, browser, now = _summary(control, request.query.get("session", "")), control.view.browser, time.time()
    total = browser.step_count(summary.session)
    start, end = _stretch(request, browser, summary.session, total)
    acks = browser.acks(summary.session)
    return {
        **Triage(control.view, now).one(summary),
        "total_steps": total,
        "from": start + 1,
        "until": end,
        "steps": moments(browser.steps(summary.session, max(start - LOOK_BACK, 0), end), start),
        "commands": [
            _told(each, now) | {"obeyed_at": acks.get(each.command.id)}
            for each in browser.commands(summary.session, MAX_COMMANDS)
        ],
        "budgets": _budgets(control, summary, now),
        "verdict": browser.label(summary.session),
    }


@routes.get("/v1/trips")
@needs("viewer")
async def trips(request: web.Request, control: ControlService, grant: Grant) -> dict[str, Any]:
    least, now = Action(choice(request, "least", ["block", "nudge", "degrade", "pause", "stop"])), time.time()
    return {"trips": [_told(each, now) for each in control.view.browser.trips(least, *page(request))]}


@routes.post("/v1/labels")
@needs("approver")
async def label(request: web.Request, control: ControlService, grant: Grant) -> Label:
    verdict, out = await body(request, Verdict), Outbox()
    given = Label(_summary(control, verdict.session).session, verdict.label, grant.name, time.time())
    out.history.append(given)
    await control.host.publish(out)
    return given


def _summary(control: ControlService, session: str) -> Summary:
    if (summary := control.view.archive.summary(session)) is None:
        raise NotFound("no such session")
    return summary


def _stretch(request: web.Request, browser: Browser, session: str, total: int) -> tuple[int, int]:
    """The steps that are asked for: the latest, those up to `until`, or those `around` a command."""
    limit, end = int(number(request, "limit", 200, 2000)), int(number(request, "until", total, total))
    around = browser.command(request.query.get("around", ""))
    if around and around.command.session == session and (place := browser.step_that_drew(around)) is not None:
        end = min(place + 1 + limit // 4, total)  # mostly what led up to it
    end = max(end, min(limit, total))
    return max(end - limit, 0), end


def _told(stored: Stored, now: float) -> dict[str, Any]:
    return {"command": stored.command, "at": stored.at, "ends": stored.ends, "in_force": stored.ends > now}


def _budgets(control: ControlService, summary: Summary, now: float) -> list[dict[str, Any]]:
    """The workflow's running limits. A backstop is shown only once it is near."""
    ledger, found = summary.ledger, []
    for gauge in workflow_gauges(control.policy.book.rules_for(summary.workflow).workflow.budgets):
        used, limit, extra = ledger.used(gauge), gauge.hard or gauge.soft or 0.0, ledger.extra(gauge.name, now)
        if (
            gauge.per != "step"
            and gauge.measure not in ("depth", "fan_out", "no_progress")
            and (gauge.rule.startswith("budget.") or used > limit / 2)
        ):
            found.append({"name": gauge.name, "per": gauge.per, "used": used, "limit": limit + extra, "raised": extra})
    return found
