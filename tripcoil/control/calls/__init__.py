"""For agents with no Guard: ask before a call, and report after it."""

import secrets
import time

from aiohttp import web

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import ApiToken
from tripcoil.control.calls.bodies import Answer, Check, Report
from tripcoil.control.calls.caller import Caller
from tripcoil.control.calls.runs import Conduct, conduct_of
from tripcoil.control.calls.steps import error_of
from tripcoil.control.sdk_routes import settle, settle_probe
from tripcoil.control.service import ControlService
from tripcoil.control.web import body, needs
from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions import Probe
from tripcoil.detectors.decisions.outcomes import shows_not_committed
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.detectors.fleet.services import probe_lease
from tripcoil.detectors.rule_names import RuleKind
from tripcoil.detectors.step import Step
from tripcoil.streams.stage import Outbox

routes = web.RouteTableDef()


@routes.post("/v1/check")
@needs("agent")
async def check(request: web.Request, control: ControlService, token: ApiToken) -> Answer:
    asked = await body(request, Check)
    caller = Caller(asked, control, token)
    commands = [command for command in caller.commands(asked.estimate) if not _for_another(command, asked.transcript)]
    probe = commands.pop(0).id if await _may_probe(commands, control, caller.now) else None
    claim = None if commands and commands[0].action.halts else caller.claim()
    ruling = claim and await control.decide(claim)
    if ruling and ruling.action:
        return await caller.answer(ruling.commands, for_model=False)
    answer = await caller.answer(commands, for_model=not asked.tool)
    answer.probe = probe
    if claim and ruling:
        answer.claim, answer.idempotency_key = claim.id, ruling.key
    return answer


@routes.post("/v1/report")
@needs("agent")
async def report(request: web.Request, control: ControlService, token: ApiToken) -> Answer:
    """The answer is for the agent's next model call."""
    told = await body(request, Report)
    caller = Caller(told, control, token)
    if not (steps := caller.steps.reported(told)):
        raise Malformed("a report needs a tool, usage, text, prompt, done or outcome")
    for step in steps:
        if step.tool and not (told.claim or step.refused):
            told.claim = caller.open_claim()
        step.claimed = bool(step.tool and told.claim)
        await _settle(step, told, caller, control)
    out = Outbox()
    out.send_steps(steps)
    await control.host.publish(out)
    if told.prompt is not None or any(gauge.kind is RuleKind.BUDGET for gauge in caller.rules.gauges_for(steps[-1])):
        await caller.until_judged()
    commands = [] if told.done or told.outcome else caller.commands_for_model()
    if told.prompt is not None:  # on Kafka, the last turn's commands may not be lifted yet
        commands = [command for command in commands if command.outlasts_turn]
    return await caller.answer(commands, for_model=True)


@routes.get("/v1/runs/{run}")
@needs("agent")
async def run(request: web.Request, control: ControlService, token: ApiToken) -> Conduct:
    return conduct_of(request.match_info["run"], control.view, token, time.time())


def _for_another(command: Command, transcript: list[str] | None) -> bool:
    """A command for one agent was drawn by a call that is in that agent's transcript."""
    drawn_by_a_tool = command.agent and command.tool and command.call_id
    return bool(transcript is not None and drawn_by_a_tool and command.call_id not in transcript)


async def _may_probe(commands: list[Command], control: ControlService, now: float) -> bool:
    halts = [command for command in commands if command.action.halts]
    if len(halts) != 1 or not (lease := probe_lease(halts[0], now)):
        return False
    return (
        await control.decide(Probe(id=secrets.token_hex(8), at=now, command=halts[0].id, lease=lease))
    ).action is None


async def _settle(step: Step, told: Report, caller: Caller, control: ControlService) -> None:
    if step.tool and told.claim:
        error, declared = error_of(told), caller.rules.tool(step.name).not_committed
        outcome: Outcome = "committed" if error is None else "unknown"
        if step.refused or (error and shows_not_committed(error, told.arguments, declared)):
            outcome = "failed"
        await settle(control, told.claim, told.write_outcome or outcome)
    if step.tool and told.probe:
        await settle_probe(control, told.probe, step)
