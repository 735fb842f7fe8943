"""One request of an agent with no Guard: which commands concern it, and what follows when it obeys."""

import asyncio
import secrets
import time
from typing import Any

from msgspec import structs

from tripcoil.collector.errors import Malformed
from tripcoil.control.access import ApiToken
from tripcoil.control.calls.bodies import About, Answer, Check
from tripcoil.control.calls.steps import ReportStepMaker
from tripcoil.control.service import ControlService
from tripcoil.control.session_lookup import resolve_session
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.decisions import Claim
from tripcoil.detectors.decisions.claims import claim_for, session_began
from tripcoil.detectors.gate import Call, signatures
from tripcoil.detectors.issuer import command_id
from tripcoil.detectors.policy.merge import is_glob
from tripcoil.detectors.repeats import CLAIMED_RISK
from tripcoil.detectors.session import foresee
from tripcoil.detectors.session_key import SessionKey
from tripcoil.streams.history import Ack, Issued
from tripcoil.streams.stage import SESSIONS, Order, Outbox

JUDGED_WITHIN = 0.5  # seconds; a hook waits for 1


class Caller:
    def __init__(self, about: About, control: ControlService, token: ApiToken) -> None:
        self._about, self._control = about, control
        self.now = time.time()
        named = SessionKey(about.session, about.tenant or "", about.user or "", about.workflow or "")
        at = resolve_session(control.view, control.policy.book, named, token).require(token)
        control.note_check(at.name)
        summary, key = self._summary, self._key = at.summary, at.key
        self._ledger = summary.ledger if summary else Ledger()
        self._ledger.clock = 0.0  # span time is the agent's clock, not ours; the session's timer watches time limits
        self.rules = control.policy.book.rules_for(key.workflow)
        self.call = Call(at.name, key.workflow, key.tenant, key.user, about.agent or "", about.tool)
        if about.tool:
            self.call.signatures = signatures(about.tool, about.arguments)
            self.call.risk = self.rules.risk_of(about.tool, int(about.risk[1]) if about.risk else None)
        self.steps = ReportStepMaker(about, self.call, key.service, token, self.rules.policy, self.now)

    def commands(self, estimate: dict[str, Any] | None) -> list[Command]:
        """Those in force for the call, and those that it would draw by passing a limit. The highest rung first."""
        foreseen = [
            each for each in foresee(self._ledger, self.steps.expected(estimate), self.rules) if not each.shadow
        ]
        commands = self._control.view.active_commands.covering(self.call, self.now)
        commands = [each for each in commands if not each.approval] + [  # the claim says whether it still waits
            each
            for each in foreseen
            if each.action.halts or not self._about.obey  # advice is issued after the call
        ]
        return sorted(commands, key=lambda command: -command.action.rung)

    def commands_for_model(self) -> list[Command]:
        return self._control.view.active_commands.covering(structs.replace(self.call, tool=None), self.now)

    def claim(self) -> Claim | None:
        about = self._about
        if about.tool and about.arguments is None and self.rules.tool(about.tool).approval == "required":
            raise Malformed("an approval is bound to the call's `arguments`: send them, or {} for none")
        return self._claim(_tag(about.call_id) + secrets.token_hex(8))

    def open_claim(self) -> str | None:
        """For a report that names no claim: the one that this call's check was granted."""
        wanted = self._claim(secrets.token_hex(8))
        write = self._control.view.claims.machine.write_for(wanted) if wanted else None
        if write is None or write.state != "claimed":
            return None
        own = write.claim.id.partition(".")[2].startswith((_tag(self._about.call_id), _tag(None)))
        return write.claim.id if own else None

    async def until_judged(self) -> None:
        """On Kafka the view lags, and the next check would go by the last turn's stop, or by totals one call short."""
        deadline = time.monotonic() + JUDGED_WITHIN
        while time.monotonic() < deadline:
            summary = resolve_session(self._control.view, self._control.policy.book, self._key).summary
            if summary and summary.updated >= self.now:
                return
            await asyncio.sleep(0.005)

    async def answer(self, commands: list[Command], for_model: bool) -> Answer:
        """A caller that obeys hears each piece of advice once, and only where it can pass it on to its model."""
        answer = Answer(writes=self._writes())
        if any(command.action is Action.DEGRADE for command in commands):
            answer.degrade = self.rules.workflow.degrade
        if not (commands and self._about.obey):
            return answer.order(commands[0]) if commands else answer
        if commands[0].action.halts:
            await self._record(commands[:1], refusal=not for_model)
            return answer.order(commands[0])
        heard = self._control.view.history.acks(self.call.session) if for_model else {}
        if for_model and (news := [command for command in commands if command.id not in heard]):
            await self._record(news, refusal=False)
            answer.order(news[0]).message = "\n".join(dict.fromkeys(command.message for command in news))
        return answer

    def _claim(self, nonce: str) -> Claim | None:
        call = structs.replace(self.call, session=self._about.session)
        claim = claim_for(call, self._about.arguments, self.rules, self.now, nonce)
        if claim:
            opened, last_step = (self._summary.opened, self._summary.updated) if self._summary else (0.0, 0.0)
            claim.session_began = session_began(opened, last_step, self.now, self.rules)
            claim.turn, claim.prompt = self._ledger.turn, self._ledger.prompt
            claim.service, claim.named_workflow = self._key.service, self._about.workflow or ""
            claim.sends_key = isinstance(self._about, Check) and self._about.sends_key
        return claim

    async def _record(self, obeyed: list[Command], refusal: bool) -> None:
        out, session, first = Outbox(), self.call.session, obeyed[0]
        out.history += [Ack(session, command.id, self.now) for command in obeyed]
        if first.action in (Action.PAUSE, Action.STOP):
            out.forwards.append((SESSIONS, session, Order(first)))
        if refusal:
            out.send_steps([self.steps.refusal(first.message)])
        elif first.action.halts and self._control.view.active_commands.get(first.id) is None:
            out.history.insert(0, Issued(first))  # it was foreseen, and no step will draw it
        await self._control.host.publish(out)

    def _writes(self) -> dict[str, bool]:
        if self.rules.mode_of("risk.unreachable") != "enforce":
            return {}
        writes = {
            name: tool.approval == "required" or int((tool.risk or "R0")[1]) >= CLAIMED_RISK
            for name, tool in self.rules.workflow.tools.items()
            # The hook goes by the longest glob, so one that sets neither must not hide another that does.
            if tool.risk or tool.approval == "required" or not is_glob(name)
        }
        return writes if any(writes.values()) else {}


def _tag(call_id: str | None) -> str:
    return command_id(call_id or "")[:8]
