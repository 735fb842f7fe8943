"""Opens the database, and holds its schema."""

import sqlite3
from contextlib import closing
from pathlib import Path

FORMAT = 2
NEEDS_VACUUM, NEEDS_CHECKPOINT = "vacuum", "checkpoint"  # marks: erased text may be left in the file, or its log
FILE_NAME = "tripcoil.db"
RECOVERY = (
    "Stop tripcoil, then restore the data folder from a backup, or move tripcoil.db* aside to start empty. "
    "An empty database knows no earlier write or approval, so check those before agents retry them."
)

_SETTINGS = """
-- So that retention gives space back. It takes effect only on a new file.
PRAGMA auto_vacuum = INCREMENTAL;
-- A commit survives the death of the process. A power cut may lose the last ones, but breaks nothing.
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
-- A commit checkpoints only once the log has 14 MB, for when `checkpoint` does not keep up.
PRAGMA wal_autocheckpoint = 3500;
PRAGMA journal_size_limit = 16777216;
PRAGMA cache_size = -32000;
"""

AUDIT_KEEPS_TEXT = (
    "CREATE TRIGGER audit_keeps_text BEFORE UPDATE ON audit BEGIN SELECT RAISE(ABORT, 'append only'); END"
)

_SCHEMA = f"""
BEGIN;
CREATE TABLE marks (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- The embedded host's stage states, and its command log (`feed`). On Kafka these are topics.
CREATE TABLE states (stage TEXT, key TEXT, due REAL, state BLOB, PRIMARY KEY (stage, key));
CREATE INDEX states_by_due ON states (due);
CREATE TABLE feed (sequence INTEGER PRIMARY KEY AUTOINCREMENT, expires REAL, command BLOB);
CREATE INDEX feed_by_expiry ON feed (expires);

-- History.
CREATE TABLE sessions (
    id TEXT UNIQUE, updated REAL, workflow TEXT, tenant TEXT, user TEXT, working INTEGER, blocked_since REAL,
    cost_usd REAL, opened REAL, steps INTEGER, run TEXT, summary BLOB
);
CREATE INDEX sessions_by_run ON sessions (run, updated) WHERE run IS NOT NULL;
CREATE INDEX sessions_blocked ON sessions (blocked_since) WHERE blocked_since IS NOT NULL;
CREATE INDEX sessions_by_time ON sessions (updated);
CREATE TABLE steps (session TEXT, opened REAL, first INTEGER, at REAL, steps BLOB, UNIQUE (session, opened, first));
CREATE INDEX steps_by_time ON steps (at);
-- `ends` is when the command expires, or was released. `agent` is the instance, where a loop's command is for one.
CREATE TABLE commands (id TEXT UNIQUE, session TEXT, at REAL, ends REAL, weight INTEGER, agent TEXT, command BLOB);
CREATE INDEX commands_by_end ON commands (ends);
CREATE INDEX commands_by_session ON commands (session);
CREATE INDEX commands_by_time ON commands (at);
CREATE TABLE acks (command TEXT, session TEXT, at REAL, UNIQUE (session, command));
CREATE INDEX acks_by_time ON acks (at);
CREATE TABLE dead_letters (command TEXT, session TEXT, at REAL, letter BLOB, UNIQUE (command, session));
CREATE INDEX dead_letters_by_time ON dead_letters (at);
CREATE TABLE services (name TEXT PRIMARY KEY, status BLOB) WITHOUT ROWID;
CREATE TABLE labels (session TEXT PRIMARY KEY, label TEXT, author TEXT, at REAL) WITHOUT ROWID;
-- An erased session's rows stay, with no session and with a hash as `opened`.
CREATE TABLE spend (
    session TEXT, opened REAL, day INTEGER, model TEXT, tenant TEXT, user TEXT, workflow TEXT,
    calls INTEGER, unpriced_calls INTEGER, input_tokens INTEGER, output_tokens INTEGER, cost_usd REAL,
    PRIMARY KEY (session, opened, day, model)
) WITHOUT ROWID;
-- Where a session's spend goes when its history expires.
CREATE TABLE past_spend (
    day INTEGER, tenant TEXT, user TEXT, workflow TEXT, model TEXT,
    calls INTEGER, unpriced_calls INTEGER, input_tokens INTEGER, output_tokens INTEGER, cost_usd REAL,
    PRIMARY KEY (day, tenant, user, workflow, model)
) WITHOUT ROWID;

-- The claim store (`shelf`), and the audit log.
CREATE TABLE shelf (key TEXT PRIMARY KEY, kind TEXT, session TEXT, state TEXT, keep_until REAL, row BLOB);
CREATE INDEX shelf_by_session ON shelf (session);
CREATE INDEX shelf_by_state ON shelf (kind, state);
CREATE INDEX shelf_by_expiry ON shelf (keep_until);
CREATE TABLE audit (id TEXT UNIQUE, at REAL, override BLOB);
CREATE TRIGGER audit_keeps_rows BEFORE DELETE ON audit BEGIN SELECT RAISE(ABORT, 'append only'); END;
{AUDIT_KEEPS_TEXT};

PRAGMA user_version = 1;
COMMIT;
"""

_TO_FORMAT_2 = """
BEGIN;
ALTER TABLE spend ADD saved_usd REAL DEFAULT 0;
ALTER TABLE spend ADD ignored_usd REAL DEFAULT 0;
ALTER TABLE past_spend ADD saved_usd REAL DEFAULT 0;
ALTER TABLE past_spend ADD ignored_usd REAL DEFAULT 0;
PRAGMA user_version = 2;
COMMIT;
"""

# Finds the claims of format 1, and those spelled like them, by the id without whitespace or a tenant's suffix.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
PLAIN_ID = f"trim(substr({{0}}, 1, instr({{0}} || '~', '~') - 1), '{_SPACES}')"
_IDENTITY = b"\xa8identity".hex()  # the name of a claim's field, in MessagePack
IS_FORMAT_1 = (
    f"NOT instr(row, x'{_IDENTITY}') OR instr(row, x'{_IDENTITY}a4{b'text'.hex()}') "
    f"OR session != trim(session, '{_SPACES}')"
)
_FORMAT_1_INDEX = (
    f"CREATE INDEX IF NOT EXISTS shelf_format_1 ON shelf ({PLAIN_ID.format('session')}) WHERE ({IS_FORMAT_1})"
)


class StoreError(Exception):
    pass


def open_database(folder: Path | None, read_only: bool = False) -> sqlite3.Connection:
    """With no folder, a temporary database that spills to disk and vanishes when closed."""
    path = folder / FILE_NAME if folder else None
    try:
        if path and not read_only and not path.exists():
            path.touch(mode=0o600)  # SQLite gives its other files the same mode
        address = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}" if path else ""
        database = sqlite3.connect(address, uri=True, timeout=1)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StoreError(f"{path} has format {version}, and this tripcoil reads up to {FORMAT}: upgrade it")
        if not read_only:
            database.executescript(_SETTINGS)
        if version == 0:
            database.executescript(_SCHEMA)
        if version < 2 and not read_only:
            database.executescript(_TO_FORMAT_2)
        if not read_only:
            database.execute(_FORMAT_1_INDEX)
    except (sqlite3.Error, OSError) as error:
        advice = f". {RECOVERY}" if type(error) is sqlite3.DatabaseError else ""
        raise StoreError(f"cannot open {path}: {error}{advice}") from None
    return database


def file_of(database: sqlite3.Connection) -> Path | None:
    _, _, path = database.execute("PRAGMA database_list").fetchone()
    return Path(path) if path else None


def files_of(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm")]


def checkpoint(path: Path) -> None:
    """Moves the log's pages into the file. That waits for the disk, so it is made for another thread."""
    address = f"{path.as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, uri=True)) as reader, closing(sqlite3.connect(address, uri=True)) as database:
        # Before SQLite 3.51.3, a commit that starts the log again just as a checkpoint begins corrupts the file
        # (the "WAL-reset bug"). An open read keeps the two apart.
        reader.executescript("BEGIN; SELECT 1 FROM marks")
        database.execute("PRAGMA wal_checkpoint(PASSIVE)")


def get_mark(database: sqlite3.Connection, name: str) -> int | None:
    row = database.execute("SELECT value FROM marks WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def set_mark(database: sqlite3.Connection, name: str, value: int) -> None:
    database.execute("REPLACE INTO marks VALUES (?, ?)", (name, value))
