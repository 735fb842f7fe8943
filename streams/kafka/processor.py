"""The processor role. It delivers what records gave rise to, then writes states, then commits."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aiokafka import ConsumerRecord
from faust.types import TP

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import KafkaSetupError, refusal
from tripcoil.streams.kafka.faust_worker import Fetched, Worker
from tripcoil.streams.kafka.parcel import Parcel
from tripcoil.streams.kafka.shard import Shard
from tripcoil.streams.kafka.topics import changelog_of
from tripcoil.streams.kafka.writer import Writer
from tripcoil.streams.stage import LINKER, SESSIONS, Observer, Outbox, Stage

CHECKPOINT_EVERY = 5.0
# Work that is redone is passed on again, and the next stage knows a repeat only among a key's last 2,048 records.
MAX_REDONE_PER_KEY = 1000
log = logging.getLogger(__name__)


class Processor:
    def __init__(
        self,
        connection: KafkaConnection,
        writer: Writer,
        partitions: int,
        stages: Sequence[Stage[Any]],
        observers: Sequence[Observer],
    ) -> None:
        self._connection = connection
        self._writer = writer
        self._partitions = partitions
        self._observers = observers
        self._stages = {connection.topic(stage.name): stage for stage in stages}
        self._changelogs = {connection.topic(s.name): connection.topic(changelog_of(s.name)) for s in stages}
        self._inputs = {changelog: topic for topic, changelog in self._changelogs.items()}
        self._shards: dict[TP, Shard] = {}
        self._worker: Worker | None = None
        self._working = asyncio.Lock()  # held while states are ahead of what has been delivered
        self._checkpointing = asyncio.Lock()

    @property
    def running(self) -> bool:
        return self._worker is not None and self._worker.running

    @property
    def shards(self) -> Iterable[Shard]:
        return self._shards.values()

    async def run(self) -> None:
        """Faust gives up on some of the faults of a broker that comes and goes, so it is started again."""
        while True:
            worker = self._worker = Worker(self._connection, self._changelogs, self)
            try:
                await worker.run()
            except Exception as error:
                if lasting := refusal(error):
                    raise lasting from None
                log.warning("the processor starts again (%s: %s)", type(error).__name__, error)
            finally:
                self.assigned(set())
                await worker.leave()
            await asyncio.sleep(1)
            await self._writer.reachable.wait()

    async def keep_checkpointing(self) -> None:
        while True:
            await asyncio.sleep(CHECKPOINT_EVERY)
            await self.checkpoint()

    def assigned(self, inputs: set[TP]) -> None:
        self._shards = {tp: self._shards.get(tp) or Shard(self._stages[tp.topic], tp.partition) for tp in inputs}

    async def revoked(self) -> None:
        """A shard that its changelog fully covers is kept, since most partitions come straight back."""
        await self.checkpoint()
        self._shards = {tp: shard for tp, shard in self._shards.items() if shard.offset == shard.checkpointed}

    def positions(self) -> dict[TP, int]:
        return {tp: shard.offset for tp, shard in self._shards.items()}

    def restored_to(self, changelog: TP) -> int:
        shard = self._shards.get(TP(self._inputs[changelog.topic], changelog.partition))
        return shard.restored_to if shard else -1

    async def restore(self, changelog: TP, records: Sequence[ConsumerRecord]) -> None:
        shard = self._shards.get(TP(self._inputs[changelog.topic], changelog.partition))
        if shard and (rejects := shard.restore(records)):
            await self._writer.write(rejects)

    async def process(self, fetched: Mapping[TP, Fetched]) -> None:
        async with self._working:
            try:
                await self._process(fetched)
            except BaseException:
                self.assigned(set())  # or a checkpoint could vouch for work that was never delivered
                raise
        if any(max(shard.applied.values(), default=0) > MAX_REDONE_PER_KEY for shard in self._shards.values()):
            await self.checkpoint()

    async def checkpoint(self) -> None:
        async with self._checkpointing:
            shards = {tp: shard for tp, shard in self._shards.items() if shard.offset > shard.checkpointed}
            owned = shards and await self._still_owner()
            async with self._working:
                shards = {tp: shard for tp, shard in shards.items() if owned and self._shards.get(tp) is shard}
                snapshots = [(shard, shard.offset, *shard.snapshot()) for shard in shards.values()]
            if not snapshots:
                return
            try:
                await self._writer.write([state for _, _, states, _ in snapshots for state in states])
                written = await self._writer.write([checkpoint for *_, checkpoint in snapshots])
            except BaseException:
                self.assigned(set())  # they no longer know which of their states are unwritten
                raise
            for (shard, offset, *_), changelog_offset in zip(snapshots, written, strict=True):
                shard.checkpointed, shard.restored_to = offset, changelog_offset
            await self._commit(shards)

    async def _still_owner(self) -> bool:
        """A process that was frozen or cut off must not write over the work of its successor."""
        return self._worker is not None and (self._worker.surely_member or await self._commit(self._shards))

    async def _commit(self, shards: Mapping[TP, Shard]) -> bool:
        offsets = {tp: shard.checkpointed for tp, shard in shards.items()}
        return self._worker is not None and await self._worker.commit_offsets(offsets)

    async def _process(self, fetched: Mapping[TP, Fetched]) -> None:
        parcel, outboxes, clock = Parcel(self._partitions), [], 0.0
        linked: dict[int, float] = {}
        for tp, (records, end) in fetched.items():
            if (shard := self._shards.get(tp)) is None:
                continue
            if end < shard.offset:
                raise KafkaSetupError(
                    f"{tp.topic} partition {tp.partition} ends at offset {end}, before its checkpoint at "
                    f"{shard.offset}: if the topic was deleted or cut, delete {self._changelogs[tp.topic]} too"
                )
            out = Outbox()
            for reject in shard.apply(records, time.time(), out):
                parcel.add_message(reject)
            shard.backlog = end - shard.offset
            if not shard.backlog and (now := shard.new_second(self._partitions)):
                shard.wake(now, out)
                if shard.stage.name == LINKER:
                    linked[tp.partition] = now
            parcel.add(out)
            if out.history:
                outboxes.append(out)
            clock = max(clock, shard.clock)
            await asyncio.sleep(0)  # the other roles of this process get a turn
        if linked:
            parcel.add_pulse(SESSIONS, min(linked.values()), list(linked))
        if not await self._still_owner():
            raise RuntimeError("its partitions have been given to another")
        await self._writer.write(parcel.messages(clock))
        for out in outboxes:
            for observer in self._observers:
                observer(out)
