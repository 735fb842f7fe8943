"""The states of one stage on one partition, and how far into the input and the changelog they reach."""

import heapq
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from aiokafka import ConsumerRecord

from tripcoil.streams.host import OUTAGE
from tripcoil.streams.kafka.errors import NewerFormat
from tripcoil.streams.kafka.formats import (
    AS_OF_HEADER,
    CHECKPOINT_KEY,
    HEADERS,
    MAX_VALUE,
    Checkpoint,
    Message,
    Pack,
    check_format,
    header,
)
from tripcoil.streams.kafka.parcel import set_aside
from tripcoil.streams.kafka.topics import changelog_of
from tripcoil.streams.keyed import Keyed
from tripcoil.streams.stage import SESSIONS, Outbox, Stage

WOKEN_AT_ONCE = 2000
log = logging.getLogger(__name__)


class Shard:
    def __init__(self, stage: Stage[Any], partition: int) -> None:
        self.stage = stage
        self.partition = partition
        self.offset = 0  # of the next input record
        self.checkpointed = 0  # `offset` at the last checkpoint
        self.backlog = 0  # input records known to lie beyond `offset`
        self.restored_to = -1  # in the changelog
        self.clock = 0.0  # the latest time of any pack
        self._gap = 0.0, 0.0
        self._pulsed = 0.0  # the time of the last pulse from a collector
        self._linked: dict[int, float] = {}  # the same from each linker partition
        self._second = 0
        self.applied: Counter[str] = Counter()  # records by key, since the last snapshot
        self.stored: dict[str, bytes] = {}
        self._keyed = Keyed(stage, self.stored.get)
        self._unwritten: set[str] = set()
        # A crash between states and their checkpoint leaves some ahead of it. They skip what they have had.
        self._ahead: dict[str, int] = {}
        self._due: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []  # a heap; a key's entry may be earlier than it is due
        self._decode_pack = msgspec.msgpack.Decoder(Pack[tuple[str, stage.record_type]]).decode  # type: ignore[name-defined]
        self._decode_state = msgspec.msgpack.Decoder(stage.state_type).decode

    def apply(self, records: Sequence[ConsumerRecord], now: float, out: Outbox) -> list[Message]:
        """Returns what must be set aside."""
        rejects = []
        for record in records:
            if record.offset >= self.offset:
                self.offset = record.offset + 1
                if error := self._apply_pack(record, now, out):
                    rejects.append(set_aside(record, error))
        self._keyed.finish(out)
        return rejects

    def new_second(self, partitions: int) -> float | None:
        """The time up to which this shard has had every record, once in each second."""
        now = self._pulsed
        if self.stage.name == SESSIONS:  # a session is not silent while the linker may hold its steps
            now = min(now, *(self._linked.get(partition, 0.0) for partition in range(partitions)))
        if not now > 0 or int(now) == self._second:
            return None
        self._second = int(now)
        return now

    def wake(self, now: float, out: Outbox) -> None:
        self._settle()
        self._keyed.gap_ended = self._gap[1]
        woken = 0
        while self._timers and self._timers[0][0] <= now and woken < WOKEN_AT_ONCE:
            _, key = heapq.heappop(self._timers)
            if (due := self._due.get(key)) is None:
                continue
            if due > now:
                heapq.heappush(self._timers, (due, key))
                continue
            del self._due[key]
            woken += 1
            try:
                self._keyed.wake(key, now, out)
            except Exception:
                log.exception("a timer of the %s stage failed", self.stage.name)
        self._keyed.finish(out)

    def snapshot(self) -> tuple[list[Message], Message]:
        """The states that changed, and the checkpoint to write once Kafka has them."""
        self._settle()
        topic, states = changelog_of(self.stage.name), []
        for key in self._unwritten:
            state = self.stored.get(key)
            if state and len(state) > MAX_VALUE:
                log.error("the %s state of %r has %d bytes, too many to save", self.stage.name, key, len(state))
                continue
            as_of = AS_OF_HEADER, b"%d" % max(self.offset, self._ahead.get(key, 0))
            states.append(Message(topic, state, key.encode(), self.partition, [*HEADERS, as_of]))
        self._unwritten.clear()
        self.applied.clear()
        self._drop_passed()
        checkpoint = msgspec.msgpack.encode(Checkpoint(self.offset, self.clock, self._gap))
        return states, Message(topic, checkpoint, CHECKPOINT_KEY, self.partition)

    def restore(self, records: Sequence[ConsumerRecord]) -> list[Message]:
        """Takes what is newer than memory, so a shard that was kept through a rebalance need not start again."""
        self._settle()
        self._keyed.forget()
        rejects = []
        for record in records:
            check_format(record)
            try:
                self._restore(record)
            except ValueError as error:  # msgspec's errors too
                rejects.append(set_aside(record, error))
            self.restored_to = max(self.restored_to, record.offset)
        return rejects

    def _apply_pack(self, record: ConsumerRecord, now: float, out: Outbox) -> Exception | None:
        try:
            check_format(record)
            pack = self._decode_pack(record.value or b"")
        except (ValueError, RecursionError, NewerFormat) as error:
            return error
        pack.time = min(pack.time, now)  # or one collector with a fast clock would fire every timer
        self._keep_time(pack)
        failure = None
        keyed, ahead, applied, (began, ended) = self._keyed, self._ahead, self.applied, self._gap
        for key, item in pack.items:
            if ahead and record.offset < ahead.get(key, 0):
                continue
            applied[key] += 1
            if ended:  # a step from before an outage may leave the linker's backlog after it
                keyed.gap_ended = ended if getattr(item, "received", ended) > began else 0.0
            try:
                keyed.apply(key, item, out)
            except Exception as error:  # one item must not take the rest of its pack down with it
                log.exception("the %s stage could not take a record", self.stage.name)
                failure = error
        return failure

    def _keep_time(self, pack: Pack[Any]) -> None:
        if pack.time > self.clock:
            if self.clock and pack.time - self.clock > OUTAGE:
                self._gap = self.clock, pack.time
            self.clock = pack.time
        if pack.linked:
            self._linked |= dict.fromkeys(pack.linked, pack.time)
        elif not pack.items:
            self._pulsed = pack.time

    def _restore(self, record: ConsumerRecord) -> None:
        if record.key == CHECKPOINT_KEY:
            checkpoint = msgspec.msgpack.decode(record.value or b"", type=Checkpoint)
            if checkpoint.offset > self.offset:
                self.offset = self.checkpointed = checkpoint.offset
                self.clock, self._gap = checkpoint.clock, checkpoint.gap
                self._drop_passed()
            return
        key, as_of = (record.key or b"").decode(), int(header(record, AS_OF_HEADER))
        if as_of > self.offset and as_of >= self._ahead.get(key, 0):
            due = 0.0 if record.value is None else self.stage.due(self._decode_state(record.value))
            self._store(key, record.value, due)
            self._ahead[key] = as_of
            self._unwritten.discard(key)

    def _settle(self) -> None:
        for key, state, due in self._keyed.changes():
            self._store(key, state, due)
            self._unwritten.add(key)

    def _store(self, key: str, state: bytes | None, due: float) -> None:
        if state is None:
            self.stored.pop(key, None)
            self._due.pop(key, None)
            return
        self.stored[key] = state
        if key not in self._due or due < self._due[key]:
            heapq.heappush(self._timers, (due, key))
        self._due[key] = due
        if len(self._timers) > 2 * len(self._due) + 1000:  # mostly entries that were overtaken
            self._timers = sorted((when, name) for name, when in self._due.items())

    def _drop_passed(self) -> None:
        self._ahead = {key: as_of for key, as_of in self._ahead.items() if as_of > self.offset}
