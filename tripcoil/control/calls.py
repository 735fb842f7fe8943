"""For agents with no Guard: ask before a call, and report after it."""

import secrets
import time
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import Grant
from tripcoil.control.desk import Desk
from tripcoil.control.guards import place, settle, settle_probe
from tripcoil.control.web import body, needs
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.command import MARKER, Command
from tripcoil.detectors.content import text_content, tool_content
from tripcoil.detectors.decisions import Probe
from tripcoil.detectors.decisions.claims import claim_for, outcome_of
from tripcoil.detectors.decisions.records import Name, Outcome
from tripcoil.detectors.fleet.services import probe_lease
from tripcoil.detectors.gate import Call, signatures
from tripcoil.detectors.issuer import command_id
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.schema import Risk
from tripcoil.detectors.prices import price
from tripcoil.detectors.session import foresee
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.stage import Outbox

Tokens = Annotated[int, Meta(ge=0, le=10**9)]
Measure = Annotated[float, Meta(ge=0, le=1e7)]
Label = Annotated[str, Meta(max_length=512)]

routes = web.RouteTableDef()


class Usage(Struct):
    model: Label = ""
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cached_tokens: Tokens = 0
    cost_usd: Measure | None = None
    response_id: Label = ""

    def cost(self, policy: Policy) -> float | None:
        if self.cost_usd is not None or not self.model:
            return self.cost_usd
        return price(policy, self.model, self.input_tokens, self.cached_tokens, self.output_tokens)


class About(Struct, kw_only=True):
    session: Name
    tool: Name | None = None
    arguments: Any = None
    call_id: Label | None = None
    workflow: Label | None = None
    tenant: Label | None = None
    user: Label | None = None
    agent: Label | None = None
    risk: Risk | None = None


class Check(About, kw_only=True):
    estimate: Usage | None = None


class Report(About, kw_only=True):
    result: Any = None
    error: Any = None
    usage: Usage | None = None
    text: str | None = None  # what the model said
    prompt: str | None = None  # a person spoke, and a turn begins
    seconds: Measure = 0.0
    queued_seconds: Measure = 0.0
    claim: Label | None = None
    write_outcome: Outcome | None = None
    probe: Label | None = None
    outcome: Label | None = None  # the task's


class Answer(Struct):
    action: str = "allow"
    reason: str = ""
    message: str = ""
    command: Command | None = None
    claim: str | None = None
    idempotency_key: str | None = None
    probe: str | None = None


@routes.post("/v1/check")
@needs("agent")
async def check(request: web.Request, desk: Desk, grant: Grant) -> Answer:
    asked, now = await body(request, Check), time.time()
    call, ledger = _call(asked, desk, grant)
    rules = desk.policy.book.rules_for(call.workflow)
    step = _step(
        Kind.TOOL if call.tool else Kind.MODEL, asked, call, now, call.tool or "", asked.estimate, rules.policy
    )
    ledger.clock = 0.0  # span time is the agent's clock, not ours; the session's own timer watches time limits
    commands = desk.view.feed.gate.covering(call, now) + [
        each for each in foresee(ledger, step, rules) if not each.shadow
    ]
    commands.sort(key=lambda command: -command.action.rung)

    probe = None
    halts = [command for command in commands if command.action.halts]
    if len(halts) == 1 and (lease := probe_lease(halts[0], now)):
        ruling = await desk.decide(Probe(id=secrets.token_hex(8), at=now, command=halts[0].id, lease=lease))
        probe = commands.pop(0).id if ruling.action is None else None
    answer = _answer(commands[0]) if commands else Answer()
    if commands and commands[0].action.halts:
        return answer
    if claim := claim_for(call, asked.arguments, rules, now, secrets.token_hex(8)):
        ruling = await desk.decide(claim)
        if ruling.action:
            return _answer(ruling.commands[0])
        answer.claim, answer.idempotency_key = claim.id, claim.key
    answer.probe = probe
    return answer


@routes.post("/v1/report")
@needs("agent")
async def report(request: web.Request, desk: Desk, grant: Grant) -> dict[str, Any]:
    told, now = await body(request, Report), time.time()
    call, _ = _call(told, desk, grant)
    policy, steps = desk.policy.book.policy, []
    if told.prompt is not None:
        steps.append(_step(Kind.USER, told, call, now, "", None, policy))
        steps[-1].prompt = text_content(told.prompt, excerpts=policy.excerpts)
    # With a tool, tokens are those of the model call that asked for it, and a bare cost is the tool's own.
    by_model = told.usage is not None and bool(not call.tool or told.usage.input_tokens or told.usage.output_tokens)
    if by_model or told.text is not None:
        usage = told.usage if told.usage and by_model else Usage()
        steps.append(_step(Kind.MODEL, told, call, now, usage.model, usage, policy))
        steps[-1].said = None if told.text is None else text_content(told.text, excerpts=policy.excerpts)
        steps[-1].asked = (call.tool,) if call.tool else None
    if call.tool:
        steps.append(_step(Kind.TOOL, told, call, now, call.tool, None if by_model else told.usage, policy))
        await _complete_tool_step(steps[-1], told, desk)
    if told.outcome:
        steps.append(_step(Kind.END, told, call, now, "", None, policy))
        steps[-1].outcome = told.outcome
    for earlier in steps[:-1]:
        earlier.end = earlier.start
    if not steps:
        raise Malformed("a report needs a tool, usage, text, prompt or outcome")
    out = Outbox()
    out.send_steps(steps)
    await desk.host.publish(out)
    return {"steps": len(steps)}


async def _complete_tool_step(step: Step, told: Report, desk: Desk) -> None:
    error = None if told.error in (None, False, "") else "" if told.error is True else _text(told.error)
    step.tool = tool_content(step.name, told.arguments, told.result, error, excerpts=desk.policy.book.policy.excerpts)
    step.refused = any(isinstance(text, str) and text.startswith(MARKER) for text in (told.result, error))
    step.failed = error is not None and not step.refused
    if told.claim:
        outcome = "failed" if step.refused else outcome_of(error, step.tool.error_class, step.risk)
        await settle(desk, told.claim, told.write_outcome or outcome)
    if told.probe:
        await settle_probe(desk, told.probe, step)


def _call(about: About, desk: Desk, grant: Grant) -> tuple[Call, Ledger]:
    summary = desk.view.archive.summary(about.session)
    workflow, tenant = place(grant, summary, about.workflow or "", about.tenant or "")
    user = (summary.user if summary else "") or about.user or ""
    call = Call(about.session, workflow, tenant, user, about.agent or "", about.tool)
    if about.tool:
        call.signatures = signatures(about.tool, about.arguments)
        call.risk = desk.policy.book.rules_for(workflow).risk_of(about.tool, int(about.risk[1]) if about.risk else None)
    return call, summary.ledger if summary else Ledger()


def _step(kind: Kind, about: About, call: Call, now: float, name: str, usage: Usage | None, policy: Policy) -> Step:
    # With a call id, a report that is sent again is the same step.
    span_id = command_id(call.session, kind, about.call_id or secrets.token_hex(8))[:16]
    step = Step(kind, "", span_id, now, now, now, call.session, name=name, source="report", risk=call.risk)
    step.workflow, step.tenant, step.user = call.workflow, call.tenant, call.user
    step.agent = step.agent_name = call.agent
    if kind is Kind.TOOL or (kind is Kind.MODEL and not call.tool):
        step.call_id = about.call_id or ""
        if isinstance(about, Report):
            step.queued = about.queued_seconds
    if isinstance(about, Report):
        step.start -= about.seconds
    if usage:
        step.call_id = usage.response_id or step.call_id
        step.input_tokens, step.output_tokens = usage.input_tokens, usage.output_tokens
        step.cached_tokens, step.cost_usd = usage.cached_tokens, usage.cost(policy)
    return step


def _answer(command: Command) -> Answer:
    return Answer(command.action, command.reason, command.message, command)


def _text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
