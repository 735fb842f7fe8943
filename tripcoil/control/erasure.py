"""The route that erases a user, a session or a tenant."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct, structs

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import ApiToken
from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import claimant_of, resolve_session, session_name
from tripcoil.control.sessions.timeline import Timelines
from tripcoil.control.web import Routes, body
from tripcoil.detectors.decisions import Erasure
from tripcoil.detectors.decisions.erasure import ERASED
from tripcoil.detectors.session_key import MAX_SESSION_NAME, SessionKey, clean_name
from tripcoil.streams.stage import Outbox

CHARACTERS_A_PART = 100_000  # so that a part fits in a Kafka record
CLEARED_WITHIN = 5.0  # seconds, for a reader of the file to finish
POLL = 0.1
Name = Annotated[str, Meta(pattern=r"\S", max_length=MAX_SESSION_NAME)]

routes = Routes()


class ErasureRequest(Struct, forbid_unknown_fields=True):
    user: Name | None = None
    session: Name | None = None
    tenant: Name | None = None
    reason: Annotated[str, Meta(max_length=2000)] = ""
    dry_run: bool = False


@routes.post("/v1/erasures", "admin")
async def erase(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    asked, view = await body(request, ErasureRequest), control.view
    erasure = _erasure_for(asked, control, token.name)
    commands = view.command_log.redacted_by(erasure)
    halts = (view.active_commands.get(command_id) for command_id, left in commands.items() if left is None)
    answer = {
        "sessions": erasure.count,
        "halts": sum(each is not None and each.action.halts for each in halts),
        "found": bool(erasure.count or commands) or any(erasure.owns(None, *each) for each in view.history.payers()),
    }
    if asked.dry_run:
        return answer
    for part in _parts(erasure):
        # The claims go last: until then, a request that failed can be made again and finds the same sessions.
        (out := Outbox()).erase(part)
        out.replaced = view.command_log.redacted_by(part)
        await control.host.publish(out)
        await control.host.decide(part)
    control.timelines, control.examined = Timelines(), {}
    control.false_alarms.forget()
    control.checked = {name: None for name in control.checked if name not in erasure.sessions}
    for _ in range(round(CLEARED_WITHIN / POLL)):
        if cleared := await view.compact():
            break
        await asyncio.sleep(POLL)
    return answer | {"id": erasure.id, "at": erasure.at, "cleared": cleared, "on_kafka": control.on_kafka}


def _erasure_for(asked: ErasureRequest, control: ControlService, author: str) -> Erasure:
    named: list[Any] = [target for target in ("user", "session", "tenant") if getattr(asked, target) is not None]
    if len(named) != 1:
        raise Malformed("name exactly one of user, session and tenant")
    if not (asked.reason.strip() or asked.dry_run):
        raise Malformed("reason must be a few words on why; it goes in the audit log")
    view, target = control.view, named[0]
    name = session_name(view, asked.session) if asked.session else clean_name(getattr(asked, target))
    if name == ERASED:
        raise Malformed(f"{ERASED} stands for those who have been erased already")
    erasure = Erasure(id=secrets.token_hex(12), at=time.time(), author=author, reason=asked.reason, target=target)
    if target == "session":
        key = claimant_of(view, name)
        is_known = view.history.summary(name) or view.history.commands(name) or view.claims.writes(key)
        return structs.replace(erasure, sessions={name: key}, count=int(bool(is_known)))
    callers = [each for each in view.claims.claimants(name) if clean_name(getattr(each, target)) == name]
    sessions = {resolve_session(view, control.policy.compiled, each).name: each for each in callers}
    sessions |= {each: claimant_of(view, each) for each in view.history.sessions_of(target, name)}
    erasure.sessions, erasure.count, erasure.users = sessions, len(sessions), {name}
    if target == "tenant":
        payers = view.history.payers() | {(name, each.user) for each in callers}
        others = {user for tenant, user in payers if tenant != name}
        erasure.tenant, erasure.users = name, {user for _, user in payers} - others - {"", ERASED}
    return erasure


def _parts(erasure: Erasure) -> Iterator[Erasure]:
    """Each has the erasure's tenant or user, and some of its sessions and of a tenant's users."""
    shared = set() if erasure.tenant else erasure.users
    whole = structs.replace(erasure, reason=erasure.redact_text(erasure.reason))
    sessions: dict[str, SessionKey] = {}
    users, size = set(shared), 0
    for name, key in [*erasure.sessions.items(), *((user, None) for user in erasure.users - shared)]:
        if size > CHARACTERS_A_PART:
            yield structs.replace(whole, sessions=sessions, users=users)
            sessions, users, size = {}, set(shared), 0
        if key:
            sessions[name] = key
        else:
            users.add(name)
        size += len(name) + len(repr(key))
    yield structs.replace(whole, sessions=sessions, users=users)
