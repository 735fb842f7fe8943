"""What spans sessions, decided within one process: claims, probes, service breakers, daily caps and overrides."""

import os
from collections import OrderedDict
from typing import Any, Literal

from tripcoil.detectors.active_commands import addressed_to
from tripcoil.detectors.command import LOCAL, Command
from tripcoil.detectors.command_builder import release
from tripcoil.detectors.decisions import Claim, Decision, Probe, Ruling, Settle
from tripcoil.detectors.decisions.overrides import commands_for, parse_override
from tripcoil.detectors.decisions.records import Outcome
from tripcoil.detectors.decisions.state_machine import ClaimStateMachine
from tripcoil.detectors.fleet import routing
from tripcoil.detectors.fleet.daily import DailySpend
from tripcoil.detectors.fleet.services import ServiceCall
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.session_key import SessionKey, clean_name
from tripcoil.detectors.step import Step
from tripcoil.guard.claim_store import SpillingClaimStore
from tripcoil.guard.engine import Engine
from tripcoil.guard.local_session import LocalSession
from tripcoil.guard.sansio import DONE, SansIO

MAX_PAYERS = 100_000

State = Literal["alone", "connecting", "connected", "unreachable", "closed"]


class LocalBackend:
    starting = False  # whether a check should wait for the server's first answer

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._claims = ClaimStateMachine(SpillingClaimStore(), sees_every_claim=False)
        self._fleet: OrderedDict[str, routing.FleetState] = OrderedDict()

    @property
    def state(self) -> State:
        return "alone"

    def wait_for_start(self) -> SansIO[None]:
        return DONE

    def claim(self, claim: Claim) -> SansIO[Ruling | str]:
        """The ruling, or why there is none."""
        yield from ()
        return self._decide(claim)

    def settle(self, claim: Claim, outcome: Outcome) -> SansIO[None]:
        self._decide(Settle(id="", at=self._engine.now(), claim=claim.id, outcome=outcome))
        return DONE

    def abandon(self, claim: Claim) -> None:
        """The write will not run, whether or not its claim was granted."""
        self._decide(Settle(id="", at=self._engine.now(), claim=claim.id, outcome="failed"))

    def probe(self, pause: Command, lease: float) -> SansIO[bool]:
        yield from ()
        probe = Probe(id=os.urandom(8).hex(), at=self._engine.now(), command=pause.id, lease=lease)
        return self._decide(probe).action is None

    def probed(self, pause: Command, step: Step) -> None:
        service = pause.service or ""
        self._apply(routing.fleet_key("service", service), ServiceCall(service, step, pause.id))

    def judged(self, local: LocalSession, judgement: Judgement) -> None:
        """Needs the engine's lock."""
        policy = self._engine.compiled.policy
        if policy.services or policy.tenants or policy.users:
            for key, record in routing.records_for(local.core, judgement, self._engine.compiled):
                self._apply(key, record)

    def override(self, kind: str, reason: str, fields: dict[str, Any]) -> None:
        engine = self._engine
        known = {"id": os.urandom(12).hex(), "at": engine.now(), "author": "guard", "kind": kind, "reason": reason}
        with engine.lock:
            owner = self._owner_named(fields["session"], fields.get("tenant")) if "session" in fields else None
            if fields.get("session") is not None:
                fields = fields | {"session": owner.id if owner else clean_name(fields["session"])}
            override = parse_override(self._claims.defaults_for(fields) | known | fields)
            if owner:
                override.claimant = SessionKey.of(engine.sessions.keys_named(owner.id)[0][0], owner)
            if (ruling := self._decide(override)).action:
                raise ValueError(ruling.reason)
            commands = commands_for(override, list(engine.active_commands.in_force(override.at)), engine.compiled)
            self._publish(
                [addressed_to(each, owner) if owner and not each.releases else each for each in commands], None
            )

    def reset(self, override: Command) -> None:
        """Resets a service, a tenant or a user. An override that `releases` one command ends only that."""
        kind, active = override.scope.value, self._engine.active_commands
        name = getattr(override, kind)
        key = routing.fleet_key(kind, name)
        if kind != "service" and not override.releases:  # a waiver also holds for what this process has yet to spend
            self._fleet.setdefault(key, DailySpend())
        if state := self._fleet.get(key):
            routing.apply_override(state, override)
        triggered = [each for each in active.in_force(0.0) if each.scope is override.scope and each.is_local]
        ended = [each for each in triggered if getattr(each, kind) == name and override.releases in (None, each.id)]
        self._publish([release(each, self._engine.now(), override.reason) for each in ended], None)

    def close(self) -> None:
        pass

    def _owner_named(self, name: object, tenant: str | None) -> SessionKey | None:
        """The owner of the named session. With a tenant, a plain id may mean that tenant's session."""
        sessions = self._engine.sessions
        for spelling in (str(name), clean_name(name)):
            for key in sessions.keys_named(spelling):
                if (owner := sessions.owner_of(key)) and tenant in (None, owner.tenant):
                    return SessionKey.of(spelling, owner)
        return None

    def _decide(self, decision: Decision) -> Ruling:
        with self._engine.lock:
            ruling = self._claims.apply(decision)
            self._publish(ruling.commands, None)
        return ruling

    def _apply(self, key: str, record: routing.FleetRecord) -> None:
        self._fleet[key], commands = routing.apply(self._fleet.pop(key, None), record, self._engine.compiled)
        if len(self._fleet) > MAX_PAYERS:
            self._fleet.popitem(last=False)
        for command in commands:
            command.evidence[LOCAL] = True
        self._publish(commands, record.step)

    def _publish(self, commands: list[Command], step: Step | None) -> None:
        for command in commands:
            if self._engine.active_commands.get(command.id) is None:
                self._engine.announce(command, step)
        if commands:
            self._engine.receive(commands)
