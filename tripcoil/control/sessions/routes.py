"""Sessions, their timelines, trips, and operators' verdicts."""

import asyncio
import time
from functools import partial
from typing import Any, Literal

from aiohttp import web
from msgspec import Struct

from tripcoil.control.access import ApiToken
from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import session_name
from tripcoil.control.sessions.timeline import MAX_STEPS, read_steps, triggering_steps
from tripcoil.control.sessions.triage import State, Triage
from tripcoil.control.web import NotFound, Routes, body, choice, listed, number, page
from tripcoil.detectors.command import Action
from tripcoil.detectors.decisions.records import Name
from tripcoil.detectors.policy.budget_limits import workflow_limits
from tripcoil.detectors.rule_names import RuleKind
from tripcoil.streams.history import Label, Summary
from tripcoil.streams.stage import Outbox
from tripcoil.streams.store.history_reader import StoredCommand

MAX_COMMANDS = 200
MAX_ROWS = 2000
FIX_WAIT = 1.0  # seconds; then the caller is told to ask again
CLOCK_SLACK = 60.0  # seconds by which a command's time may be ahead of its step's arrival

routes = Routes()


class Verdict(Struct, forbid_unknown_fields=True):
    session: Name
    label: Literal["stuck", "healthy"] | None  # None withdraws it


@routes.get("/v1/sessions", "viewer")
async def sessions(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    show, order = choice(request, "show", ["all", "tripped", *State]), choice(request, "sort", ["worst", "cost"])
    text = request.query.get("search", "").strip()
    triage = Triage(control.view, control.policy.compiled, time.time())
    return await triage.listing(text, show, order == "cost", *page(request), control.examined)


@routes.get("/v1/sessions/{session:.+}", "viewer")
async def session(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    return control.view.history.report(_summary(control, request.match_info["session"]))


@routes.get("/v1/timeline", "viewer")
async def timeline(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    summary, history = _summary(control, request.query.get("session", "")), control.view.history
    read = partial(control.timelines.of, history, control.policy.compiled, summary)
    total = history.step_count(summary.session)
    counted_from = max(total - MAX_STEPS, 0)
    whole = await read(total)
    commands, acks = history.latest_commands(summary.session, MAX_COMMANDS), history.acks(summary.session)
    triggers = triggering_steps([each.command for each in commands], whole.steps)
    marked = int(number(request, "step", 0, total))
    around = history.command(request.query.get("around", ""))
    if around and around.command.session == summary.session:
        marked = triggers.get(around.command.id) or await _step_of(control, around, total)
    start, end = _step_range(request, total, marked)
    shown = whole if start >= counted_from else await read(end)
    now = time.time()
    described = Triage(control.view, control.policy.compiled, now).one(summary, whole)
    if described["state"] in (State.BURNING, State.IGNORED):
        acks.pop(described["command"].id, None)  # one agent may have obeyed it, but another has not
    return {
        **described,
        "total_steps": total,
        "counted_from": counted_from + 1,
        "from": start + 1,
        "until": end,
        "marked": marked,
        "steps": shown.rows(start, end),
        "repetitions": whole.repetitions,
        "commands": [
            _command_row(each, now) | {"obeyed_at": acks.get(each.command.id), "step": triggers.get(each.command.id)}
            for each in commands
        ],
        "budgets": _budgets(control, summary, now),
        "verdict": history.label(summary.session),
    }


@routes.get("/v1/trips", "viewer")
async def trips(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    least, now = Action(choice(request, "least", ["block", "nudge", "degrade", "pause", "stop"])), time.time()
    stored = control.view.history.trips
    return listed(request, "trips", lambda *page: [_command_row(each, now) for each in stored(least, *page)])


@routes.post("/v1/labels", "approver")
async def label(request: web.Request, control: ControlService, token: ApiToken) -> Label:
    verdict, out = await body(request, Verdict), Outbox()
    given = Label(_summary(control, verdict.session).session, verdict.label, token.name, time.time())
    earlier = control.view.history.label(given.key)
    out.history.append(given)
    await control.host.publish(out)
    control.false_alarms.after_verdict(given, earlier)
    return given


@routes.get("/v1/fix", "viewer")
async def fix(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    session = _summary(control, request.query.get("session", "")).session
    try:
        return {"fix": await asyncio.wait_for(control.false_alarms.fix_for(session), FIX_WAIT), "pending": False}
    except TimeoutError:
        return {"fix": None, "pending": True}


def _summary(control: ControlService, session: str) -> Summary:
    if (summary := control.view.history.summary(session_name(control.view, session))) is None:
        raise NotFound("no such session")
    return summary


async def _step_of(control: ControlService, stored: StoredCommand, total: int) -> int:
    """The number of the step that triggered the command. If none did, as with an override, the last one before it."""
    command, history = stored.command, control.view.history
    first = history.first_step_since(command.session or "", stored.at - CLOCK_SLACK)
    if first is None:
        return total
    steps = await read_steps(
        history, control.policy.compiled, command.session or "", first, min(first + MAX_STEPS, total)
    )
    before = (index + 1 for index, step in steps.items() if step.received <= stored.at)
    return triggering_steps([command], steps).get(command.id) or max(before, default=first or 1)


def _step_range(request: web.Request, total: int, marked: int) -> tuple[int, int]:
    """The steps that are asked for: those `from` a step, those up to `until`, those around one, or the latest."""
    limit, end = int(number(request, "limit", 200, MAX_ROWS)), int(number(request, "until", total, total))
    if marked:
        end = min(marked + limit // 4, total)  # mostly what led up to it
    end = max(end, min(limit, total))
    if first := int(number(request, "from", 0, end)):
        return first - 1, min(end, first - 1 + MAX_ROWS)
    return max(end - limit, 0), end


def _command_row(stored: StoredCommand, now: float) -> dict[str, Any]:
    return {"command": stored.command, "at": stored.at, "ends": stored.ends, "in_force": stored.ends > now}


def _budgets(control: ControlService, summary: Summary, now: float) -> list[dict[str, Any]]:
    """The workflow's running limits. A backstop is shown only once it is near."""
    ledger, found = summary.ledger, []
    for limit in workflow_limits(control.policy.compiled.rules_for(summary.workflow).workflow.budgets):
        used, bound, extra = ledger.used(limit), limit.hard or limit.soft or 0.0, ledger.extra(limit.name, now)
        if (
            limit.per != "step"
            and limit.measure not in ("depth", "fan_out", "no_progress")
            and (limit.kind is RuleKind.BUDGET or used > bound / 2)
        ):
            found.append({"name": limit.name, "per": limit.per, "used": used, "limit": bound + extra, "raised": extra})
    return found
