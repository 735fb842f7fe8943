"""One producer that delivers in order, and keeps trying for as long as the broker is away."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.errors import refusal
from tripcoil.streams.kafka.formats import PACK_SIZE, Message
from tripcoil.streams.kafka.topics import SET_ASIDE

SENT_AT_ONCE = 64  # so that a checkpoint's thousands of states do not hold up a command
log = logging.getLogger(__name__)


class Writer:
    def __init__(self, connection: KafkaConnection) -> None:
        self.reachable = asyncio.Event()
        self.reachable.set()
        self.set_aside = 0  # records, since the start
        self._connection = connection
        self._producer: AIOKafkaProducer | None = None
        self._connecting = asyncio.Lock()

    async def write(self, messages: Sequence[Message]) -> list[int]:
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

    async def _send(self, producer: AIOKafkaProducer, messages: Sequence[Message]) -> list[int]:
        topic, sent = self._connection.topic, []
        for name, value, key, partition, headers in messages:
            sent.append(await producer.send(topic(name), value, key=key, partition=partition, headers=headers))
            if not len(sent) % SENT_AT_ONCE:
                await asyncio.sleep(0)
        return [delivered.offset for delivered in await asyncio.gather(*sent)]

    async def _connected(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                producer = AIOKafkaProducer(
                    enable_idempotence=True,
                    max_batch_size=2 * PACK_SIZE,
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
