"""Reads what is in a data folder, for tests that look for text that must not be there."""

import re
import sqlite3
from contextlib import closing, suppress

from tripcoil.streams.store import compression
from tripcoil.streams.store.database import FILE_NAME

ROWS = "SELECT state FROM states UNION ALL SELECT steps FROM steps UNION ALL SELECT summary FROM sessions"


def contents(file):
    """Its bytes, and after them whatever is compressed in it, in rows that are in use and in deleted ones."""
    parts = [raw := file.read_bytes()]
    for found in re.finditer(re.escape(compression.MAGIC), raw):
        frame = compression.zstd.ZstdDecompressor(compression._DICTIONARY)
        with suppress(compression.DamagedFrame):  # a long row goes on in another page
            parts.append(frame.decompress(raw[found.start() : found.start() + 4096]))
    if file.name == FILE_NAME:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            parts += [compression.decompressed(row) for (row,) in database.execute(ROWS)]
    return b"".join(parts)
