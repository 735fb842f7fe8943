"""Keeps the book of decisions, and the audit log, in SQLite."""

import sqlite3

import msgspec

from tripcoil.detectors.decisions import Decision, Override, Ruling
from tripcoil.detectors.decisions.book import Approval, Book, Row, Tally, Write

MAX_WRITES_LISTED = 200

_decode: "msgspec.msgpack.Decoder[Row]" = msgspec.msgpack.Decoder(Row)


class StoredShelf:
    """The caller commits."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self._book = Book(self)

    def decide(self, decision: Decision) -> Ruling:
        ruling = self._book.apply(decision)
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

    def writes(self, session: str) -> list[Write]:
        """The latest, and last of all those that are not settled."""
        order = "state IN ('claimed', 'unknown') DESC, rowid DESC"
        rows = self._rows(f"session = ? AND +kind = 'Write' ORDER BY {order} LIMIT {MAX_WRITES_LISTED}", session)
        return [row for row in reversed(rows) if isinstance(row, Write)]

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
