"""What a partition that is behind has read and not yet judged. Senders take turns, and each key keeps its order."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from tripcoil.streams.kafka.temp_store import open_temp_store

BUSY = 256  # a key with so many steps waiting stands aside for the rest of its sender's

_SCHEMA = """
CREATE TABLE waiting (turn INTEGER, offset INTEGER, key TEXT, sender TEXT, busy INTEGER, steps INTEGER, items BLOB);
CREATE INDEX waiting_by_turn ON waiting (turn);
CREATE INDEX waiting_by_key ON waiting (key, turn, steps, sender)
"""
_encode = msgspec.msgpack.Encoder().encode


def sender_of(item: object) -> str:
    """A step's tenant, or its workflow where there are no tenants."""
    return getattr(item, "tenant", "") or getattr(item, "workflow", "")


@dataclass(slots=True)
class TenantQueue:
    """Each sender has one for its busy keys, and one for the others. All queues get equal shares."""

    sender: str
    busy: bool
    turn: int = 0  # of its last entry
    steps: int = 0
    keys: Counter[str] = field(default_factory=Counter)  # the steps of each, in a busy queue
    traces: dict[str, str] = field(default_factory=dict)  # the latest of each of those keys


class Entry(NamedTuple):
    """One key's items from one record."""

    offset: int
    key: str
    items: bytes


class FairQueue:
    """An entry's turn follows the last in its queue by its own size, and the lowest turn goes first."""

    def __init__(self) -> None:
        self.steps = 0
        self.queues: dict[tuple[str, bool], TenantQueue] = {}
        self._busy: dict[str, TenantQueue] = {}
        self._turn = 0  # of the last entry taken
        self._run = open_temp_store(_SCHEMA).execute

    def __contains__(self, key: str) -> bool:
        return bool(self.steps and self._run("SELECT 1 FROM waiting WHERE key = ?", (key,)).fetchone())

    def oldest_offset(self) -> int | None:
        found = self.steps and self._run("SELECT offset FROM waiting ORDER BY rowid LIMIT 1").fetchone()
        return found[0] if found else None

    def add(self, offset: int, items: Iterable[tuple[str, Any]]) -> None:
        by_key = defaultdict(list)
        for key, item in items:
            by_key[key].append(item)
        for key, own in by_key.items():
            tenant_queue = self._busy.get(key) or self._queue_for(key, own)
            tenant_queue.turn = max(tenant_queue.turn, self._turn) + len(own)
            self._count(tenant_queue, key, len(own))
            if tenant_queue.busy:
                tenant_queue.traces[key] = getattr(own[-1], "trace_id", "")
            row = tenant_queue.turn, offset, key, tenant_queue.sender, tenant_queue.busy, len(own), _encode(own)
            self._run("INSERT INTO waiting VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def take(self, wanted: int) -> list[Entry]:
        """Whole entries, until they hold so many steps."""
        taken, left, in_turn = [], self.steps - wanted, "FROM waiting ORDER BY turn, rowid"
        for turn, offset, key, sender, busy, steps, items in self._run(f"SELECT * {in_turn}"):
            taken.append(Entry(offset, key, items))
            self._turn = turn
            self._count(self.queues[sender, busy], key, -steps)
            if self.steps <= left:
                break
        self._run(f"DELETE FROM waiting WHERE rowid IN (SELECT rowid {in_turn} LIMIT ?)", (len(taken),))
        return taken

    def _queue_for(self, key: str, items: list[Any]) -> TenantQueue:
        """A key stays with the sender under which it already waits, since not all of its steps need name one."""
        turn, steps, sender = self._run(
            "SELECT max(turn), total(steps), sender FROM waiting WHERE key = ?", (key,)
        ).fetchone()
        name = sender if steps else sender_of(items[-1]), steps + len(items) >= BUSY
        tenant_queue = self.queues.get(name) or self.queues.setdefault(name, TenantQueue(*name))
        tenant_queue.turn = max(tenant_queue.turn, turn or 0)
        return tenant_queue

    def _count(self, tenant_queue: TenantQueue, key: str, steps: int) -> None:
        self.steps += steps
        tenant_queue.steps += steps
        if not tenant_queue.steps:
            del self.queues[tenant_queue.sender, tenant_queue.busy]
        if tenant_queue.busy:
            tenant_queue.keys[key] += steps
            self._busy[key] = tenant_queue
            if not tenant_queue.keys[key]:
                del tenant_queue.keys[key], tenant_queue.traces[key], self._busy[key]
