"""Outboxes, encoded and sorted by the partition that each part goes to."""

import logging
from collections import defaultdict

import msgspec
from aiokafka import ConsumerRecord

from tripcoil.streams.history import DeadLetter
from tripcoil.streams.kafka.formats import (
    HEADERS,
    MAX_VALUE,
    OutgoingRecord,
    RecordBatch,
    in_batches,
    partition_of,
    place,
)
from tripcoil.streams.kafka.topics import CONTROL, DEAD_LETTERS, HISTORY, SET_ASIDE
from tripcoil.streams.stage import Outbox

log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode
_json = msgspec.json.Encoder().encode


class ProduceBatch:
    def __init__(self, partitions: int) -> None:
        self.size = 0
        self._partitions = partitions
        self._plain: list[OutgoingRecord] = []
        self._items: defaultdict[tuple[str, int], list[bytes]] = defaultdict(list)
        self._watermarks: list[OutgoingRecord] = []

    def add(self, out: Outbox) -> None:
        for stage, key, record in out.forwards:
            self._add_item(stage, partition_of(key, self._partitions), _encode((key, record)))
        for command in out.commands:
            self.add_message(OutgoingRecord(CONTROL, _json(command), command.id.encode()))
        for entry in out.history:
            self._add_item(HISTORY, 0, _encode(entry))
            if isinstance(entry, DeadLetter):
                self.add_message(OutgoingRecord(DEAD_LETTERS, _json(entry), entry.key.encode()))

    def add_message(self, message: OutgoingRecord) -> None:
        if self._fits(message.topic, message.value or b""):
            self._plain.append(message)

    def add_watermark(self, stage: str, time: float, linked: list[int]) -> None:
        watermark = _encode(RecordBatch(time, [], linked))
        self._watermarks += [
            OutgoingRecord(stage, watermark, partition=partition) for partition in range(self._partitions)
        ]

    def messages(self, time: float) -> list[OutgoingRecord]:
        """Commands first, since an agent waits for them; watermarks last, since they vouch for what came before."""
        batches = [
            OutgoingRecord(topic, _encode(RecordBatch(time, batch)), partition=partition)
            for (topic, partition), items in self._items.items()
            for batch in in_batches(items)
        ]
        return self._plain + batches + self._watermarks

    def _add_item(self, topic: str, partition: int, item: bytes) -> None:
        if self._fits(topic, item):
            self._items[topic, partition].append(item)

    def _fits(self, topic: str, value: bytes) -> bool:
        # Steps and commands are bounded far below this. Sending one that is not would block all behind it.
        if len(value) > MAX_VALUE:
            log.error("left a record of %d bytes out of the %s topic: the limit is %d", len(value), topic, MAX_VALUE)
            return False
        self.size += len(value)
        return True


def set_aside(record: ConsumerRecord, error: Exception) -> OutgoingRecord:
    return set_aside_value(place(record), record.value or b"", error)


def set_aside_value(where: str, value: bytes, error: Exception) -> OutgoingRecord:
    """Says where the value was and what was wrong with it."""
    reason = f"{type(error).__name__}: {error}"[:500]
    log.error("set aside the record at %s: %r", where, reason)
    headers = [*HEADERS, ("reason", reason.encode(errors="replace"))]
    return OutgoingRecord(SET_ASIDE, value if len(value) <= MAX_VALUE else b"", where.encode(), headers=headers)
