"""One producer that delivers in order, and keeps trying for as long as the broker is away."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from aiokafka.producer.message_accumulator import BatchBuilder

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import refusal
from tripcoil.streams.kafka.formats import BATCH_BYTES, OutgoingRecord
from tripcoil.streams.kafka.topics import SET_ASIDE

log = logging.getLogger(__name__)


class Writer:
    def __init__(self, connection: KafkaConnection) -> None:
        self.reachable = asyncio.Event()
        self.reachable.set()
        self.set_aside = 0  # records, since the start
        self._connection = connection
        self._producer: AIOKafkaProducer | None = None
        self._connecting = asyncio.Lock()

    async def write(self, messages: Sequence[OutgoingRecord]) -> list[int]:
        """Returns the messages' offsets once every replica in sync has them. After a fault some may be there twice."""
        self.set_aside += sum(message.topic == SET_ASIDE for message in messages)
        while messages:
            producer = None
            try:
                producer = await self._connected()
                return await self._send(producer, messages)
            except KafkaError as error:
                if lasting := refusal(error):
                    raise lasting from None
                log.warning("could not write to Kafka, and will try again: %s", error)
                if producer is self._producer:
                    await self.close()  # a batch that failed leaves a hole in the producer's sequence numbers
                await asyncio.sleep(0.5)
        return []

    async def keep_probing(self) -> None:
        """An idle process has no other way to know that Kafka has gone, or is back."""
        while True:
            try:
                async with asyncio.timeout(5):
                    reachable = await (await self._connected()).client.force_metadata_update()
            except (KafkaError, TimeoutError):
                reachable = False
            if reachable != self.reachable.is_set():
                log.warning("Kafka is back" if reachable else "Kafka cannot be reached")
                (self.reachable.set if reachable else self.reachable.clear)()
            await asyncio.sleep(1 if reachable else 0.25)

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await _discard(producer)

    async def _send(self, producer: AIOKafkaProducer, messages: Sequence[OutgoingRecord]) -> list[int]:
        """In whole batches, since aiokafka's `send` costs five times as much for each message."""
        by_partition = defaultdict(list)
        for index, message in enumerate(messages):
            by_partition[message.topic, message.partition].append(index)
        indexes, sent = [], []
        for (topic, partition), own in by_partition.items():
            for batch, held in _batches(producer, messages, own):
                indexes.append(held)
                sent.append(await producer.send_batch(batch, self._connection.topic(topic), partition=partition))
        offsets: dict[int, int] = {}
        for held, first in zip(indexes, await asyncio.gather(*sent), strict=True):
            offsets.update(zip(held, count(first.offset)))
        return [offsets[index] for index in range(len(messages))]

    async def _connected(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                producer = AIOKafkaProducer(
                    enable_idempotence=True,
                    max_batch_size=2 * BATCH_BYTES,
                    request_timeout_ms=15_000,
                    **self._connection.client_options(),
                )
                try:
                    await producer.start()
                except BaseException:
                    await _discard(producer)
                    raise
                self._producer = producer
            return self._producer


def _batches(
    producer: AIOKafkaProducer, messages: Sequence[OutgoingRecord], indexes: list[int]
) -> Iterator[tuple[BatchBuilder, list[int]]]:
    """Those of the messages that `indexes` names, and the indexes in each batch. An empty batch takes any size."""
    batch, held = producer.create_batch(), list[int]()
    for index in indexes:
        _, value, key, _, headers = messages[index]
        while batch.append(timestamp=None, key=key, value=value, headers=headers) is None:
            yield batch, held
            batch, held = producer.create_batch(), []
        held.append(index)
    yield batch, held


async def _discard(producer: AIOKafkaProducer) -> None:
    """Stops without delivering, which `stop` alone would wait for. Those who were waiting send again."""
    if sender := producer._sender.sender_task:
        sender.cancel()
        await producer.client.close()
        await asyncio.wait([sender], timeout=2)
    batches = producer._message_accumulator
    batches._pending_batches.update(*batches._batches.values())  # one that awaits a retry is looked for there
    batches.fail_all(KafkaError("the producer was closed"))
    with suppress(TimeoutError):  # `stop` raises whatever ended the sender, which may be a CancelledError of its own
        await asyncio.wait_for(asyncio.gather(producer.stop(), return_exceptions=True), 1)
