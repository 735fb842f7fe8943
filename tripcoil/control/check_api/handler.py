"""One request of an agent with no Guard: a check before a call, or a report after it."""

import secrets
import time

from msgspec import structs

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import ApiToken
from tripcoil.control.check_api.bodies import CallContext, Check, CheckResponse, Report
from tripcoil.control.check_api.steps import ReportStepMaker, error_of
from tripcoil.control.in_flight import CallsInFlight
from tripcoil.control.sdk_routes import may_probe, settle, settle_probe
from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import resolve_session
from tripcoil.detectors.active_commands import Call, signatures
from tripcoil.detectors.admit import Admission, admit, reserve
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.command_builder import command_id
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.decisions.claims import claim_for, place_in_session
from tripcoil.detectors.decisions.outcomes import outcome_of
from tripcoil.detectors.rule_names import RuleKind
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Ack, Issued
from tripcoil.streams.stage import SESSIONS, ControlRecord, Outbox


class CheckHandler:
    def __init__(self, context: CallContext, control: ControlService, token: ApiToken) -> None:
        self._context, self._control = context, control
        self._now = time.time()
        named = SessionKey(context.session, context.tenant or "", context.user or "", context.workflow or "")
        at = resolve_session(control.view, control.policy.compiled, named, token).require(token)
        control.note_check(at.name)
        summary, key = self._summary, self._key = at.summary, at.key
        self._ledger = summary.ledger if summary else Ledger()
        self._ledger.clock = 0.0  # span time is the agent's clock, not ours; the session's timer watches time limits
        self._rules = control.policy.compiled.rules_for(key.workflow)
        self._call = Call(at.name, key.workflow, key.tenant, key.user, context.agent or "", context.tool)
        if context.tool:
            self._call.signatures = signatures(context.tool, context.arguments)
            self._call.risk = self._rules.risk_of(context.tool, int(context.risk[1]) if context.risk else None)
        self._steps = ReportStepMaker(context, self._call, key.service, token, self._rules.policy, self._now)

    async def check(self, asked: Check) -> CheckResponse:
        if asked.tool and asked.arguments is None and self._rules.tool(asked.tool).approval == "required":
            raise Malformed("an approval is bound to the call's `arguments`: send them, or {} for none")
        step, ledger, rules = self._steps.expected(asked.estimate), self._ledger, self._rules
        # Nothing is awaited until the call is reserved, or checks that come together would not see each other.
        calls = self._calls_in_flight() if asked.obey else CallsInFlight()
        calls.release(step)
        covering = self._control.view.active_commands.covering(self._call, self._now)
        covering = [command for command in covering if not _is_for_another(command, asked.transcript)]
        admission = admit(step, covering, ledger, calls.reservations, rules, self._now)
        if halt := admission.halt:
            return await self._halt(halt, step, is_new=any(halt is each for each in admission.triggered))
        calls.add(step, reserve(step, ledger, calls.reservations, rules))
        answer = None
        try:
            return (answer := await self._allow(admission, step))
        finally:
            if answer is None or (answer.command and answer.command.action.halts):
                calls.release(step)

    async def report(self, report: Report) -> CheckResponse:
        """The answer is for the agent's next model call."""
        if not (steps := self._steps.reported(report)):
            raise Malformed("a report needs a tool, usage, text, asked_tools, prompt, done, agent_done or outcome")
        if report.call_id:
            self._calls_in_flight().note_report(self._steps.expected(None), any(step.refused for step in steps))
        for step in steps:
            if step.tool:
                await self._settle(step, report)
        out = Outbox()
        out.send_steps(steps)
        await self._control.host.publish(out)
        if report.prompt is not None or any(each.kind is RuleKind.BUDGET for each in self._rules.limits_for(steps[-1])):
            await self._control.until_judged([self._key], self._now)
        if report.done or report.outcome:
            return await self._advise([])
        commands = self._control.view.active_commands.covering(structs.replace(self._call, tool=None), self._now)
        if report.prompt is not None:  # on Kafka, the last turn's commands may not be lifted yet
            commands = [command for command in commands if command.outlasts_turn]
        return await (self._halt(commands[0]) if commands and commands[0].action.halts else self._advise(commands))

    def _calls_in_flight(self) -> CallsInFlight:
        return self._control.in_flight.of(self._key, self._summary, self._now)

    async def _allow(self, admission: Admission, step: Step) -> CheckResponse:
        """Unless the probe or the write's claim is refused."""
        if (pause := admission.probe) and not await may_probe(self._control, pause):
            return await self._halt(pause, step)
        claim = self._claim(_tag(self._context.call_id) + secrets.token_hex(8))
        ruling = claim and await self._control.decide(claim)
        if ruling and ruling.action:
            return await self._halt(ruling.commands[0], step)
        # Advice that only an estimate triggers is issued after the call, and an agent that obeys hears it then.
        advice = [each for each in admission.advice if not (self._context.obey and each in admission.triggered)]
        answer = await self._advise(advice, for_model=step.kind is Kind.MODEL)
        answer.probe = pause.id if pause else None
        if claim and ruling:
            answer.claim, answer.idempotency_key = claim.id, ruling.key
        return answer

    async def _halt(self, halt: Command, step: Step | None = None, is_new: bool = False) -> CheckResponse:
        """`step` is the call that it refuses. A new stop is put in force by the session's stage, as a Guard's is."""
        if self._context.obey:
            out, session, is_tool = Outbox(), self._call.session, step is not None and step.kind is Kind.TOOL
            if halt.action in (Action.PAUSE, Action.STOP):
                out.forwards.append((SESSIONS, session, ControlRecord(halt, step if is_new else None)))
            elif is_new and not is_tool:
                out.history.append(Issued(halt))  # no step will trigger it
            out.history.append(Ack(session, halt.id, self._now))
            out.send_steps([self._steps.refusal(halt.message)] if is_tool else [])
            await self._control.host.publish(out)
        return CheckResponse(writes=self._rules.refused_in_outage).with_command(halt)

    async def _advise(self, advice: list[Command], for_model: bool = True) -> CheckResponse:
        """A caller that obeys hears each piece of advice once, and only where it can pass it on to its model."""
        answer, session = CheckResponse(writes=self._rules.refused_in_outage), self._call.session
        if any(command.action is Action.DEGRADE for command in advice):
            answer.degrade = self._rules.workflow.degrade
        if not (advice and self._context.obey):
            return answer.with_command(advice[0]) if advice else answer
        heard = self._control.view.history.acks(session) if for_model else {}
        if for_model and (news := [command for command in advice if command.id not in heard]):
            out = Outbox()
            out.history += [Ack(session, command.id, self._now) for command in news]
            await self._control.host.publish(out)
            answer.with_command(news[0]).message = "\n".join(dict.fromkeys(command.message for command in news))
        return answer

    async def _settle(self, step: Step, report: Report) -> None:
        if claim := report.claim or (None if step.refused else self._open_claim()):
            step.claimed, declared = True, self._rules.tool(step.name).not_committed
            outcome = outcome_of(error_of(report), report.arguments, declared)
            await settle(self._control, claim, report.write_outcome or outcome)
        if report.probe:
            await settle_probe(self._control, report.probe, step)

    def _open_claim(self) -> str | None:
        """For a report that names no claim: the one that this call's check was granted."""
        wanted = self._claim(secrets.token_hex(8))
        write = self._control.view.claims.machine.write_for(wanted) if wanted else None
        if write is None or write.state != "claimed":
            return None
        own = write.claim.id.partition(".")[2].startswith((_tag(self._context.call_id), _tag(None)))
        return write.claim.id if own else None

    def _claim(self, nonce: str) -> Claim | None:
        call = structs.replace(self._call, session=self._context.session)
        claim = claim_for(call, self._context.arguments, self._rules, self._now, nonce)
        if claim:
            active = (self._summary.opened, self._summary.updated) if self._summary else (0.0, 0.0)
            place_in_session(claim, self._ledger, *active, self._rules)
            claim.service, claim.named_workflow = self._key.service, self._context.workflow or ""
            claim.sends_key = isinstance(self._context, Check) and self._context.sends_key
        return claim


def _is_for_another(command: Command, transcript: list[str] | None) -> bool:
    """A command for one agent was triggered by a call that is in that agent's transcript."""
    triggered_by_a_tool = command.agent and command.tool and command.call_id
    return bool(transcript is not None and triggered_by_a_tool and command.call_id not in transcript)


def _tag(call_id: str | None) -> str:
    return command_id(call_id or "")[:8]
