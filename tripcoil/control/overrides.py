"""The routes by which operators make overrides, and read those in force and the audit log."""

import time
from itertools import count
from typing import Any

import msgspec
from aiohttp import web
from msgspec import structs

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import ApiToken
from tripcoil.control.override_checks import NoEffect, OverrideCheck, subject_of
from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import session_name
from tripcoil.control.web import Conflict, Routes, body, listed, reply
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.command_builder import command_id
from tripcoil.detectors.decisions.erasure import ERASED, Erasure
from tripcoil.detectors.decisions.overrides import KINDS, Override, lifted_by, parse_override
from tripcoil.streams.view import View

MAX_OVERRIDE_BYTES = 64 * 1024
RETRY_WINDOW = 300.0  # seconds in which the same request again is taken for a retry

routes = Routes()


@routes.post("/v1/overrides", "approver")
async def override(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any] | web.Response:
    fields = await body(request.clone(client_max_size=MAX_OVERRIDE_BYTES), dict[str, Any])
    if isinstance(fields.get("session"), str | int):
        fields["session"] = session_name(control.view, fields["session"])
    filled_in = {"id": "", "at": 0, "author": token.name, "subject": None, "claimant": None}
    try:
        asked = parse_override(control.view.claims.machine.defaults_for(fields) | fields | filled_in)
    except ValueError as error:
        raise Malformed(str(error)) from None
    token.require(KINDS[asked.kind].role)
    check = OverrideCheck(control, asked)
    await check.wait_for_session()
    view, (asked.id, earlier), asked.at = control.view, _identify(control.view, asked), time.time()
    if earlier and _is_retry(view, asked, earlier):
        own = view.active_commands.get(earlier.id)  # missing after a crash between the log and the commands
        commands = [own] if own else (await control.decide(earlier)).commands
        return _answer(earlier, commands, "this override was already made, and was not made again")
    try:
        warning = check.run()
    except NoEffect as refusal:
        if not asked.force:
            return reply({"error": str(refusal), "can_force": True}, refusal.status)
        warning = str(refusal)
    asked.subject = subject_of(control, asked, lifted_by(asked, view.active_commands.in_force(asked.at)))
    ruling = await control.decide(asked)
    if ruling.action:
        raise Conflict(ruling.reason)
    return _answer(asked, ruling.commands, warning)


@routes.get("/v1/overrides", "viewer")
async def overrides(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    newest = sorted(overrides_in_force(control), key=lambda command: command.step_time, reverse=True)

    def read(limit: int, offset: int) -> list[dict[str, Any]]:
        found = (control.view.claims.override(command.id) for command in newest[offset : offset + limit])
        return [_entry(each) for each in found if each]

    return listed(request, "overrides", read)


@routes.get("/v1/audit", "viewer")
async def audit(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    def read(limit: int, offset: int) -> list[dict[str, Any]]:
        return [shown(each) for each in control.view.claims.audit(limit, offset)]

    def shown(entry: Override | Erasure) -> dict[str, Any]:
        if isinstance(entry, Erasure):
            fields = {name: getattr(entry, name) for name in ("id", "at", "author", "reason")}
            return {
                "type": "erasure",
                "kind": "erase",
                **fields,
                entry.target: ERASED,
                "sessions": entry.count,
                "ends": None,
            }
        # An entry from before subjects were stored gets what the records still hold.
        return _entry(structs.replace(entry, subject=entry.subject or subject_of(control, entry)))

    return listed(request, "overrides", read)


def overrides_in_force(control: ControlService) -> list[Command]:
    """The commands of the overrides that still hold. A reset ends at once, unless it waives a daily cap."""
    return [
        command
        for command in control.view.active_commands.in_force(time.time())
        if command.is_override and command.scope not in KINDS[command.override_kind].instant
    ]


def _identify(view: View, asked: Override) -> tuple[str, Override | None]:
    """An id for the request, and the latest override that was made by an equal one.

    The id follows from the content, so that two control processes that each get the request make one override.
    """
    content = msgspec.json.encode(structs.replace(asked, force=False), order="sorted")
    window, earlier = int(time.time() // RETRY_WINDOW), None
    for period in (window - 1, window):
        for number in count():
            if (made := view.claims.override(free := command_id(content, period, number))) is None:
                break
            earlier = made
    return free, earlier


def _is_retry(view: View, asked: Override, earlier: Override) -> bool:
    """It is no retry if the earlier override has ended, or if there is a new halt to lift."""
    action = KINDS[asked.kind].action
    # An answer (approve, reject, resolve) has no action, and the claim state machine refuses a second one.
    if action is None or asked.at > earlier.at + min(RETRY_WINDOW, earlier.ttl_seconds):
        return False
    if view.active_commands.get(earlier.id) is None:
        return view.history.command(earlier.id) is None
    return not (action is Action.RELEASE and (asked.force or lifted_by(asked, view.active_commands.in_force(asked.at))))


def _entry(made: Override) -> dict[str, Any]:
    return {**msgspec.to_builtins(made), "ends": made.at + made.ttl_seconds if made.lasts else None}


def _answer(made: Override, commands: list[Command], warning: str | None) -> dict[str, Any]:
    return {**_entry(made), "commands": commands, "warning": warning}
