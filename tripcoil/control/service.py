"""Takes a decision through the host's log, and publishes what follows from it."""

import asyncio
import time
from collections.abc import Iterable

from msgspec import Struct, field, structs

from tripcoil.control.access import Access, ApiToken
from tripcoil.control.in_flight import SessionsInFlight
from tripcoil.control.session_lookup import claimant_of, resolve_session
from tripcoil.control.sessions.false_alarms import FalseAlarms
from tripcoil.control.sessions.timeline import Timelines
from tripcoil.control.sessions.triage import Examined
from tripcoil.control.trace_doctor import TraceDoctor
from tripcoil.detectors.active_commands import addressed_to
from tripcoil.detectors.command import OF_THE_FLEET, Action, Command, Scope
from tripcoil.detectors.command_builder import release
from tripcoil.detectors.decisions import Claim, Decision, Override, Ruling
from tripcoil.detectors.decisions.outdated import OUTDATED, is_outdated
from tripcoil.detectors.decisions.overrides import commands_for
from tripcoil.detectors.fleet.routing import fleet_key
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.session_key import SessionKey, clean_name
from tripcoil.streams.host import Host
from tripcoil.streams.policy_source import LivePolicy
from tripcoil.streams.stage import FLEET, SESSIONS, ControlRecord, Outbox
from tripcoil.streams.view import View

MAX_CHECKED = 10_000
JUDGED_WITHIN = 0.5  # seconds; a hook waits for 1


class ControlService(Struct):
    """What every route of the control role works with."""

    host: Host
    view: View
    policy: LivePolicy
    access: Access
    false_alarms: FalseAlarms
    on_kafka: bool = False
    doctor: TraceDoctor | None = None
    checked: dict[str, None] = {}  # the latest sessions to ask before a call: a check that is allowed leaves no record
    in_flight: SessionsInFlight = field(default_factory=SessionsInFlight)
    timelines: Timelines = field(default_factory=Timelines)
    examined: Examined = {}

    async def until_judged(
        self, sessions: Iterable[SessionKey], since: float, token: ApiToken | None = None, within: float = JUDGED_WITHIN
    ) -> None:
        """On Kafka the view lags, and the next check would go by the last turn's stop, or by totals one call short."""
        deadline = time.monotonic() + within
        for key in sessions:
            while time.monotonic() < deadline:
                summary = resolve_session(self.view, self.policy.compiled, key, token).summary
                if summary and summary.updated >= since:
                    break
                await asyncio.sleep(0.005)

    def note_check(self, session: str) -> None:
        self.checked[session] = None
        if len(self.checked) > MAX_CHECKED:
            del self.checked[next(iter(self.checked))]

    async def decide(self, decision: Decision) -> Ruling:
        if isinstance(decision, Claim):
            decision = self._prepare_claim(decision)
        elif isinstance(decision, Override) and decision.session:
            decision = structs.replace(decision, claimant=claimant_of(self.view, decision.session))
        ruling = await self.host.decide(decision)
        ruling.commands = [self._named(command) for command in ruling.commands]
        if isinstance(decision, Override) and ruling.action is None:
            in_force = list(self.view.active_commands.in_force(time.time()))
            ruling.commands += map(self._addressed, commands_for(decision, in_force, self.policy.compiled))
        await self._issue(ruling.commands)
        return ruling

    async def lift_outdated(self) -> None:
        """Lifts the halts that a new policy would not have issued, as after a limit is raised or set to shadow."""
        now, compiled = time.time(), self.policy.compiled
        outdated = [command for command in self.view.active_commands.in_force(now) if is_outdated(command, compiled)]
        await self._issue([release(command, now, OUTDATED, Rule.LIFT) for command in outdated])

    async def lift_answered(self) -> None:
        """An answer to a staged action can be in the log without its release, after a crash or a 503 between them."""
        now, machine = time.time(), self.view.claims.machine
        pauses = [command for command in self.view.active_commands.in_force(now) if machine.is_answered(command)]
        await self._issue([release(pause, now, "a person has answered", Rule.LIFT) for pause in pauses])

    def _prepare_claim(self, claim: Claim) -> Claim:
        claims = self.view.claims
        claim = claims.as_in_format_1(
            claim, bool(self.policy.compiled.rules_for(claim.workflow).tool(claim.tool).target)
        )
        if claim.approval_ttl is None and not claims.machine.is_over_r4_limit(claim):
            claim.details = ""  # nobody will be asked to read them
        return claim

    async def _issue(self, commands: list[Command]) -> None:
        if commands:
            out = Outbox()
            out.issue(commands)
            out.forwards += [
                record for command in commands if self._has_run(command) and (record := _control_record(command))
            ]
            await self.host.publish(out)

    def _has_run(self, command: Command) -> bool:
        """A stop that comes before a session's first step must not leave a dead letter for a run that never was."""
        is_kill = command.action is Action.STOP and command.scope is Scope.SESSION
        return not is_kill or self.view.history.summary(command.session or "") is not None

    def _named(self, command: Command) -> Command:
        """Replaces the application's id, which claims use, with the session's stored name, which commands use."""
        if not command.session:
            return command
        id, tenant = clean_name(command.session), clean_name(command.tenant)
        key = SessionKey(id, tenant, command.user or "", command.workflow or "")
        return structs.replace(command, session=resolve_session(self.view, self.policy.compiled, key).name)

    def _addressed(self, command: Command) -> Command:
        if not command.session or command.releases:  # a release must reach everyone that its command reached
            return command
        # With a tenant beside it, a plain id may mean that tenant's session of the id.
        named = resolve_session(self.view, self.policy.compiled, SessionKey(command.session, command.tenant or ""))
        if (summary := named.summary) is None:
            return command
        command = addressed_to(command, summary.key)
        if command.scope is Scope.SESSION:
            command.trace_id = summary.trace_id or None
        if command.action is Action.STOP:
            command.fallback = self.policy.compiled.rules_for(summary.workflow).fallback.action
        return command


def _control_record(command: Command) -> tuple[str, str, ControlRecord] | None:
    """The stage, key and record by which the command changes a stage's state, if it does."""
    if command.scope in OF_THE_FLEET:
        kind = command.scope.value
        resets = command.action is Action.RELEASE and command.rule in (Rule.RESET, Rule.LIFT)
        return (FLEET, fleet_key(kind, getattr(command, kind)), ControlRecord(command)) if resets else None
    if command.session and (command.action is not Action.BLOCK):
        return SESSIONS, command.session, ControlRecord(command)
    return None
