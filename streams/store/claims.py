"""Keeps the claim state machine's rows, and the audit log, in SQLite."""

import sqlite3
from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec import structs

from tripcoil.detectors.decisions import Claim, Decision, Override, Ruling
from tripcoil.detectors.decisions.rows import Approval, Row, Tally, Write
from tripcoil.detectors.decisions.state_machine import ClaimStateMachine, claimant
from tripcoil.detectors.repeats import TOP_RISK
from tripcoil.detectors.session_key import SessionKey, clean_name, conflict
from tripcoil.streams.store.database import IS_FORMAT_1, PLAIN_ID

MAX_WRITES_LISTED = 200
_IN_FORMAT_1 = (
    f"SELECT rowid FROM shelf WHERE {PLAIN_ID.format('session')} = {PLAIN_ID.format('?1')} AND ({IS_FORMAT_1})"
)
_ORDER = "ORDER BY state IN ('claimed', 'unknown') DESC, rowid DESC"

_decode: "msgspec.msgpack.Decoder[Row]" = msgspec.msgpack.Decoder(Row)


class SqliteClaimStore:
    """The caller commits."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self.machine = ClaimStateMachine(self)

    def decide(self, decision: Decision) -> Ruling:
        ruling = self.machine.apply(decision)
        if isinstance(decision, Override) and ruling.action is None:
            row = (decision.id, decision.at, msgspec.json.encode(decision))
            self._run("INSERT OR IGNORE INTO audit VALUES (?, ?, ?)", row)
        return ruling

    def get(self, key: str, /) -> Row | None:
        found = self._run("SELECT row FROM shelf WHERE key = ?", (key,)).fetchone()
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

    def as_in_format_1(self, claim: Claim, has_target: bool) -> Claim:
        """The claim as that format spelled it, if a row from then bears on it.

        It did not strip ids and tenants. It knew an object only by its text, so any write by the tool may be this one.
        """
        found = claim
        for row in self._rows(f"rowid IN ({_IN_FORMAT_1}) {_ORDER} LIMIT 1000", claim.session):
            if isinstance(row, Tally) or row.claim.identity != "text" or not _may_be_of(row.claim, claimant(claim)):
                continue
            old = row.claim
            session = old.session if clean_name(old.session) == claim.session else _without_tenant(old)
            spelled = structs.replace(claim, session=session, tenant=old.tenant or claim.tenant)
            holds = row.state in ("claimed", "unknown") or (
                row.state == "committed" and claim.at < row.at + claim.window
            )
            if holds and old.tool == claim.tool:
                if claim.identity == "objects" or (spelled != claim and (has_target or old.call == claim.call)):
                    return structs.replace(spelled, key=old.key)
            elif isinstance(row, Approval) and old.call == claim.call:
                found = spelled
            if old.risk == claim.risk == TOP_RISK:
                found = spelled
        return found

    def audit(self, limit: int, offset: int = 0) -> list[Override]:
        """The newest first."""
        rows = self._run("SELECT override FROM audit ORDER BY rowid DESC LIMIT ? OFFSET ?", (limit, offset))
        return [msgspec.json.decode(override, type=Override) for (override,) in rows]

    def override(self, override_id: str) -> Override | None:
        found = self._run("SELECT override FROM audit WHERE id = ?", (override_id,)).fetchone()
        return msgspec.json.decode(found[0], type=Override) if found else None

    def prune(self, now: float) -> None:
        self._run("DELETE FROM shelf WHERE rowid IN (SELECT rowid FROM shelf WHERE keep_until < ? LIMIT 5000)", (now,))

    def _rows(self, where: str, *values: object) -> Iterator[Row]:
        return (_decode.decode(row) for (row,) in self._run(f"SELECT row FROM shelf WHERE {where}", values).fetchall())


def _without_tenant(claim: Claim) -> str:
    return claim.session.removesuffix(f"~{claim.tenant}")  # as format 1 named the session of an id's second tenant


def _may_be_of(claim: Claim, key: SessionKey) -> bool:
    owner = SessionKey(key.id, clean_name(claim.tenant), claim.user)
    return key.id in (clean_name(claim.session), clean_name(_without_tenant(claim))) and not conflict(owner, key)
