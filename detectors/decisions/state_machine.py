"""Grants each write, approval and probe once. The same decisions in the same order give the same rulings anywhere.

A write:      claimed --> committed --> compensated        An approval:  staged --> approved --> used
                      \\-> failed                                                \\-> rejected
                      \\-> unknown --> committed, failed or compensated
"""

from typing import TypeVar

from msgspec import structs

from tripcoil.detectors.command import Action, Command
from tripcoil.detectors.command_builder import command_id, release
from tripcoil.detectors.decisions import rulings
from tripcoil.detectors.decisions.claims import key_apart, key_of_owner
from tripcoil.detectors.decisions.erasure import Erasure, pseudonym
from tripcoil.detectors.decisions.overrides import Override
from tripcoil.detectors.decisions.records import Claim, Decision, Outcome, Probe, Ruling, Settle
from tripcoil.detectors.decisions.rows import Approval, ClaimStore, Row, Tally, Write
from tripcoil.detectors.repeats import TOP_RISK, RepeatKind, repeat_of
from tripcoil.detectors.rule_names import Rule, RuleKind
from tripcoil.detectors.session_key import SessionKey, conflict, suffix

R = TypeVar("R", Write, Approval, Tally)

KEPT_FOR = 30 * 86400.0
KEY_HOLDS_FOR = 86400.0  # how long a provider can be trusted to remember an idempotency key
_NEXT_STATES = {
    "claimed": ("committed", "failed", "unknown"),
    "unknown": ("committed", "failed", "compensated"),
    "committed": ("compensated",),
}


class ClaimStateMachine:
    def __init__(self, store: ClaimStore, sees_every_claim: bool = True) -> None:
        """A Guard with no server does not see them all, so it cannot tell who else uses a session id."""
        self._store, self._sees_every_claim = store, sees_every_claim

    def apply(self, decision: Decision) -> Ruling:
        match decision:
            case Claim():
                return self._claim(decision)
            case Settle():
                moved = self._holder(f"claim {decision.claim}")
                write = self._get(Write, moved or decision.claim.partition(".")[0])
                if write is None or write.claim.id != decision.claim:
                    return rulings.denied("no such claim")
                return self._settle(write, decision.outcome, decision.at)
            case Probe():
                return self._probe(decision)
            case Override():
                return self._override(decision)
            case Erasure():  # the store has rewritten the rows
                return Ruling()

    def write_for(self, claim: Claim) -> Write | None:
        """The write on record that the claim would repeat."""
        return self._latest_write(self._first_key(claim))

    def _latest_write(self, first_key: str) -> Write | None:
        return self._get(Write, self._holder(f"again {first_key}") or first_key)

    def approval(self, approval_id: str) -> Approval | None:
        return self._get(Approval, approval_id)

    def defaults_for(self, override: dict[str, object]) -> dict[str, object]:
        """Unless its author says how long, the answer to a staged action lasts for the tool's `approval_ttl`."""
        approval = self.approval(str(override.get("approval")))
        return {"ttl_seconds": approval.claim.approval_ttl or rulings.STAGED_FOR} if approval else {}

    def is_answered(self, pause: Command) -> bool:
        """Whether the command holds back an action that no longer waits for a person."""
        approval = self.approval(pause.approval) if pause.approval else None
        return approval is not None and approval.pause.id == pause.id and approval.state != "staged"

    def is_over_r4_limit(self, claim: Claim) -> bool:
        if claim.risk < TOP_RISK:
            return False
        count = self._r4_count(claim)
        raised = sum(amount for amount, until in count.raises.values() if claim.at < until)
        return count.used + 1 > claim.max_r4_actions + raised

    def _claim(self, claim: Claim) -> Ruling:
        self._note_first_claimant(claim)
        earlier = self._latest_write(first_key := self._first_key(claim))
        claim = structs.replace(claim, key=earlier.claim.key if earlier else first_key)
        if earlier and earlier.claim.id == claim.id and earlier.state == "claimed":
            return Ruling(key=claim.key)  # a resent claim, whose first answer was lost
        if earlier and (since := _may_retry_with_key(earlier, claim)):  # it is approved and counted already
            self._grant(claim, earlier.previous, since)
            return Ruling(key=claim.key)

        account, recorded = self._account(claim), []
        previous = self._holder(latest := f"latest {account} {claim.tool}")
        repeat = self._repeat(earlier, previous, claim) if earlier and earlier.state == "committed" else None
        approval = self.approval(approval_id := command_id(account, claim.call))
        for refusal in (_check_repeat(earlier, repeat, claim), *self._check_approval(claim, approval_id, approval)):
            if refusal and not refusal.shadow:
                return self._refuse(claim, refusal)
            recorded += [refusal] if refusal else []

        if earlier and (repeat is RepeatKind.ASKED_AGAIN or earlier.state == "compensated"):
            claim.key = key_apart(claim.key, "again")  # or the provider would skip it
            self._point(f"again {first_key}", claim.key, claim)
        self._grant(claim, previous)
        self._point(latest, claim.key, claim)
        self._count_r4(claim, 1)
        if approval and approval.state != "used":
            if approval.state == "staged":  # a raised limit has let it through
                recorded.append(release(approval.pause, claim.at, "it no longer needs approval"))
            self._put(approval.id, structs.replace(approval, state="used"))
        return Ruling(commands=recorded, key=claim.key)

    def _repeat(self, earlier: Write, previous: str, claim: Claim) -> RepeatKind:
        """`previous` is the key of the tool's latest write."""
        between = self._get(Write, previous) if previous != earlier.claim.key else None
        turn = earlier.refused_in if between and between.claim.turn == earlier.refused_in else earlier.claim.turn
        first = structs.replace(earlier.claim, at=earlier.at, turn=turn)
        repeat = repeat_of(first, between.claim if between else None, claim, claim.window)
        if repeat is RepeatKind.ASKED_AGAIN and earlier.erased:  # with its turns forgotten, a retry could pass for that
            repeat = RepeatKind.DUPLICATE
        if repeat is RepeatKind.DUPLICATE:  # so that a restarted job is still recognised as a duplicate
            self._put(first.key, structs.replace(earlier, refused_in=claim.turn))
        return repeat

    def _check_approval(self, claim: Claim, approval_id: str, approval: Approval | None) -> list[Command]:
        """A person decides on an action whose tool needs approval, and on one past the session's R4 limit."""
        rules = [Rule.APPROVAL] * (claim.approval_ttl is not None) + [Rule.R4_LIMIT] * self.is_over_r4_limit(claim)
        state = approval.state if approval and claim.at < approval.until else None
        if approval and state == "rejected":
            return [rulings.rejected(claim, approval)]
        if approval and state == "staged" and approval.pause.rule in set(rules) - set(claim.shadow):
            return [approval.pause]
        return [] if state == "approved" else [rulings.staged(claim, rule, approval_id) for rule in rules]

    def _refuse(self, claim: Claim, refusal: Command) -> Ruling:
        known = self.approval(refusal.approval) if refusal.approval else None
        if refusal.approval and not (known and known.pause.id == refusal.id):
            until = refusal.expires_at.timestamp()
            shown = structs.replace(claim, arguments=claim.details or claim.arguments, details="")
            self._put(refusal.approval, Approval(refusal.approval, shown, "staged", until, refusal, until + KEPT_FOR))
        return rulings.ruled_by(refusal)

    def _grant(self, claim: Claim, previous: str, unknown_since: float = 0.0) -> None:
        kept = structs.replace(claim, details="")
        self._put(claim.key, Write(kept, "claimed", claim.at, _keep_until(claim), previous, 0.0, unknown_since))
        if not claim.id.startswith(claim.key):  # a settlement names only the claim
            self._point(f"claim {claim.id}", claim.key, claim)

    def _settle(self, write: Write, outcome: Outcome, at: float) -> Ruling:
        if write.unknown_since and outcome == "failed":  # which says nothing of the attempt before it
            outcome = "unknown"
        if outcome in _NEXT_STATES.get(write.state, ()):
            self._set_outcome(write, outcome, at)
        return Ruling() if write.state == outcome else rulings.denied(f"the write is already {write.state}")

    def _set_outcome(self, write: Write, outcome: Outcome, at: float) -> None:
        claim = write.claim
        self._count_r4(claim, (write.state == "failed") - (outcome == "failed"))
        latest = f"latest {self._account(claim)} {claim.tool}"
        if outcome == "failed" and self._holder(latest) == claim.key:
            self._point(latest, write.previous, claim)
        write.state, write.at = outcome, at
        self._put(claim.key, write)

    def _probe(self, probe: Probe) -> Ruling:
        lease = self._get(Tally, f"probe {probe.command}")
        if lease and lease.holder != probe.id and probe.at < lease.until:
            return Ruling(action=Action.PAUSE, rule=Rule.BREAKER, reason="another caller is probing the service")
        until = probe.at + probe.lease
        self._put(f"probe {probe.command}", Tally(until + 86400, holder=probe.id, until=until))
        return Ruling()

    def _override(self, override: Override) -> Ruling:
        if override.approval:
            return self._answer(override, override.approval)
        if override.write and override.outcome:
            return self._resolve(override.write, override.outcome, override.at)
        if override.session and (override.kind == "reset" or "r4_actions" in override.budgets):
            self._change_r4_limit(override, self._account_of(override.claimant or SessionKey(override.session)))
        elif override.command:
            account = self._holder(f"raise {override.command}")
            if (count := self._get(Tally, account)) and count.raises.pop(override.command, None):
                self._put(account, count)
        return Ruling()

    def _resolve(self, key: str, outcome: Outcome, at: float) -> Ruling:
        if (write := self._get(Write, key)) is None:
            return rulings.denied("no such write")
        was_guessed = write.state == "failed" and write.claim.identity == "text"  # from the wording of its error
        if outcome == write.state or not (was_guessed or outcome in _NEXT_STATES.get(write.state_at(at), ())):
            return rulings.denied(f"the write is already {write.state}")
        self._set_outcome(write, outcome, at)
        return Ruling()

    def _answer(self, override: Override, approval_id: str) -> Ruling:
        approval = self.approval(approval_id)
        if approval is None:
            return rulings.denied("no such staged action")
        if approval.state != "staged":
            return rulings.denied(f"the action is already {approval.state}")
        if override.at >= approval.until:
            return rulings.denied("the staged action has expired")
        approval.state = "approved" if override.kind == "approve" else "rejected"
        approval.until, approval.reason = override.at + override.ttl_seconds, override.reason
        approval.keep_until = approval.until + KEPT_FOR
        self._put(approval_id, approval)
        reason = f"{approval.state} by {override.author}: {override.reason}"
        return Ruling(commands=[release(approval.pause, override.at, reason, RuleKind.OVERRIDE.rule(override.kind))])

    def _r4_count(self, claim: Claim) -> Tally:
        count = self._get(Tally, self._account(claim)) or Tally(0.0)
        last_action = count.keep_until - KEPT_FOR
        return structs.replace(count, used=0) if last_action < claim.session_began else count

    def _count_r4(self, claim: Claim, change: int) -> None:
        """Only a write that certainly failed is taken off the R4 count, and only the count that includes it."""
        if claim.risk == TOP_RISK and change and claim.at >= (count := self._r4_count(claim)).counts_from:
            count.counts_from = count.counts_from if count.used else claim.at
            count.used = max(count.used + change, 0)
            count.keep_until = max(count.keep_until, claim.at + KEPT_FOR)
            self._put(self._account(claim), count)

    def _change_r4_limit(self, override: Override, account: str) -> None:
        count, until = self._get(Tally, account) or Tally(override.at + KEPT_FOR), override.at + override.ttl_seconds
        if override.kind == "reset":
            count.used = 0
        else:
            count.raises = {name: raised for name, raised in count.raises.items() if raised[1] > override.at}
            count.raises[override.id] = override.budgets["r4_actions"], until
            self._put(f"raise {override.id}", Tally(until, holder=account))
        self._put(account, count)

    def application_of(self, key: SessionKey) -> str:
        """Empty for the first application to make a claim under the id, and the workflow of any other."""
        return self._holder(f"apart {self._account_of(SessionKey(key.id, key.tenant))} {key.workflow}")

    def _account(self, claim: Claim) -> str:
        return self._account_of(claimant(claim))

    def _account_of(self, key: SessionKey) -> str:
        """Callers that use the same session id share no rows. The first to claim has those of the plain id."""
        account = key.id
        if key.tenant and _is_another(self._holder(f"id {account}"), key.tenant):
            account += f"~{key.tenant}"
        if key.workflow and (application := self.application_of(key)):
            account += suffix("workflow", application)
        if key.user and _is_another(self._holder(f"user {account}"), key.user):
            account += f"~~{key.user}"
        return account

    def _note_first_claimant(self, claim: Claim) -> None:
        def first(kind: str, account: str, name: str) -> str:
            self._point(f"{kind} {account}", holder := self._holder(f"{kind} {account}") or name, claim)
            return holder

        if claim.tenant:
            first("id", claim.session, claim.holder or claim.tenant)
        if claim.workflow:
            account = self._account_of(SessionKey(claim.session, claim.tenant))
            service, _, workflow = first("workflow", account, f"{claim.service}\n{claim.workflow}").partition("\n")
            # Once apart, always apart: a retry must find its write even if the two sessions have become one since.
            if conflict(SessionKey(claim.session, workflow=workflow, service=service), claim):
                first("apart", f"{account} {claimant(claim).workflow}", claim.workflow)
        if claim.user:
            first("user", self._account_of(structs.replace(claimant(claim), user="")), claim.user)

    def _first_key(self, claim: Claim) -> str:
        """A provider must not take the writes of two tenants, applications or users for one."""
        key, owner = claim.key, structs.replace(claimant(claim), user="")
        earlier, is_first = self._get(Write, key), self._account_of(SessionKey(owner.id, owner.tenant)) == owner.id
        if earlier and earlier.claim.tenant:
            is_first = not _is_another(earlier.claim.tenant, claim.tenant)
        if claim.tenant and not (is_first and (earlier or self._sees_every_claim)):
            earlier = self._get(Write, key := key_of_owner(key, claim.tenant, ""))
        if earlier and earlier.claim.identity == "text":  # format 1 told no users or applications apart
            return key
        if application := self.application_of(owner):
            earlier = self._get(Write, key := key_apart(key, f"workflow {application}"))
        is_first = self._account(claim) == self._account_of(owner)
        return key if is_first and (earlier or self._sees_every_claim) else key_of_owner(key, "", claim.user)

    def _holder(self, name: str) -> str:
        row = self._get(Tally, name)
        return row.holder if row else ""

    def _point(self, name: str, holder: str, claim: Claim) -> None:
        self._put(name, Tally(_keep_until(claim), holder=holder))

    def _get(self, kind: type[R], name: str) -> R | None:
        row = self._store.get(f"{kind.__name__} {name}")
        return row if isinstance(row, kind) else None

    def _put(self, name: str, row: Row) -> None:
        self._store[f"{type(row).__name__} {name}"] = row


def claimant(claim: Claim) -> SessionKey:
    return SessionKey(claim.session, claim.tenant, claim.user, claim.named_workflow or claim.workflow)


def _is_another(holder: str, name: str) -> bool:
    return holder not in ("", name) and holder != pseudonym(name)


def _check_repeat(earlier: Write | None, repeat: RepeatKind | None, claim: Claim) -> Command | None:
    if earlier is None or not claim.window or (repeat and repeat.may_run):
        return None
    state = earlier.state_at(claim.at)
    return None if state in ("failed", "compensated") else rulings.repeated(claim, state, earlier.at, repeat)


def _may_retry_with_key(earlier: Write, claim: Claim) -> float | None:
    """When the first attempt was made, if the provider will take this one for the same by its idempotency key."""
    since = earlier.unknown_since or earlier.claim.at
    is_same = claim.sends_key and earlier.claim.sends_key and claim.call == earlier.claim.call
    is_unknown = claim.window and earlier.state_at(claim.at) == "unknown"
    return since if is_same and is_unknown and claim.at < since + KEY_HOLDS_FOR else None


def _keep_until(claim: Claim) -> float:
    return claim.at + max(claim.window, KEPT_FOR)
