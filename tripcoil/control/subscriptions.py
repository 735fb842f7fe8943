"""How agents follow commands: by long poll or server-sent events, from a cursor that the agent keeps."""

import contextlib
import time
from collections.abc import Iterable

import msgspec
from aiohttp import web
from msgspec import Struct, structs

from tripcoil.collector.errors import Unauthorized
from tripcoil.control.access import ApiToken
from tripcoil.control.service import ControlService
from tripcoil.control.web import LIMITER, Routes, bearer, number
from tripcoil.detectors.command import OF_THE_FLEET, Command, Scope, without_origin
from tripcoil.detectors.command_builder import as_datetime
from tripcoil.detectors.policy import matches_any
from tripcoil.detectors.policy.file import policy_to_json
from tripcoil.detectors.session.routing import scope_name
from tripcoil.detectors.session_key import without_tenant

LONGEST_WAIT = 60.0
HEARTBEAT = 15.0
CATCH_UP = 2.0  # seconds to wait for this process to reach a cursor that another control process gave out

routes = Routes()


class CommandPage(Struct):
    commands: list[Command]
    cursor: str
    reset: bool
    now: str
    policy: str  # changes when the policy does


@routes.get("/v1/commands", "agent")
async def commands(request: web.Request, control: ControlService, token: ApiToken) -> CommandPage | web.StreamResponse:
    cursor, policy = request.headers.get("Last-Event-ID") or request.query.get("after", ""), request.query.get("policy")
    if control.view.command_log.position(cursor) is None:  # a full answer can be large, and many may ask at once
        await request.app[LIMITER].wait_for_turn(request)
    if "text/event-stream" not in request.headers.get("Accept", ""):
        return await _next_page(request, control, token, cursor, policy, number(request, "wait", 0, LONGEST_WAIT))
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
    await stream.prepare(request)
    wait = 0.0
    with contextlib.suppress(ConnectionError, Unauthorized):
        while True:
            page = await _next_page(request, control, token, cursor, policy, wait)
            control.access.check(bearer(request), "agent")  # a revoked token ends its stream
            await stream.write(b"id: %s\ndata: %s\n\n" % (page.cursor.encode(), msgspec.json.encode(page)))
            cursor, policy, wait = page.cursor, page.policy, HEARTBEAT
    return stream


@routes.get("/v1/policy", "agent")
async def policy_in_force(request: web.Request, control: ControlService, token: ApiToken) -> web.Response:
    encoded = control.policy.encoded
    if token.confined:  # it must not see other tenants' names and caps, and a Guard does not use them
        encoded = policy_to_json(structs.replace(control.policy.compiled.policy, tenants={}, users={}))
    return web.Response(body=encoded, content_type="application/json", headers={"ETag": f'"{control.policy.digest}"'})


async def _next_page(
    request: web.Request, control: ControlService, token: ApiToken, cursor: str, policy: str | None, wait: float
) -> CommandPage:
    log, began = control.view.command_log, time.monotonic()
    digest = policy or control.policy.digest
    while True:
        position, waited = log.position(cursor), time.monotonic() - began
        if position is not None and position > log.last and waited < CATCH_UP:
            await log.wait(CATCH_UP - waited)
            continue
        now = time.time()
        reset = position is None or position > log.last
        unseen = log.active_commands.in_force(now) if position is None or reset else log.since(position)
        found, cursor = _for_subscriber(unseen, request, control, token), log.cursor
        if found or reset or waited >= wait or digest != control.policy.digest:
            return CommandPage(
                found, cursor, reset, as_datetime(now).isoformat().replace("+00:00", "Z"), control.policy.digest
            )
        await log.wait(wait - waited)


def _for_subscriber(
    commands: Iterable[Command], request: web.Request, control: ControlService, token: ApiToken
) -> list[Command]:
    workflows, tenants = request.query.getall("workflow", []), request.query.getall("tenant", [])
    if not (workflows or tenants or token.confined):
        return list(commands)
    return [
        _as_seen_by(token, command, control) if token.confined else command
        for command in commands
        if _concerns(command, workflows, tenants) and _concerns(command, token.workflows, token.tenants)
    ]


def _concerns(command: Command, workflows: list[str], tenants: list[str]) -> bool:
    workflow = None if command.scope in OF_THE_FLEET else command.workflow
    tenant = None if command.scope is Scope.SERVICE else command.session_tenant or command.tenant
    if command.is_override:  # its names may be globs, and it may name neither
        return all(
            not name or not wanted or _overlap(name, wanted)
            for name, wanted in [(workflow, workflows), (tenant, tenants)]
        )
    if command.scope in OF_THE_FLEET:
        return tenant is None or not tenants or command.scope is Scope.USER or matches_any(tenants, tenant)
    return ApiToken("", "agent", workflows=workflows, tenants=tenants).allows(workflow or "", tenant or "")


def _overlap(glob: str, wanted: list[str]) -> bool:
    return matches_any(wanted, glob) or any(matches_any([glob], name) for name in wanted)


def _as_seen_by(confined: ApiToken, command: Command, control: ControlService) -> Command:
    if command.scope in OF_THE_FLEET:
        return without_origin(command)
    # A token for one tenant gets no other tenant's commands, so the session's name can go without the tenant.
    session = command.session and without_tenant(
        command.session, scope_name(confined.scope), control.view.history.summary
    )
    return structs.replace(command, session=session)
