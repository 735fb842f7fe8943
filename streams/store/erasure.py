"""Erases a user, a session or a tenant from the tables. The caller commits, and `View.compact` clears the file."""

import sqlite3

import msgspec
from msgspec import structs
from xxhash import xxh3_64_intdigest

from tripcoil.detectors.decisions.erasure import EVERY_KEY, Erasure, pseudonym
from tripcoil.detectors.decisions.overrides import Override
from tripcoil.detectors.decisions.rows import Row, Tally, Write
from tripcoil.detectors.decisions.state_machine import claimant
from tripcoil.detectors.session_key import clean_name
from tripcoil.streams.history import DeadLetter
from tripcoil.streams.store.database import AUDIT_KEEPS_TEXT, NEEDS_VACUUM, set_mark
from tripcoil.streams.store.history_reader import ADD_TO_SPEND, SESSION_SPEND, SPEND_COLUMNS, decode_command

_OF_SESSIONS = ("steps", "acks", "dead_letters", "labels", "spend")
_NAMES_A_CALLER = ("Tally id ", "Tally user ", "Tally raise ")  # as its holder
_PLACES = ", ".join("?" * (5 + len(SPEND_COLUMNS)))
# The verdict of a false alarm goes with the session, so a late update must not bring its savings back.
_LATER_TOTALS = ", ".join(f"{name} = excluded.{name}" for name in ("tenant", "user", *SPEND_COLUMNS)).replace(
    "excluded.saved_usd", "min(saved_usd, excluded.saved_usd)"
)
_encode = msgspec.msgpack.Encoder().encode
_decode_row: "msgspec.msgpack.Decoder[Row]" = msgspec.msgpack.Decoder(Row)


def erase_history(database: sqlite3.Connection, erasure: Erasure) -> None:
    run = database.execute
    set_mark(database, NEEDS_VACUUM, 1)
    for session in erasure.sessions:
        began_since = run("SELECT 1 FROM sessions WHERE id = ? AND opened > ?", (session, erasure.at)).fetchone()
        if erasure.key == session or not began_since:  # a view that is being rebuilt may be ahead on one partition
            _erase_session(database, erasure, session)
    if erasure.key != EVERY_KEY:
        return
    _rename_spend(database, erasure)
    _redact_commands(database, erasure, "at <= ?", erasure.at)
    changed = []
    for row, packed in run("SELECT rowid, letter FROM dead_letters"):  # of others, by a stop that they triggered
        letter = msgspec.msgpack.decode(packed, type=DeadLetter)
        if erasure.owns(None, letter.command.tenant, letter.command.user):
            changed.append((row, letter, erasure.redact_command(letter.command)))
    for row, letter, left in changed:
        if left:
            letter.command = structs.replace(left, session=letter.key)
            run("UPDATE dead_letters SET letter = ? WHERE rowid = ?", (_encode(letter), row))
        else:
            run("DELETE FROM dead_letters WHERE rowid = ?", (row,))


def _erase_session(database: sqlite3.Connection, erasure: Erasure, session: str) -> None:
    run = database.execute
    query = f"SELECT opened, day, model, tenant, user, workflow, {SESSION_SPEND} FROM spend WHERE session = ?"
    for opened, day, model, tenant, user, *rest in run(query, (session,)).fetchall():
        # Replaced and not added, since a late update may bring the same running totals again.
        key = xxh3_64_intdigest(f"{session} {opened}".encode()) >> 12, day, model
        values = (*key, *erasure.payers(tenant, user), *rest)
        run(f"INSERT INTO spend VALUES ('', ?, {_PLACES}) ON CONFLICT DO UPDATE SET {_LATER_TOTALS}", values)
    run("DELETE FROM sessions WHERE id = ?", (session,))
    for table in _OF_SESSIONS:
        run(f"DELETE FROM {table} WHERE session = ?", (session,))
    _redact_commands(database, erasure, "session = ?", session)


def _rename_spend(database: sqlite3.Connection, erasure: Erasure) -> None:
    run, theirs = database.execute, "tenant = ?3 AND user = ?4"
    query = "SELECT tenant, user FROM spend WHERE session = '' UNION SELECT tenant, user FROM past_spend"
    for names in run(query).fetchall():
        if (left := erasure.payers(*names)) != names:
            run(f"UPDATE spend SET tenant = ?1, user = ?2 WHERE session = '' AND {theirs}", left + names)
            rows = f"SELECT day, ?1, ?2, workflow, model, {', '.join(SPEND_COLUMNS)} FROM past_spend WHERE {theirs}"
            run(f"INSERT INTO past_spend {rows} {ADD_TO_SPEND}", left + names)
            run(f"DELETE FROM past_spend WHERE {theirs}", left + names)


def _redact_commands(database: sqlite3.Connection, erasure: Erasure, where: str, value: object) -> None:
    run = database.execute
    found = (decode_command(each) for (each,) in run(f"SELECT command FROM commands WHERE {where}", (value,)))
    for command, left in [(each, left) for each in found if (left := erasure.redact_command(each)) is not each]:
        if left:
            run("UPDATE commands SET session = NULL, command = ? WHERE id = ?", (msgspec.json.encode(left), left.id))
        else:
            run("DELETE FROM commands WHERE id = ?", (command.id,))


def erase_command_log(database: sqlite3.Connection, erasure: Erasure) -> None:
    """The embedded host's. The newest row may go: the table remembers its number."""
    for sequence, stored in database.execute("SELECT sequence, command FROM feed").fetchall():
        if (left := erasure.redact_command(command := decode_command(stored))) is None:
            database.execute("DELETE FROM feed WHERE sequence = ?", (sequence,))
        elif left is not command:
            database.execute("UPDATE feed SET command = ? WHERE sequence = ?", (msgspec.json.encode(left), sequence))


def erase_claims(database: sqlite3.Connection, erasure: Erasure) -> None:
    """Approvals go. Writes, and the rows that lead a retry to them, stay until they expire, under pseudonyms."""
    run, ids = database.execute, {owner.id for owner in erasure.sessions.values()}
    set_mark(database, NEEDS_VACUUM, 1)
    rows = ((key, _decode_row.decode(row)) for key, row in run("SELECT key, row FROM shelf WHERE kind != 'Tally'"))
    for key, row in [(key, row) for key, row in rows if _is_theirs(row, erasure)]:
        assert not isinstance(row, Tally)
        claim = row.claim
        if not isinstance(row, Write):
            run("DELETE FROM shelf WHERE key = ?", (key,))
        else:
            if erasure.owns_caller(claimant(claim)):
                plain_id = clean_name(claim.session.removesuffix(f"~{claim.tenant}"))
                row.erased, names = True, {"session": pseudonym(plain_id), "tenant": pseudonym(claim.tenant)}
                row.claim = structs.replace(claim, user="", arguments="", details="", prompt=0, **names)
            row.claim.holder = ""
            run("UPDATE shelf SET session = ?, row = ? WHERE key = ?", (row.claim.session, _encode(row), key))
        ids.add(claim.session)
    _rename_tallies(database, erasure, ids)
    _redact_audit(database, erasure)


def _is_theirs(row: Row, erasure: Erasure) -> bool:
    if isinstance(row, Tally):
        return False
    claim = row.claim
    return erasure.owns_caller(claimant(claim)) or erasure.owns(None, clean_name(claim.holder))


def _rename_tallies(database: sqlite3.Connection, erasure: Erasure, ids: set[str]) -> None:
    """A row is found under its pseudonym too, so renaming one too many does no harm."""
    lengths, renamed = {len(each) for each in ids}, []
    for key, packed in database.execute("SELECT key, row FROM shelf WHERE kind = 'Tally'"):
        name, tally = key.removeprefix("Tally "), msgspec.msgpack.decode(packed, type=Tally)
        holder = tally.holder if key.startswith(_NAMES_A_CALLER) else ""
        parts = (name, name.partition(" ")[2], holder)
        if erasure.owns(None, holder, holder) or any(part[:length] in ids for part in parts for length in lengths):
            tally.holder = pseudonym(holder) or tally.holder
            renamed.append((f"Tally {pseudonym(name)}", _encode(tally), key))
    database.executemany("UPDATE OR REPLACE shelf SET key = ?, row = ? WHERE key = ?", renamed)


def _redact_audit(database: sqlite3.Connection, erasure: Erasure) -> None:
    database.execute("DROP TRIGGER audit_keeps_text")
    for id, stored in database.execute("SELECT id, override FROM audit").fetchall():
        entry = msgspec.json.decode(stored, type=Override | Erasure)
        if isinstance(entry, Override):
            left: Override | Erasure = erasure.redact_override(entry)
        else:
            left = structs.replace(entry, reason=erasure.redact_text(entry.reason))
        if left != entry:
            database.execute("UPDATE audit SET override = ? WHERE id = ?", (msgspec.json.encode(left), id))
    database.execute(AUDIT_KEEPS_TEXT)
