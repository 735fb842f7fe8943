"""Outboxes, encoded and sorted by the partition that each part goes to."""

import logging
from collections import defaultdict

import msgspec
from aiokafka import ConsumerRecord

from tripcoil.streams.history import DeadLetter
from tripcoil.streams.kafka.formats import HEADERS, MAX_VALUE, Message, Pack, in_packs, partition_of, place
from tripcoil.streams.kafka.topics import CONTROL, DEAD_LETTERS, HISTORY, SET_ASIDE
from tripcoil.streams.stage import Outbox

log = logging.getLogger(__name__)
_pack = msgspec.msgpack.Encoder().encode
_json = msgspec.json.Encoder().encode


class Parcel:
    def __init__(self, partitions: int) -> None:
        self.size = 0
        self._partitions = partitions
        self._plain: list[Message] = []
        self._items: defaultdict[tuple[str, int], list[bytes]] = defaultdict(list)
        self._pulses: list[Message] = []

    def add(self, out: Outbox) -> None:
        for stage, key, record in out.forwards:
            self._add_item(stage, partition_of(key, self._partitions), _pack((key, record)))
        for command in out.commands:
            self.add_message(Message(CONTROL, _json(command), command.id.encode()))
        for entry in out.history:
            self._add_item(HISTORY, 0, _pack(entry))
            if isinstance(entry, DeadLetter):
                self.add_message(Message(DEAD_LETTERS, _json(entry), entry.key.encode()))

    def add_message(self, message: Message) -> None:
        if self._admits(message.topic, message.value or b""):
            self._plain.append(message)

    def add_pulse(self, stage: str, time: float, linked: list[int]) -> None:
        pulse = _pack(Pack(time, [], linked))
        self._pulses += [Message(stage, pulse, partition=partition) for partition in range(self._partitions)]

    def messages(self, time: float) -> list[Message]:
        """Commands first, since an agent waits for them; pulses last, since they vouch for what came before."""
        packs = [
            Message(topic, _pack(Pack(time, pack)), partition=partition)
            for (topic, partition), items in self._items.items()
            for pack in in_packs(items)
        ]
        return self._plain + packs + self._pulses

    def _add_item(self, topic: str, partition: int, item: bytes) -> None:
        if self._admits(topic, item):
            self._items[topic, partition].append(item)

    def _admits(self, topic: str, value: bytes) -> bool:
        # Steps and commands are bounded far below this. Sending one that is not would block all behind it.
        if len(value) > MAX_VALUE:
            log.error("left a record of %d bytes out of the %s topic: the limit is %d", len(value), topic, MAX_VALUE)
            return False
        self.size += len(value)
        return True


def set_aside(record: ConsumerRecord, error: Exception) -> Message:
    return set_aside_value(place(record), record.value or b"", error)


def set_aside_value(where: str, value: bytes, error: Exception) -> Message:
    """Says where the value was and what was wrong with it."""
    reason = f"{type(error).__name__}: {error}"[:500]
    log.error("set aside the record at %s: %r", where, reason)
    headers = [*HEADERS, ("reason", reason.encode(errors="replace"))]
    return Message(SET_ASIDE, value if len(value) <= MAX_VALUE else b"", where.encode(), headers=headers)
