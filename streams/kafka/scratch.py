"""Room on the local disk for what a processor could always read from Kafka again."""

import functools
import logging
import sqlite3
import tempfile

log = logging.getLogger(__name__)


def open_scratch(schema: str) -> sqlite3.Connection:
    """A nameless file that goes with its connection, so nothing is ever committed. About 2 MB of it stay in memory."""
    database = sqlite3.connect("" if _has_disk() else ":memory:", isolation_level=None)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF; {schema}; BEGIN")
    return database


@functools.cache
def _has_disk() -> bool:
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        log.warning("no temporary folder is writable, so this processor's memory grows with its sessions: set TMPDIR")
        return False
    return True
