"""What the records on tripcoil's own topics look like. docs/kafka.md has the table."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from aiokafka import ConsumerRecord
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from tripcoil.kafka_connection import FORMAT, FORMAT_HEADER
from tripcoil.streams.kafka.errors import NewerFormat

Item = TypeVar("Item")
Headers = Sequence[tuple[str, bytes]]

HEADERS: Headers = [(FORMAT_HEADER, b"%d" % FORMAT)]
AS_OF_HEADER = "as-of"  # on a state: the input offset before which it reflects every record
CHECKPOINT_KEY = b"\xffcheckpoint"  # not UTF-8, so that no state has this key

MAX_VALUE = 900_000  # brokers take 1 MiB by default
BATCH_BYTES = 128 << 10


class OutgoingRecord(NamedTuple):
    topic: str  # without the prefix
    value: bytes | None
    key: bytes | None = None
    partition: int = 0
    headers: Headers = HEADERS


class RecordBatch(Struct, Generic[Item], array_like=True):
    """Many items in one Kafka record. With none it is a watermark: its sender has sent everything up to `time`."""

    time: float  # by a collector's clock
    items: list[Item]
    linked: list[int] = []  # the linker partitions that have passed on all they got before `time`


class Checkpoint(Struct):
    """Follows the states that it covers in a changelog."""

    offset: int = 0  # where the input goes on from
    clock: float = 0.0
    gap: tuple[float, float] = (0.0, 0.0)  # when the last outage began and ended


def partition_of(key: str, partitions: int) -> int:
    return xxh3_64_intdigest(key.encode()) % partitions


def in_batches(items: Iterable[bytes]) -> Iterator[list[Raw]]:
    batch: list[Raw] = []
    size = 0
    for item in items:
        if batch and size + len(item) > BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(Raw(item))
        size += len(item)
    if batch:
        yield batch


def header(record: ConsumerRecord, name: str) -> bytes:
    return next((value or b"" for key, value in record.headers if key == name), b"")


def place(record: ConsumerRecord) -> str:
    return place_of(record.topic, record.partition, record.offset)


def place_of(topic: str, partition: int, offset: int) -> str:
    return f"{topic} partition {partition} offset {offset}"


def check_format(record: ConsumerRecord) -> None:
    """A record that names no format is read as the current one."""
    found = header(record, FORMAT_HEADER)[:9]
    if found.isdigit() and int(found) > FORMAT:
        raise NewerFormat(
            f"the record at {place(record)} has format {int(found)}, and this tripcoil reads up to {FORMAT}: upgrade it"
        )
