"""The reducer. The same decisions in the same order give the same rulings in a Guard, on SQLite and on Kafka."""

from typing import Literal, Protocol, TypeVar

from msgspec import Struct, structs

from tripcoil.detectors.budgets.effects import TOP_RISK
from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.decisions.claims import key_apart
from tripcoil.detectors.decisions.records import Claim, Decision, Outcome, Override, Probe, Ruling, Settle
from tripcoil.detectors.decisions.rulings import command_on, denied, refused, ruled_by
from tripcoil.detectors.issuer import command_id, release
from tripcoil.detectors.session.fences import are_strangers, name_for
from tripcoil.detectors.waits import AWAITS_APPROVAL

SETTLE_WITHIN = 300.0  # a write not settled by then is shown as unknown
KEPT_FOR = 30 * 86400.0


class Write(Struct, tag="write"):
    claim: Claim
    state: Literal["claimed"] | Outcome
    at: float
    keep_until: float

    def state_at(self, now: float) -> str:
        return "unknown" if self.state == "claimed" and now > self.at + SETTLE_WITHIN else self.state


class Approval(Struct, tag="approval"):
    id: str
    claim: Claim
    state: Literal["staged", "approved", "rejected", "used"]
    until: float
    pause: Command
    keep_until: float


class Tally(Struct, tag="tally"):
    """A session's R4 actions, or who holds something: a session id, a probe, a raised limit, a claim's write."""

    keep_until: float
    used: int = 0
    holder: str = ""
    extra: float = 0.0
    until: float = 0.0  # of the holder's lease, or of the extra


Row = Write | Approval | Tally
R = TypeVar("R", Write, Approval, Tally)


class Shelf(Protocol):
    """A dict will do. A row may be dropped after its `keep_until`."""

    def get(self, key: str, /) -> Row | None: ...

    def __setitem__(self, key: str, row: Row, /) -> None: ...


class Book:
    def __init__(self, shelf: Shelf, sees_every_claim: bool = True) -> None:
        """One process's book does not see them all, so it cannot tell who else uses a session id."""
        self._shelf, self._sees_every_claim = shelf, sees_every_claim

    def apply(self, decision: Decision) -> Ruling:
        match decision:
            case Claim():
                return self._claim(self._as_its_tenants(decision))
            case Settle():
                return self._settle(decision)
            case Probe():
                return self._probe(decision)
            case Override():
                return self._override(decision)

    def write_for(self, claim: Claim) -> Write | None:
        """The write on record that the claim would repeat."""
        write = self._get(Write, key_apart(claim.key, claim.tenant)) or self._get(Write, claim.key)
        return write if write and not are_strangers(claim.tenant, write.claim.tenant) else None

    def holder_of(self, session: str) -> str:
        """The tenant whose writes are kept under the plain id. Empty until one has made a claim."""
        first = self._get(Tally, f"id {session}")
        return first.holder if first else ""

    def is_answered(self, pause: Command) -> bool:
        """Whether the command holds back an action that a person has since approved or rejected."""
        approval = self._get(Approval, pause.evidence.get("approval", "")) if pause.rule == "risk.approval" else None
        return approval is not None and approval.pause.id == pause.id and approval.state != "staged"

    def _as_its_tenants(self, claim: Claim) -> Claim:
        """Tenants that use one session id share no writes, approvals or R4 limit."""
        if not (claim.tenant and claim.holder):
            return claim
        first = self._get(Tally, f"id {claim.session}") or Tally(0.0, holder=claim.holder)
        first.keep_until = max(first.keep_until, claim.at + max(claim.window, KEPT_FOR))
        self._put(f"id {claim.session}", first)
        session = name_for(claim.session, claim.tenant, first.holder)
        if earlier := self._get(Write, claim.key):
            keeps_key = (earlier.claim.tenant or first.holder) == claim.tenant
        else:
            keeps_key = first.holder == claim.tenant and self._sees_every_claim
        if keeps_key:
            return claim
        key = key_apart(claim.key, claim.tenant)
        self._put(f"claim {claim.id}", Tally(first.keep_until, holder=key))  # a settlement names only the claim
        return structs.replace(claim, session=session, key=key)

    def _claim(self, claim: Claim) -> Ruling:
        write = self._get(Write, claim.key)
        if write and write.claim.id == claim.id and write.state == "claimed":
            return Ruling(key=claim.key)  # the asker did not hear the first answer
        recorded = []
        for check in (self._check_repeat, self._check_r4, self._check_approval):
            if refusal := check(claim):
                if refusal.rule not in claim.shadow:
                    return refusal
                recorded += refusal.commands
        self._put(claim.key, Write(claim, "claimed", claim.at, claim.at + max(claim.window, KEPT_FOR)))
        self._count_r4(claim, 1)
        if approval := self._get(Approval, _approval_id(claim)):
            approval.state = "used"
            self._put(approval.id, approval)
        return Ruling(commands=recorded, key=claim.key)

    def _check_repeat(self, claim: Claim) -> Ruling | None:
        write = self._get(Write, claim.key)
        if write is None or not claim.window:
            return None
        state = write.state_at(claim.at)
        if state == "committed" and claim.at < write.at + claim.window:
            advice = "This action is already committed, and was not carried out again. Treat it as done."
            return refused(claim, "risk.duplicate", "is already committed", advice, state=state)
        if state == "claimed":
            advice = "This action is already under way, and was not started again."
            return refused(claim, "risk.duplicate", "is already under way", advice, state=state)
        if state == "unknown":
            advice = "An earlier attempt at this action may have taken effect. Do not retry; a person must check."
            return refused(claim, "risk.unknown_outcome", "has an attempt with an unknown outcome", advice, state=state)
        return None

    def _check_r4(self, claim: Claim) -> Ruling | None:
        tally = self._get(Tally, claim.session) or Tally(0.0)
        allowed = claim.max_r4_actions + (tally.extra if claim.at < tally.until else 0.0)
        if claim.risk < TOP_RISK or tally.used + 1 <= allowed:
            return None
        advice = "This session may take no more high-risk actions. Say what is left for a person to do."
        return refused(claim, "risk.r4_limit", f"would pass the session's limit of {allowed:g} R4 actions", advice)

    def _check_approval(self, claim: Claim) -> Ruling | None:
        if claim.approval_ttl is None:
            return None
        approval_id = _approval_id(claim)
        approval = self._get(Approval, approval_id)
        if approval and claim.at < approval.until and approval.state != "used":
            if approval.state == "approved":
                return None
            if approval.state == "staged":
                return ruled_by(approval.pause)
            return refused(claim, "risk.approval", "was rejected", "A person rejected this action. Do not retry it.")
        advice = f"{AWAITS_APPROVAL}'s approval. It has not been carried out."
        what = "waits for approval"
        pause = command_on(claim, Action.PAUSE, "risk.approval", what, advice, claim.approval_ttl, approval=approval_id)
        if not pause.shadow:
            until = claim.at + claim.approval_ttl
            self._put(approval_id, Approval(approval_id, claim, "staged", until, pause, until + KEPT_FOR))
        return ruled_by(pause)

    def _settle(self, settle: Settle) -> Ruling:
        moved = self._get(Tally, f"claim {settle.claim}")
        write = self._get(Write, moved.holder if moved else settle.claim.partition(".")[0])
        if write is None or write.claim.id != settle.claim:
            return denied("no such claim")
        settled = write.state in ("claimed", "unknown") and settle.outcome != "compensated"
        if settled or (write.state, settle.outcome) in (("committed", "compensated"), ("unknown", "compensated")):
            self._set_outcome(write, settle.outcome, settle.at)
        return Ruling() if write.state == settle.outcome else denied(f"the write is already {write.state}")

    def _probe(self, probe: Probe) -> Ruling:
        tally = self._get(Tally, f"probe {probe.command}")
        if tally and tally.holder != probe.id and probe.at < tally.until:
            return Ruling(action=Action.PAUSE, rule="service.breaker", reason="another caller is probing the service")
        until = probe.at + probe.lease
        self._put(f"probe {probe.command}", Tally(until + 86400, holder=probe.id, until=until))
        return Ruling()

    def _override(self, override: Override) -> Ruling:
        until = override.at + override.ttl_seconds
        if override.approval:
            return self._answer(override, override.approval)
        if override.write and override.outcome:
            if (write := self._get(Write, override.write)) is None:
                return denied("no such write")
            self._set_outcome(write, override.outcome, override.at)
        elif override.session and "r4_actions" in override.budgets:
            tally = self._get(Tally, override.session) or Tally(until + KEPT_FOR)
            tally.extra, tally.until = override.budgets["r4_actions"], until
            tally.holder = override.id
            self._put(override.session, tally)
            self._put(f"raise {override.id}", Tally(until, holder=override.session))
        elif override.command:
            self._lift_raise(override.command)
        return Ruling()

    def _lift_raise(self, override_id: str) -> None:
        if raised := self._get(Tally, f"raise {override_id}"):
            tally = self._get(Tally, raised.holder)
            if tally and tally.holder == override_id:
                tally.extra = 0.0
                self._put(raised.holder, tally)

    def _answer(self, override: Override, approval_id: str) -> Ruling:
        approval = self._get(Approval, approval_id)
        if approval is None:
            return denied("no such staged action")
        if approval.state != "staged":
            return denied(f"the action is already {approval.state}")
        if override.at >= approval.until:
            return denied("the staged action has expired")
        approval.state = "approved" if override.kind == "approve" else "rejected"
        approval.until = override.at + min(override.ttl_seconds, approval.claim.approval_ttl or 0.0)
        self._put(approval_id, approval)
        reason = f"{approval.state} by {override.author}: {override.reason}"
        return Ruling(commands=[release(approval.pause, override.at, reason, f"override.{override.kind}")])

    def _set_outcome(self, write: Write, outcome: Outcome, at: float) -> None:
        # Only a write that surely never happened gives its R4 action back.
        self._count_r4(write.claim, (write.state == "failed") - (outcome == "failed"))
        write.state, write.at = outcome, at
        self._put(write.claim.key, write)

    def _count_r4(self, claim: Claim, change: int) -> None:
        if claim.risk == TOP_RISK and change:
            tally = self._get(Tally, claim.session) or Tally(0.0)
            tally.used += change
            tally.keep_until = max(tally.keep_until, claim.at + KEPT_FOR)
            self._put(claim.session, tally)

    def _get(self, kind: type[R], key: str) -> R | None:
        row = self._shelf.get(f"{kind.__name__} {key}")
        return row if isinstance(row, kind) else None

    def _put(self, key: str, row: Row) -> None:
        self._shelf[f"{type(row).__name__} {key}"] = row


def _approval_id(claim: Claim) -> str:
    return command_id(claim.session, claim.call)
