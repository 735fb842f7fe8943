"""Keeps the claim state machine's rows, and the audit log, in SQLite."""

import sqlite3
from itertools import islice

import msgspec

from tripcoil.detectors.decisions import Claim, Decision, Override, Ruling
from tripcoil.detectors.decisions.rows import Approval, Row, Tally, Write
from tripcoil.detectors.decisions.state_machine import ClaimStateMachine

MAX_WRITES_LISTED = 200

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

    def writes(self, session: str, tenant: str = "", user: str = "") -> list[Write]:
        """Of the application's session id, without other tenants' and users'. The latest, then the unsettled."""
        query = (
            "SELECT row FROM shelf WHERE session IN (?, ?) AND +kind = 'Write' "
            "ORDER BY state IN ('claimed', 'unknown') DESC, rowid DESC"
        )
        rows = (_decode.decode(row) for (row,) in self._run(query, (session, f"{session}~{tenant}")))  # as in format 1
        own = (row for row in rows if isinstance(row, Write) and row.claim.may_be_of(tenant, user))
        return list(islice(own, MAX_WRITES_LISTED))[::-1]

    def key_in_format_1(self, claim: Claim) -> str | None:
        """Those claims knew an object only by its text, so any that still holds for the same tool may be this write."""
        oldest = self._rows("session = ? AND +kind = 'Write' ORDER BY rowid LIMIT 1", claim.session)
        if not any(isinstance(row, Write) and row.claim.identity == "text" for row in oldest):
            return None
        for write in self.writes(claim.session, claim.tenant):
            holds = write.state in ("claimed", "unknown") or (
                write.state == "committed" and claim.at < write.at + claim.window
            )
            if holds and write.claim.identity == "text" and write.claim.tool == claim.tool:
                return write.claim.key
        return None

    def audit(self, limit: int, offset: int = 0) -> list[Override]:
        """The newest first."""
        rows = self._run("SELECT override FROM audit ORDER BY rowid DESC LIMIT ? OFFSET ?", (limit, offset))
        return [msgspec.json.decode(override, type=Override) for (override,) in rows]

    def override(self, override_id: str) -> Override | None:
        found = self._run("SELECT override FROM audit WHERE id = ?", (override_id,)).fetchone()
        return msgspec.json.decode(found[0], type=Override) if found else None

    def prune(self, now: float) -> None:
        self._run("DELETE FROM shelf WHERE rowid IN (SELECT rowid FROM shelf WHERE keep_until < ? LIMIT 5000)", (now,))

    def _rows(self, where: str, *values: object) -> list[Row]:
        return [_decode.decode(row) for (row,) in self._run(f"SELECT row FROM shelf WHERE {where}", values)]
