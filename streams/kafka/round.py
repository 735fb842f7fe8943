"""One pass of a processor over its partitions: what each judges of a fetch and of its queue, and what that gives."""

import time
from collections.abc import Sequence

from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.kafka.faust_worker import FETCH_BYTES, Fetched
from tripcoil.streams.kafka.formats import Message
from tripcoil.streams.kafka.parcel import Parcel
from tripcoil.streams.kafka.shard import Shard
from tripcoil.streams.stage import LINKER, SESSIONS, Outbox

QUEUE_AFTER = 1.0  # seconds behind, from which keys take turns
QUEUED_STEPS = 512  # judged in a round, from all queues together
QUEUED_STEPS_WHILE_READING = 128  # since quiet sessions may be waiting in what is still unread


class Round:
    def __init__(self, shards: Sequence[Shard], partitions: int) -> None:
        self.outboxes: list[Outbox] = []  # those that observers care for
        self._shards = shards
        self._partitions = partitions
        self._parcel = Parcel(partitions)
        self._clock = 0.0
        self._linked: dict[int, float] = {}  # the time up to which each linker partition has passed all on

    def work(self, shard: Shard, fetched: Fetched | None) -> None:
        out = Outbox()
        rejects = _read(shard, fetched, out) if fetched else []
        if shard.queue.steps:
            rejects += shard.apply_queued(self._share(), out)
        for reject in rejects:
            self._parcel.add_message(reject)
        self._run_timers(shard, out)
        self._parcel.add(out)
        if out.history:
            self.outboxes.append(out)
        self._clock = max(self._clock, shard.clock.latest)

    def finish(self) -> list[Message]:
        if self._linked:
            self._parcel.add_pulse(SESSIONS, min(self._linked.values()), list(self._linked))
        return self._parcel.messages(self._clock)

    def _share(self) -> int:
        behind = [shard for shard in self._shards if shard.queue.steps]
        reading = any(shard.read < shard.end and not shard.full for shard in behind)
        return (QUEUED_STEPS_WHILE_READING if reading else QUEUED_STEPS) // len(behind) + 1

    def _run_timers(self, shard: Shard, out: Outbox) -> None:
        """No session counts as silent while its steps could be unread, or with the linker."""
        linkers = self._partitions if shard.stage.name == SESSIONS else 0
        if shard.read >= shard.end and (now := shard.clock.new_second(linkers)):
            shard.wake(now, out)
            if shard.stage.name == LINKER and (passed_on := shard.applied_until(now)):
                self._linked[shard.partition] = passed_on


def _read(shard: Shard, fetched: Fetched, out: Outbox) -> list[Message]:
    """Judges the records at once, unless they are late or many. Returns what must be set aside."""
    records, shard.end = fetched
    now, last = time.time(), records[-1]
    if shard.end < shard.read:
        raise KafkaSetupError(
            f"{last.topic} partition {last.partition} ends at offset {shard.end}, before its checkpoint at "
            f"{shard.read}: if the topic was deleted or cut, delete its changelog too"
        )
    shard.strain.left_unread(unread := shard.end - last.offset - 1)
    late = unread and now - last.timestamp / 1000 > QUEUE_AFTER
    many = sum(record.serialized_value_size for record in records) > FETCH_BYTES  # once they are decompressed
    return shard.enqueue(records, now) if shard.queue.steps or late or many else shard.apply(records, now, out)
