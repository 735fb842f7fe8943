"""A Guard's routes: claims, probes, totals across processes, and acknowledgements of commands."""

import secrets
import time
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct, structs

from tripcoil.control.access import ApiToken, Forbidden
from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import resolve_session
from tripcoil.control.web import Conflict, Routes, body
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.command_builder import as_datetime
from tripcoil.detectors.content import ErrorClass, ToolContent
from tripcoil.detectors.decisions import Claim, Probe, Ruling, Settle
from tripcoil.detectors.decisions.claims import MAX_SHOWN, key_prefix, session_began, under_policy
from tripcoil.detectors.decisions.records import Name, Outcome
from tripcoil.detectors.fleet.routing import fleet_key
from tripcoil.detectors.fleet.services import ServiceCall, probe_lease
from tripcoil.detectors.session_key import MAX_SESSION_NAME, SessionKey, clean_name
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Ack
from tripcoil.streams.stage import FLEET, SESSIONS, ControlRecord, Outbox

MAX_LISTED = 1000
MAX_RECORD = 16 * 1024
SessionName = Annotated[str, Meta(min_length=1, max_length=MAX_SESSION_NAME)]

routes = Routes()


class Settlement(Struct):
    claim: Name
    outcome: Outcome


class ProbeRequest(Struct):
    command: Name


class ProbeResult(Struct):
    command: Name
    error_class: ErrorClass = ErrorClass.NONE


class Acknowledgement(Struct):
    session: SessionName
    command: Name
    tenant: str = ""
    user: str = ""
    workflow: str = ""
    service: str = ""


class AcksRequest(Struct):
    acks: Annotated[list[Acknowledgement], Meta(max_length=MAX_LISTED)]


class LedgersRequest(Struct):
    sessions: Annotated[list[SessionName], Meta(max_length=MAX_LISTED)]
    tenants: dict[str, str] = {}  # by session
    keys: dict[str, SessionKey] = {}  # or the whole key, for which the entry in `sessions` is then only a label


@routes.post("/v1/claims", "agent")
async def claim(request: web.Request, control: ControlService, token: ApiToken) -> Ruling:
    asked = await body(request.clone(client_max_size=MAX_RECORD + 2 * MAX_SHOWN), Claim)
    key = SessionKey.of(asked.session, asked)
    at = resolve_session(control.view, control.policy.compiled, key, token).require(token)
    if token.confined and not asked.key.startswith(key_prefix(asked.session)):
        raise Forbidden("the key is not one of this session's")
    compiled, workflow = control.policy.compiled, at.key.workflow
    if (
        compiled.rules_for(workflow) is compiled.fleet_rules
        and asked.workflow
        and token.allows(asked.workflow, at.key.tenant)
    ):
        workflow = asked.workflow  # its spans carry only a service's name, of which the policy says nothing
    asked.service, asked.named_workflow = at.key.service, asked.workflow
    asked = structs.replace(asked, at=time.time(), workflow=workflow, tenant=at.key.tenant, holder="")
    if len(msgspec.json.encode(structs.replace(asked, details=""))) > MAX_RECORD:
        raise web.HTTPRequestEntityTooLarge(MAX_RECORD, 0, text=f"a claim may have {MAX_RECORD:,} bytes")
    ruled = under_policy(asked, rules := compiled.rules_for(workflow))
    opened, last_step = (at.summary.opened, at.summary.updated) if at.summary else (0.0, 0.0)
    ruled.session_began = session_began(opened, last_step, asked.at, rules)
    # The Guard may know the session by another workflow than its spans do, and that one's approval still holds.
    ruled.approval_ttl = ruled.approval_ttl or asked.approval_ttl
    return await control.decide(ruled)


@routes.post("/v1/settlements", "agent")
async def settlement(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    sent = await body(request, Settlement)
    ruling = await settle(control, sent.claim, sent.outcome)
    if ruling.action:
        raise Conflict(ruling.reason)
    return {}


@routes.post("/v1/probes", "agent")
async def probe(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, bool]:
    pause = control.view.active_commands.get((await body(request, ProbeRequest)).command)
    return {"granted": pause is not None and await may_probe(control, pause)}


@routes.post("/v1/probes/results", "agent")
async def probe_result(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    sent, now = await body(request, ProbeResult), time.time()
    content = ToolContent(error_class=sent.error_class)
    step = Step(Kind.TOOL, "", secrets.token_hex(8), now, now, now, failed=bool(sent.error_class), tool=content)
    await settle_probe(control, sent.command, step)
    return {}


@routes.post("/v1/acks", "agent")
async def acks(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    """If one acknowledgement is refused, the others are still stored."""
    sent, out, now = await body(request, AcksRequest), Outbox(), time.time()
    refusal = None
    for obeyed in sent.acks:
        try:
            _note_ack(obeyed, control, token, now, out)
        except Forbidden as error:
            refusal = error
    await control.host.publish(out)
    if refusal:
        raise refusal
    return {}


@routes.post("/v1/ledgers", "agent")
async def ledgers(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Ledger]:
    asked, found = await body(request, LedgersRequest), {}
    for name in asked.sessions:
        key = asked.keys.get(name) or SessionKey(clean_name(name), asked.tenants.get(name, ""))
        summary = resolve_session(control.view, control.policy.compiled, key, token).summary
        if summary and token.allows(summary.workflow, summary.tenant):
            found[name] = summary.ledger
    return found


def _note_ack(obeyed: Acknowledgement, control: ControlService, token: ApiToken, now: float, out: Outbox) -> None:
    key = SessionKey(clean_name(obeyed.session), obeyed.tenant, obeyed.user, obeyed.workflow, obeyed.service)
    at = resolve_session(control.view, control.policy.compiled, key, token)
    if at.summary:
        at.require(token)
    out.history.append(Ack(at.name, obeyed.command, now))
    command = control.view.active_commands.get(obeyed.command)
    if command and command.action in (Action.PAUSE, Action.STOP) and (at.summary or not token.confined):
        if command.service:  # the outage began earlier than this session's wait
            command = structs.replace(command, step_time=as_datetime(now))
        out.forwards.append((SESSIONS, at.name, ControlRecord(command)))


async def settle(control: ControlService, claim: str, outcome: Outcome) -> Ruling:
    """Only the claimant knows the claim's id."""
    return await control.decide(Settle(id=secrets.token_hex(8), at=time.time(), claim=claim, outcome=outcome))


async def may_probe(control: ControlService, pause: Command) -> bool:
    """One caller at a time gets the lease."""
    if (lease := probe_lease(pause, now := time.time())) is None:
        return False
    return (await control.decide(Probe(id=secrets.token_hex(8), at=now, command=pause.id, lease=lease))).action is None


async def settle_probe(control: ControlService, pause_id: str, step: Step) -> None:
    if (pause := control.view.active_commands.get(pause_id)) and pause.service:
        out = Outbox()
        out.forwards.append((FLEET, fleet_key("service", pause.service), ServiceCall(pause.service, step, pause_id)))
        await control.host.publish(out)
