"""Keeps the claim state machine's rows, and the audit log, in SQLite."""

import sqlite3
from collections.abc import Callable, Iterator
from itertools import islice

import msgspec
from msgspec import structs

from tripcoil.detectors.decisions import Claim, Decision, Erasure, Override, Ruling
from tripcoil.detectors.decisions.erasure import pseudonym
from tripcoil.detectors.decisions.rows import Approval, Row, Tally, Write
from tripcoil.detectors.decisions.state_machine import ClaimStateMachine, claimant
from tripcoil.detectors.repeats import TOP_RISK
from tripcoil.detectors.session_key import SessionKey, clean_name, conflict
from tripcoil.streams.store.database import IS_FORMAT_1, PLAIN_ID
from tripcoil.streams.store.erasure import erase_claims

MAX_WRITES_LISTED = 200
_IN_FORMAT_1 = (
    f"SELECT rowid FROM shelf WHERE {PLAIN_ID.format('session')} = {PLAIN_ID.format('?1')} AND ({IS_FORMAT_1})"
)
_ORDER = "ORDER BY state IN ('claimed', 'unknown') DESC, rowid DESC"

_decode: "msgspec.msgpack.Decoder[Row]" = msgspec.msgpack.Decoder(Row)


class SqliteClaimStore:
    """The caller commits."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._run = database, database.execute
        self.on_erasure: Callable[[Erasure], None] = lambda erasure: None  # for what is kept outside the store
        self.machine = ClaimStateMachine(self)

    def decide(self, decision: Decision) -> Ruling:
        ruling = self.machine.apply(decision)
        if isinstance(decision, Erasure):
            erase_claims(self._database, decision)
            self.on_erasure(decision)
            decision = decision.for_audit()
        if isinstance(decision, Override | Erasure) and ruling.action is None:
            row = (decision.id, decision.at, msgspec.json.encode(decision))
            self._run("INSERT OR IGNORE INTO audit VALUES (?, ?, ?)", row)
        return ruling

    def get(self, key: str, /) -> Row | None:
        query = "SELECT row FROM shelf WHERE key = ?"
        if not (found := self._run(query, (key,)).fetchone()) and key.startswith("Tally "):  # renamed by an erasure?
            found = self._run(query, (f"Tally {pseudonym(key.removeprefix('Tally '))}",)).fetchone()
        return _decode.decode(found[0]) if found else None

    def __setitem__(self, key: str, row: Row, /) -> None:
        session, state = (None, None) if isinstance(row, Tally) else (row.claim.session, row.state)
        values = (key, type(row).__name__, session, state, row.keep_until, msgspec.msgpack.encode(row))
        self._run("REPLACE INTO shelf VALUES (?, ?, ?, ?, ?, ?)", values)

    def staged(self, now: float) -> list[Approval]:
        rows = self._rows("kind = 'Approval' AND state = 'staged' ORDER BY keep_until DESC LIMIT 1000")
        return [row for row in rows if isinstance(row, Approval) and now < row.until]

    def writes(self, key: SessionKey) -> list[Write]:
        """Of the application's session id, without those of others who use it. The latest, then the unsettled."""
        rows = self._rows(
            f"+kind = 'Write' AND rowid IN (SELECT rowid FROM shelf WHERE session = ?1 UNION {_IN_FORMAT_1}) {_ORDER}",
            key.id,
        )
        application_of = self.machine.application_of
        own = (
            row
            for row in rows
            if isinstance(row, Write)
            and _may_be_of(row.claim, key)
            and application_of(claimant(row.claim)) == application_of(key)
        )
        return list(islice(own, MAX_WRITES_LISTED))[::-1]

    def claimants(self, name: str) -> list[SessionKey]:
        """Of the writes and approvals in which this name occurs."""
        rows = self._rows("kind != 'Tally' AND instr(row, ?)", name.encode())
        return [claimant(row.claim) for row in rows if not isinstance(row, Tally)]

    def as_in_format_1(self, claim: Claim, has_target: bool) -> Claim:
        """The claim as that format spelled it, if a row from then bears on it.

        It did not strip ids and tenants. It knew an object only by its text, so any write by the tool may be this one.
        """
        found = claim
        for row in self._rows(f"rowid IN ({_IN_FORMAT_1}) {_ORDER} LIMIT 1000", pseudonym(claim.session)):
            old = row.claim if isinstance(row, Write) and _holds(row, claim) else None  # its spelling is erased
            if old and old.tool == claim.tool and (claim.identity == "objects" or has_target or old.call == claim.call):
                return structs.replace(claim, key=old.key)
        for row in self._rows(f"rowid IN ({_IN_FORMAT_1}) {_ORDER} LIMIT 1000", claim.session):
            if isinstance(row, Tally) or row.claim.identity != "text" or not _may_be_of(row.claim, claimant(claim)):
                continue
            old = row.claim
            session = old.session if clean_name(old.session) == claim.session else _without_tenant(old)
            spelled = structs.replace(claim, session=session, tenant=old.tenant or claim.tenant)
            if isinstance(row, Write) and _holds(row, claim) and old.tool == claim.tool:
                if claim.identity == "objects" or (spelled != claim and (has_target or old.call == claim.call)):
                    return structs.replace(spelled, key=old.key)
            elif isinstance(row, Approval) and old.call == claim.call:
                found = spelled
            if old.risk == claim.risk == TOP_RISK:
                found = spelled
        return found

    def audit(self, limit: int, offset: int = 0) -> list[Override | Erasure]:
        """The newest first."""
        rows = self._run("SELECT override FROM audit ORDER BY rowid DESC LIMIT ? OFFSET ?", (limit, offset))
        return [msgspec.json.decode(override, type=Override | Erasure) for (override,) in rows]

    def override(self, override_id: str) -> Override | None:
        found = self._run("SELECT override FROM audit WHERE id = ?", (override_id,)).fetchone()
        entry = msgspec.json.decode(found[0], type=Override | Erasure) if found else None
        return entry if isinstance(entry, Override) else None

    def prune(self, now: float) -> None:
        self._run("DELETE FROM shelf WHERE rowid IN (SELECT rowid FROM shelf WHERE keep_until < ? LIMIT 5000)", (now,))

    def _rows(self, where: str, *values: object) -> Iterator[Row]:
        return (_decode.decode(row) for (row,) in self._run(f"SELECT row FROM shelf WHERE {where}", values).fetchall())


def _holds(write: Write, claim: Claim) -> bool:
    return write.state in ("claimed", "unknown") or (write.state == "committed" and claim.at < write.at + claim.window)


def _without_tenant(claim: Claim) -> str:
    return claim.session.removesuffix(f"~{claim.tenant}")  # as format 1 named the session of an id's second tenant


def _may_be_of(claim: Claim, key: SessionKey) -> bool:
    owner = SessionKey(key.id, clean_name(claim.tenant), claim.user)
    return key.id in (clean_name(claim.session), clean_name(_without_tenant(claim))) and not conflict(owner, key)
