"""Writes records: a `Producer` once, and the `Writer` for as long as it takes."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from aiokafka import AIOKafkaProducer

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import retrying
from tripcoil.streams.kafka.errors import TopicLost
from tripcoil.streams.kafka.formats import BATCH_BYTES, MAX_VALUE, OutgoingRecord, ProduceBatch
from tripcoil.streams.kafka.topics import SET_ASIDE
from tripcoil.streams.stage import SESSIONS

PATIENCE = 1.7  # leaves time to answer within 2 s
MISSES_OF_A_LOST_TOPIC = 5  # a broker that has just started may not know of it yet
Offsets = dict[tuple[str, int], int]  # the last one written, by topic and partition
log = logging.getLogger(__name__)


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    def __init__(self, connection: KafkaConnection, **options: Any) -> None:
        options |= {"enable_idempotence": True, "max_batch_size": 2 * BATCH_BYTES, "request_timeout_ms": 15_000}
        super().__init__(**connection.client_options(), **options)
        self._prefix = connection.topic_prefix

    async def write(self, records: Sequence[OutgoingRecord]) -> Offsets:
        """In whole batches, since `send` costs five times as much for each record. An empty batch takes any size."""
        sent = []
        for place, own in groupby(sorted(records, key=_place), _place):
            batches = [self.create_batch()]
            for topic, value, key, _, headers in own:
                if value and len(value) > MAX_VALUE:  # it would block all that is behind it
                    log.error("left %d bytes out of the %s topic: the limit is %d", len(value), topic, MAX_VALUE)
                    continue
                while batches[-1].append(timestamp=None, key=key, value=value, headers=headers) is None:
                    batches.append(self.create_batch())
            for batch in batches:
                if count := batch.record_count():
                    sent.append(
                        (place, count, await self.send_batch(batch, self._prefix + place[0], partition=place[1]))
                    )
        firsts = await asyncio.gather(*(delivery for *_, delivery in sent))
        return {place: first.offset + count - 1 for (place, count, _), first in zip(sent, firsts, strict=True)}

    async def discard(self) -> None:
        """Stops without delivering, which `stop` alone would wait for."""
        if sender := self._sender.sender_task:
            sender.cancel()
            await self.client.close()
            await asyncio.wait([sender], timeout=2)
        with suppress(TimeoutError):  # `stop` raises whatever ended the sender, even a CancelledError of its own
            await asyncio.wait_for(asyncio.gather(self.stop(), return_exceptions=True), 1)


class Writer:
    """For all but the processors. Whatever is added during one write shares the next, and keeps its order."""

    def __init__(self, connection: KafkaConnection, partitions: Mapping[str, int]) -> None:
        self.batch = ProduceBatch(partitions)  # fill it, and then call `flush` at once
        self._fault = ""
        self.set_aside = 0  # records, since the start
        self._connection, self._partitions = connection, partitions
        self._written: asyncio.Future[Offsets] = asyncio.Future()  # of the batch
        self._wanted = asyncio.Event()
        self._writing: tuple[float, list[OutgoingRecord], asyncio.Future[Offsets]] | None = None  # and since when

    @property
    def problem(self) -> str:
        is_stuck = self._writing and time.monotonic() - self._writing[0] > PATIENCE
        return self._fault or ("Kafka is not answering" if is_stuck else "")

    def flush(self, *records: OutgoingRecord) -> asyncio.Future[Offsets]:
        """Done once every replica in sync has the batch. A caller who gives up does not call it back."""
        self.set_aside += sum(record.topic == SET_ASIDE for record in records)
        self.batch.plain += records
        self._wanted.set()
        return asyncio.shield(self._written)

    async def run(self) -> None:
        """A batch that failed leaves a hole in a producer's sequence numbers, so each retry has a new producer."""
        await retrying("write to Kafka", self._keep_writing)

    async def _keep_writing(self) -> None:
        producer = Producer(self._connection)
        try:
            await producer.start()
            jobs = [asyncio.create_task(job(producer)) for job in (self._write_batches, self._probe)]
            try:
                await asyncio.gather(*jobs)
            finally:
                for job in jobs:
                    job.cancel()
        finally:
            self._fault = self._fault or "Kafka cannot be reached"
            await producer.discard()

    async def _write_batches(self, producer: Producer) -> None:
        while True:
            if self._writing is None:
                await self._wanted.wait()
                self._wanted.clear()
                self._writing = time.monotonic(), self.batch.records(time.time()), self._written
                self.batch, self._written = ProduceBatch(self._partitions), asyncio.Future()
            _, records, written = self._writing
            written.set_result(await producer.write(records))
            self._writing = None

    async def _probe(self, producer: Producer) -> None:
        """An idle process has no other way to know that Kafka has gone, or has come back without its topics."""
        topic, misses = self._connection.topic(SESSIONS), 0
        while misses < MISSES_OF_A_LOST_TOPIC:
            producer.client.add_topic(topic)
            done, _ = await asyncio.wait([producer.client.force_metadata_update()], timeout=5)
            answered = any(update.result() for update in done)
            intact = len(producer.client.cluster.partitions_for_topic(topic) or ()) == self._partitions[SESSIONS]
            self._fault = "Kafka cannot be reached" if not answered else "" if intact else f"Kafka has lost {topic}"
            misses = misses + 1 if answered and not intact else 0
            await asyncio.sleep(1 if answered else 0.25)
        raise TopicLost(topic)


def _place(record: OutgoingRecord) -> tuple[str, int]:
    return record.topic, record.partition
