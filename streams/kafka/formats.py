"""The records on tripcoil's topics, and the partition that each goes to. docs/internals/kafka.md has the table."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec
from aiokafka import ConsumerRecord
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from tripcoil.detectors.decisions import Erasure
from tripcoil.streams.history import DeadLetter, Entry
from tripcoil.streams.kafka.errors import NewerFormat
from tripcoil.streams.kafka.topics import CONTROL, DEAD_LETTERS, HISTORY, SET_ASIDE
from tripcoil.streams.stage import EVERY_KEY, ErasureRecord, Outbox

FORMAT_HEADER = "tripcoil-format"
MAX_VALUE = 900_000  # brokers take 1 MiB by default
BATCH_BYTES = 128 << 10

Item = TypeVar("Item")
log = logging.getLogger(__name__)
encode = msgspec.msgpack.Encoder().encode
_json = msgspec.json.Encoder().encode


class OutgoingRecord(NamedTuple):
    topic: str  # without the prefix
    value: bytes | None
    key: bytes | None = None
    partition: int = 0
    headers: list[tuple[str, bytes]] = [(FORMAT_HEADER, b"1")]


class RecordBatch(Struct, Generic[Item], array_like=True):
    """Many items in one Kafka record. With none it is a watermark: its sender has sent everything up to `time`."""

    time: float  # by a collector's clock
    items: list[Item]
    linked: list[int] = []  # the linker partition that passed the items on


decode_history = msgspec.msgpack.Decoder(RecordBatch[Entry]).decode


class ProduceBatch:
    """Outboxes, encoded and sorted by partition. `partitions` has the count for each topic."""

    def __init__(self, partitions: Mapping[str, int]) -> None:
        self.size = 0
        self.plain: list[OutgoingRecord] = []
        self._partitions = partitions
        self._items: defaultdict[tuple[str, int], list[bytes]] = defaultdict(list)

    def add(self, out: Outbox) -> None:
        for stage, key, record in out.forwards:
            self._add_item(stage, key, encode((key, record)), type(record) is ErasureRecord)
        for name, command in [*((command.id, command) for command in out.commands), *out.replaced.items()]:
            self.plain.append(OutgoingRecord(CONTROL, _json(command) if command else None, name.encode()))
        for entry in out.history:
            self._add_item(HISTORY, entry.key, encode(entry), type(entry) is Erasure and entry.key == EVERY_KEY)
            if isinstance(entry, DeadLetter):
                self.plain.append(OutgoingRecord(DEAD_LETTERS, _json(entry), entry.key.encode()))

    def records(self, time: float, linked: Sequence[int] = ()) -> list[OutgoingRecord]:
        batches = [
            OutgoingRecord(topic, encode(RecordBatch(time, batch, list(linked))), partition=partition)
            for (topic, partition), items in self._items.items()
            for batch in in_batches(items)
        ]
        return batches + self.plain  # a watermark vouches for what came before it

    def _add_item(self, topic: str, key: str, item: bytes, everywhere: bool) -> None:
        self.size += len(item)
        count = self._partitions[topic]
        for partition in range(count) if everywhere else (partition_of(key, count),):
            self._items[topic, partition].append(item)


def partition_of(key: str, partitions: int) -> int:
    return xxh3_64_intdigest(key.encode()) % partitions


def in_batches(items: Iterable[bytes]) -> Iterator[list[Raw]]:
    batch, size = list[Raw](), 0
    for item in items:
        if batch and size + len(item) > BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(Raw(item))
        size += len(item)
    if batch:
        yield batch


def place(record: ConsumerRecord) -> str:
    return f"{record.topic} partition {record.partition} offset {record.offset}"


def check_format(record: ConsumerRecord, newest: int = 1) -> None:
    found = (dict(record.headers).get(FORMAT_HEADER) or b"")[:9]
    if found.isdigit() and int(found) > newest:
        reads = f"this tripcoil reads up to {newest}: upgrade it"
        raise NewerFormat(f"the record at {place(record)} has format {int(found)}, and {reads}")


def set_aside(record: ConsumerRecord, error: Exception, copy: bool = True) -> OutgoingRecord:
    """Says where the record was and what was wrong with it."""
    reason = f"{type(error).__name__}: {error}"[:500]
    log.error("set aside the record at %s: %r", place(record), reason)
    value = record.value if copy and 0 < len(record.value or b"") <= MAX_VALUE else b""
    headers = [(FORMAT_HEADER, b"1"), ("reason", reason.encode(errors="replace"))]
    return OutgoingRecord(SET_ASIDE, value, place(record).encode(), headers=headers)
